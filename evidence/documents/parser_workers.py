"""Parses untrusted files in sandboxed worker processes, with memory and CPU time limits.

A parser crash or infinite loop then affects only one file, and PDFium, which is not thread-safe, runs single-threaded.
Workers are reused, because importing the parsers takes longer than reading most files.
"""

import asyncio
import errno
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

from refuto.errors import JudgingError, RefutoError
from refuto.evidence.documents.parsed_document import FileLimitError, UnreadableFileError, truncate_to_line
from refuto.evidence.documents.parser_protocol import ParserCall, exchange_messages
from refuto.evidence.sandbox import Sandbox, SandboxLimits, Toolchain, build_command_line, find_toolchain
from refuto.settings import SettingsGroup

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_HOST_ERRNOS = {errno.EIO, errno.ENOSPC, errno.EMFILE, errno.ENFILE, errno.EACCES}
_SIGNAL_STATUS_OFFSET = 128
"""Bubblewrap exits with this value plus the number of the signal that terminated its command."""
_CRASH_SIGNALS = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGTRAP, signal.SIGFPE}

MAX_WORKER_COUNT = min(os.cpu_count() or 1, 8)

_executor = ThreadPoolExecutor(MAX_WORKER_COUNT, "reader")
"""Each thread owns one worker process. A worker exits when its stdin is closed."""
_thread_state = threading.local()


class ReaderSettings(SettingsGroup):
    """The limits on reading one file."""

    read_seconds: float = 300
    """The CPU time limit. Unlike wall-clock time, it does not depend on the host's load."""
    read_megabytes: int = 4096
    """The memory limit."""


class _WorkerExitedError(Exception):
    def __init__(self, status: int, stderr: bytes) -> None:
        output = truncate_to_line(stderr[-300:].decode(errors="replace"))
        super().__init__(f"The file parser process exited with status {status}. {output}".strip())
        self.signal_number = status - _SIGNAL_STATUS_OFFSET


async def run_in_worker(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Call the module-level `function` in the sandbox, and retry once if the worker exits.

    `function` receives a temporary copy of each file whose `Path` is anywhere in `arguments`, and can access no other
    user data. Its return annotation must be a type that pydantic converts to and from plain data.

    Raises:
        FileLimitError: The call exceeded a limit of `ReaderSettings`, or crashed the worker again on the retry.
        JudgingError: The worker exited for another reason, or `function` raised an error that is not a `RefutoError`.
    """
    request = _WorkerRequest(function, arguments, ReaderSettings())
    try:
        return cast(T, await asyncio.wrap_future(_executor.submit(request.send_with_retry)))
    finally:
        request.cancel()


class StatefulWorker:
    """One worker for blocking callers, whose functions may cache state in it. The state is lost if it crashes."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "reader")

    def call_function(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Call `function` as `run_in_worker` does."""
        request = _WorkerRequest(function, arguments, self._limits, is_stateful=True)
        try:
            return cast(T, self._executor.submit(request.send_with_retry).result())
        finally:
            request.cancel()

    @cached_property
    def _limits(self) -> ReaderSettings:
        return ReaderSettings()


def verify_file_opens(opener: Callable[[Path], object], path: Path) -> None:
    """Call `opener` on `path` and discard the result, which may not be picklable."""
    opener(path)


@contextmanager
def translate_parse_errors(format_name: str) -> Iterator[None]:
    """Convert parser exceptions to `UnreadableFileError`. Failures of the host or the installation propagate."""
    try:
        yield
    except (RefutoError, ImportError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _HOST_ERRNOS:
            raise
        # Remove the stream's repr, whose memory address differs between runs.
        cause = truncate_to_line(str(error).partition(" '<_io.")[0], 160)
        raise UnreadableFileError(f"it is not a readable {format_name} ({cause or type(error).__name__})") from None


class _WorkerRequest:
    """One call, which an executor's thread sends to its worker.

    Args:
        is_stateful: Whether to keep a worker that asks to be stopped to release its memory.
    """

    def __init__(
        self,
        function: Callable[..., object],
        arguments: tuple[object, ...],
        limits: ReaderSettings,
        is_stateful: bool = False,
    ) -> None:
        self._call = ParserCall(function, arguments, limits.read_seconds, limits.read_megabytes)
        self._is_stateful, self._is_cancelled = is_stateful, False
        self._busy_worker: subprocess.Popen[bytes] | None = None

    def cancel(self) -> None:
        """Kill the worker if it is still running this call."""
        self._is_cancelled = True
        if worker := self._busy_worker:
            worker.kill()

    def send_with_retry(self) -> object:
        for _ in range(2):
            try:
                return self._send_call()
            except _WorkerExitedError as error:
                if error.signal_number == signal.SIGPROF:
                    message = f"reading it passes the limit of {self._call.max_cpu_seconds:g} s of processor time"
                    raise FileLimitError(message) from None
                exit_error = error
            if self._is_cancelled:
                break
        if exit_error.signal_number in _CRASH_SIGNALS:
            raise FileLimitError("it crashes the program that reads it")
        raise JudgingError(str(exit_error))

    def _send_call(self) -> object:
        worker: Any = getattr(_thread_state, "worker", None) or _start_worker(self._call.max_megabytes)
        _thread_state.worker, self._busy_worker, should_stop = None, worker, True
        if self._is_cancelled:  # While the worker was starting.
            worker.kill()
        try:
            result, has_excess_memory = exchange_messages(worker.stdin, worker.stdout, self._call)
            should_stop = has_excess_memory and not self._is_stateful
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            stderr = worker.communicate()[1]
            raise _WorkerExitedError(worker.returncode, stderr) from None
        except (OSError, ValueError) as error:
            raise JudgingError(f"Reading a file failed: {truncate_to_line(str(error))}") from error
        finally:
            self._busy_worker = None
            if not should_stop:
                _thread_state.worker = worker
            elif worker.returncode is None:
                worker.kill()
                worker.communicate()
        if isinstance(result, RefutoError):
            raise result
        return result


def _start_worker(memory_mb: int) -> subprocess.Popen[bytes]:
    python, package = find_toolchain("python"), Path(__file__).absolute().parents[2]
    # Other entries of `sys.path`, such as the directory of the user's script, can contain secrets.
    libraries = [Path(entry).absolute() for entry in sys.path if any(Path(entry).glob("*.dist-info"))]
    linked_subpackages = [path.resolve() for path in package.iterdir() if path.is_symlink()]
    environment = {
        "PYTHONPATH": os.pathsep.join(map(str, [package.parent, *libraries])),
        "PYTHONUTF8": "1",
        "OPENBLAS_NUM_THREADS": "1",
        # defusedxml's parser is twice as slow. The standard one loads no external entities.
        "OPENPYXL_DEFUSEDXML": "False",
        **{name: value for name, value in os.environ.items() if name in ("LD_LIBRARY_PATH", "PYTHONHOME")},
    }
    sandbox = Sandbox(
        env=environment,
        tools=[Toolchain(python.program, (*python.directories, *libraries, package, *linked_subpackages))],
        limits=SandboxLimits(memory_mb=memory_mb),
    )
    script = f"from {__package__}.parser_process import serve_requests; serve_requests()"
    command = build_command_line(sandbox, [str(python.program), "-P", "-S", "-c", script])
    pipe = subprocess.PIPE
    # `env` is empty because bubblewrap is the sandbox's init process, whose environment is readable from inside.
    return subprocess.Popen(command, env={}, start_new_session=True, stdin=pipe, stdout=pipe, stderr=pipe)
