"""Finds the temporary directories that killed Refuto processes left behind."""

import fcntl
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MIN_STALE_SECONDS = 24 * 3600
"""Protects the directories of commands that do not call `register_process`."""
_PREFIX = "refuto-"
_LOCK_SUFFIX = ".process"


@contextmanager
def register_process() -> Iterator[None]:
    """Protect every temporary directory that is created during the block, however long it stays unchanged."""
    descriptor, name = tempfile.mkstemp(_LOCK_SUFFIX, _PREFIX)
    with os.fdopen(descriptor, "wb") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            Path(name).unlink(missing_ok=True)


def list_stale_temporary_paths() -> list[Path]:
    """Return this user's temporary paths that last changed over a day ago, and before any running process started."""
    cutoff, change_times = time.time() - MIN_STALE_SECONDS, {}
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(FileNotFoundError):
            status = path.lstat()
            if status.st_uid != os.getuid() or path.is_symlink():
                continue
            if path.suffix == _LOCK_SUFFIX and path.is_file():
                change_times[path] = status.st_mtime
                cutoff = min(cutoff, status.st_mtime) if _is_locked(path) else cutoff
            elif path.is_dir() and _is_temporary_directory(path, status.st_mode):
                change_times[path] = status.st_mtime
    return sorted(path for path, change_time in change_times.items() if change_time < cutoff)


def _is_temporary_directory(path: Path, mode: int) -> bool:
    """Return whether `tempfile` created `path` for Refuto. A user's checkout or store may have a similar name."""
    if re.match(rf"{_PREFIX}(upload|browser|office)-", path.name):
        return True
    has_random_name = re.fullmatch(rf"{_PREFIX}[a-z0-9_]{{8}}", path.name) is not None
    return has_random_name and stat.S_IMODE(mode) == 0o700 and not (path / "migration.lock").exists()


def _is_locked(path: Path) -> bool:
    with path.open("rb") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
