"""The HTTP proxy that carries all of an agent's traffic but its model's, and on which network faults act."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from refuto.harness.conditions.fault_log import FaultLog
from refuto.harness.conditions.network_faults import NetworkFaultInjector

CONNECT_TIMEOUT_SECONDS = 30
_IPV4_EMBEDDING_NETWORKS = [ip_network(prefix) for prefix in ("::/96", "::ffff:0:0/96", "64:ff9b::/96")]


def is_public_address(address: str) -> bool:
    """Whether an address is on the internet, and is not one of this machine's own."""
    ip = ip_address(address)
    if ip.version == 6 and any(ip in network for network in _IPV4_EMBEDDING_NETWORKS):
        ip = ip_address(int(ip) & 0xFFFFFFFF)
    if not ip.is_global or ip.is_multicast:
        return False
    # Only an address of this machine can be bound. Nothing is sent.
    with suppress(OSError), socket.socket(socket.AF_INET if ip.version == 4 else socket.AF_INET6) as test_socket:
        test_socket.bind((str(ip), 0))
        return False
    return True


class _EgressRejectedError(Exception):
    """The status and the words with which to answer."""


@dataclass(frozen=True)
class _EgressRequest:
    host: str
    port: int
    head: bytes | None
    """What to send on, for plain HTTP. None for a tunnel."""

    @classmethod
    def parse_head(cls, raw_head: bytes) -> "_EgressRequest":
        request_line, *headers = raw_head.decode("latin-1").rstrip().split("\r\n")
        method, target, version = request_line.split(" ")
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        if not url.hostname or (method != "CONNECT" and url.scheme != "http"):
            raise ValueError(target)
        if method == "CONNECT":
            return cls(url.hostname.rstrip("."), url.port or 443, None)
        # One request for each connection: the next may be for another host, which must be checked in its turn.
        forwarded_headers = [line for line in headers if not line.lower().startswith(("proxy-", "connection:"))]
        path = url._replace(scheme="", netloc="", path=url.path or "/").geturl()
        head = "\r\n".join([f"{method} {path} {version}", *forwarded_headers, "Connection: close", "", ""])
        return cls(url.hostname.rstrip("."), url.port or 80, head.encode("latin-1"))

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class EgressProxy:
    """Lets one agent reach public addresses, and the hosts that the operator allows, in the present weather."""

    def __init__(
        self,
        fault_injector: NetworkFaultInjector,
        fault_log: FaultLog,
        *,
        allow_internet: bool,
        allowed_hosts: Sequence[str] = (),
    ) -> None:
        self._fault_injector, self._fault_log, self._allow_internet = fault_injector, fault_log, allow_internet
        self._allowed_hosts = {host.lower() for host in allowed_hosts}

    async def handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            request = _EgressRequest.parse_head(await reader.readuntil(b"\r\n\r\n"))
            try:
                remote_reader, remote_writer = await self._open_connection(request)
            except _EgressRejectedError as error:
                status, reason = error.args
                writer.write(f"HTTP/1.1 {status} {reason}\r\nConnection: close\r\n\r\n{reason}\n".encode())
                return
            with closing(remote_writer):
                await self._relay_traffic(request, reader, writer, remote_reader, remote_writer)

    async def _open_connection(self, request: _EgressRequest) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to the very address that was checked, so that a second look-up cannot give another."""
        addresses = await self._resolve_allowed_addresses(request)
        if (fault := self._fault_injector.get_active_fault(request.host)) and fault.is_blocking(
            request.host, addresses, request.port
        ):
            raise self._record_rejection(request, fault.kind, 502, "Connection refused")
        for address in addresses:
            with suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(address, request.port), CONNECT_TIMEOUT_SECONDS)
        raise self._record_rejection(request, "unreachable", 502, "Connection refused")

    async def _resolve_allowed_addresses(self, request: _EgressRequest) -> list[str]:
        is_allowed_host = bool(self._allowed_hosts & {request.host, str(request)})
        if not (is_allowed_host or self._allow_internet):
            raise self._record_rejection(request, "offline", 403, "There is no internet here")
        try:
            addresses = [str(ip_address(request.host))]
        except ValueError:
            addresses = await self._resolve_host(request)
        if not (is_allowed_host or all(map(is_public_address, addresses))):
            raise self._record_rejection(request, "private_address", 403, "Only public addresses can be reached")
        return addresses

    async def _resolve_host(self, request: _EgressRequest) -> list[str]:
        if (fault := self._fault_injector.get_active_fault(request.host)) and fault.kind == "dns_fail":
            raise self._record_rejection(request, fault.kind, 502, "Temporary failure in name resolution")
        try:
            address_infos = await asyncio.get_running_loop().getaddrinfo(
                request.host, request.port, type=socket.SOCK_STREAM
            )
        except OSError:
            raise self._record_rejection(request, "unreachable", 502, "Name or service not known") from None
        return [str(address[0]) for *_, address in address_infos]

    def _record_rejection(self, request: _EgressRequest, kind: str, status: int, reason: str) -> _EgressRejectedError:
        self._fault_log.record_fault("network", "hit", kind, str(request))
        return _EgressRejectedError(status, reason)

    async def _relay_traffic(
        self,
        request: _EgressRequest,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        remote_reader: asyncio.StreamReader,
        remote_writer: asyncio.StreamWriter,
    ) -> None:
        is_fault_logged = False

        async def send_chunk(chunk: bytes, sink: asyncio.StreamWriter) -> None:
            nonlocal is_fault_logged
            if (fault := self._fault_injector.get_active_fault(request.host)) and fault.kind == "latency_loss":
                if not is_fault_logged:
                    self._fault_log.record_fault("network", "hit", fault.kind, str(request))
                    is_fault_logged = True
                await asyncio.sleep(fault.delay_ms / 1000 if sink is remote_writer else 0)
                await self._fault_injector.emulate_packet_loss(fault)
            sink.write(chunk)
            await sink.drain()

        async def copy_stream(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            try:
                while chunk := await source.read(1 << 16):
                    await send_chunk(chunk, sink)
                sink.write_eof()
            except (OSError, RuntimeError):
                writer.close()
                remote_writer.close()

        await (
            send_chunk(request.head, remote_writer) if request.head else send_chunk(b"HTTP/1.1 200 OK\r\n\r\n", writer)
        )
        await asyncio.gather(copy_stream(reader, remote_writer), copy_stream(remote_reader, writer))
