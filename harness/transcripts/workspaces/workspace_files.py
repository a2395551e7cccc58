"""A workspace in memory. Successive states of a workspace share their unchanged files."""

import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from refuto.evidence.file_tree import list_files
from refuto.evidence.secrets.file_rewriter import FileContent, FileRewriter

_MAX_TEXT_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class FileVersion:
    """The content of a file at one time."""

    content: bytes
    is_executable: bool = False


Workspace = Mapping[str, FileVersion]
"""Files by relative path."""


class UnrecoverableError(Exception):
    """The state of a workspace cannot be determined. The message is a clause that says why."""


def read_workspace(directory: Path, previous: Workspace) -> dict[str, FileVersion]:
    """Return the files in `directory`, reusing the versions in `previous` that are equal."""
    workspace = {}
    for name, path in list_files(directory).items():
        version = FileVersion(path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))
        workspace[name] = previous[name] if previous.get(name) == version else version
    return workspace


def write_workspace(workspace: Workspace, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, version in workspace.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(version.content)
        path.chmod(0o755 if version.is_executable else 0o644)


def list_changed_paths(before: Workspace, after: Workspace) -> list[str]:
    return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))


def extract_texts(name: str, content: bytes) -> list[str]:
    """Return the name and the text of a file, or of each member of an archive or an office document."""
    texts = [name]

    def collect_text(member: FileContent) -> bytes:
        if member.is_text:
            texts.append(member.data[:_MAX_TEXT_BYTES].decode(errors="replace"))
        return member.data

    FileRewriter(collect_text).rewrite_file(name, content)
    return texts
