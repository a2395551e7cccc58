"""Finds the servers and front ends of Node.js and Bun projects."""

import posixpath
import re
import shlex
from dataclasses import replace

from refuto.evidence.apps.launch_plan import PlanCommand
from refuto.evidence.apps.planning.component import FrontEnd, Server
from refuto.evidence.apps.planning.npm_manifest import NpmProject
from refuto.evidence.apps.planning.project_files import JAVASCRIPT_SUFFIXES, get_directory, is_inside, join_path

_SERVER_CODE_PATTERN = re.compile(
    r"\bcreateServer\(|\b(?:Bun|Deno)\.serve\(|(?:app|server|fastify|\))\.listen\(|@hono/node-server"
    r"|\bnew (?:WebSocketServer|WebSocket\.Server|Hono|Elysia)\b|import \{ ?serve\b.{0,40}[\"']bun[\"']",
    re.IGNORECASE,
)
_SERVER_FILE_STEMS = ("server", "index", "app", "main", "api", "www")
_BUNDLER_PATTERN = re.compile(
    r"(?<![\w/.-])(?:vite|react-scripts|craco|vue-cli-service|ng|parcel|webpack(?:-dev-server)?|rsbuild|rspack|eleventy"
    r"|gatsby|docusaurus|vitepress|expo|esbuild .*--serve|rollup .*-w)(?![\w-])"
)
_FILE_SERVER_PATTERN = re.compile(
    r"(?:npx (?:-y |--yes )?|bunx )?(?:serve|http-server|live-server|lite-server|browser-sync|sirv|open|xdg-open|echo"
    r"|electron|python3? -m http\.server)(?:[ @][^&|;]*)?"
)
_PARALLEL_PATTERN = re.compile(
    r"(?<![\w-])(?:concurrently|conc|run-p|turbo|lerna|nx|workspaces foreach)\b|--parallel|npm-run-all .*-p\b"
    r"|pnpm (?:run )?(?:-r|--recursive)\b|bun (?:run )?--filter|(?<![&>])&(?![&>])"
)
_SERVER_SCRIPTS = (
    *("start", "server", "start:server", "dev:server", "server:dev", "api", "dev:api", "backend", "dev:backend"),
    *("dev", "start:dev", "serve", "develop"),
)
_FRONT_END_SCRIPTS = ("dev", "start", "serve", "client", "dev:client", "dev:web", "dev:frontend", "develop")
_FRAMEWORK_COMMANDS = {
    "next": ("next build", "next start", "next dev"),
    "nuxt": ("nuxt build", "nuxt preview", "nuxt dev"),
    "@sveltejs/kit": ("vite build", "vite preview", "vite dev"),
    "astro": ("astro build", "astro preview", "astro dev"),
    "@remix-run/dev": (None, None, "remix vite:dev"),
    "@react-router/dev": (None, None, "react-router dev"),
    "@tanstack/react-start": (None, None, "vite dev"),
    "@solidjs/start": (None, None, "vinxi dev"),
    "@builder.io/qwik-city": (None, None, "vite --mode ssr"),
}
"""The commands that build, serve the build and start the development server, by package."""
_HOSTED_ADAPTER_PATTERN = re.compile(r"@astrojs/(?:vercel|netlify|cloudflare)")
_STATIC_EXPORT_PATTERN = re.compile(r"^\s*[^/\s].*\boutput: *[\"']export|^\s*output: *[\"']export|next export", re.M)


def detect_orchestrator(project: NpmProject) -> Server | None:
    """Return the project's `start` or `dev` script, if that starts several processes."""
    for name in ("start", "dev"):
        if _PARALLEL_PATTERN.search(project.manifest.expand_script(name)):
            return replace(_create_script_server(project, name, "", has_own_pages=True), port_count=2)
    return None


def detect_node_components(project: NpmProject, other_directories: list[str]) -> list[Server | FrontEnd]:
    """Return the server and the front end of `project`, ignoring the files in `other_directories`."""
    files, manifest = project.files, project.manifest
    sources = [
        name
        for name in files.list_sources(project.directory, JAVASCRIPT_SUFFIXES)
        if not any(is_inside(name, directory) for directory in other_directories)
    ]
    config_names = [name for name in sources if re.search(r"(?:\.config|\.conf|setupProxy)\.\w+$", name)]
    config_text = "\n".join(map(files.read_text, [*config_names, project.resolve_path("package.json")]))
    code_names = [name for name in sources if name not in config_names and not re.search(r"\.(?:test|spec)\.", name)]
    page_scripts = _list_page_scripts(project)
    server_names = [name for name in code_names if name not in page_scripts and _is_server_code(files.read_text(name))]
    if framework := next((name for name in _FRAMEWORK_COMMANDS if name in manifest.all_dependencies), None):
        return [_detect_framework_app(project, framework, config_text)]
    front_end = _detect_front_end(project, config_text)
    if front_end and front_end.development_server and re.search(r"\bconfigureServer\b|setupMiddlewares", config_text):
        return [Server(front_end.development_server, has_own_pages=True)]
    if "dev" in manifest.scripts and any("middlewareMode" in files.read_text(name) for name in code_names):
        return [_create_script_server(project, "dev", "", has_own_pages=True)]  # The server embeds Vite.
    has_bundler = front_end and front_end.development_server
    server_code_names = server_names if has_bundler else [name for name in code_names if name not in page_scripts]
    source_text = "\n".join(map(files.read_text, server_code_names))
    server = _detect_script_server(project, source_text, front_end, has_server_code=bool(server_names))
    if server is None and server_names:
        server = _infer_server(project, server_names, source_text)
    if server and front_end and not front_end.development_server and not server.setup_commands:
        server.setup_commands.extend(filter(None, [front_end.build]))
    if server and (not front_end or not front_end.development_server):
        return [server]
    return [component for component in (server, front_end) if component]


def create_script_command(project: NpmProject, name: str) -> PlanCommand:
    """Return the command that runs the script `name`. A Vite build also writes source maps, for line coverage."""
    manager = project.detect_manager()
    command = f"{manager} run {name}"
    if re.search(r"(?:^|&& *)vite build(?![^&|;]*(?:[&|;]|--sourcemap))", str(project.manifest.scripts[name])):
        command += f"{' --' * (manager == 'npm')} --sourcemap hidden"
    return PlanCommand(directory=project.directory, command=command)


def _list_page_scripts(project: NpmProject) -> set[str]:
    """Return the paths of the scripts that the project's pages load, which run in the browser."""
    return {
        join_path(get_directory(page), source.lstrip("/"))
        for page in project.files.list_sources(project.directory, (".html",))
        for source in re.findall(r"""\bsrc=["']?([\w./-]+)""", project.files.read_text(page))
    }


def _is_server_code(code: str) -> bool:
    has_imports = re.search(r"\brequire\(|^import |\b(?:Bun|Deno)\.", code, re.MULTILINE)
    return bool(has_imports and _SERVER_CODE_PATTERN.search(code)) and "miragejs" not in code


def _create_script_server(project: NpmProject, name: str, source_text: str, *, has_own_pages: bool = False) -> Server:
    needs_build = "build" in project.manifest.scripts and "dev" not in name
    setup_commands = [create_script_command(project, "build")] if needs_build else []
    return Server(create_script_command(project, name), setup_commands, source_text, has_own_pages)


def _detect_framework_app(project: NpmProject, framework: str, config_text: str) -> Server | FrontEnd:
    scripts, directory = project.manifest.scripts, project.directory
    build, preview, development = _FRAMEWORK_COMMANDS[framework]
    if "build" in scripts and _STATIC_EXPORT_PATTERN.search(config_text):
        development_server = create_script_command(project, "dev") if "dev" in scripts else None
        return FrontEnd(directory, create_script_command(project, "build"), development_server)
    # Without ORIGIN, SvelteKit's Node.js adapter assumes HTTPS and rejects form submissions.
    environment = {"ORIGIN": "http://localhost"} if framework == "@sveltejs/kit" else {}
    can_preview = preview and not _HOSTED_ADAPTER_PATTERN.search(config_text)
    if "build" in scripts and ("start" in scripts or can_preview):
        setup_commands = [PlanCommand(directory=directory, command=f"{project.detect_manager()} run build")]
        start = PlanCommand(directory=directory, command=str(preview))
        start = create_script_command(project, "start") if "start" in scripts else start
        return Server(start, setup_commands, has_own_pages=True, environment=environment)
    if name := next((name for name in ("dev", "start") if name in scripts), None):
        needs_build = build and scripts[name] == preview
        setup_commands = [PlanCommand(directory=directory, command=str(build))] if needs_build else []
        return Server(create_script_command(project, name), setup_commands, has_own_pages=True)
    return Server(PlanCommand(directory=directory, command=development), has_own_pages=True, is_inferred=True)


def _detect_front_end(project: NpmProject, config_text: str) -> FrontEnd | None:
    manifest, directory = project.manifest, project.directory
    build = create_script_command(project, "build") if "build" in manifest.scripts else None
    name = next((name for name in _FRONT_END_SCRIPTS if _is_front_end_script(manifest.expand_script(name))), None)
    development_server = create_script_command(project, name) if name else None
    if "vite" in manifest.all_dependencies and (name or project.files.has_file(directory, "index.html")):
        build = build or PlanCommand(directory=directory, command="vite build --sourcemap hidden")
        development_server = development_server or PlanCommand(directory=directory, command="vite")
    return FrontEnd(directory, build, development_server, config_text) if build or development_server else None


def _is_front_end_script(script: str) -> bool:
    """Return whether the last command of `script` is a bundler's server, and no other process runs beside it."""
    last_command = script.rpartition("&&")[2]
    return bool(_BUNDLER_PATTERN.search(last_command)) and not re.search(r"\bbuild\b", last_command)


def _detect_script_server(
    project: NpmProject, source_text: str, front_end: FrontEnd | None, *, has_server_code: bool
) -> Server | None:
    for name in _SERVER_SCRIPTS:
        script = project.manifest.expand_script(name)
        if not script or _is_front_end_script(script) or _FILE_SERVER_PATTERN.fullmatch(script.splitlines()[-1]):
            continue
        needs_compilation = re.search(r"\bnode \S*\.ts\b", script) or (
            re.search(r"\b(?:dist|build)/", script) and "build" not in project.manifest.scripts
        )
        if name == "start" and needs_compilation and "dev" in project.manifest.scripts:
            continue
        # Beside a build, a script other than `start` is often a watcher.
        is_declared_server = name == "start" or "json-server" in script or not front_end
        if has_server_code or (is_declared_server and not re.search(r"--watch\b.*css|tailwind|\bsass\b|^tsc", script)):
            return _create_script_server(project, name, source_text)
    return None


def _infer_server(project: NpmProject, server_names: list[str], source_text: str) -> Server | None:
    """Return a server that runs the manifest's `main`, or else the file in `server_names` with a conventional name."""
    main = project.resolve_path(str(project.manifest.main))
    by_stem = (name for stem in _SERVER_FILE_STEMS for name in server_names if f"/{stem}." in f"/{name}")
    has_pages = bool(project.files.list_sources(project.directory, (".html",)))
    name = main if main in server_names else next(by_stem, None if has_pages and server_names[1:] else server_names[0])
    if name is None:
        return None
    code = project.files.read_text(name)
    if "Deno." in code:
        program = "deno run -A"
    elif re.search(r"\bBun\.|[\"']bun[:\"']|Elysia|export default", code) or project.detect_manager() == "bun":
        program = "bun"
    else:
        program = "npx tsx" if name.endswith(("ts", "tsx")) else "node"
    command = f"{program} {shlex.quote(posixpath.relpath(name, project.directory))}"
    return Server(PlanCommand(directory=project.directory, command=command), [], source_text, is_inferred=True)
