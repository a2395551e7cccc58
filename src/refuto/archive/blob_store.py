"""Content-addressed storage for evidence and directory trees."""

import hashlib
import json
import re
import secrets
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from refuto.archive.blob_pins import BlobPins
from refuto.errors import ArchiveError, InputError
from refuto.schema.base_models import compute_sha256
from refuto.utilities.ignored_names import IGNORED_IN_ARCHIVE
from refuto.utilities.path_containment import is_symlink_to_ancestor, resolves_inside

_BLOB_PATH_PATTERN = re.compile(r"([0-9a-f]{2})/([0-9a-f]{62})")
_MARKER_DIRECTORY = "databases"
_DELETIONS_PER_LOCK = 100


class BlobStore:
    """Stores content by its SHA-256, in a directory or at an fsspec URL. A blob is never overwritten.

    Args:
        location: The directory or URL.
        pins: Protects each written blob from deletion. Without it, the store cannot delete.
        database_id: Recorded in the store before the first write, so that no other database prunes the store.
    """

    def __init__(self, location: Path | str, pins: BlobPins | None = None, database_id: str | None = None) -> None:
        self._pins, self._unrecorded_database_id = pins, database_id
        if isinstance(location, Path):
            self._fs, self._root = LocalFileSystem(), str(location.absolute())
        else:
            try:
                self._fs, self._root = fsspec.url_to_fs(location, use_listings_cache=False)
            except (ImportError, ValueError) as error:
                raise ArchiveError(f"REFUTO_BLOB_URL cannot be used: {error}. For S3, `pip install s3fs`.") from error

    def put_bytes(self, data: bytes) -> str:
        """Store `data` and return its SHA-256."""
        return self.put_all([data])[0]

    def put_all(self, contents: Iterable[bytes]) -> list[str]:
        """Store each of `contents`, and return their SHA-256s."""
        pairs = [(compute_sha256(data), data) for data in contents]
        self._write_blobs(dict(pairs))
        return [sha256 for sha256, _ in pairs]

    def get_bytes(self, sha256: str) -> bytes:
        """Return the content of a blob, or raise `ArchiveError` if it is unreadable or does not match `sha256`."""
        with _translate_storage_errors():
            data: bytes = self._fs.cat_file(self._get_blob_path(sha256))
        _verify_hash(compute_sha256(data), sha256)
        return data

    def put_tree(self, directory: Path, paths: Iterable[str] | None = None, overlay: Path | None = None) -> str:
        """Store `directory`, or only the relative `paths` in it, and return the SHA-256 of the tree's manifest.

        Trees with equal content have equal hashes. If the directory `overlay` has a file at the same relative path as
        a stored file, its content is stored instead.

        Raises:
            InputError: A path resolves to a location outside `directory`.
        """
        directory = directory.resolve()
        entries: dict[str, dict[str, str | bool]] = {}
        contents: dict[str, Path | bytes] = {}
        for start_path in directory.iterdir() if paths is None else (directory / path for path in paths):
            for path in _walk_tree(start_path, directory):
                name = path.relative_to(directory).as_posix()
                content_path = overlay / name if overlay and (overlay / name).is_file() else path
                entries[name] = {}
                if path.is_file():
                    contents[sha256 := _hash_file(content_path)] = content_path
                    entries[name] = {"sha256": sha256, "executable": bool(path.stat().st_mode & 0o100)}
        manifest = json.dumps(entries, sort_keys=True).encode()
        self._write_blobs({**contents, compute_sha256(manifest): manifest})
        return compute_sha256(manifest)

    def pin_tree(self, sha256: str) -> None:
        """Protect a stored tree and its files from deletion, as if they had just been written."""
        if self._pins:
            self._pins.pin_blobs([sha256, *self.list_tree_files(sha256).values()])

    def list_tree_files(self, sha256: str) -> dict[str, str]:
        """Return the SHA-256 of each file of the tree `sha256`, by relative path."""
        return {name: entry["sha256"] for name, entry in json.loads(self.get_bytes(sha256)).items() if entry}

    def restore_tree(self, sha256: str, destination: Path) -> None:
        """Write the tree that `put_tree` stored as `sha256` to `destination`, and verify each file's hash."""
        destination.mkdir(parents=True, exist_ok=True)
        with _translate_storage_errors():
            for name, entry in json.loads(self.get_bytes(sha256)).items():
                path = destination / name
                (path.parent if entry else path).mkdir(parents=True, exist_ok=True)
                if entry:
                    self._fs.get_file(self._get_blob_path(entry["sha256"]), str(path))
                    _verify_hash(_hash_file(path), entry["sha256"])
                    path.chmod(0o755 if entry["executable"] else 0o644)

    def record_database(self) -> None:
        """Write the marker of this store's database, if this process has not yet done so."""
        if database_id := self._unrecorded_database_id:
            with _translate_storage_errors():
                self._write_atomically(f"{self._root}/{_MARKER_DIRECTORY}/{database_id}", b"")
            self._unrecorded_database_id = None

    def list_database_markers(self) -> dict[str, str]:
        """Return the path of the marker of each database that has written to this store, by database id."""
        with _translate_storage_errors():
            paths = self._fs.find(f"{self._root}/{_MARKER_DIRECTORY}")
        return {Path(path).stem: path for path in paths}

    def list_blob_sizes(self) -> dict[str, int]:
        """Return the size in bytes of every blob, by hash."""
        with _translate_storage_errors():
            details = self._fs.find(self._root, maxdepth=2, detail=True)
        return {
            match[1] + match[2]: detail["size"]
            for path, detail in details.items()
            if (match := _BLOB_PATH_PATTERN.fullmatch("/".join(path.split("/")[-2:])))
        }

    def list_partial_writes(self, min_age_seconds: float) -> list[Path]:
        """Return the temporary files that killed writers left in a local store."""
        paths = []
        for path in Path(self._root).glob(f"??/{'?' * 62}.*") if isinstance(self._fs, LocalFileSystem) else ():
            with suppress(FileNotFoundError):
                paths += [path] if path.stat().st_mtime < time.time() - min_age_seconds else []
        return paths

    def delete_unpinned_blobs(self, hashes: Collection[str], since: float, *, is_dry_run: bool = False) -> set[str]:
        """Delete and return those of the unreferenced `hashes` that had no pin after the database time `since`."""
        assert self._pins, "Only a store with pins can delete blobs safely."
        ordered_hashes, deleted_hashes = sorted(hashes), set()
        for start in range(0, len(ordered_hashes), _DELETIONS_PER_LOCK):
            with self._pins.lock_unpinned(ordered_hashes[start : start + _DELETIONS_PER_LOCK], since) as unpinned:
                if unpinned and not is_dry_run:
                    self._delete_files([self._get_blob_path(sha256) for sha256 in unpinned])
                deleted_hashes |= unpinned
        return deleted_hashes

    def _delete_files(self, paths: list[str]) -> None:
        with _translate_storage_errors():
            if isinstance(self._fs, LocalFileSystem):
                for path in paths:
                    Path(path).unlink(missing_ok=True)
            else:
                self._fs.rm(paths)  # One request on S3, so the lock is held briefly.

    def _get_blob_path(self, sha256: str) -> str:
        if not (len(sha256) == 64 and sha256.isalnum()):
            raise ArchiveError(f"{sha256[:80]!r} is not a SHA-256.")
        return f"{self._root}/{sha256[:2]}/{sha256[2:]}"

    def _write_blobs(self, contents: Mapping[str, Path | bytes]) -> None:
        with _translate_storage_errors():
            if self._pins:
                self._pins.pin_blobs(contents)
            self.record_database()
            for sha256, content in contents.items():
                if not self._fs.exists(target := self._get_blob_path(sha256)):
                    if self._pins:
                        self._pins.current_holder.created_hashes.add(sha256)
                    self._write_atomically(target, content)

    def _write_atomically(self, target: str, content: Path | bytes) -> None:
        # Object stores write atomically. Locally, rename so that a killed process leaves no partial blob.
        is_local = isinstance(self._fs, LocalFileSystem)
        written_path = f"{target}.{secrets.token_hex(4)}" if is_local else target
        if is_local:
            Path(target).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            self._fs.pipe_file(written_path, content)
        else:
            self._fs.put_file(str(content), written_path)
        if is_local:
            Path(written_path).replace(target)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _verify_hash(actual: str, expected: str) -> None:
    if actual != expected:
        raise ArchiveError(f"The archived content {expected} does not match its hash.")


def _walk_tree(path: Path, root: Path) -> Iterator[Path]:
    if not resolves_inside(path, root):
        raise InputError(f"{path} is a link that resolves outside {root}.")
    if path.is_file():
        yield path
    elif path.is_dir() and not is_symlink_to_ancestor(path):
        yield path
        for child in path.iterdir():
            if child.name not in IGNORED_IN_ARCHIVE:
                yield from _walk_tree(child, root)


@contextmanager
def _translate_storage_errors() -> Iterator[None]:
    try:
        yield
    except ArchiveError:
        raise
    except Exception as error:  # Each fsspec backend has its own exceptions, such as botocore's connection errors.
        raise ArchiveError(f"The archive's files cannot be read or written: {error}") from error
