"""Names the stacks that a submission uses, and starts simple apps in languages other than JavaScript and Python."""

import posixpath
import re
import shlex

from refuto.evidence.apps.launch_plan import LaunchPlan, PlanCommand
from refuto.evidence.apps.planning.component import Server
from refuto.evidence.apps.planning.project_files import JAVASCRIPT_SUFFIXES, ProjectFiles, get_directory, join_path
from refuto.evidence.apps.planning.readme_commands import list_readme_commands
from refuto.schema.stacks import Stack

C_SUFFIXES = (".c", ".cc", ".cpp")
_SUFFIXES: dict[Stack, tuple[str, ...]] = {
    "php": (".php",),
    "ruby": (".rb", ".ru"),
    "go": (".go",),
    "java": (".java", ".kt"),
    "rust": (".rs",),
    "dotnet": (".cs", ".csproj"),
    "elixir": (".ex", ".exs"),
    "perl": (".pl", ".psgi"),
    "c": C_SUFFIXES,
}
_STACKS_BY_PROGRAM: dict[str, Stack] = {
    **dict.fromkeys(("node", "npm", "pnpm", "yarn"), "node"),
    "bun": "bun",
    "deno": "deno",
    "php": "php",
    "ruby": "ruby",
    "go": "go",
    "java": "java",
    "cargo": "rust",
    "dotnet": "dotnet",
    "mix": "elixir",
    "perl": "perl",
    "cc": "c",
}
HOST_PROGRAMS = ("php", "ruby", "go", "java", "cargo", "dotnet", "mix", "perl", "cc")
"""The runtimes that are taken from PATH, and whose packages Refuto does not install."""
_SERVER_PATTERNS = {
    ".go": (r"ListenAndServe|\.(?:Run|Listen|Start)\(\"[\w.]*:", "go build -o /workspace/server *.go"),
    ".rb": (r"WEBrick|TCPServer|[\"']sinatra", None),
    ".pl": (r"IO::Socket|HTTP::Daemon", None),
    ".java": (r"HttpServer\.create|new ServerSocket", "javac -d /workspace/classes $(find . -name '*.java')"),
}
"""By file suffix: the code of a server, and the command that compiles it."""
_NETWORK_CODE_PATTERN = re.compile(
    r"\b(?:http|socket|wsgi|asgi|serve|listen|flask|django|fastapi|express|react|vue|svelte|app\b)", re.IGNORECASE
)
_SERVER_TERM_PATTERN = re.compile(r"(?i)http(?!s?://)|\blisten\b|server|socket|controller|WebApplication|shinyApp")
_PYTHON_SERVER_IMPORT_PATTERN = re.compile(
    r"^(?:from|import) (?:flask|fastapi|django|starlette|tornado|bottle|sanic|quart|falcon|pyramid|cherrypy|litestar"
    r"|http\.server|socketserver|wsgiref)\b",
    re.MULTILINE,
)
_OTHER_PROGRAM_SUFFIXES = (".vue", ".svelte", ".astro", ".R", ".swift", ".dart", ".html", ".htm")


def detect_other_server(files: ProjectFiles) -> Server | None:
    """Return the server of a PHP, Rust, C, Go, Ruby, Perl or Java app that needs no framework's launcher."""
    if scripts := files.list_sources(".", (".php",)):
        pages = files.list_sources(".", ("index.php",)) or files.list_sources(".", ("index.html",)) or scripts
        command = f"php -S 127.0.0.1:8000 -t {shlex.quote(get_directory(pages[0]))}"
        return Server(PlanCommand(directory=".", command=command), has_own_pages=True, is_inferred=True)
    for directory in files.list_directories_with("Cargo.toml"):
        code = "\n".join(map(files.read_text, files.list_sources(directory, (".rs",))))
        if re.search(r"TcpListener|HttpServer|\bserve\(|Server::|rocket::", code):
            commands = [
                PlanCommand(directory=directory, command=f"cargo {name} --offline") for name in ("run", "build")
            ]
            return Server(commands[0], commands[1:], code, is_inferred=True)
    for directory in files.list_directories_with("Makefile"):
        code = "\n".join(map(files.read_text, files.list_sources(directory, C_SUFFIXES)))
        if _SERVER_TERM_PATTERN.search(code) and (start_command := _find_make_start_command(files, directory)):
            commands = [PlanCommand(directory=directory, command=text) for text in (start_command, "make")]
            return Server(commands[0], commands[1:], code, is_inferred=True)
    for suffix, (pattern, build) in _SERVER_PATTERNS.items():
        for name in files.list_sources(".", (suffix,)):
            if re.search(pattern, code := files.read_text(name)):
                directory, file_name = get_directory(name), posixpath.basename(name)
                package = re.search(r"^package ([\w.]+);", code, re.M)
                class_name = f"{package[1] + '.' if package else ''}{file_name.removesuffix(suffix)}"
                directory, command = {
                    ".go": (directory, "/workspace/server"),
                    ".rb": (directory, f"ruby {shlex.quote(file_name)}"),
                    ".pl": (directory, f"perl {shlex.quote(file_name)}"),
                    ".java": (".", f"java -cp /workspace/classes {shlex.quote(class_name)}"),
                }[suffix]
                setup_commands = [PlanCommand(directory=directory, command=build)] if build else []
                start = _find_documented_script(files, name) or PlanCommand(directory=directory, command=command)
                return Server(start, setup_commands, code, is_inferred=True)
    return None


def _find_make_start_command(files: ProjectFiles, directory: str) -> str | None:
    """Return the command for the Makefile's `run` target, or else the README's command for a program that it builds."""
    makefile = files.read_text(join_path(directory, "Makefile"))
    if target := re.search(r"^(run|serve|start) *:", makefile, re.M):
        return f"make {target[1]}"
    for documented in list_readme_commands(files):
        match = re.match(r"\./(?:[\w-]+/)*([\w-]+)(?![\w./-])(?: [\w.=:/-]+)*", documented.command)
        if match and documented.directory == directory and match[1] in makefile:
            return match[0]
    return None


def _find_documented_script(files: ProjectFiles, name: str) -> PlanCommand | None:
    """Return the README's command that runs the script `name`, whose relative paths depend on its directory."""
    for documented in list_readme_commands(files):
        match = re.match(r"(?:ruby|perl)(?: -\w+)* ([\w./-]+)(?: [\w.=:/-]+)*", documented.command)
        if match and join_path(documented.directory, match[1]) == name:
            return PlanCommand(directory=documented.directory, command=match[0])
    return None


def list_source_stacks(files: ProjectFiles) -> set[Stack]:
    """Return the stacks other than JavaScript and Python of which the submission has source files."""
    return {stack for stack, suffixes in _SUFFIXES.items() if files.list_sources(".", suffixes)}


def has_server_code(files: ProjectFiles) -> bool:
    """Return whether a source file in a language other than JavaScript may belong to a server."""
    suffixes = (*(suffix for group in _SUFFIXES.values() for suffix in group), ".lua", ".tcl", ".R")
    return any(_SERVER_TERM_PATTERN.search(files.read_text(name)) for name in files.list_sources(".", suffixes)) or any(
        _PYTHON_SERVER_IMPORT_PATTERN.search(files.read_text(name))
        for name in files.list_sources(".", (".py",))
        if not re.search(r"(?:^|/)(?:conf)?test", name)
    )


def list_plan_stacks(plan: LaunchPlan) -> set[Stack]:
    """Return the stacks that `plan` installs, builds or runs with."""
    stacks = {_STACKS_BY_PROGRAM[name] for name in plan.programs if name in _STACKS_BY_PROGRAM}
    return (stacks | {"python"} if plan.python_installs else stacks) or {"static"}


def may_contain_app(files: ProjectFiles) -> bool:
    """Return whether the submission has code that could be a web app, if the command that starts it were known."""
    if list_source_stacks(files) or files.list_sources(".", _OTHER_PROGRAM_SUFFIXES):
        return True
    sources = map(files.read_text, files.list_sources(".", (".py", ".sh", *JAVASCRIPT_SUFFIXES)))
    return any(map(_NETWORK_CODE_PATTERN.search, sources)) or bool(files.list_directories_with("Dockerfile"))
