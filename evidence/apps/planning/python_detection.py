"""Finds the server of a Python project."""

import posixpath
import re
import shlex

from refuto.evidence.apps.launch_plan import PlanCommand
from refuto.evidence.apps.planning.component import Server
from refuto.evidence.apps.planning.project_files import ProjectFiles, get_directory, is_inside, join_path
from refuto.evidence.apps.planning.python_requirements import MANIFEST_NAMES, read_toml
from refuto.evidence.apps.planning.readme_commands import list_readme_commands, remove_environment_runner

_ENTRY_STEMS = ("streamlit_app", "run", "wsgi", "asgi", "app", "main", "server", "home", "__main__", "index", "api")
_UI_FRAMEWORK_PATTERN = re.compile(
    r"^(?:import|from) (?:streamlit|gradio|dash|nicegui|panel|shiny|fasthtml|flet|pywebio|mesop|solara)\b", re.M
)
_RUN_CALL_PATTERN = re.compile(
    r"\b(?:app|application|uvicorn|socketio|sio|ui|web|bottle|server|\w+_app)\.run(?:_server|_app)?\(|create_app\(\)\.run\("
    r"|\.launch\(|serve_forever\(|^\s*(?:run|serve)\((?:app|host|port|\))|\b(?:websockets|waitress)\.serve\("
    r"|cherrypy\.quickstart\(|\bapp\w*(?:\(\))?\.listen\(|HTTPServer\(|start_server\(|TCPSite\(",
    re.M,
)
_APP_OBJECT_PATTERN = re.compile(
    r"^(\w+)(?: *: *\w+)? *= *(?:\w+\.)?(Flask|FastAPI|Starlette|Quart|Litestar|Sanic|ASGIApp|App|create_app)\(", re.M
)
_FACTORY_PATTERN = re.compile(r"^def (create_app|make_app)\(", re.M)
_DOCUMENTED_SERVER_PATTERN = re.compile(
    r"(?:\w+=\S+ )*(?:(?:uv|poetry|pipenv) run )?(?:python3? -m )?(?:"
    r"(?:uvicorn|hypercorn|daphne)(?: --?[\w-]+(?: [\d.]+)?)* (?P<module>[\w.]+):\w+"
    r"|(?:streamlit run|fastapi (?:dev|run)|panel serve|shiny run|solara run|chainlit run|bokeh serve|mesop|gradio)"
    r"(?: --[\w-]+)* (?P<file>[\w./-]+\.py)|flask(?: --app (?P<app>[\w./]+)\S*)?(?: --debug)? run"
    r"|(?:python3? |(?<=uv run ))(?P<script>[\w./-]+\.py)|(?<=-m )(?P<package>[\w.]+))(?P<options>(?: [\w.=:/-]+)*)"
)
_DEVELOPMENT_OPTION_PATTERN = re.compile(r" --(?:reload|autoreload|debug|show)(?![\w-])")


def detect_python_server(files: ProjectFiles, directory: str, other_directories: list[str]) -> Server | None:
    """Return the server of the project in `directory`, ignoring the files in `other_directories`."""
    names = [
        name
        for name in files.list_sources(directory, (".py",))
        if not any(is_inside(name, other) for other in other_directories) and not re.search(r"(?:^|/)test_", name)
    ]
    names.sort(key=_rank_entry_file)
    source_text = "\n".join(map(files.read_text, names))
    for name in names:
        if posixpath.basename(name) == "manage.py" and "django" in files.read_text(name):
            return _create_django_server(files, get_directory(name), source_text)
    has_own_pages = bool(_UI_FRAMEWORK_PATTERN.search(source_text))
    inferred = next(filter(None, (_infer_command(files, directory, name, source_text) for name in names)), None)
    documented = _find_documented_command(files, directory, names, has_server_code=inferred is not None)
    start = documented or _find_console_script(files, directory, names) or inferred
    if start is None:
        return None
    setup_commands = []
    if files.has_file(directory, "alembic.ini"):
        setup_commands.append(PlanCommand(directory=directory, command="alembic upgrade head", is_optional=True))
    elif files.has_file(directory, "migrations/alembic.ini"):
        setup_commands.append(PlanCommand(directory=directory, command="flask db upgrade", is_optional=True))
    return Server(start, setup_commands, source_text, has_own_pages, is_inferred=True)


def _rank_entry_file(name: str) -> tuple[bool, int, int]:
    stem = posixpath.basename(name).removesuffix(".py").lower()
    return stem not in _ENTRY_STEMS, name.count("/"), _ENTRY_STEMS.index(stem) if stem in _ENTRY_STEMS else 0


def _create_django_server(files: ProjectFiles, directory: str, source_text: str) -> Server:
    # Unlike `--run-syncdb` alone, `makemigrations` also covers an app whose migrations package is empty.
    setup_commands = [
        PlanCommand(directory=directory, command="python manage.py makemigrations --noinput", is_optional=True),
        PlanCommand(directory=directory, command="python manage.py migrate --noinput --run-syncdb"),
    ]
    if re.search(r"Manifest\w*Storage|WhiteNoise", source_text):
        command = "python manage.py collectstatic --noinput"
        setup_commands.append(PlanCommand(directory=directory, command=command, is_optional=True))
    documented = " ".join(command.command for command in list_readme_commands(files))
    port = re.search(r"runserver (?:[\w.]+:)?(\d{4,5})\b", documented)
    start = f"python manage.py runserver --noreload {port[1] if port else 8000}"
    return Server(PlanCommand(directory=directory, command=start), setup_commands, source_text)


def _find_documented_command(
    files: ProjectFiles, directory: str, names: list[str], *, has_server_code: bool
) -> PlanCommand | None:
    """Return the README's first command that starts a server from one of the files `names`."""
    for documented in list_readme_commands(files):
        if not (match := _DOCUMENTED_SERVER_PATTERN.fullmatch(documented.command)):
            continue
        target = match["module"] or match["file"] or match["app"] or match["script"] or match["package"] or "app"
        stem = target.removesuffix(".py").removeprefix("./").replace(".", "/")
        for start in dict.fromkeys([documented.directory, directory, "."]):
            paths = [join_path(start, stem + suffix) for suffix in (".py", "/__main__.py", "/__init__.py")]
            name = next((path for path in paths if path in names), None)
            is_plain_script = match["script"] or match["package"]
            if name and (not is_plain_script or (has_server_code and _RUN_CALL_PATTERN.search(files.read_text(name)))):
                command = remove_environment_runner(_DEVELOPMENT_OPTION_PATTERN.sub("", documented.command))
                return PlanCommand(directory=start, command=command)
    return None


def _find_console_script(files: ProjectFiles, directory: str, names: list[str]) -> PlanCommand | None:
    """Return the README's first command that is a script of pyproject.toml, and whose module starts a server."""
    pyproject = join_path(directory, "pyproject.toml")
    scripts = read_toml(files, pyproject, "project", "scripts") | read_toml(
        files, pyproject, "tool", "poetry", "scripts"
    )
    for documented in list_readme_commands(files) if read_toml(files, pyproject, "build-system") else ():
        command = remove_environment_runner(documented.command)
        module = str(scripts.get(command.partition(" ")[0], "")).partition(":")[0].replace(".", "/")
        module_names = (name for name in names if f"/{name}".endswith((f"/{module}.py", f"/{module}/__init__.py")))
        if (
            module
            and re.fullmatch(r"[\w .=:/-]+", command)
            and any(_RUN_CALL_PATTERN.search(files.read_text(name)) for name in module_names)
        ):
            return PlanCommand(directory=directory, command=command)
    return None


def _infer_command(files: ProjectFiles, directory: str, name: str, source_text: str) -> PlanCommand | None:
    """Return the command that starts a server from the file `name`, or None if the file defines no server."""
    code = files.read_text(name)
    if name.partition("/")[0] in ("backend", "server") and not any(
        files.has_file(directory, item) for item in MANIFEST_NAMES
    ):
        directory = name.partition("/")[0]
    path = shlex.quote(posixpath.relpath(name, directory))
    import_root = _find_import_root(files, directory, name)
    module = posixpath.relpath(name, import_root).removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    module = shlex.quote(module)
    if re.search(r"^(?:import|from) streamlit\b", code, re.M):
        return PlanCommand(directory=directory, command=f"streamlit run {path}")
    if _RUN_CALL_PATTERN.search(code):
        if import_root == get_directory(name):
            return PlanCommand(directory=directory, command=f"python {path}")
        return PlanCommand(directory=import_root, command=f"python -m {module}")
    if re.search(r"\.servable\(", code):
        return PlanCommand(directory=directory, command=f"panel serve {path}")
    if re.search(r"^from shiny\b", code, re.M):
        return PlanCommand(directory=directory, command=f"shiny run {path}")
    app_objects = _APP_OBJECT_PATTERN.findall(code)
    factory = _FACTORY_PATTERN.search(code)
    if not app_objects and not factory:
        return None
    if re.search(r"\bFlask\(", source_text):
        target = f"{module}:{app_objects[-1][0]}" if app_objects else module
        return PlanCommand(directory=import_root, command=f"flask --app {target} run")
    if re.search(r"\b(?:FastAPI|Starlette|Quart|Litestar|Sanic|ASGIApp|asgi\.App)\(", source_text):
        target = f"{module}:{app_objects[-1][0]}" if app_objects else f"--factory {module}:{factory and factory[1]}"
        return PlanCommand(directory=import_root, command=f"uvicorn {target}")
    return None


def _find_import_root(files: ProjectFiles, directory: str, name: str) -> str:
    """Return the directory from which the file `name` must be imported for its own imports to resolve."""
    code, parent = files.read_text(name), get_directory(name)
    parts = [] if parent == "." else parent.split("/")
    for index, part in enumerate(parts):
        is_imported = re.search(rf"^\s*(?:from|import) {re.escape(part)}\b", code, re.M)
        if is_imported and not files.has_file(parent, f"{part}.py") and not _has_package(files, parent, part):
            return "/".join(parts[:index]) or "."
    if re.search(r"^\s*from \.", code, re.M) or name.endswith("/__init__.py"):
        while parent != "." and files.has_file(get_directory(parent), "__init__.py"):
            parent = get_directory(parent)
        return get_directory(parent)
    has_sibling_import = any(
        files.has_file(parent, f"{module}.py") or _has_package(files, parent, module)
        for module in re.findall(r"^(?:from|import) (\w+)", code, re.M)
    )
    return parent if has_sibling_import or _RUN_CALL_PATTERN.search(code) else directory


def _has_package(files: ProjectFiles, directory: str, name: str) -> bool:
    return bool(files.list_sources(join_path(directory, name), (".py",)))
