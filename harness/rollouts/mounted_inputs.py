"""Hashes the files that an agent's `folder`, `path` and `mounts` expose, for the rollout key."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import to_json

from refuto.errors import InputError
from refuto.evidence.file_tree import hash_files, walk_directory
from refuto.harness.matrix_config import AgentConfig
from refuto.schema.base_models import compute_sha256
from refuto.utilities.ignored_names import BYTECODE_DIRECTORY

_IGNORED_NAMES = (BYTECODE_DIRECTORY, ".git")
"""These change without an edit to the agent."""


@dataclass(frozen=True)
class MountedInputs:
    """The state of an agent's mounted files."""

    content_hash: str
    """Covers each file's path, content and executable bit, and each symbolic link's target."""
    last_change_time: float
    """The latest inode change time of the files and their directories, in Unix time."""


def scan_mounted_inputs(agent: AgentConfig, versioned_files: Collection[Path]) -> MountedInputs | None:
    """Return the state of the files that `agent` mounts, or None if `versioned_files` includes all of them.

    Raises:
        InputError: A mounted file or directory cannot be read.
    """
    roots = [*agent.path, *agent.mounts, *filter(None, [agent.folder])]
    try:
        paths = sorted({*roots, *(path for root in roots if root.is_dir() for path in _list_entries(root))})
        links = {path: path.readlink() for path in paths if path.is_symlink()}
        files = [path for path in paths if path not in links and path.is_file()]
        if not (agent.path or agent.mounts or links or set(files).difference(versioned_files)):
            return None
        state = [
            hash_files({str(path): path for path in files}),
            [ascii(link) for link in links.items()],
            [os.access(path, os.X_OK) for path in files],
        ]
        return MountedInputs(compute_sha256(to_json(state)), max(path.lstat().st_ctime for path in paths))
    except OSError as error:
        raise InputError(f"The agent {agent.label} mounts {error.filename}: {error.strerror}.") from None


def _list_entries(directory: Path) -> list[Path]:
    def should_skip(entry: os.DirEntry[str]) -> bool:
        # The agent runs as this user, so an unreadable entry is not one of its inputs.
        return entry.name in _IGNORED_NAMES or not (entry.is_symlink() or os.access(entry.path, os.R_OK))

    return [Path(entry.path) for _, entry in walk_directory(directory, should_skip)]
