"""A cache of immutable directories, each created once per key and shared between processes."""

import asyncio
import fcntl
import os
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from refuto.errors import DISK_FULL, SandboxError
from refuto.evidence.file_tree import MEGABYTE, measure_disk_usage
from refuto.schema.base_models import compute_sha256

_FORMAT_VERSION = "apps-2"
_IN_USE_SECONDS = 24 * 3600
"""An entry accessed within this period may still be in use by some process, and is never deleted."""
_MIN_FREE_BYTES = 64 * MEGABYTE


class DirectoryCache:
    """A size-limited cache. A sandbox can write only to the entry it populates, so it cannot modify other entries."""

    def __init__(self, cache_dir: Path, limit_mb: int) -> None:
        self._root = cache_dir.resolve() / _FORMAT_VERSION
        self._max_bytes = limit_mb * MEGABYTE

    async def get_or_create(self, kind: str, key: str, populate: Callable[[Path], Awaitable[None]]) -> Path:
        """Return the directory for `key`. On a cache miss, call `populate` with an empty directory.

        If `populate` raises, no entry is created.
        """
        entry = self._root / kind / compute_sha256(key)[:32]
        if not entry.exists():
            async with self._lock_entry(entry):
                if not entry.exists():
                    await self._create_entry(entry, populate)
        os.utime(entry)
        return entry / "content"

    @asynccontextmanager
    async def create_temp_directory(self) -> AsyncIterator[Path]:
        """Yield a temporary directory on the cache's file system, and delete it on exit."""
        directory = TemporaryDirectory(dir=self._ensure_directory("scratch"), ignore_cleanup_errors=True)
        try:
            yield Path(directory.name)
        finally:
            with suppress(RecursionError):  # A deeply nested tree must not turn a verdict into an error.
                await asyncio.to_thread(directory.cleanup)

    def require_free_space(self) -> None:
        """Raise `SandboxError` with the code `DISK_FULL` if less than `_MIN_FREE_BYTES` is free."""
        directory = next(path for path in (self._root, *self._root.parents) if path.exists())
        statistics = os.statvfs(directory)
        if statistics.f_bavail * statistics.f_frsize < _MIN_FREE_BYTES or (
            statistics.f_files and not statistics.f_favail
        ):
            raise SandboxError(
                f"The disk of the cache directory {self._root.parent} is full: it has less than "
                f"{_MIN_FREE_BYTES // MEGABYTE} MB free. Free some space, or change REFUTO_CACHE_DIR.",
                error_code=DISK_FULL,
            )

    def prune(self) -> None:
        """Delete least recently used entries until the cache fits `limit_mb`, and abandoned temporary directories."""
        cutoff_time = time.time() - _IN_USE_SECONDS
        with suppress(FileNotFoundError):  # Another process is pruning.
            entries = sorted((size_file.parent.stat().st_mtime, size_file) for size_file in self._root.glob("*/*/size"))
            excess_bytes = sum(int(size_file.read_text()) for _, size_file in entries) - self._max_bytes
            for last_used, size_file in entries:
                if excess_bytes > 0 and last_used < cutoff_time:
                    excess_bytes -= int(size_file.read_text())
                    # Rename before deleting, so that no process sees a partially deleted entry.
                    size_file.parent.rename(self._ensure_directory("scratch") / size_file.parent.name)
            for leftover in self._ensure_directory("scratch").iterdir():
                if leftover.stat().st_mtime < cutoff_time:
                    with suppress(RecursionError):
                        shutil.rmtree(leftover, ignore_errors=True)

    async def _create_entry(self, entry: Path, populate: Callable[[Path], Awaitable[None]]) -> None:
        async with self.create_temp_directory() as temp_directory:
            content = temp_directory / "entry" / "content"
            content.mkdir(parents=True)
            try:
                await populate(content)
            finally:  # A command that ignores a failed write must not leave an incomplete entry either.
                self.require_free_space()
            (content.parent / "size").write_text(str(await asyncio.to_thread(measure_disk_usage, content)))
            with suppress(OSError):  # Another process created the entry while holding a just-deleted lock file.
                content.parent.rename(entry)

    @asynccontextmanager
    async def _lock_entry(self, entry: Path) -> AsyncIterator[None]:
        path = self._ensure_directory(entry.parent.name) / f"{entry.name}.lock"
        with path.open("w") as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                await asyncio.sleep(0.05)
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def _ensure_directory(self, name: str) -> Path:
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._root / name).mkdir(exist_ok=True)
        return self._root / name
