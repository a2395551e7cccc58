"""What a judged page gets when it asks for anything but its own origin."""

import asyncio
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from async_lru import alru_cache

from refuto.grading.subject import ResponseStub
from refuto.schema.base_models import FrozenModel

if TYPE_CHECKING:
    from aiohttp import ClientResponse

MAX_FILE_BYTES = 30 << 20
_MAX_CACHE_BYTES = 1 << 30
_CACHE_TTL_SECONDS = 7 * 86400
_RETRY_SECONDS = 60
_FORWARDED_HEADERS = ("content-type", "location")
# Font services choose a format by the browser. Nothing of the page's own request is sent.
_HEADERS = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0"}


class ExternalResponse(FrozenModel):
    """An answer from outside. A redirect goes back to the browser, so that its target is checked in turn."""

    status: int
    headers: dict[str, str]
    body: bytes = b""


class ExternalRequestRefusedError(Exception):
    """A request is not answered. The message says why."""


class CdnCache:
    """Files from public CDNs, fetched once and kept on disk."""

    def __init__(self, cache_directory: Path, origins: frozenset[str]) -> None:
        self.origins = origins
        self._cache_directory = cache_directory
        # With ttl=0, concurrent requests for a URL share one call and no response stays in memory.
        self._get_deduplicated = alru_cache(maxsize=None, ttl=0)(self._load_or_download)
        self._retry_times: dict[str, float] = {}

    async def get(self, url: str) -> ExternalResponse:
        # Shielded so that the download still reaches the disk cache if the requesting page closes.
        return await asyncio.shield(self._get_deduplicated(url))

    async def _load_or_download(self, url: str) -> ExternalResponse:
        from diskcache import Cache

        # Strings and bytes are stored as they are, never pickled.
        with await asyncio.to_thread(Cache, self._cache_directory, size_limit=_MAX_CACHE_BYTES) as cache:
            if cached := await asyncio.to_thread(cache.get, url):
                metadata, _, body = cached.partition(b"\n")
                return ExternalResponse(**json.loads(metadata), body=body)
            reply = await self._download(url)
            if reply.status < 400:
                metadata = reply.model_dump_json(exclude={"body"}).encode()
                await asyncio.to_thread(cache.set, url, metadata + b"\n" + reply.body, _CACHE_TTL_SECONDS)
            return reply

    async def _download(self, url: str) -> ExternalResponse:
        from aiohttp import ClientError, ClientSession, ClientTimeout

        if time.monotonic() < self._retry_times.get(_get_origin(url), 0):
            raise ExternalRequestRefusedError("unreachable")
        try:
            async with (
                ClientSession(headers=_HEADERS, timeout=ClientTimeout(total=20), trust_env=True) as session,
                session.get(url, allow_redirects=False) as response,
            ):
                if response.status >= 500 or response.status == 429:
                    raise ExternalRequestRefusedError("unreachable")
                headers = {name: response.headers[name] for name in _FORWARDED_HEADERS if name in response.headers}
                return ExternalResponse(status=response.status, headers=headers, body=await _read_body(response))
        except (ClientError, TimeoutError):
            self._retry_times[_get_origin(url)] = time.monotonic() + _RETRY_SECONDS
            raise ExternalRequestRefusedError("unreachable") from None


async def _read_body(response: "ClientResponse") -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_FILE_BYTES:
            raise ExternalRequestRefusedError("too large")
    return bytes(body)


@dataclass(frozen=True)
class ExternalRequestPolicy:
    """One run's terms for the world beyond the app."""

    cdn: CdnCache | None = None
    """None when offline."""
    stubs: Sequence[ResponseStub] = ()
    cdn_responses: dict[str, ExternalResponse] = field(default_factory=dict)
    """Every CDN file that the run has used. All its pages get the same, and a replay starts from the archived ones."""

    async def handle_request(self, method: str, url: str, headers: Mapping[str, str]) -> ExternalResponse:
        """The reply to a request, whose header names are in lower case. Raises Refused."""
        cors_headers = {
            "access-control-allow-origin": headers.get("origin", "*"),
            "cache-control": "no-store",
            "access-control-allow-credentials": "true",
            "access-control-allow-methods": headers.get("access-control-request-method", "GET"),
            "access-control-allow-headers": headers.get("access-control-request-headers", "*"),
        }
        if stub := next((stub for stub in self.stubs if _strip_query(stub.url) == _strip_query(url)), None):
            body = b"" if method == "OPTIONS" else stub.body
            return ExternalResponse(status=200, headers={"content-type": stub.media_type, **cors_headers}, body=body)
        if method != "GET":
            raise ExternalRequestRefusedError("blocked")
        if url not in self.cdn_responses:
            if self.cdn is None or _get_origin(url) not in self.cdn.origins:
                raise ExternalRequestRefusedError("blocked")
            self.cdn_responses.setdefault(url, await self.cdn.get(url))
        reply = self.cdn_responses[url]
        return reply.model_copy(update={"headers": reply.headers | cors_headers})


def _get_origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}".lower()


def _strip_query(url: str) -> str:
    return _get_origin(url) + (urlsplit(url).path or "/")
