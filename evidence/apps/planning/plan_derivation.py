"""Combines the components that the detection rules find into a launch plan."""

import posixpath
import re
from dataclasses import replace

from refuto.evidence.apps.launch_plan import PORT, LaunchPlan, NodeInstall, PlanCommand
from refuto.evidence.apps.planning.component import FrontEnd, Server
from refuto.evidence.apps.planning.node_detection import (
    create_script_command,
    detect_node_components,
    detect_orchestrator,
)
from refuto.evidence.apps.planning.npm_manifest import NpmProject
from refuto.evidence.apps.planning.plan_completion import complete_plan, mentions_directory, remove_install_steps
from refuto.evidence.apps.planning.project_files import ProjectFiles, get_directory, is_inside
from refuto.evidence.apps.planning.python_detection import detect_python_server
from refuto.evidence.apps.planning.python_requirements import MANIFEST_NAMES
from refuto.evidence.apps.planning.readme_commands import (
    list_dotenv_commands,
    list_readme_names,
    list_readme_setup_commands,
    read_procfile,
    remove_environment_runner,
)
from refuto.evidence.apps.planning.stack_detection import detect_other_server, has_server_code
from refuto.evidence.apps.static_app import find_entry_page

_MAX_PROJECT_COUNT = 30
_MAX_WORKER_COUNT = 5
_COMPONENT_NAME_PATTERN = re.compile(r"client|front|back|server|api|web|ui\b|apps?\b|packages|services|src", re.I)
_BUILD_STEP_PATTERN = re.compile(r"(?:npm run|(?:pnpm|yarn)(?: run)?|bun run) build && ")
_PAGE_SERVING_PATTERN = re.compile(
    r"static|\.html|text/html|sendFile|send_from_directory|\brender\w*\(|FileResponse|HTMLResponse|SimpleHTTP"
    r"|FileServer|<html|<!doctype|Bun\.file",
    re.IGNORECASE,
)
_BUILD_SERVING_PATTERN = re.compile(r"[\"'`/](?:dist|build|out)[\"'`/]")
_SERVER_OUTPUT_PATTERN = re.compile(r"outDir.{0,80}(?:\.\./|static|public)")


def derive_plan(files: ProjectFiles, start_command: str | None) -> LaunchPlan | None:
    """Return the plan for the task's `start_command`, or else the one that the files indicate, or else None.

    Raises:
        AppPreparationError: A manifest is invalid.
    """
    if start_command:
        return _plan_task_command(files, start_command)
    page = find_entry_page(files.paths)
    components = _detect_components(files, has_root_page=page is not None and "/" not in page)
    servers = [component for component in components if isinstance(component, Server)]
    front_ends = [component for component in components if isinstance(component, FrontEnd)]
    if servers:
        return _plan_servers(files, servers, front_ends)
    if has_server_code(files):  # Judging the pages without their server would fail a working app.
        return None
    if front_ends:
        return _plan_front_end(files, front_ends)
    if page is None or _is_template(files, page):
        return None
    if "package.json" in files.paths and "node_modules/" in files.read_text(page):
        return LaunchPlan(node_installs=(NodeInstall(directory=".", manager="npm"),), programs={"npm": ""})
    return LaunchPlan()


def _plan_task_command(files: ProjectFiles, start_command: str) -> LaunchPlan:
    command, root = remove_install_steps(start_command), NpmProject.load(files, ".")
    setup_commands = []
    if not re.search(r"(?<!/)\bdev\b", command):  # A development server needs no separate build.
        text = root.manifest.expand_command(command)
        mentioned = [name for name in files.list_directories_with("package.json") if mentions_directory(text, name)]
        projects = [root] if "build" in root.manifest.scripts else [NpmProject.load(files, name) for name in mentioned]
        setup_commands = [
            create_script_command(project, "build") for project in projects if "build" in project.manifest.scripts
        ]
        command = _BUILD_STEP_PATTERN.sub("", command, count=len(setup_commands)) if setup_commands else command
    servers = (PlanCommand(directory=".", command=command),)
    port_count = 1 + len(re.findall(r"(?<![&>])&(?![&>]) *\S", command))
    plan = LaunchPlan(source="task", setup_commands=tuple(setup_commands), servers=servers, port_count=port_count)
    return complete_plan(files, plan)


def _detect_components(files: ProjectFiles, *, has_root_page: bool) -> list[Server | FrontEnd]:
    node_directories = files.list_directories_with("package.json")[:_MAX_PROJECT_COUNT]
    python_directories = files.list_directories_with(*MANIFEST_NAMES)[:_MAX_PROJECT_COUNT]
    root = NpmProject.load(files, ".")
    components = _detect_directory(files, ".", node_directories, python_directories)
    root_server = next((component for component in components if isinstance(component, Server)), None)
    orchestrator = detect_orchestrator(root)
    if orchestrator and not (root_server and _serves_own_build(root_server)):
        components, root_server = [orchestrator], orchestrator
    root_text = root.manifest.expand_command(root_server.start.command) if root_server else ""
    workspaces = root.list_workspaces()
    for directory in dict.fromkeys(node_directories + python_directories):
        is_related = directory in workspaces or _COMPONENT_NAME_PATTERN.search(directory)
        if directory == "." or ((root_server or has_root_page) and not is_related):
            continue
        found = _detect_directory(files, directory, node_directories, python_directories)
        package_name = NpmProject.load(files, directory).manifest.name if directory in workspaces else None
        is_mentioned = any(mentions_directory(root_text, str(name)) for name in (directory, package_name) if name)
        if orchestrator and root_server is orchestrator and (is_mentioned or directory in workspaces):
            components += _list_libraries(files, [item for item in found if isinstance(item, FrontEnd)], None)
        elif not (root_server and is_mentioned):
            components += found
        elif root_server in components:  # The root's script delegates to this project.
            components.remove(root_server)
            texts = [item.source_text for item in found if isinstance(item, Server)]
            has_own_pages = not found or any(item.has_own_pages for item in found if isinstance(item, Server))
            root_server = replace(
                root_server, source_text=root_server.source_text + "".join(texts), has_own_pages=has_own_pages
            )
            components += [root_server] if texts or not found or root_server.source_text.strip() else []
            components += [] if texts else found
    if not any(isinstance(component, Server) for component in components):
        components += filter(None, [detect_other_server(files)])
    return components


def _serves_own_build(server: Server) -> bool:
    """Return whether `server` is a `start` script that serves the built front end, and so needs no second process."""
    return server.start.command.endswith(" start") and bool(_BUILD_SERVING_PATTERN.search(server.source_text))


def _detect_directory(
    files: ProjectFiles, directory: str, node_directories: list[str], python_directories: list[str]
) -> list[Server | FrontEnd]:
    def list_nested(directories: list[str]) -> list[str]:
        return [other for other in directories if other != directory and is_inside(other, directory)]

    components: list[Server | FrontEnd] = []
    if directory in (".", *node_directories):
        project = NpmProject.load(files, directory)
        components += detect_node_components(project, list_nested(node_directories + python_directories))
    servers = [component for component in components if isinstance(component, Server)]
    scripts = [NpmProject.load(files, directory).manifest.expand_command(server.start.command) for server in servers]
    if directory in (".", *python_directories) and not re.search(r"python|flask|corn\b", " ".join(scripts)):
        python_server = detect_python_server(files, directory, list_nested(python_directories))
        if python_server and (directory in python_directories or not any(not item.is_inferred for item in servers)):
            components.append(python_server)
            servers.append(python_server)
    procfile = read_procfile(files, directory)
    # Under a production server, Django does not serve its static files.
    if (web_command := procfile.get("web")) and not any("runserver" in server.start.command for server in servers):
        setup_commands = [command for server in servers for command in server.setup_commands]
        setup_commands += [
            PlanCommand(directory=directory, command=procfile[name]) for name in procfile.keys() & {"release"}
        ]
        start = PlanCommand(directory=directory, command=remove_install_steps(web_command))
        source_text = "\n".join(server.source_text for server in servers)
        has_own_pages = not servers or any(server.has_own_pages for server in servers)
        front_ends = [component for component in components if isinstance(component, FrontEnd)]
        workers = _list_procfile_workers(procfile, directory)
        return [Server(start, setup_commands, source_text, has_own_pages), *workers, *front_ends]
    return components


def _list_procfile_workers(procfile: dict[str, str], directory: str) -> list[Server]:
    """Return the processes other than `web`, each with its own $PORT. The app keeps running if one of them fails."""
    commands = [command for name, command in procfile.items() if name not in ("web", "release", "console", "test")]
    scripts = [f"export PORT={PORT + 100 * number}; ({text}) || true" for number, text in enumerate(commands, 1)]
    return [
        Server(PlanCommand(directory=directory, command=script), port_count=0) for script in scripts[:_MAX_WORKER_COUNT]
    ]


def _plan_front_end(files: ProjectFiles, front_ends: list[FrontEnd]) -> LaunchPlan:
    """Plan a static build. A root script builds the whole project; otherwise libraries are built before the app."""
    if front_ends[0].directory != "." or not (front_ends[0].build or front_ends[0].development_server):
        app = next((item for item in front_ends if item.development_server), front_ends[0])
        front_ends = [*_list_libraries(files, front_ends, app), app]
    else:
        front_ends = front_ends[:1]
    if front_ends[-1].build is None and (server := front_ends[-1].development_server):
        return complete_plan(files, LaunchPlan(servers=(server,)))
    return complete_plan(files, LaunchPlan(setup_commands=tuple(filter(None, (item.build for item in front_ends)))))


def _list_libraries(files: ProjectFiles, front_ends: list[FrontEnd], app: FrontEnd | None) -> list[FrontEnd]:
    """Return the workspace members that have only a build script."""
    workspaces = NpmProject.load(files, ".").list_workspaces()
    return [
        item for item in front_ends if item is not app and item.directory in workspaces and not item.development_server
    ]


def _plan_servers(files: ProjectFiles, servers: list[Server], front_ends: list[FrontEnd]) -> LaunchPlan:
    source_text = "\n".join(server.source_text for server in servers)
    libraries = _list_libraries(files, front_ends, None)
    setup_commands = [*list_dotenv_commands(files), *(item.build for item in libraries if item.build)]
    starts = [server.start for server in servers]
    front_ends = [item for item in front_ends if item not in libraries]
    if any(item.directory != "." for item in front_ends) or any(item.directory != "." for item in starts):
        front_ends = [item for item in front_ends if item.directory != "." or item.development_server]
    server_setup_commands = [command for server in servers for command in server.setup_commands]
    for front_end in front_ends:
        is_served = _BUILD_SERVING_PATTERN.search(source_text) or _SERVER_OUTPUT_PATTERN.search(front_end.config_text)
        # A proxy, or a server that serves the build only in production, shows that the author runs both in development.
        runs_both = re.search(r"\bproxy\b", front_end.config_text) or "NODE_ENV" in source_text
        is_started = front_end.development_server is not None and bool(
            runs_both or not is_served or not front_end.build
        )
        starts += filter(None, [front_end.development_server] * is_started)
        if front_end.build and (is_served or not is_started):
            setup_commands.append(front_end.build.model_copy(update={"is_optional": is_started}))
            server_setup_commands = [command for command in server_setup_commands if command != front_end.build]
    setup_commands += server_setup_commands
    setup_commands += _list_database_commands(files, [server.start.directory for server in servers], setup_commands)
    static_page = None if front_ends else _find_unserved_page(files, [item for item in servers if item.port_count])
    documentation = source_text + "\n".join(map(files.read_text, list_readme_names(files)))
    ports = re.findall(r"(?:localhost|127\.0\.0\.1):(\d{4})\b", documentation) if static_page else []
    plan = LaunchPlan(
        setup_commands=tuple(dict.fromkeys(setup_commands)),
        servers=tuple(dict.fromkeys(starts)),
        port_count=len(set(starts)) + sum(server.port_count - 1 for server in servers),
        is_inferred=any(server.is_inferred for server in servers),
        environment={name: value for server in servers for name, value in server.environment.items()},
        static_page=static_page,
        static_origin_ports=tuple(dict.fromkeys(map(int, ports))),
    )
    return complete_plan(files, plan)


def _list_database_commands(files: ProjectFiles, directories: list[str], known: list[PlanCommand]) -> list[PlanCommand]:
    """Return the README's migration and seed commands for the projects in `directories`."""
    has_migration = any("manage.py migrate" in command.command for command in known)
    commands = []
    for command in list_readme_setup_commands(files):
        if not (has_migration and re.search(r"manage\.py (?:make)?migrat", command.command)):
            script = re.search(r"[\w./-]+\.(?:py|[cm]?[jt]s)\b", command.command)
            candidates = [command.directory, *directories]
            marker = script[0] if script else "package.json" if re.match(r"np|pnpm|yarn|bun", command.command) else None
            directory = next((name for name in candidates if marker is None or files.has_file(name, marker)), None)
            if directory:
                text = remove_environment_runner(command.command)
                commands.append(command.model_copy(update={"directory": directory, "command": text}))
    return commands


def _find_unserved_page(files: ProjectFiles, servers: list[Server]) -> str | None:
    """Return the entry page if the submission has one, and the code of `servers` shows that they do not serve it."""
    page = find_entry_page([name for name in files.source_names if not re.search(r"(?:^|/)(?:templates|views)/", name)])
    if page is None or any(server.has_own_pages for server in servers):
        return None
    page_directory = get_directory(page)
    for server in servers:
        is_in_reach = page_directory in (".", server.start.directory) or mentions_directory(
            server.source_text, posixpath.basename(page_directory)
        )
        is_nested = server.start.directory != "." and is_inside(page, server.start.directory)
        if (is_in_reach or is_nested) and _PAGE_SERVING_PATTERN.search(server.source_text):
            return None
        if not server.source_text.strip() or "templates/" in "".join(
            files.list_sources(server.start.directory, (".html",))
        ):
            return None
    return page


def _is_template(files: ProjectFiles, page: str) -> bool:
    """Return whether `page` belongs to a server for which no command was found, so that serving it would be wrong."""
    return bool(re.search(r"(?:^|/)(?:templates|views)/", page) and files.list_sources(".", (".py", "package.json")))
