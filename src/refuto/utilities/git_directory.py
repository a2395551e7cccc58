"""Locates the metadata of an untrusted git repository, without running git."""

import os
from dataclasses import dataclass
from pathlib import Path

_MAX_POINTER_BYTES = 4096


@dataclass(frozen=True)
class GitDirectory:
    """The metadata directories of a repository."""

    common: Path
    """Contains the objects and refs."""
    private: Path
    """Contains `HEAD`. It is a descendant of `common` for a linked worktree, and otherwise `common`."""


def is_bare_repository(directory: Path) -> bool:
    return (directory / "HEAD").is_file() and (directory / "objects").is_dir()


def find_git_directory(directory: Path) -> GitDirectory | None:
    """Return the metadata of the working tree or bare repository at `directory`, or None if it is neither.

    A `.git` file is followed only if its target points back to it, so a submission cannot select another repository.
    """
    directory = directory.resolve()
    dot_git = directory / ".git"
    if is_bare_repository(directory):
        return GitDirectory(directory, directory)
    if dot_git.is_symlink():
        return None
    if is_bare_repository(dot_git):
        return GitDirectory(dot_git, dot_git)
    private = _read_pointer(dot_git)
    if private is None or private.is_relative_to(directory) or _read_pointer(private / "gitdir") != dot_git:
        return None
    return GitDirectory(private.parent.parent, private) if is_bare_repository(private.parent.parent) else None


def _read_pointer(path: Path) -> Path | None:
    """Return the resolved path that the file at `path` contains."""
    if not path.is_file() or path.stat().st_size > _MAX_POINTER_BYTES:
        return None
    target = os.fsdecode(path.read_bytes().removeprefix(b"gitdir:").strip())
    return None if "\0" in target else Path(os.path.realpath(path.parent / target))
