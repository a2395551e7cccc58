"""Checks that an untrusted path stays inside a directory."""

import os
from pathlib import Path, PurePosixPath


def is_contained_relative_path(path: str) -> bool:
    """Return whether `path` is relative and has no `..` component or NUL character.

    The check is lexical, and treats a backslash as a separator. Use `resolves_inside` to account for symlinks.
    """
    posix_path = PurePosixPath(path.replace("\\", "/"))
    return not (posix_path.is_absolute() or ".." in posix_path.parts or "\0" in path)


def resolves_inside(path: Path, directory: Path) -> bool:
    """Return whether `path` is `directory` or a descendant of it, after resolving symlinks in both.

    Neither has to exist. A path with a NUL character is inside no directory.
    """
    # Unlike `Path.resolve` before Python 3.13, `realpath` does not raise on a symlink cycle.
    return "\0" not in str(path) and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(directory))


def is_symlink_to_ancestor(path: Path) -> bool:
    """Return whether `path` is a symlink to a directory that contains it, which makes a recursive walk infinite."""
    return path.is_symlink() and resolves_inside(path.parent, path)
