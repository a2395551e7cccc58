"""Replaces the example's API with a loopback socket, and checks that the browser never connects to it."""

import select
import socket
from contextlib import contextmanager


@contextmanager
def set_up_page(runner):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        runner.replacements["https://api.example.com"] = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield
        readable_sockets, _, _ = select.select([listener], [], [], 0)
        assert readable_sockets == []
