"""Runs inside the sandbox, ahead of the command, and hands sockets of the sandbox's network to the host.

Its arguments are the channel's descriptor and the command. For each byte that it reads, it sends a new socket of
that address family. At a zero it becomes the command, and a copy of it carries on.
"""

import os
import signal
import socket
import sys

if __name__ == "__main__":
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    while request := channel.recv(1):
        if request[0]:
            with socket.socket(request[0]) as new_socket:
                socket.send_fds(channel, [request], [new_socket.fileno()])
        elif os.fork():
            for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(signal_number, signal.SIG_DFL)
            os.execv("/usr/bin/env", ["env", "--", *sys.argv[2:]])
        else:
            os.closerange(0, 3)
