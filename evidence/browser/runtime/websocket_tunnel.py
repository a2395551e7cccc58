"""Relays a page's WebSocket, which Chromium sends to its proxy as a CONNECT tunnel, to a server of the app."""

import asyncio
import re
from contextlib import closing, suppress

from aiohttp import web

from refuto.evidence.app_protocol import ServerAppInstance
from refuto.evidence.browser.runtime.page_event_log import PageEventLog
from refuto.evidence.sandbox.socket_bridge import copy_stream

_HEAD_TERMINATOR = b"\r\n\r\n"
_HANDSHAKE_TIMEOUT_SECONDS = 30


async def relay_websocket(
    request: web.BaseRequest, instance: ServerAppInstance, port: int | None, event_log: PageEventLog
) -> None:
    """Accept the CONNECT `request`, and copy bytes between it and `port` of `instance` until one side closes."""
    if (transport := request.transport) is None:
        return
    http_protocol, page_reader = transport.get_protocol(), asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(page_reader)
    transport.set_protocol(protocol)
    protocol.connection_made(transport)
    page_writer = asyncio.StreamWriter(transport, protocol, page_reader, asyncio.get_running_loop())
    try:
        page_writer.write(b"HTTP/1.1 200 OK" + _HEAD_TERMINATOR)
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            if await page_reader.readexactly(4) != b"GET ":  # TLS, which the app's servers are not expected to speak.
                event_log.record_tunnel(request.raw_path)
                return
            head = b"GET " + await page_reader.readuntil(_HEAD_TERMINATOR)
            server_reader, server_writer = await asyncio.open_connection(sock=await instance.open_tunnel(port, head))
            with closing(server_writer):
                status_line = await asyncio.wait_for(server_reader.readuntil(b"\n"), _HANDSHAKE_TIMEOUT_SECONDS)
                if status := re.match(rb"HTTP/1\.\d (\d{3})", status_line):
                    path = head.split()[1].decode("latin-1").partition("?")[0]  # A query often has a session id.
                    url = f"ws://{request.raw_path.removesuffix(':80')}{path}"
                    event_log.record_request("WebSocket", url, int(status[1]))
                page_writer.write(status_line)
                await asyncio.gather(copy_stream(page_reader, server_writer), copy_stream(server_reader, page_writer))
    finally:
        page_writer.close()
        asyncio.get_running_loop().call_soon(http_protocol.connection_lost, None)  # Releases aiohttp's handler.
