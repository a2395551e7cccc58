"""An append-only list whose items are kept in a temporary file, so that memory does not grow with their size."""

import os
import pickle
import tempfile
from array import array
from typing import Generic, TypeVar, cast

T = TypeVar("T")


class DiskList(Generic[T]):
    """The file has no name, so only this process can supply the data that is unpickled. The caller must `close` it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="refuto-")  # noqa: SIM115
        self._offsets = array("q", [0])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> T:
        start, end = self._offsets[index], self._offsets[index + 1]
        return cast(T, pickle.loads(os.pread(self._file.fileno(), end - start, start)))

    def append(self, item: T) -> None:
        pickle.dump(item, self._file)
        self._file.flush()
        self._offsets.append(self._file.tell())

    def close(self) -> None:
        self._file.close()
