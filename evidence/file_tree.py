"""Lists, reads, writes, hashes and measures untrusted directory trees. Traversal never follows symlinks."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from refuto.utilities.ignored_names import IGNORED_IN_LISTING
from refuto.utilities.text_decoding import decode_text, normalize_newlines

MEGABYTE = 1 << 20
MAX_TEXT_BYTES = 16 * MEGABYTE


def walk_directory(
    directory: Path, should_skip: Callable[[os.DirEntry[str]], bool] = lambda _: False
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield the relative path and entry of everything under `directory`, each subdirectory before its contents."""
    pending = [("", str(directory))]
    while pending:
        prefix, path = pending.pop()
        with os.scandir(path) as entries:
            for entry in entries:
                if not should_skip(entry):
                    yield prefix + entry.name, entry
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((f"{prefix}{entry.name}/", entry.path))


def list_files(directory: Path) -> dict[str, Path]:
    """Return the regular files under `directory`, sorted by relative path, skipping names in `IGNORED_IN_LISTING`."""
    entries = walk_directory(directory, lambda entry: entry.name in IGNORED_IN_LISTING)
    return dict(sorted((name, Path(entry.path)) for name, entry in entries if entry.is_file(follow_symlinks=False)))


def write_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write `contents`, keyed by relative path, under `directory`."""
    for name, data in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)


def read_text_file(path: Path) -> str | None:
    """Return a file's text with normalized line endings, or None if it is binary or larger than `MAX_TEXT_BYTES`."""
    text = decode_text(path.read_bytes()) if path.stat().st_size <= MAX_TEXT_BYTES else None
    return text and normalize_newlines(text)


def hash_files(files: dict[str, Path]) -> str:
    """Return a SHA-256 hash of the names and contents of `files`."""
    hasher = hashlib.sha256()
    for name, path in files.items():
        with path.open("rb") as file:
            hasher.update(os.fsencode(name) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()


def measure_disk_usage(directory: Path) -> int:
    """Return the disk usage of `directory` in bytes, at least 4,096 per entry. Entries that disappear are skipped."""
    total_bytes = 0
    for _, subdirectories, files, descriptor in os.fwalk(directory):
        for name in subdirectories + files:
            with suppress(OSError):
                total_bytes += max(os.stat(name, dir_fd=descriptor, follow_symlinks=False).st_blocks * 512, 4096)
    return total_bytes
