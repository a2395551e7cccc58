"""Completes a list of commands to a launch plan, by adding the installs, programs and variables that they need."""

import re
from collections.abc import Iterable, Sequence

from refuto.evidence.apps.launch_plan import PORT, LaunchPlan, NodeInstall, PlanCommand, PythonInstall
from refuto.evidence.apps.planning.npm_manifest import NpmProject
from refuto.evidence.apps.planning.project_files import (
    JAVASCRIPT_SUFFIXES,
    ProjectFiles,
    get_directory,
    is_inside,
    join_path,
    list_ancestors,
)
from refuto.evidence.apps.planning.python_requirements import MANIFEST_NAMES, infer_packages, read_requirements
from refuto.evidence.apps.planning.readme_commands import remove_environment_runner
from refuto.evidence.apps.planning.stack_detection import C_SUFFIXES, HOST_PROGRAMS

_PYTHON_LAUNCHERS = ("uvicorn", "gunicorn", "hypercorn", "daphne", "flask", "streamlit", "alembic", "waitress")
_PYTHON_PATTERN = re.compile(
    rf"(?<![\w-])(?:python3?|uv|pip3?|fastapi|gradio|panel serve|shiny run|{'|'.join(_PYTHON_LAUNCHERS)})\b|\.py\b"
)
_NODE_PATTERN = re.compile(r"(?<![\w-])(?:node|npm|npx|pnpm|yarn|bunx?)(?![\w-])")
_NPX_PATTERN = re.compile(r"\b(?:npx|bunx) (?:-y |--yes )?((?:@[\w.-]+/)?[a-z][\w.-]*)(?:@([\w.^~]+))?")
_GLOBAL_TOOL_PATTERN = re.compile(r"(?:^|[&;\"] *)(nodemon|serve|http-server|live-server|json-server)(?= |$)", re.M)
_PACKAGES_BY_PROGRAM = {"tsc": "typescript", "ng": "@angular/cli", "nuxi": "nuxt", "tailwindcss": "tailwindcss"}
_REQUIRED_PORT_PATTERN = re.compile(
    r"environ\[[\"']PORT[\"']\]|(?:getenv|environ\.get)\([\"']PORT[\"']\)(?! *or)|env\.PORT\b(?![ ,\d)]*(?:\|\||\?))"
)
_JAVASCRIPT_IMPORT_PATTERN = re.compile(r"""(?:\brequire\(|\bfrom )["']((?:@[\w.-]+/)?[a-z][\w.-]*)(?:/[^"']*)?["']""")
_NODE_BUILTINS = frozenset(
    """assert async_hooks buffer bun child_process cluster console crypto dgram dns events fs http http2 https module
    net os path perf_hooks process querystring readline stream string_decoder timers tls tty url util v8 vm
    worker_threads zlib""".split()  # noqa: SIM905
)
_INSTALL_STEP_PATTERN = re.compile(
    r"(?:(?:npm|pnpm|yarn|bun) (?:install|i|ci)|yarn)(?: +-[\w=-]+)*"
    r"|(?:python3? -m |uv )?pip3? install [\w ./=-]*-r [\w ./=-]+"
    r"|(?:uv sync|poetry install|pipenv install|python3? -m venv|uv venv)[\w ./=-]*|(?:source|\.) \S*/activate"
)
_FRAMEWORK_CONFIG_PATTERN = re.compile(r"(?:^|/)(?:next|nuxt|astro|svelte|vite)\.config\.\w+$")
_BASE_PATH_PATTERN = re.compile(r"""\b(?:base|basePath|baseURL) *[:=][^\n,;]{0,80}?["'`]/([\w-]+(?:/[\w-]+)*)/?["'`]""")
_LIFECYCLE_COMMAND = "npm run install && npm run prepare"


def remove_install_steps(command: str) -> str:
    """Return the `&&` list `command` without the steps that install the declared dependencies."""
    steps = command.strip().split(" && ")
    remaining_steps = [step for step in steps if not _INSTALL_STEP_PATTERN.fullmatch(step)]
    return remove_environment_runner(" && ".join(remaining_steps)) or "true"


def complete_plan(files: ProjectFiles, plan: LaunchPlan) -> LaunchPlan:
    """Return `plan` with the installs, programs and environment variables that its commands need."""
    commands = [*plan.setup_commands, *plan.servers]
    texts = _expand_commands(files, commands)
    full_text = "\n".join(texts.values())
    node_installs = _plan_node_installs(files, texts)
    python_installs = _plan_python_installs(files, texts)
    managers: dict[str, str] = {install.manager: install.directory for install in reversed(node_installs)}
    names: set[str] = {*managers, *(install.manager for install in python_installs if install.manager == "uv")}
    program_pattern = "|".join(("node", "npm", "pnpm", "yarn", "bun", "deno", "uv", *HOST_PROGRAMS))
    names.update(re.findall(rf"(?:^|[&|;(\"'] *|=\S* )({program_pattern})x?(?= |$)", full_text, re.M))
    if any(command.command.partition(" ")[0] == "make" for command in commands) and files.list_sources(".", C_SUFFIXES):
        names.add("cc")
    programs = {
        name: NpmProject.load(files, managers.get(name, ".")).detect_manager_version(name)
        if name in ("pnpm", "yarn", "bun")
        else ""
        for name in sorted(names)
    }
    environment = dict(plan.environment)
    if plan.source == "task" or _needs_port_variable(files, plan, full_text):
        environment |= {"PORT": str(PORT), "FLASK_RUN_PORT": str(PORT)}
    update = {"node_installs": node_installs, "python_installs": python_installs, "programs": programs}
    return plan.model_copy(update={**update, "environment": environment, "base_path": _detect_base_path(files, plan)})


def mentions_directory(text: str, directory: str) -> bool:
    return re.search(rf"(?<![\w-]){re.escape(directory)}(?![\w-])", text) is not None


def _expand_commands(files: ProjectFiles, commands: Sequence[PlanCommand]) -> dict[str, str]:
    """Return the text of the commands and of the scripts that they may run, by directory."""
    texts: dict[str, str] = {}
    for command in commands:
        project = NpmProject.load(files, command.directory)
        scripts = [join_path(command.directory, name) for name in re.findall(r"[\w./-]+\.sh\b", command.command)]
        text = "\n".join([project.manifest.expand_command(command.command), *map(files.read_text, scripts)])
        lifecycle_scripts = project.manifest.expand_command(_LIFECYCLE_COMMAND).partition("\n")[2]
        texts[command.directory] = "\n".join([texts.get(command.directory, ""), text, lifecycle_scripts])
    for directory, text in list(texts.items()):
        workspaces = NpmProject.load(files, directory).list_workspaces()
        for other in files.list_directories_with("package.json"):
            relative_name = other.removeprefix(f"{directory}/")
            if other not in texts and other != "." and (other in workspaces or mentions_directory(text, relative_name)):
                manifest = NpmProject.load(files, other).manifest
                called = [name for name in manifest.scripts if re.search(rf"\b{re.escape(name)}\b", text)]
                texts[other] = "\n".join(map(manifest.expand_script, called))
    return texts


def _plan_node_installs(files: ProjectFiles, texts: dict[str, str]) -> tuple[NodeInstall, ...]:
    installs: dict[str, NodeInstall] = {}
    for directory, text in texts.items():
        owner = next((name for name in list_ancestors(directory) if files.has_file(name, "package.json")), None)
        uses_node = _NODE_PATTERN.search(text)
        is_other_stack = _PYTHON_PATTERN.search(text) or "deno " in text
        if not uses_node and (owner is None or (is_other_stack and not files.has_file(directory, "package.json"))):
            continue
        project = NpmProject.load(files, owner or directory)
        root = project.find_workspace_root()
        packages = {_PACKAGES_BY_PROGRAM.get(name, name): version for name, version in _NPX_PATTERN.findall(text)}
        packages |= dict.fromkeys(_GLOBAL_TOOL_PATTERN.findall(text), "")
        if owner is None:
            packages |= dict.fromkeys(_list_imported_packages(files, directory, text), "")
        declared = project.manifest.all_dependencies | root.manifest.all_dependencies
        extras = {
            name: version or "latest"
            for name, version in packages.items()
            if not any(name in re.split(r"[@/]", package) or name == package for package in declared)
        }
        if owner or extras:
            previous = installs[root.directory].extra_packages if root.directory in installs else {}
            manager = root.detect_manager() if owner or not re.search(r"\bbun ", text) else "bun"
            installs[root.directory] = NodeInstall(
                directory=root.directory, manager=manager, extra_packages=previous | extras
            )
    return tuple(installs.values())


def _list_imported_packages(files: ProjectFiles, directory: str, text: str) -> set[str]:
    """Return the packages that the scripts named in `text` import, directly or through other local files."""
    names = [join_path(directory, word) for word in text.split() if word.endswith(JAVASCRIPT_SUFFIXES)]
    packages, seen = set(), set(names)
    for name in names:
        packages.update(_JAVASCRIPT_IMPORT_PATTERN.findall(files.read_text(name)))
        for path in re.findall(r"""["'](\.\.?/[\w./-]+)["']""", files.read_text(name)):
            candidates = {join_path(get_directory(name), path + suffix) for suffix in ("", ".js", ".ts", "/index.js")}
            names += (
                new_names := {
                    item for item in candidates - seen if item in files.paths and item.endswith(JAVASCRIPT_SUFFIXES)
                }
            )
            seen |= new_names
    return packages - _NODE_BUILTINS


def _plan_python_installs(files: ProjectFiles, texts: dict[str, str]) -> tuple[PythonInstall, ...]:
    manifest_directories = files.list_directories_with(*MANIFEST_NAMES)
    texts_by_project: dict[str, str] = {}
    for directory, text in texts.items():
        owners = [name for name in list_ancestors(directory) if name in manifest_directories]
        if not _PYTHON_PATTERN.search(text) and (_NODE_PATTERN.search(text) or directory not in owners):
            continue
        below = [name for name in manifest_directories if is_inside(name, directory) and name != directory]
        mentioned = [name for name in below if mentions_directory(text, name)]
        for project in (mentioned + owners[:1]) or below[:1] or [directory]:
            project = next((name for name in list_ancestors(project) if files.has_file(name, "uv.lock")), project)
            texts_by_project[project] = texts_by_project.get(project, "") + text
    return tuple(
        PythonInstall(
            directory=directory,
            manager="uv" if files.has_file(directory, "uv.lock") else "pip",
            extra_packages=tuple(_list_undeclared_packages(files, directory, text)),
        )
        for directory, text in texts_by_project.items()
    )


def _list_undeclared_packages(files: ProjectFiles, directory: str, text: str) -> Iterable[str]:
    declared_names = read_requirements(files, directory).names
    has_manifest = declared_names or any(files.has_file(directory, name) for name in ("requirements.txt", "uv.lock"))
    packages = {name for name in _PYTHON_LAUNCHERS if re.search(rf"(?<![\w-]){name}[ -]", text)}
    if not has_manifest and "-m http.server" not in text:
        packages.update(infer_packages(files, directory))
        packages.update(["websockets"] if "uvicorn" in packages else [])
    return sorted(packages - declared_names)


def _detect_base_path(files: ProjectFiles, plan: LaunchPlan) -> str:
    names = filter(_FRAMEWORK_CONFIG_PATTERN.search, files.list_sources(".", JAVASCRIPT_SUFFIXES))
    match = _BASE_PATH_PATTERN.search("\n".join(map(files.read_text, names))) if plan.servers else None
    return f"{match[1]}/" if match else ""


def _needs_port_variable(files: ProjectFiles, plan: LaunchPlan, command_text: str) -> bool:
    """Return whether a server has no port of its own. Otherwise $PORT could move it from where its page expects it."""
    if re.search(r"\$(?:PORT\b|\{PORT\})", command_text):
        return True
    for server in plan.servers:
        dotenv_names = (join_path(server.directory, name) for name in (".env", ".env.example"))
        if not any(re.search(r"^PORT *=", files.read_text(name), re.M) for name in dotenv_names):
            sources = files.list_sources(server.directory, (".py", *JAVASCRIPT_SUFFIXES))
            if any(_REQUIRED_PORT_PATTERN.search(files.read_text(name)) for name in sources):
                return True
    return False
