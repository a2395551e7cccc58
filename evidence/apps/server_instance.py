"""Forwards the browser's requests to the servers in one sandbox."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from refuto.evidence.app_protocol import AppInstance, AppRequest, AppResponse, Restriction
from refuto.evidence.apps import sandbox_restrictions
from refuto.evidence.apps.app_builder import AppBuild
from refuto.evidence.apps.base_path import redirect_to_base_path
from refuto.evidence.apps.directory_cache import DirectoryCache
from refuto.evidence.apps.origin_translation import OriginTranslator
from refuto.evidence.apps.withheld_services import detect_withheld_service
from refuto.evidence.file_tree import MEGABYTE
from refuto.evidence.sandbox import SandboxProcess

_BAD_GATEWAY_RESPONSE = AppResponse(502, [("Content-Type", "text/plain")], b"The app's server did not answer.")
_HOP_BY_HOP_HEADERS = {
    "connection",
    "keep-alive",
    "transfer-encoding",
    "content-length",
    "content-encoding",
    "accept-encoding",
}
"""Headers that are not forwarded. They include the encoding headers, because bodies are forwarded decoded."""
_MAX_BUFFERED_BYTES = 8 * MEGABYTE


class _SandboxConnector(aiohttp.BaseConnector):
    """Connects to the request's port inside the sandbox, regardless of its host."""

    def __init__(self, process: SandboxProcess) -> None:
        super().__init__(force_close=True, limit=0)
        self._process = process

    async def _create_connection(self, req: Any, *_: Any, **__: Any) -> ResponseHandler:
        connection = await self._process.connect(req.url.port)
        return (await self._loop.create_connection(self._factory, sock=connection))[1]


class ServerInstance:
    """A `ServerAppInstance` whose servers have started. `aclose` closes `stack`, which owns `process`."""

    def __init__(
        self,
        process: SandboxProcess,
        build: AppBuild,
        cache: DirectoryCache,
        entry_port: int,
        static_app: AppInstance | None,
        stack: AsyncExitStack,
    ) -> None:
        """Create the instance. `static_app`, if set, serves `entry_port`, on which no server listens."""
        self._process, self._build, self._cache = process, build, cache
        self._entry_port, self._static_app = entry_port, static_app
        self._translator = OriginTranslator(entry_port)
        self._known_ports = {None, entry_port}
        self._startup_log = process.stdout
        self._has_server_error = False
        self._session = aiohttp.ClientSession(
            connector=_SandboxConnector(process),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            max_field_size=1 << 16,
        )
        stack.push_async_callback(self._session.close)
        self.aclose = stack.aclose

    def is_listening(self, port: int | None) -> bool:
        if port not in self._known_ports:
            self._known_ports.update(self._process.list_listening_ports())
        return port in self._known_ports

    async def fetch(self, request: AppRequest) -> AppResponse:
        if preflight_response := self._translator.answer_preflight(request):
            return preflight_response
        is_static = self._static_app and request.port in (None, self._entry_port)
        response = await (self._static_app.fetch(request) if is_static and self._static_app else self._forward(request))
        self._has_server_error |= response.status >= 500
        if response.status == 404:
            response = redirect_to_base_path(request, self._build.runtime.plan.base_path) or response
        headers = self._translator.translate_response_headers(request, response.headers)
        return AppResponse(response.status, headers, response.body)

    async def open_tunnel(self, port: int | None, request_head: bytes) -> socket.socket:
        if port:
            request_line, *lines = request_head.decode("latin-1").strip().split("\r\n")
            headers = self._translator.translate_request_headers([line.partition(": ")[::2] for line in lines])
            request_head = "\r\n".join([request_line, *map(": ".join, headers), "", ""]).encode("latin-1")
        connection = await self._process.connect(port or self._entry_port)
        try:
            await asyncio.get_running_loop().sock_sendall(connection, request_head)
        except BaseException:
            connection.close()
            raise
        return connection

    def detect_restriction(self) -> Restriction | None:
        """Return the restriction that the servers have encountered. Raise `SandboxError` if the disk is full."""
        self._cache.require_free_space()
        if self._process.exceeded_limit:
            return sandbox_restrictions.describe_exceeded_limit(self._process.exceeded_limit)
        refusals, listening_ports = self._process.read_refusals(), self._process.list_listening_ports()
        if restriction := detect_withheld_service(refusals, listening_ports) or self._build.result.withheld_service:
            return restriction
        # A warning from a successful start explains no later failure.
        log = self._process.stdout.removeprefix(self._startup_log)
        has_failed_install_script = self._build.result.has_failed_install_script
        if restriction := sandbox_restrictions.detect_log_restriction(
            log, has_failed_install_script=has_failed_install_script
        ):
            return restriction
        # A server may load a page's code only on its first request.
        return self._build.runtime.detect_declared_restriction(log) if self._has_server_error else None

    def read_log(self) -> str:
        return self._process.stdout

    async def _forward(self, request: AppRequest) -> AppResponse:
        url = URL(f"http://localhost:{request.port or self._entry_port}{request.target}", encoded=True)
        headers = self._translator.translate_request_headers(request.headers) if request.port else request.headers
        headers = [(name, value) for name, value in headers if name.lower() not in _HOP_BY_HOP_HEADERS]
        try:
            response = await self._session.request(
                request.method, url, headers=headers, data=request.body or None, allow_redirects=False
            )
            headers = [
                (name, value) for name, value in response.headers.items() if name.lower() not in _HOP_BY_HOP_HEADERS
            ]
            is_small = response.content_length is not None and response.content_length <= _MAX_BUFFERED_BYTES
            should_buffer = is_small and "Content-Encoding" not in response.headers
            body = await response.read() if should_buffer else _stream_body(response)
            return AppResponse(response.status, headers, body)
        except (aiohttp.ClientError, OSError):
            return _BAD_GATEWAY_RESPONSE


async def _stream_body(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    async with response:
        with suppress(aiohttp.ClientError, OSError):
            async for chunk in response.content.iter_any():
                yield chunk
