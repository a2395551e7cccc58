"""Starts, monitors and stops a sandboxed command."""

import asyncio
import json
import os
import signal
import socket
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field, replace

from refuto.errors import SandboxError
from refuto.evidence.sandbox.bubblewrap import build_command_line
from refuto.evidence.sandbox.inspection import has_runnable_thread, list_listening_ports
from refuto.evidence.sandbox.refusal_observer import NetworkRefusals
from refuto.evidence.sandbox.resource_monitor import ResourceLimitKind, wait_for_exceeded_limit
from refuto.evidence.sandbox.socket_bridge import SandboxNetwork
from refuto.evidence.sandbox.spec import Sandbox
from refuto.evidence.sandbox.toolchains import find_toolchain


@dataclass(frozen=True)
class SandboxResult:
    """The exit status and output of a sandboxed command."""

    status: int
    """The exit status: 128 + N after signal N, and 127 if the program was not found."""
    stdout: str
    stderr: str
    """Empty when the streams were merged."""
    exceeded_limit: ResourceLimitKind | None = None
    """The limit that caused the command to be killed, if any."""
    refusals: NetworkRefusals = field(default_factory=NetworkRefusals)
    """Empty unless the sandbox has `observed_ports`."""

    @property
    def ok(self) -> bool:
        return self.status == 0 and self.exceeded_limit is None


class _BoundedOutputBuffer:
    """Keeps the first and last `max_bytes // 2` bytes of a stream."""

    def __init__(self, max_bytes: int) -> None:
        self._half_bytes, self._buffer, self._dropped_bytes = max_bytes // 2, bytearray(), 0

    async def drain(self, stream: asyncio.StreamReader | None) -> None:
        while stream and (chunk := await stream.read(1 << 16)):
            self._buffer += chunk
            if (excess := len(self._buffer) - 2 * self._half_bytes) > 0:
                del self._buffer[self._half_bytes : self._half_bytes + excess]
                self._dropped_bytes += excess

    def __str__(self) -> str:
        gap = f"\n[{self._dropped_bytes:,} bytes left out]\n".encode() if self._dropped_bytes else b""
        return (self._buffer[: self._half_bytes] + gap + self._buffer[self._half_bytes :]).decode(errors="replace")


class SandboxProcess:
    """A command that is running in a sandbox."""

    def __init__(
        self,
        sandbox: Sandbox,
        child: asyncio.subprocess.Process,
        status_reader: asyncio.StreamReader,
        network: SandboxNetwork | None,
    ) -> None:
        self._child, self._network = child, network
        self._stdout = _BoundedOutputBuffer(sandbox.limits.output_bytes)
        self._stderr = _BoundedOutputBuffer(sandbox.limits.output_bytes)
        self._exceeded_limit: ResourceLimitKind | None = None
        self._killed = False
        self._init_pid: int | None = None
        self._supervisor_task = asyncio.create_task(self._supervise(sandbox, status_reader))

    @property
    def is_running(self) -> bool:
        return not self._supervisor_task.done()

    @property
    def stdout(self) -> str:
        """The standard output received so far."""
        return str(self._stdout)

    @property
    def exceeded_limit(self) -> ResourceLimitKind | None:
        """The limit that caused the command to be killed, if any."""
        return self._exceeded_limit

    def list_listening_ports(self) -> set[int]:
        """Return the TCP ports that listen in the sandbox."""
        return list_listening_ports(self._init_pid) if self._init_pid and self.is_running else set()

    def read_refusals(self) -> NetworkRefusals:
        """Return what the sandbox's network has refused so far. Empty unless the sandbox has `observed_ports`."""
        return self._network.read_refusals() if self._network else NetworkRefusals()

    def is_busy(self) -> bool:
        """Return whether a thread in the sandbox is running, or waiting for a CPU or a disk."""
        return self._init_pid is None or has_runnable_thread(self._init_pid)

    async def wait(self) -> SandboxResult:
        """Wait for the command to exit. Its exit also kills any remaining processes in the sandbox."""
        return await asyncio.shield(self._supervisor_task)

    async def stop(self) -> SandboxResult:
        """Kill all processes in the sandbox, and return the result."""
        self._kill()
        return await self.wait()

    async def connect(self, port: int) -> socket.socket:
        """Return a socket connected to `port` on the sandbox's loopback interface. Raise `OSError` on failure."""
        if self._network is None:
            raise ValueError("`connect` requires a command that was started with `allow_connect=True`.")
        return await self._network.connect(port)

    def _kill(self) -> None:
        self._killed = True
        # A PID namespace's init process exits only after all its other processes, so none can write afterwards.
        if self._init_pid is not None and self._child.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self._init_pid, signal.SIGKILL)

    async def _supervise(self, sandbox: Sandbox, status_reader: asyncio.StreamReader) -> SandboxResult:
        self._init_pid = json.loads(await status_reader.readline() or "{}").get("child-pid")
        if self._killed:
            self._kill()
        monitor_task = asyncio.create_task(self._enforce_limits(sandbox))
        try:
            streams = self._stdout.drain(self._child.stdout), self._stderr.drain(self._child.stderr)
            status, report, *_ = await asyncio.gather(self._child.wait(), status_reader.read(), *streams)
        finally:
            monitor_task.cancel()
        # Bubblewrap reports an exit code only if the sandbox setup succeeded and the command started.
        if b"exit-code" not in report and not self._killed:
            raise SandboxError(f"The sandbox failed with status {status}: {self._stdout}{self._stderr}"[:1000].strip())
        return SandboxResult(status, str(self._stdout), str(self._stderr), self._exceeded_limit, self.read_refusals())

    async def _enforce_limits(self, sandbox: Sandbox) -> None:
        if self._init_pid is not None:
            self._exceeded_limit = await wait_for_exceeded_limit(sandbox, self._init_pid)
            self._kill()


@asynccontextmanager
async def start_in_sandbox(
    sandbox: Sandbox,
    command: Sequence[str],
    *,
    stdin: bytes = b"",
    merge_stderr: bool = False,
    allow_connect: bool = False,
) -> AsyncIterator[SandboxProcess]:
    """Start `command` in `sandbox`, and kill it when the context exits.

    Args:
        merge_stderr: Redirect stderr to stdout.
        allow_connect: Enable `SandboxProcess.connect`.

    Raises:
        MissingToolError: Bubblewrap is not installed or does not work on this host.
        SandboxError: The setup of `sandbox` failed.
    """
    async with AsyncExitStack() as stack:
        needs_network = allow_connect or sandbox.bridges or sandbox.observed_ports
        network = stack.enter_context(closing(SandboxNetwork())) if needs_network else None
        if network:
            sandbox = replace(sandbox, tools=[*sandbox.tools, find_toolchain("python")])
            command = network.wrap_command(command)
        parent_socket, child_socket = map(stack.enter_context, socket.socketpair())
        status_reader, writer = await asyncio.open_connection(sock=parent_socket)
        stack.callback(writer.close)
        inherited_sockets = [child_socket, network.child_channel] if network else [child_socket]
        arguments = build_command_line(sandbox, command, ["--json-status-fd", str(child_socket.fileno())])
        child = await _spawn_process(
            arguments, inherited_sockets, PIPE if stdin else DEVNULL, STDOUT if merge_stderr else PIPE
        )
        process = SandboxProcess(sandbox, child, status_reader, network)
        stack.push_async_callback(process.stop)
        if child.stdin:
            child.stdin.write(stdin)
            child.stdin.close()
        if network:
            try:
                if sandbox.observed_ports:
                    await network.observe_refusals(sandbox.observed_ports)
                await network.open_bridges(sandbox.bridges)
            except OSError as error:
                result = await (process.wait() if isinstance(error, ConnectionError) else process.stop())
                raise SandboxError(f"The sandbox's network failed: {error} {result.stdout}{result.stderr}") from error
        yield process


async def run_in_sandbox(
    sandbox: Sandbox, command: Sequence[str], *, stdin: bytes = b"", merge_stderr: bool = False
) -> SandboxResult:
    """Run `command` in `sandbox` until it exits. See `start_in_sandbox` for the options and errors."""
    async with start_in_sandbox(sandbox, command, stdin=stdin, merge_stderr=merge_stderr) as process:
        return await process.wait()


async def _spawn_process(
    arguments: list[str], inherited_sockets: list[socket.socket], stdin: int, stderr: int
) -> asyncio.subprocess.Process:
    try:
        # `env` is empty because bubblewrap is the sandbox's init process, whose environment is readable from inside.
        return await asyncio.create_subprocess_exec(
            *arguments,
            stdin=stdin,
            stdout=PIPE,
            stderr=stderr,
            env={},
            pass_fds=[inherited.fileno() for inherited in inherited_sockets],
        )
    except OSError as error:
        raise SandboxError(f"The sandbox could not be started: {error}") from error
    finally:
        for inherited in inherited_sockets:
            inherited.close()
