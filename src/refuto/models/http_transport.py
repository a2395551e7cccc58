"""The HTTP session of all model calls, and the adapter through which every provider SDK uses it."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from functools import cache

import aiohttp
import httpx2
from yarl import URL

from refuto.models.endpoint import Endpoint
from refuto.models.provider_errors import IdleTimeoutError, ProviderCallError
from refuto.models.settings import ModelSettings

DEFAULT_IDLE_TIMEOUT_SECONDS = 600
"""A model can reason for several minutes without sending an event."""
_CONNECT_TIMEOUT_SECONDS = 20
_KEEPALIVE_OPTIONS = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 6}
"""Keeps a NAT entry alive, and detects a dead connection in 120 s. `TCP_KEEPALIVE` is macOS's `TCP_KEEPIDLE`."""
_TOKEN_HEADERS = ("authorization", "x-amz-security-token")
_MIN_TOKEN_LENGTH = 20
"""Replacing a placeholder key such as `x` would corrupt an error message before it is classified."""


class ModelHttpSession:
    """Sends requests to one endpoint, with TCP keepalive and an idle timeout.

    It does not follow redirects, which could leak the API key to another host.
    """

    def __init__(self, endpoint: Endpoint, settings: ModelSettings) -> None:
        self._idle_timeout = settings.model_idle_timeout or DEFAULT_IDLE_TIMEOUT_SECONDS
        # A local server sends nothing while a call is queued or its prompt is processed, which can take very long.
        is_start_unlimited = endpoint.is_custom_server and settings.model_idle_timeout is None
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,
                ssl=_get_ssl_context() if endpoint.url.startswith("https:") else True,
                socket_factory=_create_keepalive_socket,
            ),
            timeout=aiohttp.ClientTimeout(
                sock_connect=_CONNECT_TIMEOUT_SECONDS, sock_read=None if is_start_unlimited else self._idle_timeout
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=endpoint.proxy,
        )

    async def send_request(self, method: str, url: URL, headers: dict[str, str], body: bytes) -> aiohttp.ClientResponse:
        """Return the response once its headers arrive. The caller must close it. Raise `ProviderCallError`."""
        try:
            return await self._session.request(method, url, data=body or None, headers=headers, allow_redirects=False)
        except aiohttp.ClientError as error:
            raise self._convert_error(error) from None

    async def iter_chunks(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        """Yield the body of `response` as it arrives. Raise `ProviderCallError` if it stalls or is interrupted."""
        try:
            chunk = await response.content.readany()
            while chunk:
                yield chunk
                if response.content.at_eof():
                    return
                async with asyncio.timeout(self._idle_timeout):
                    chunk = await response.content.readany()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._convert_error(error) from None

    async def read_body(self, response: aiohttp.ClientResponse) -> bytes:
        return b"".join([chunk async for chunk in self.iter_chunks(response)])

    async def aclose(self) -> None:
        await self._session.close()

    def _convert_error(self, error: Exception) -> ProviderCallError:
        if isinstance(error, aiohttp.ClientHttpProxyError):  # Its message contains the proxy URL, with credentials.
            return ProviderCallError(f"the connection failed: the proxy returned HTTP {error.status}")
        if isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ConnectionTimeoutError):
            return IdleTimeoutError.from_timeout(self._idle_timeout)
        return ProviderCallError.from_network_error(error)


def create_http_client(endpoint: Endpoint, settings: ModelSettings) -> httpx2.AsyncClient:
    """Create the client that an SDK uses for `endpoint`. It raises `ProviderCallError` for a network error."""
    return httpx2.AsyncClient(
        transport=_SessionTransport(endpoint, ModelHttpSession(endpoint, settings)),
        headers={"Accept-Encoding": "gzip"},
        timeout=None,
        trust_env=False,
    )


class _SessionTransport(httpx2.AsyncBaseTransport):
    """A transport based on aiohttp, which uses less CPU than httpx2's connection pool at high concurrency.

    A streamed response is returned when it is complete, because no caller uses a partial reply. The base URL's
    credentials are added here, after every layer that logs requests.
    """

    def __init__(self, endpoint: Endpoint, session: ModelHttpSession) -> None:
        self._endpoint = endpoint
        self._session = session

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = URL(str(request.url), encoded=True)  # Bedrock's signature covers the URL and headers exactly as they are.
        if self._endpoint.query:
            url = URL(f"{url}{'&' if url.query_string else '?'}{self._endpoint.query}")
        headers = {name: value for name, value in request.headers.items() if name != "connection"}
        if self._endpoint.basic_auth:
            headers["authorization"] = f"Basic {self._endpoint.basic_auth}"
        async with await self._session.send_request(request.method, url, headers, await request.aread()) as response:
            content = await self._session.read_body(response)
        if response.status != 200:  # `Endpoint.secrets` lacks the temporary tokens of cloud SDKs, which errors echo.
            for name in _TOKEN_HEADERS:
                if len(token := headers.get(name, "").rpartition(" ")[2]) >= _MIN_TOKEN_LENGTH:
                    content = content.replace(token.encode(), b"[hidden]")
        response_headers = [
            (name, value) for name, value in response.raw_headers if name.lower().startswith((b"retry-", b"content-t"))
        ]
        return httpx2.Response(response.status, headers=response_headers, content=content)

    async def aclose(self) -> None:
        await self._session.aclose()


def _create_keepalive_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    connection = socket.socket(*address_info[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE_OPTIONS.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection


@cache
def _get_ssl_context() -> ssl.SSLContext:
    """Return an SSL context with the trust store that the SDKs use by default."""
    return httpx2.create_ssl_context()
