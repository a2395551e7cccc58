"""Proxies GET requests to the operator's package registry, which is an installer's only network access.

The proxy keeps the registry's credentials outside the sandbox, and detects outages without parsing installer output.
"""

import base64
import html
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urljoin, urlsplit

import aiohttp
from aiohttp import web
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_exponential
from yarl import URL

from refuto.errors import SandboxError
from refuto.evidence.apps.directory_cache import DirectoryCache
from refuto.evidence.apps.preparation_error import AppPreparationError, format_command_log
from refuto.evidence.apps.sandbox_restrictions import describe_exceeded_limit
from refuto.evidence.sandbox import Sandbox, SandboxResult, run_in_sandbox

_PORT = 4873
_OUTAGE_ERRORS = (aiohttp.ClientError, TimeoutError)
_NOT_FOUND_STATUSES = (400, 404, 405, 410, 414)


class _PackageNotFoundError(Exception):
    """The registry responded with one of `_NOT_FOUND_STATUSES`."""


class RegistryProxy:
    """Forwards an installer's requests to the origins that were passed to `allow_origin`."""

    def __init__(
        self, cache: DirectoryCache, ca_file: str | None, proxy: str | None, auth_headers: dict[str, str]
    ) -> None:
        """Create the proxy. `auth_headers` maps URL prefixes of the form `//host/path` to Authorization values."""
        self._cache, self._ca_file, self._proxy = cache, ca_file, proxy or None
        self._auth_headers = dict(auth_headers)
        self._origins: list[str] = []
        self._outage_message: str | None = None
        self.listed_files: dict[str, dict[str, str]] = {}
        """By package name, the URL of each file that a Python index lists, by file name."""

    def allow_origin(self, source_url: str) -> str:
        """Allow requests to the origin of `source_url`, and return the equivalent URL inside the sandbox."""
        url = URL(source_url, encoded=True)
        origin = str(url.origin())
        if url.user:
            credentials = base64.b64encode(f"{url.user}:{url.password or ''}".encode()).decode()
            self._auth_headers[f"{origin.partition(':')[2]}/"] = f"Basic {credentials}"
        if origin not in self._origins:
            self._origins.append(origin)
        return f"{self._get_sandbox_url(origin)}{url.relative()}"

    async def run_installer(self, sandbox: Sandbox, command: list[str]) -> SandboxResult:
        """Run `command` in `sandbox` with access to the proxy.

        Raises:
            SandboxError: The registry had an outage. This raises even if `command` succeeds, because installers
                silently skip optional packages that they cannot download.
            AppPreparationError: The install exceeded a limit.
        """
        async with self._serve_on_socket() as socket_path:
            result = await run_in_sandbox(replace(sandbox, bridges={_PORT: socket_path}), command, merge_stderr=True)
        if self._outage_message:
            raise SandboxError(f"The package registry failed: {self._outage_message}")
        if result.exceeded_limit:
            log = format_command_log("install", result, sandbox)
            raise AppPreparationError(log, describe_exceeded_limit(result.exceeded_limit))
        return result

    async def download_file(self, url: str) -> Path:
        """Return the cached copy of the file at `url`, one of `listed_files`. Raise `SandboxError` on a failure."""
        try:
            async with self._open_session() as session:
                return await self._cache.get_or_create("downloads", url, partial(self._download, session, url)) / "file"
        except (*_OUTAGE_ERRORS, _PackageNotFoundError) as error:
            raise SandboxError(f"The package registry failed: {type(error).__name__}") from error

    def _get_sandbox_url(self, origin: str) -> str:
        index = self._origins.index(origin)
        return f"http://127.0.0.1:{_PORT}" + (f"/~{index}" if index else "")

    def _open_session(self) -> aiohttp.ClientSession:
        ssl_context = ssl.create_default_context()
        if self._ca_file:
            ssl_context.load_verify_locations(self._ca_file)
        timeout = aiohttp.ClientTimeout(sock_connect=20, sock_read=120)
        connector = aiohttp.TCPConnector(ssl=ssl_context)
        return aiohttp.ClientSession(connector=connector, timeout=timeout, trust_env=True)

    @asynccontextmanager
    async def _serve_on_socket(self) -> AsyncIterator[Path]:
        async with self._open_session() as session:
            runner = web.ServerRunner(
                web.Server(partial(self._handle_request, session), access_log=None), shutdown_timeout=1
            )
            await runner.setup()
            with TemporaryDirectory() as directory:
                try:
                    await web.UnixSite(runner, Path(directory, "gateway")).start()
                    yield Path(directory, "gateway")
                finally:
                    await runner.cleanup()

    async def _handle_request(self, session: aiohttp.ClientSession, request: web.BaseRequest) -> web.StreamResponse:
        match = re.fullmatch(r"(?:/~(\d{1,3}))?(/.*)", request.rel_url.raw_path_qs)
        if request.method != "GET" or not match or int(match[1] or 0) >= len(self._origins):
            return web.Response(status=403)
        origin = self._origins[int(match[1] or 0)]
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_OUTAGE_ERRORS),
            stop=stop_after_attempt(3),
            wait=wait_exponential(0.3),
            reraise=True,
        )
        try:
            if not self._outage_message:
                return await retrying(self._forward_request, session, origin + match[2], request)
        except _PackageNotFoundError:
            return web.Response(status=404)
        except (*_OUTAGE_ERRORS, OSError) as error:
            cause = f"status {error.status}" if isinstance(error, aiohttp.ClientResponseError) else type(error).__name__
            self._outage_message = f"{cause} from {origin}"
        return web.Response(status=502)

    async def _forward_request(
        self, session: aiohttp.ClientSession, url: str, request: web.BaseRequest
    ) -> web.StreamResponse:
        if request.path.endswith((".tgz", ".whl")):  # Published files are immutable, so they are cached.
            cache_entry = await self._cache.get_or_create("downloads", url, partial(self._download, session, url))
            return web.FileResponse(cache_entry / "file")
        accept = request.headers.get("Accept", "*/*")
        async with self._request_upstream(session, url, "text/html" if "text/html" in accept else accept) as response:
            body = await response.read()
        if response.content_type.endswith("html"):
            file_urls = self.listed_files.setdefault(request.path.rstrip("/").rpartition("/")[2], {})
            body = re.sub(rb'href="([^"]*)"', partial(self._rewrite_link, str(response.url), file_urls), body)
        elif response.content_type.endswith("json"):
            # Publishers control parts of this metadata, so only origins that are already allowed are rewritten.
            for origin in self._origins:
                body = body.replace(f'"{origin}/'.encode(), f'"{self._get_sandbox_url(origin)}/'.encode())
        return web.Response(body=body, content_type=response.content_type)

    def _rewrite_link(self, page_url: str, file_urls: dict[str, str], link: re.Match[bytes]) -> bytes:
        """Rewrite a link of a Python index page and allow its origin: an index may store files on another host."""
        source_url = urljoin(page_url, html.unescape(link[1].decode(errors="replace")))
        if not source_url.startswith("http"):
            return link[0]
        file_urls[unquote(urlsplit(source_url).path.rpartition("/")[2])] = source_url.partition("#")[0]
        return f'href="{html.escape(self.allow_origin(source_url))}"'.encode()

    async def _download(self, session: aiohttp.ClientSession, url: str, directory: Path) -> None:
        async with self._request_upstream(session, url, "*/*") as response:
            with (directory / "file").open("wb") as file:
                async for chunk in response.content.iter_any():
                    file.write(chunk)

    @asynccontextmanager
    async def _request_upstream(
        self, session: aiohttp.ClientSession, url: str, accept: str
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {"Accept": accept}
        if matching_prefixes := [prefix for prefix in self._auth_headers if url.partition(":")[2].startswith(prefix)]:
            headers["Authorization"] = self._auth_headers[max(matching_prefixes, key=len)]
        async with session.get(URL(url, encoded=True), headers=headers, proxy=self._proxy) as response:
            if response.status in _NOT_FOUND_STATUSES:
                raise _PackageNotFoundError
            response.raise_for_status()
            yield response
