"""Recognizes a user-defined agent's command that failed because it could not be loaded."""

import re
from pathlib import PurePosixPath

from refuto.evidence.sandbox import SandboxResult

_CANNOT_EXECUTE_STATUSES = (126, 127)
"""The shell's exit statuses for a command that is not executable or not found."""
_MISSING_MODULE_PATTERN = re.compile(r"No module named|Cannot find (module|package)")
_MISSING_FILE_PATTERN = re.compile(r"no such file|not found|does not exist|(can.?t|cannot|could not) (open|find)", re.I)
_PATH_PATTERN = re.compile(r"[\w./-]*[./][\w./-]*\w")


def is_launch_failure(command: str, result: SandboxResult) -> bool:
    """Return whether `result` shows a missing program, a missing module, or a missing file that `command` names.

    Interpreters exit with the same status for a missing script as for an exception, so only stderr tells them apart.
    """
    stderr = result.stderr[-4000:]
    if result.status in _CANNOT_EXECUTE_STATUSES or _MISSING_MODULE_PATTERN.search(stderr):
        return True
    file_names = {PurePosixPath(path).name for path in _PATH_PATTERN.findall(command)}
    error_lines = filter(_MISSING_FILE_PATTERN.search, stderr.splitlines())
    return any(PurePosixPath(path).name in file_names for line in error_lines for path in _PATH_PATTERN.findall(line))
