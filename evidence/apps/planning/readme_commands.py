"""Extracts the shell commands that a submission's README files and Procfile give for running it."""

import posixpath
import re
from collections.abc import Iterator

from refuto.evidence.apps.launch_plan import PlanCommand
from refuto.evidence.apps.planning.project_files import ProjectFiles, get_directory, join_path

_MAX_README_COUNT = 10
_MAX_COMMAND_COUNT = 200
_CODE_PATTERN = re.compile(r"^ *(?:```|~~~)[^\n]*\n(.*?)^ *(?:```|~~~)|`([^`\n]+)`|^(?: {4}|\t)([^\n]+)", re.M | re.S)
_SETUP_COMMAND_PATTERN = re.compile(
    r"(?:(?:uv|poetry|pipenv) run )?"
    r"(?:python3?|flask|alembic|node|bun|npm run|pnpm|yarn|npx (?:prisma|knex|drizzle-kit)) "
    r".*(?:migrat|seed|init[_-]?db|(?:create|setup)[_-]?(?:db|tables)|loaddata|populate|upgrade head"
    r"|db[ :](?:push|upgrade|init|setup))"
)
_DOTENV_TARGETS = {".env.example": ".env", ".env.sample": ".env", ".env.local.example": ".env.local"}
_UNSAFE_SETUP_PATTERN = re.compile(
    r"test|reset|rollback|undo|drop|down|--name|:make|:create|:new|[<\[]|flask .*db init"
)


def list_readme_names(files: ProjectFiles) -> list[str]:
    names = [name for name in files.source_names if posixpath.basename(name).lower().startswith("readme")]
    return names[:_MAX_README_COUNT]


def list_readme_commands(files: ProjectFiles) -> list[PlanCommand]:
    """Return each line of code in the README files, in the directory that the preceding `cd` selected."""
    return [command for name in list_readme_names(files) for command in _parse_readme(files, name)][:_MAX_COMMAND_COUNT]


def list_readme_setup_commands(files: ProjectFiles) -> list[PlanCommand]:
    """Return the README's commands that create or fill a database. They are optional, as prose may qualify them."""
    return [
        command.model_copy(update={"is_optional": True})
        for command in dict.fromkeys(list_readme_commands(files))
        if _SETUP_COMMAND_PATTERN.match(command.command) and not _UNSAFE_SETUP_PATTERN.search(command.command)
    ]


def list_dotenv_commands(files: ProjectFiles) -> list[PlanCommand]:
    """Return the commands that copy an example of a missing .env file, if a README asks for that."""
    documentation = "\n".join(map(files.read_text, list_readme_names(files)))
    return [
        PlanCommand(directory=directory, command=f"cp {name} {target}")
        for name, target in _DOTENV_TARGETS.items()
        for directory in files.list_directories_with(name)
        if name in documentation and not files.has_file(directory, target)
    ]


def remove_environment_runner(command: str) -> str:
    """Return `command` without `uv run` or its like, because the virtual environment is already active."""
    command = re.sub(r"\buv run (?=\S+\.py\b)", "python ", command)
    return re.sub(r"\b(?:uv|poetry|pipenv) run (?!-)", "", command)


def read_procfile(files: ProjectFiles, directory: str) -> dict[str, str]:
    """Return the commands of the Procfile in `directory`, by process type."""
    return dict(re.findall(r"^([\w-]+):[ \t]*(\S.*)", files.read_text(join_path(directory, "Procfile")), re.M))


def _parse_readme(files: ProjectFiles, name: str) -> Iterator[PlanCommand]:
    directories = {get_directory(path) for path in files.paths}
    directory = base = get_directory(name)
    for match in _CODE_PATTERN.finditer(files.read_text(name)):
        for line in re.split(r"\n|&&", (match[1] or match[2] or match[3] or "").replace("\\\n", " ")):
            command = re.sub(r"^[$>] |(?:^| )#.*| &$", "", line[:300].strip()).strip()
            if command.startswith("cd "):
                candidates = (join_path(start, command[3:].strip()) for start in (directory, base))
                directory = next((candidate for candidate in candidates if candidate in directories), base)
            elif command:
                yield PlanCommand(directory=directory, command=command)
