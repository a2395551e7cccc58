"""Connects the host to a sandbox's network namespace, for both inbound and outbound connections.

A socket stays in the namespace in which it was created, whichever process holds it. The host therefore receives sockets
from `socket_broker.py`, and listens and connects on them. No path is shared that a sandbox could replace by a symlink.
"""

import asyncio
import socket
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from refuto.evidence.sandbox.refusal_observer import NetworkRefusals, RefusalObserver, open_refusal_observer
from refuto.evidence.sandbox.toolchains import find_toolchain

_CHUNK_BYTES = 1 << 16
_MAX_BRIDGED_CONNECTIONS = 256
"""Limits concurrent connections, so that a sandbox cannot exhaust the host's file descriptors."""


class SandboxNetwork:
    """The host's end of the channel to the socket broker."""

    def __init__(self) -> None:
        self._channel, self.child_channel = socket.socketpair()
        self._channel.setblocking(False)
        self._channel_lock = asyncio.Lock()
        self._servers: list[asyncio.Server] = []
        self._bridged_writers: set[asyncio.StreamWriter] = set()
        self._observer: RefusalObserver | None = None
        self._families = [socket.AF_INET, socket.AF_INET6] if _has_ipv6() else [socket.AF_INET]

    def wrap_command(self, command: Sequence[str]) -> list[str]:
        """Return a command line that starts the socket broker, which then executes `command`."""
        source = Path(__file__).with_name("socket_broker.py").read_text(encoding="utf-8")
        python = str(find_toolchain("python").program)
        return [python, "-I", "-S", "-c", source, str(self.child_channel.fileno()), *command]

    async def observe_refusals(self, ports: Collection[int]) -> None:
        """Start recording DNS lookups, and refused connections to `ports`. Call this before `open_bridges`."""
        with await self._request_socket(socket.AF_INET) as sandbox_socket:
            self._observer = await open_refusal_observer(sandbox_socket, ports)

    def read_refusals(self) -> NetworkRefusals:
        return self._observer.read_refusals() if self._observer else NetworkRefusals()

    async def open_bridges(self, bridges: Mapping[int, Path]) -> None:
        """Listen on each port in `bridges`, then signal the broker to execute the command."""
        for port, path in bridges.items():
            listener = await self._request_socket(socket.AF_INET)
            listener.bind(("127.0.0.1", port))
            self._servers.append(await asyncio.start_server(partial(self._forward_connection, path), sock=listener))
        self._channel.send(b"\0")

    async def connect(self, port: int) -> socket.socket:
        for family in self._families:
            new_socket = await self._request_socket(family)
            try:
                address = "127.0.0.1" if family == socket.AF_INET else "::1"
                await asyncio.get_running_loop().sock_connect(new_socket, (address, port))
            except BaseException as error:
                new_socket.close()
                if not isinstance(error, OSError):
                    raise
            else:
                return new_socket
        raise ConnectionRefusedError(f"Nothing listens on port {port}.")

    def close(self) -> None:
        if self._observer:
            self._observer.close()
        for server in self._servers:
            server.close()
        for writer in self._bridged_writers:
            writer.close()
        self._channel.close()
        self.child_channel.close()

    async def _request_socket(self, family: socket.AddressFamily) -> socket.socket:
        async with self._channel_lock:
            self._channel.send(bytes([family]))
            while True:
                await self._wait_until_readable()
                reply, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1, socket.MSG_CMSG_CLOEXEC)
                if not descriptors:
                    raise ConnectionResetError("The sandbox has ended.")
                new_socket = socket.socket(fileno=descriptors[0])
                if reply == bytes([family]):
                    new_socket.setblocking(False)
                    return new_socket
                new_socket.close()  # This is the reply to a cancelled request.

    async def _wait_until_readable(self) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._channel, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(self._channel)

    async def _forward_connection(self, path: Path, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            if len(self._bridged_writers) >= _MAX_BRIDGED_CONNECTIONS:
                return
            self._bridged_writers.add(writer)
            try:
                host_reader, host_writer = await asyncio.open_unix_connection(path)
                with closing(host_writer):
                    await asyncio.gather(copy_stream(reader, host_writer), copy_stream(host_reader, writer))
            finally:
                self._bridged_writers.discard(writer)


def _has_ipv6() -> bool:
    return Path("/proc/net/if_inet6").exists()


async def copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy `reader` to `writer`, including the end of the stream. On an error, close `writer`."""
    try:
        while chunk := await reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
    except (OSError, RuntimeError):  # uvloop raises the latter for a closed connection.
        writer.close()
