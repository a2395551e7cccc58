"""Runs on the host, joins a sandbox's network namespace, and passes a filtered packet socket of it to its parent.

A packet socket needs a capability in the user namespace that owns the network. No process in the sandbox has it. The
user who created that namespace gains it by joining, which only a process with a single thread can do.

The arguments are the file descriptors of the channel to the parent and of any socket of the sandbox. Standard input is
the filter, a classic BPF program.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys

_SIOCGSKNS, _NS_GET_USERNS = 0x894C, 0xB701
_SO_ATTACH_FILTER, _ETH_P_ALL = 26, 3
_INSTRUCTION_BYTES = 8
_RECEIVE_BUFFER_BYTES = 1 << 20

if __name__ == "__main__":
    network_namespace = fcntl.ioctl(int(sys.argv[2]), _SIOCGSKNS)
    for namespace in (fcntl.ioctl(network_namespace, _NS_GET_USERNS), network_namespace):
        if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
            sys.exit(f"setns: {os.strerror(ctypes.get_errno())}")
    program = ctypes.create_string_buffer(sys.stdin.buffer.read())
    program_header = struct.pack("HP", len(program) // _INSTRUCTION_BYTES, ctypes.addressof(program))
    packet_socket = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ETH_P_ALL))
    packet_socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program_header)
    packet_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
    socket.send_fds(socket.socket(fileno=int(sys.argv[1])), [b"\0"], [packet_socket.fileno()])
