"""Applies a function to the searchable content of a file, including the members of archives and office documents."""

import codecs
import gzip
import io
import tarfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass

from refuto.evidence.file_tree import MEGABYTE
from refuto.evidence.submission_unpacker import CORRUPT_ARCHIVE_ERRORS

MAX_EXPANDED_BYTES = 256 * MEGABYTE
"""The total size of the archive members that one `FileRewriter` reads. Archives beyond it are left unchanged."""
_MAX_NESTING_DEPTH = 3
_MEMBER_OVERHEAD_BYTES = 4096
_FIXED_LAYOUT_SIGNATURES = (b"SQLite format 3\0", b"%PDF-")
_UTF16_CODECS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@dataclass(frozen=True)
class FileContent:
    """The content of a file or archive member. UTF-16 is converted to UTF-8, and a byte order mark is removed."""

    path: str
    """A member's path starts with the path of its archive."""
    data: bytes
    is_text: bool = True
    """If false, the file contains byte offsets, so a replacement must have the same length."""


class FileRewriter:
    """Passes content to `rewrite`, and stores its result. Other binary files, such as images, are skipped."""

    def __init__(self, rewrite: Callable[[FileContent], bytes]) -> None:
        self._rewrite = rewrite
        self._remaining_bytes = MAX_EXPANDED_BYTES

    def rewrite_file(self, path: str, data: bytes, depth: int = 0) -> bytes:
        """Return the new content of the file at `path`, which equals `data` if `rewrite` changed nothing."""
        if data.startswith(_FIXED_LAYOUT_SIGNATURES):
            return self._rewrite(FileContent(path, data, is_text=False))
        if encoding := _UTF16_CODECS.get(data[:2]):
            text = data[2:].decode(encoding, "replace").encode()
            new_text = self._rewrite(FileContent(path, text))
            return data if new_text == text else data[:2] + new_text.decode(errors="replace").encode(encoding)
        if b"\0" not in data[:1024]:
            text = data.removeprefix(codecs.BOM_UTF8)
            return data[: len(data) - len(text)] + self._rewrite(FileContent(path, text))
        if depth < _MAX_NESTING_DEPTH:
            with suppress(*CORRUPT_ARCHIVE_ERRORS, OSError):
                if data.startswith(b"PK\3\4"):
                    return self._rewrite_zip(path, data, depth + 1)
                if data.startswith(b"\x1f\x8b"):
                    return self._rewrite_gzip(path, data, depth + 1)
                if data[257:262] == b"ustar":
                    return self._rewrite_tar(path, data, depth + 1)
        return data

    def _rewrite_zip(self, path: str, data: bytes, depth: int) -> bytes:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            self._reserve_bytes(sum(info.file_size + _MEMBER_OVERHEAD_BYTES for info in archive.infolist()))
            members = [(info, archive.open(info).read(info.file_size)) for info in archive.infolist()]
        contents = [self.rewrite_file(f"{path}/{info.filename}", content, depth) for info, content in members]
        if contents == [content for _, content in members]:
            return data
        with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
            for (info, _), content in zip(members, contents, strict=True):
                archive.writestr(info, content)
        return output.getvalue()

    def _rewrite_gzip(self, path: str, data: bytes, depth: int) -> bytes:
        content = gzip.GzipFile(fileobj=io.BytesIO(data)).read(max(self._remaining_bytes, 0) + 1)
        self._remaining_bytes -= len(content)
        self._reserve_bytes(0)
        new_content = self.rewrite_file(path, content, depth)
        return data if new_content == content else gzip.compress(new_content, mtime=0)

    def _rewrite_tar(self, path: str, data: bytes, depth: int) -> bytes:
        output, is_changed = io.BytesIO(), False
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as source, tarfile.open(fileobj=output, mode="w") as tar:
            for info in source:
                self._reserve_bytes(info.size + _MEMBER_OVERHEAD_BYTES)
                content = file.read() if info.isfile() and (file := source.extractfile(info)) else b""
                new_content, new_info = self.rewrite_file(f"{path}/{info.name}", content, depth), copy(info)
                is_changed, new_info.size = is_changed or new_content != content, len(new_content)
                tar.addfile(new_info, io.BytesIO(new_content))
        return output.getvalue() if is_changed else data

    def _reserve_bytes(self, byte_count: int) -> None:
        if byte_count > self._remaining_bytes:
            raise ValueError(f"The archives expand to more than {MAX_EXPANDED_BYTES:,} bytes.")
        self._remaining_bytes -= byte_count
