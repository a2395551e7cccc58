"""Packs a directory of a host tool's container as a .tar.gz file, which is uploaded without being extracted."""

import re
import secrets
import shlex
from dataclasses import dataclass, field

from refuto.errors import JudgingError
from refuto.utilities.ignored_names import IGNORED_IN_UPLOAD

_CONCURRENT_CHANGE_PATTERN = re.compile(
    r": (file changed as we read it|File removed before we read it|File shrank by .*|socket ignored)$"
)
"""GNU tar's warnings about a directory that a running process, such as a development server, writes to."""


@dataclass(frozen=True)
class ContainerArchive:
    """The POSIX shell commands that create and delete the archive of `directory`."""

    directory: str
    path: str = field(default_factory=lambda: f"/tmp/refuto-{secrets.token_hex(8)}.tar.gz")
    """The path of the archive, in the container."""

    @property
    def create_command(self) -> str:
        """Packs `directory` without its virtual environments. A missing directory gives an empty archive."""
        directory = shlex.quote(self.directory)
        exclusions = shlex.join(f"--exclude={name}" for name in sorted(IGNORED_IN_UPLOAD))
        list_environments = "find . -path './*/pyvenv.cfg' 2> /dev/null | sed 's,/pyvenv.cfg$,,'"
        return (
            f"if [ -e {directory} ]; then cd -- {directory}; else cd $(mktemp -d); fi && "
            f"{{ {list_environments}; }} > {self.path}.exclude && "
            f"LC_ALL=C tar czf {self.path} -X {self.path}.exclude {exclusions} ."
        )

    @property
    def delete_command(self) -> str:
        return f"rm -f {self.path} {self.path}.exclude"

    def validate_result(self, exit_status: int, output: str) -> None:
        """Raise `JudgingError` unless `create_command`, which printed `output`, wrote a complete archive."""
        # GNU tar exits with status 1 after these warnings, but BusyBox uses that status for every error.
        lines = output.strip().splitlines()
        has_only_warnings = exit_status == 1 and lines and all(map(_CONCURRENT_CHANGE_PATTERN.search, lines))
        if exit_status and not has_only_warnings:
            raise JudgingError(f"{self.directory} could not be read from the container: {output[-500:]}")
