"""Records the DNS lookups and TCP connections that a sandbox's network refused, whether or not the command logs them.

The observer only copies packets of the sandbox's loopback interface, so the command behaves as it would without it.
"""

import asyncio
import socket
import struct
from asyncio.subprocess import PIPE
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from refuto.errors import SandboxError
from refuto.evidence.sandbox.toolchains import find_toolchain

_DNS_PORT = 53
_DNS_QUESTION_OFFSET = 20
"""The size of a UDP header and a DNS header."""
_IPV4_HEADER_BYTES, _IPV6_HEADER_BYTES = 20, 40
_CAPTURE_BYTES = 512
_MAX_HOST_COUNT = 256
_MAX_PACKETS_PER_READ = 10_000
_RST_ACK_FLAGS = 0x14
# Classic BPF opcodes. The loads named `payload` are relative to the end of the IP header.
_LOAD_BYTE, _LOAD_PAYLOAD_BYTE, _LOAD_PAYLOAD_SHORT, _LOAD_PAYLOAD_WORD = 0x30, 0x50, 0x48, 0x40
_SET_PAYLOAD_OFFSET, _SHIFT_RIGHT, _JUMP, _JUMP_IF_EQUAL, _RETURN = 0x01, 0x74, 0x05, 0x15, 0x06


@dataclass(frozen=True)
class NetworkRefusals:
    """What a command tried to reach, and could not."""

    hosts: tuple[str, ...] = ()
    """The names of its DNS lookups, in order. They contain only letters, digits, `_`, `-` and `.`."""
    ports: frozenset[int] = frozenset()
    """The observed ports of its loopback interface on which it was refused a connection."""


class RefusalObserver:
    """Reads a packet socket on demand. The kernel buffers the packets, and drops those that exceed the buffer."""

    def __init__(self, packet_socket: socket.socket, ports: Collection[int]) -> None:
        packet_socket.setblocking(False)
        self._socket, self._observed_ports = packet_socket, ports
        self._hosts: dict[str, None] = {}
        self._ports: set[int] = set()
        self.close = packet_socket.close

    def read_refusals(self) -> NetworkRefusals:
        """Return the refusals since the sandbox started."""
        with suppress(BlockingIOError):
            for _ in range(_MAX_PACKETS_PER_READ):
                self._record_packet(self._socket.recv(_CAPTURE_BYTES))
        return NetworkRefusals(tuple(self._hosts), frozenset(self._ports.intersection(self._observed_ports)))

    def _record_packet(self, packet: bytes) -> None:
        is_ipv4 = packet[0] >> 4 == 4
        payload = packet[_IPV4_HEADER_BYTES if is_ipv4 else _IPV6_HEADER_BYTES :]
        if packet[9 if is_ipv4 else 6] == socket.IPPROTO_TCP:
            self._ports.add(int.from_bytes(payload[:2]))
        elif len(self._hosts) < _MAX_HOST_COUNT and (host := parse_dns_name(payload[_DNS_QUESTION_OFFSET:])):
            self._hosts[host] = None


def parse_dns_name(question: bytes) -> str | None:
    """Return the name at the start of a DNS `question` in lower case, or None if it is not a host name."""
    labels = []
    while question and (length := question[0]):
        labels.append(question[1 : length + 1])
        question = question[length + 1 :]
    is_valid = labels and question and all(label.translate(None, b"_-").isalnum() for label in labels)
    return b".".join(labels).decode().lower() if is_valid else None


async def open_refusal_observer(sandbox_socket: socket.socket, ports: Collection[int]) -> RefusalObserver:
    """Observe the network namespace of `sandbox_socket`: all DNS lookups, and connections to `ports`.

    Raises:
        SandboxError: The host does not allow a packet socket in that namespace.
    """
    helper_path = Path(__file__).with_name("packet_socket_helper.py")
    channel, helper_channel = socket.socketpair()
    with channel, helper_channel:
        descriptors = [helper_channel.fileno(), sandbox_socket.fileno()]
        arguments = [find_toolchain("python").program, "-I", "-S", helper_path, *descriptors]
        helper = await asyncio.create_subprocess_exec(
            *map(str, arguments), stdin=PIPE, stderr=PIPE, pass_fds=descriptors
        )
        _, error_output = await helper.communicate(_build_filter(ports))
        if helper.returncode:
            raise SandboxError(
                "The sandbox's network cannot be observed. Allow Refuto to call setns and to open AF_PACKET sockets. "
                + error_output.decode(errors="replace")[-300:].strip()
            )
        (descriptor,) = socket.recv_fds(channel, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
    return RefusalObserver(socket.socket(fileno=descriptor), ports)


def _build_filter(ports: Collection[int]) -> bytes:
    """Return a BPF program that accepts DNS queries, and the resets that answer a connection attempt to `ports`."""
    # Each instruction is an opcode, an operand, and where to continue if a comparison is true and if it is false.
    instructions: list[tuple[int, int, int | str, int | str]] = [
        (_LOAD_BYTE, 0, 0, 0),
        (_SHIFT_RIGHT, 4, 0, 0),
        (_JUMP_IF_EQUAL, 4, 0, 3),  # The IP version.
        (_SET_PAYLOAD_OFFSET, _IPV4_HEADER_BYTES, 0, 0),
        (_LOAD_BYTE, 9, 0, 0),
        (_JUMP, 2, 0, 0),
        (_SET_PAYLOAD_OFFSET, _IPV6_HEADER_BYTES, 0, 0),
        (_LOAD_BYTE, 6, 0, 0),
        (_JUMP_IF_EQUAL, socket.IPPROTO_UDP, 0, 2),
        (_LOAD_PAYLOAD_SHORT, 2, 0, 0),
        (_JUMP_IF_EQUAL, _DNS_PORT, "accept", "drop"),
        (_JUMP_IF_EQUAL, socket.IPPROTO_TCP, 0, "drop"),
        (_LOAD_PAYLOAD_BYTE, 13, 0, 0),
        (_JUMP_IF_EQUAL, _RST_ACK_FLAGS, 0, "drop"),
        (_LOAD_PAYLOAD_WORD, 4, 0, 0),
        (_JUMP_IF_EQUAL, 0, 0, "drop"),  # The reset of an established connection has a sequence number.
        (_LOAD_PAYLOAD_SHORT, 0, 0, 0),
        *((_JUMP_IF_EQUAL, port, "accept", 0) for port in ports),
        (_RETURN, 0, 0, 0),
        (_RETURN, _CAPTURE_BYTES, 0, 0),
    ]
    label_indexes = {"drop": len(instructions) - 2, "accept": len(instructions) - 1}
    program = b""
    for index, (opcode, operand, *jumps) in enumerate(instructions):
        offsets = (label_indexes[jump] - index - 1 if isinstance(jump, str) else jump for jump in jumps)
        program += struct.pack("HBBI", opcode, *offsets, operand)
    return program
