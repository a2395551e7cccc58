"""Unpacks a directory, zip file, tar file or single file into a directory tree that contains only regular files.

The `SubmissionError` messages become evidence when `DocumentReader` reads an archive, so they affect evidence ids.
"""

import lzma
import os
import posixpath
import re
import shutil
import stat
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, cast

from refuto.errors import ArchiveError, SubmissionError, is_disk_full
from refuto.evidence.file_tree import MEGABYTE, list_files, walk_directory
from refuto.settings import SettingsGroup
from refuto.utilities.ignored_names import IGNORED_IN_SUBMISSION, is_file_manager_metadata

MAX_DEPTH = 64
MAX_LINK_HOPS = 4
EXCLUDED_LIMIT_MULTIPLIER = 20
"""Excluded archive entries must still be read, so they count towards the limits at a weight of 1 / this value."""

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
CORRUPT_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
)


class UnpackLimitError(SubmissionError):
    """An archive or a directory that may be valid exceeds a limit, or uses an unsupported compression method."""


class UnpackSettings(SettingsGroup):
    """Limits on the size of a submission. See `EXCLUDED_LIMIT_MULTIPLIER` for excluded entries."""

    max_submission_mb: int = 1024
    """The maximum unpacked size."""
    max_submission_files: int = 20_000
    """The maximum number of files, directories and links."""


@dataclass(frozen=True)
class _SubmissionEntry:
    """A file (with `opener`), a link (with `link_target`) or a directory (with neither) in a submission."""

    name: str
    size: int = 0
    mode: int = 0
    opener: Callable[[], IO[bytes]] | None = None
    link_target: str | None = None
    """The link's target, relative to the directory that contains the link."""


def unpack_submission(path: Path, destination: Path, unwrap: bool = True, keep_git: bool = False) -> Path:
    """Copy the submission at `path` into `destination`, and return the root directory of the copy.

    With `unwrap`, the root is below any directories whose only entry is one subdirectory. Links to targets inside the
    submission become copies, and other links are dropped. Names are normalized to NFC. With `keep_git`, the `.git`
    directory of an archive is unpacked too.
    """
    if not path.exists():
        raise SubmissionError(f"{path} does not exist.")
    destination.mkdir(parents=True, exist_ok=True)
    writer = _EntryWriter(path, destination, IGNORED_IN_SUBMISSION - ({".git"} if keep_git else set()))
    try:
        for entry in _iter_entries(path, destination):
            writer.write_entry(entry)
        writer.copy_links()
        for marker_path in list(destination.glob("*/**/pyvenv.cfg")):
            shutil.rmtree(marker_path.parent, ignore_errors=True)
    except (*CORRUPT_ARCHIVE_ERRORS, OSError) as error:
        if is_disk_full(error):
            raise ArchiveError(f"There is not enough disk space to unpack {path} into {destination}.") from error
        error_type = UnpackLimitError if isinstance(error, NotImplementedError) else SubmissionError
        raise error_type(f"{path} cannot be unpacked: {error}") from error
    return skip_wrapper_directories(destination) if unwrap else destination


def skip_wrapper_directories(root: Path) -> Path:
    """Descend from `root` while the only entry is a directory, and return the final directory."""
    while len(children := list(root.iterdir())) == 1 and children[0].is_dir():
        root = children[0]
    return root


def _iter_entries(path: Path, destination: Path) -> Iterator[_SubmissionEntry]:
    name = path.name.lower()
    if path.is_dir():
        return _iter_directory_entries(path.resolve(), destination.resolve())
    if not path.is_file():
        raise SubmissionError(f"{path} is neither a directory nor a regular file.")
    # Select by suffix, not by content: a .docx file is also a zip file.
    if name.endswith(".zip"):
        return _iter_zip_entries(path)
    if name.endswith(ARCHIVE_SUFFIXES):
        return _iter_tar_entries(path)
    return iter([_make_file_entry(path.name, path)])


def _make_file_entry(name: str, path: Path) -> _SubmissionEntry:
    file_stat = path.stat()
    return _SubmissionEntry(name, file_stat.st_size, file_stat.st_mode, lambda: path.open("rb"))


def _iter_directory_entries(directory: Path, destination: Path) -> Iterator[_SubmissionEntry]:
    def should_skip(entry: os.DirEntry[str]) -> bool:
        return (
            entry.name in IGNORED_IN_SUBMISSION
            or entry.path == str(destination)
            or Path(entry.path, "pyvenv.cfg").exists()
        )

    for name, entry in walk_directory(directory, should_skip):
        path = Path(entry.path)
        if entry.is_symlink():
            yield _SubmissionEntry(name, link_target=os.path.relpath(os.path.realpath(path), path.parent))
        elif entry.is_dir():
            yield _SubmissionEntry(name)
        elif entry.is_file():
            yield _make_file_entry(name, path)


def _iter_zip_entries(path: Path) -> Iterator[_SubmissionEntry]:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            name, mode = info.filename, info.external_attr >> 16
            if not info.flag_bits & 0x800:
                with suppress(UnicodeError):  # macOS writes UTF-8 names without setting the UTF-8 flag.
                    name = name.encode("cp437").decode()
            if name.endswith(("/", "\\")):
                yield _SubmissionEntry(name)
            elif stat.S_ISLNK(mode):
                with archive.open(info) as target:
                    yield _SubmissionEntry(name, link_target=target.read(4096).decode(errors="replace"))
            else:
                yield _SubmissionEntry(name, info.file_size, mode, partial(archive.open, info))


def _iter_tar_entries(path: Path) -> Iterator[_SubmissionEntry]:
    with tarfile.open(path, errors="replace") as archive:
        for info in archive:
            if info.isfile():
                opener = partial(cast(Callable[..., IO[bytes]], archive.extractfile), info)
                yield _SubmissionEntry(info.name, info.size, info.mode, opener)
            elif info.islnk():
                link_target = posixpath.relpath(info.linkname, posixpath.dirname(info.name) or ".")
                yield _SubmissionEntry(info.name, link_target=link_target)
            elif info.issym():
                yield _SubmissionEntry(info.name, link_target=info.linkname)
            elif info.isdir():
                yield _SubmissionEntry(info.name)


class _EntryWriter:
    """Writes entries under `destination`, within the limits. It creates no links that an entry could escape through."""

    def __init__(self, source: Path, destination: Path, ignored_names: frozenset[str]) -> None:
        self._source, self._destination, self._ignored_names = source, destination, ignored_names
        self._settings = UnpackSettings()
        self._links: dict[str, str] = {}
        self._file_count = self._byte_count = 0.0

    def write_entry(self, entry: _SubmissionEntry) -> None:
        parts = self._split_safe_path(entry.name)
        if not parts or any(part in self._ignored_names or is_file_manager_metadata(part) for part in parts):
            self._add_to_totals(1 / EXCLUDED_LIMIT_MULTIPLIER, entry.size / EXCLUDED_LIMIT_MULTIPLIER)
            return
        self._add_to_totals(1, entry.size)
        target = self._destination.joinpath(*parts)
        if entry.link_target is not None:
            link_target = unicodedata.normalize("NFC", entry.link_target)
            self._links["/".join(parts)] = posixpath.normpath(posixpath.join(*parts[:-1], link_target))
        elif entry.opener is None:
            target.mkdir(parents=True, exist_ok=True)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            with entry.opener() as source_file, target.open("wb") as target_file:
                shutil.copyfileobj(source_file, target_file)
            target.chmod(0o755 if entry.mode & stat.S_IXUSR else 0o644)

    def copy_links(self) -> None:
        for _ in range(MAX_LINK_HOPS):
            for name, target in list(self._links.items()):
                is_outside = target.startswith("/") or target.split("/")[0] in ("..", ".")
                original = self._destination / target
                if is_outside or name.startswith(f"{target}/") or not original.exists():
                    continue
                del self._links[name]
                if original.is_file():
                    self.write_entry(_make_file_entry(name, original))
                else:
                    for relative_path, path in list_files(original).items():
                        self.write_entry(_make_file_entry(f"{name}/{relative_path}", path))

    def _split_safe_path(self, name: str) -> list[str]:
        # macOS decomposes accents in file names, but not in the source code and tasks that refer to the files.
        normalized = unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace")).replace("\\", "/")
        parts = [part for part in normalized.split("/") if part not in ("", ".")]
        if ".." in parts or re.match(r"/|[A-Za-z]:/", normalized):
            raise SubmissionError(f"{self._source} holds {name!r}, which would land outside its folder.")
        if len(parts) > MAX_DEPTH:
            raise UnpackLimitError(f"{self._source} has folders nested more than {MAX_DEPTH} deep.")
        return parts

    def _add_to_totals(self, file_count: float, byte_count: float) -> None:
        self._file_count += file_count
        self._byte_count += byte_count
        if self._file_count > (limit := self._settings.max_submission_files):
            raise UnpackLimitError(f"{self._source} holds more than {limit:,} files (REFUTO_MAX_SUBMISSION_FILES).")
        if self._byte_count > (limit := self._settings.max_submission_mb) * MEGABYTE:
            raise UnpackLimitError(f"{self._source} unpacks to more than {limit:,} MB (REFUTO_MAX_SUBMISSION_MB).")
