"""Finds the keys and service addresses that an app reads from its environment, and that nothing provides."""

import re

from refuto.evidence.apps.launch_plan import LaunchPlan
from refuto.evidence.apps.planning.project_files import JAVASCRIPT_SUFFIXES, ProjectFiles
from refuto.evidence.apps.sandbox_restrictions import SECRET_NAME_REGEX

_READ_PATTERN = re.compile(
    r"(?P<guard>if \(?!?|!)?(?:process\.env\.|(?:os\.)?(?:getenv\(|environ\[|environ\.get\()[\"'])"
    rf"(?P<name>{SECRET_NAME_REGEX})(?P<default>[\"'],|[\"')\]]*\s*(?:\|\||\?|&&|or\b))?"
)
_DEFINITION_PATTERN = re.compile(rf"({SECRET_NAME_REGEX}) *= *[^\s=]")
_DEFINING_FILE_PATTERN = re.compile(
    r"(?:^|/)(?:\.env(?:\.local|\.development|\.production)?|\.flaskenv|package\.json|[\w-]+\.sh)$"
)


def find_unset_variable(files: ProjectFiles, plan: LaunchPlan) -> str | None:
    """Return a variable that the code only reads without a default or a check, and that no file or command sets."""
    commands = [command.command for command in (*plan.setup_commands, *plan.servers)]
    copied_names = [name for name in files.paths if f"cp {name.rpartition('/')[2]} " in "\n".join(commands)]
    defining_names = [*filter(_DEFINING_FILE_PATTERN.search, files.source_names), *copied_names]
    provided = set(_DEFINITION_PATTERN.findall("\n".join([*commands, *map(files.read_text, defining_names)])))
    sources = map(files.read_text, files.list_sources(".", (".py", *JAVASCRIPT_SUFFIXES)))
    reads = [read for source in sources for read in _READ_PATTERN.finditer(source)]
    provided.update(read["name"] for read in reads if read["guard"] or read["default"])
    return next((read["name"] for read in reads if read["name"] not in provided), None)
