"""The messages between Refuto and a sandboxed parser worker.

A request carries copies of the files that it names, so no host directory with user data is mounted in the sandbox.
It can also carry one `StreamedFile`, whose blocks the worker asks for before it replies.
A reply is untrusted: it is plain data, which is validated against the return annotation of the called function.
"""

import io
import os
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any, get_type_hints

from pydantic import TypeAdapter

from refuto.errors import InputError, JudgingError, RefutoError
from refuto.evidence.documents.parsed_document import MAX_DOCUMENT_BYTES, FileLimitError
from refuto.evidence.documents.streamed_file import StreamedFile

INPUT_DIRECTORY = Path("/tmp/input")
"""The directory in the sandbox that mirrors the host paths of the current request."""

_BLOCK_BYTES = 1 << 20
_VALUE_CLASSES = {("decimal", "Decimal"), *(("datetime", name) for name in ("date", "time", "datetime", "timedelta"))}


@dataclass(frozen=True)
class ParserCall:
    """A function call with its resource limits."""

    function: Callable[..., object]
    arguments: tuple[object, ...]
    max_cpu_seconds: float
    max_megabytes: int


class _RequestPickler(pickle.Pickler):
    """Replaces each `Path` with its mirror under `INPUT_DIRECTORY`, and records the pairs in `host_paths`."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self.host_paths: dict[str, Path] = {}
        self.streamed_file: StreamedFile | None = None

    def persistent_id(self, value: object) -> tuple[str, int] | None:
        if not isinstance(value, StreamedFile):
            return None
        self.streamed_file = value
        return value.name, value.size

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, Path):
            return NotImplemented
        mirror_path = f"{INPUT_DIRECTORY}{os.path.abspath(value)}"  # noqa: PTH100 (it removes ".." and keeps symlinks)
        self.host_paths[mirror_path] = value
        return Path, (mirror_path,)


class _RequestUnpickler(pickle.Unpickler):
    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        super().__init__(requests)
        self._requests, self._replies = requests, replies

    def persistent_load(self, name_and_size: tuple[str, int]) -> StreamedFile:
        return StreamedFile(*name_and_size, self._request_block)

    def _request_block(self, offset: int, byte_count: int) -> bytes:
        send_message(self._replies, {"offset": offset, "byte_count": byte_count})
        block: bytes = pickle.load(self._requests)
        return block


class _ReplyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _VALUE_CLASSES:
            raise JudgingError(f"The file parser replied with {module}.{name}, which is not plain data.")
        return super().find_class(module, name)


def send_message(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream)
    stream.flush()


def exchange_messages(requests: IO[bytes], replies: IO[bytes], call: ParserCall) -> tuple[Any, bool]:
    """Send `call` to a worker. Return its result or error, and whether the worker asks to be stopped.

    Raises:
        FileLimitError: A file to copy is larger than `MAX_DOCUMENT_BYTES`.
    """
    file = _write_request(requests, call)
    while isinstance(message := _ReplyUnpickler(replies).load(), dict) and file:
        send_message(requests, file.read_block(message["offset"], min(abs(message["byte_count"]), _BLOCK_BYTES)))
    (error_name, payload), should_stop = message
    return _decode_result(call.function, error_name, payload), bool(should_stop)


def _write_request(stream: IO[bytes], call: ParserCall) -> StreamedFile | None:
    """Write `call`, preceded by the content of each `Path` among its arguments. A directory is mirrored empty."""
    pickler = _RequestPickler(pickled_call := io.BytesIO())
    pickler.dump(call)
    files = {mirror: path for mirror, path in pickler.host_paths.items() if path.is_file()}
    if any(path.stat().st_size > MAX_DOCUMENT_BYTES for path in files.values()):
        raise FileLimitError(f"it is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes")
    pickle.dump(([mirror for mirror, path in pickler.host_paths.items() if path.is_dir()], list(files)), stream)
    for path in files.values():
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                pickle.dump(block, stream)
        pickle.dump(b"", stream)
    stream.write(pickled_call.getvalue())
    stream.flush()
    return pickler.streamed_file


def read_request(stream: IO[bytes], replies: IO[bytes]) -> ParserCall:
    """Create the request's files under `INPUT_DIRECTORY`, and return its call."""
    directories, files = pickle.load(stream)
    for directory in (INPUT_DIRECTORY, *map(Path, directories), *(Path(name).parent for name in files)):
        directory.mkdir(parents=True, exist_ok=True)
    for name in files:
        with Path(name).open("wb") as file:
            while block := pickle.load(stream):
                file.write(block)
    call: ParserCall = _RequestUnpickler(stream, replies).load()
    return call


def encode_result(function: Callable[..., object], result: object) -> tuple[str | None, object]:
    """Return (error class name, [message, error code]) if `result` is an error, otherwise (None, plain data)."""
    if isinstance(result, RefutoError):
        return type(result).__name__, [str(result), result.error_code]
    return None, _get_result_adapter(function).dump_python(result)


def _decode_result(function: Callable[..., object], error_name: str | None, payload: Any) -> Any:
    if error_name is None:
        return _get_result_adapter(function).validate_python(payload)
    error_types = (error_type for base in (InputError, JudgingError) for error_type in _iter_subclasses(base))
    error_type = next((error_type for error_type in error_types if error_type.__name__ == error_name), JudgingError)
    return error_type(str(payload[0]), error_code=str(payload[1]))


@cache
def _get_result_adapter(function: Callable[..., object]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(function).get("return", Any))


def _iter_subclasses(base: type[RefutoError]) -> Iterator[type[RefutoError]]:
    yield base
    for subclass in base.__subclasses__():
        yield from _iter_subclasses(subclass)
