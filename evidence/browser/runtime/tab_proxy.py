"""The HTTP proxy for all of a tab's traffic, which routes requests to the app or to the external request policy."""

import asyncio
import base64
import logging
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from playwright.async_api import CDPSession, Error

from refuto.evidence.app_protocol import AppInstance, AppRequest, ServerAppInstance
from refuto.evidence.browser.runtime.external_request_policy import (
    ExternalRequestPolicy,
    ExternalRequestRefusedError,
    ExternalResponse,
)
from refuto.evidence.browser.runtime.page_event_log import ORIGIN, PageEventLog
from refuto.evidence.browser.runtime.script_evaluator import BLANK_URL, DocumentReplacedError
from refuto.evidence.browser.runtime.websocket_tunnel import relay_websocket

_HTML_CONTENT_TYPE = "text/html; charset=utf-8"
_MAX_REQUEST_BYTES = 64 << 20
_HOP_BY_HOP_HEADERS = {"connection", "proxy-connection", "keep-alive", "transfer-encoding", "content-length", "upgrade"}
_LOOPBACK_URL_PATTERN = re.compile(
    r"(?:http|ws)://(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\])(?::(?P<port>\d{1,5}))?(?P<target>/.*)"
)
_SILENT_LOGGER = logging.Logger("tab_proxy", logging.CRITICAL)


@dataclass(frozen=True)
class RequestRouting:
    """The request handlers and the event log of one run."""

    app_instance: AppInstance
    external_policy: ExternalRequestPolicy
    event_log: PageEventLog

    def resolve_server_url(self, url: str) -> tuple[int | None, str] | None:
        """Return the port and target of `url` if a server in the app's own network namespace listens on it.

        The port is None for the page's own origin.
        """
        match = _LOOPBACK_URL_PATTERN.fullmatch(url)
        if not match or not isinstance(self.app_instance, ServerAppInstance):
            return None
        port = None if match["port"] in (None, "80") else int(match["port"])
        return (port, match["target"]) if self.app_instance.is_listening(port) else None


class TabProxy:
    """The proxy of one browser context, which also receives the requests of frames, workers and redirects."""

    def __init__(self) -> None:
        self.routing: RequestRouting | None = None
        self._idle_url: str | None = None
        self._pending_body: asyncio.Future[bytes] | None = None
        server = web.Server(self._handle_request, access_log=None, logger=_SILENT_LOGGER, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)

    async def start(self) -> str:
        """Start listening, and return the proxy's URL."""
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def close(self) -> None:
        await self._runner.cleanup()

    def detach_app(self) -> str:
        """Stop serving the app, and return the URL of a new idle page whose body is deferred until the next run."""
        self.routing, self._pending_body, self._idle_url = None, None, f"{BLANK_URL}?{secrets.token_hex(8)}"
        return self._idle_url

    async def fetch_entry_page(self) -> bytes | None:
        """Return a static app's entry page, or None unless its status and headers match the waiting idle page's."""
        if not self.routing or not self._pending_body or self._pending_body.done():
            return None
        app_response = await self.routing.app_instance.fetch(AppRequest("GET", "/"))
        headers = [(name.lower(), value) for name, value in app_response.headers if name.lower() != "accept-ranges"]
        matches_idle_page = (app_response.status, headers) == (200, [("content-type", _HTML_CONTENT_TYPE)])
        if not matches_idle_page or not isinstance(app_response.body, bytes):
            return None
        self.routing.event_log.record_request("GET", f"{ORIGIN}/", app_response.status)
        return app_response.body

    def send_pending_body(self, body: bytes) -> None:
        """Send `body` as the idle page's deferred response body."""
        if not self._pending_body or self._pending_body.done():
            raise DocumentReplacedError("The idle page is no longer waiting for its response body.")
        self._pending_body.set_result(body)

    async def intercept_https(self, session: CDPSession) -> None:
        """Intercept the page's HTTPS requests before encryption. The proxy refuses any others as CONNECT tunnels."""

        async def handle_paused_request(event: dict[str, Any]) -> None:
            request, request_id = event["request"], {"requestId": event["requestId"]}
            external_response = await self._fetch_external(request["method"], request["url"], request["headers"])
            with suppress(Error):
                if external_response is None:
                    await session.send("Fetch.failRequest", {**request_id, "errorReason": "InternetDisconnected"})
                    return
                headers = [{"name": name, "value": value} for name, value in external_response.headers.items()]
                response_fields = {"responseCode": external_response.status, "responseHeaders": headers}
                await session.send(
                    "Fetch.fulfillRequest",
                    {**request_id, **response_fields, "body": base64.b64encode(external_response.body).decode()},
                )

        session.on("Fetch.requestPaused", handle_paused_request)
        await session.send("Fetch.enable", {"patterns": [{"urlPattern": "https://*"}]})

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        url = request.raw_path
        if url == self._idle_url:
            return await self._serve_idle_page(request)
        if url.startswith(BLANK_URL):
            return web.Response(content_type="text/html")
        if self.routing and request.method == "CONNECT":
            await _handle_tunnel(self.routing, request)
        elif self.routing and url.startswith(f"{ORIGIN}/"):
            return await _forward_to_app(self.routing, request, None, url.removeprefix(ORIGIN))
        elif self.routing and (destination := self.routing.resolve_server_url(url)):
            return await _forward_to_app(self.routing, request, *destination)
        elif external_response := await self._fetch_external(request.method, url, dict(request.headers)):
            return web.Response(
                status=external_response.status, headers=external_response.headers, body=external_response.body
            )
        if request.transport:
            request.transport.abort()  # The page gets a network error, as if offline, instead of an HTTP response.
        return web.Response(status=403)

    async def _serve_idle_page(self, request: web.BaseRequest) -> web.StreamResponse:
        self._idle_url = None  # Single use: the outgoing app can read the URL, but only after the browser requests it.
        self._pending_body = pending_body = asyncio.get_running_loop().create_future()
        response = web.StreamResponse(headers={"Content-Type": _HTML_CONTENT_TYPE, "Cache-Control": "no-store"})
        await response.prepare(request)
        await response.write_eof(await pending_body)
        return response

    async def _fetch_external(self, method: str, url: str, headers: dict[str, str]) -> ExternalResponse | None:
        if (routing := self.routing) is None:
            return None
        lowercase_headers = {name.lower(): value for name, value in headers.items()}
        try:
            external_response = await routing.external_policy.handle_request(method, url, lowercase_headers)
        except ExternalRequestRefusedError as error:
            routing.event_log.record_request(method, url, str(error))
            return None
        routing.event_log.record_request(method, url, external_response.status)
        return external_response


async def _handle_tunnel(routing: RequestRouting, request: web.BaseRequest) -> None:
    """Relay a CONNECT request to a server of the app, which is how Chromium opens a WebSocket. Log any other."""
    authority, instance = request.raw_path, routing.app_instance
    destination = routing.resolve_server_url(f"ws://{authority}/")
    if destination and isinstance(instance, ServerAppInstance):
        await relay_websocket(request, instance, destination[0], routing.event_log)
    else:
        routing.event_log.record_tunnel(authority)


async def _forward_to_app(
    routing: RequestRouting, request: web.BaseRequest, port: int | None, target: str
) -> web.StreamResponse:
    url = request.raw_path
    headers = [(name, value) for name, value in request.headers.items() if name.lower() not in _HOP_BY_HOP_HEADERS]
    body = await request.clone(client_max_size=_MAX_REQUEST_BYTES).read()
    app_response = await routing.app_instance.fetch(AppRequest(request.method, target, headers, body, port))
    routing.event_log.record_request(request.method, url, app_response.status)
    # Every app has the same origin, so nothing may be cached.
    headers = [
        header for header in app_response.headers if header[0].lower() not in {*_HOP_BY_HOP_HEADERS, "cache-control"}
    ]
    headers.append(("Cache-Control", "no-store"))
    if isinstance(app_response.body, bytes):
        return web.Response(status=app_response.status, headers=headers, body=app_response.body)
    response = web.StreamResponse(status=app_response.status, headers=headers)
    await response.prepare(request)
    async for chunk in app_response.body:
        await response.write(chunk)
    return response
