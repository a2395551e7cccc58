"""A read-only file whose content is fetched in blocks, so that a parser worker can read it without a copy."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

_BUFFER_BYTES = 1 << 18


@dataclass(frozen=True)
class StreamedFile:
    """A file's name and size, and the function that returns up to `byte_count` of its bytes from `offset`."""

    name: str
    size: int
    read_block: Callable[[int, int], bytes]

    @classmethod
    def from_path(cls, path: Path) -> Self:
        def read_block(offset: int, byte_count: int) -> bytes:
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(byte_count)

        return cls(path.name, path.stat().st_size, read_block)

    def open(self) -> BinaryIO:
        return io.BufferedReader(_BlockReader(self), _BUFFER_BYTES)


class _BlockReader(io.RawIOBase):
    def __init__(self, file: StreamedFile) -> None:
        self._file, self._offset, self.name = file, 0, file.name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = max(0, offset + (0, self._offset, self._file.size)[whence])
        return self._offset

    def readinto(self, buffer: Any) -> int:
        block = self._file.read_block(self._offset, len(buffer)) if self._offset < self._file.size else b""
        buffer[: len(block)] = block
        self._offset += len(block)
        return len(block)
