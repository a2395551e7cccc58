"""Waits until an app's servers have started, and finds the port of its entry page."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from refuto.evidence.app_protocol import AppRequest, AppResponse
from refuto.evidence.apps.launch_plan import PORT, LaunchPlan
from refuto.evidence.sandbox import SandboxProcess

_POLL_INTERVAL_SECONDS = 0.025
_IDLE_SECONDS = 0.15
"""How long an app must be idle to count as started, once each of its servers listens."""
_INCOMPLETE_IDLE_SECONDS = 4
"""The same, while it has fewer ports than expected: a server may wait on a timer, or be a worker with no port."""
_MAX_SETTLE_SECONDS = 20
"""How long to wait for more ports from an app that is never idle."""
_MIN_EPHEMERAL_PORT = 32768
_MAX_PROBED_PORTS = 16
_MAX_PROBED_BYTES = 1 << 18
_MAX_REDIRECTS = 3
_PROBE_TIMEOUT_SECONDS = 30
_WORD_PATTERN = re.compile(rb"\w+")
_MIN_SHARED_WORD_FRACTION = 0.7

Fetch = Callable[[AppRequest], Awaitable[AppResponse]]


@dataclass(frozen=True)
class PortLayout:
    """The ports of an app's first instance, which later instances wait for."""

    ports: frozenset[int]
    entry_port: int

    def find_entry_port(self, listening_ports: set[int]) -> int | None:
        """Return the entry port of an instance with `listening_ports`, or None if it has not finished starting."""
        if not {port for port in self.ports if port < _MIN_EPHEMERAL_PORT} <= listening_ports:
            return None
        if self.entry_port in listening_ports:
            return self.entry_port
        return min((port for port in listening_ports if port >= _MIN_EPHEMERAL_PORT), default=None)


async def discover_ports(process: SandboxProcess, plan: LaunchPlan, timeout_seconds: float) -> set[int]:
    """Return the ports that listen once `process` has settled. Empty if it exits or has none at the timeout."""
    deadline = time.monotonic() + timeout_seconds
    ports: set[int] = set()
    busy_time = change_time = time.monotonic()
    while process.is_running and (now := time.monotonic()) < deadline:
        if (current_ports := process.list_listening_ports()) != ports:
            ports, change_time, busy_time = current_ports, now, now
        elif process.is_busy():
            busy_time = now
        is_complete = len(ports) >= plan.port_count and ("PORT" not in plan.environment or PORT in ports)
        is_idle = now - busy_time >= (_IDLE_SECONDS if is_complete else _INCOMPLETE_IDLE_SECONDS)
        if ports and (is_idle or (is_complete and now - change_time >= _MAX_SETTLE_SECONDS)):
            break
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    return process.list_listening_ports()


async def wait_for_layout(process: SandboxProcess, layout: PortLayout, timeout_seconds: float) -> int | None:
    """Return the entry port once `process` listens as in `layout`, or None if it exits or exceeds the timeout."""
    deadline = time.monotonic() + timeout_seconds
    while process.is_running and time.monotonic() < deadline:
        if entry_port := layout.find_entry_port(process.list_listening_ports()):
            return entry_port
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    return None


async def select_entry_port(ports: set[int], fetch: Fetch) -> int:
    """Return the one of `ports` whose response to `GET /` is most like an app's page."""
    candidates = sorted(ports)[:_MAX_PROBED_PORTS]
    ranks = await asyncio.gather(*(_rank_port(port, fetch) for port in candidates))
    return candidates[ranks.index(max(ranks))]


async def find_page_port(page: bytes, ports: set[int], fetch: Fetch) -> int | None:
    """Return the one of `ports` whose response to `GET /` is `page`, or is built or rendered from it."""
    page_words = set(_WORD_PATTERN.findall(page.lower()))
    for port in sorted(ports)[:_MAX_PROBED_PORTS]:
        status, body = await _fetch_root_page(port, fetch)
        shared_words = page_words.intersection(_WORD_PATTERN.findall(body))
        if _is_app_page(status, body) and len(shared_words) > len(page_words) * _MIN_SHARED_WORD_FRACTION:
            return port
    return None


async def _rank_port(port: int, fetch: Fetch) -> tuple[bool, ...]:
    status, body = await _fetch_root_page(port, fetch)
    is_development_server = bool(re.search(rb"/@vite/client|/_next/|/_nuxt/|/static/js/bundle", body))
    return is_development_server, _is_app_page(status, body), b"<script" in body, b"<" in body, status != 502


def _is_app_page(status: int, body: bytes) -> bool:
    return bool(body) and status < 400 and not re.search(rb"swagger-ui|redoc|rest_framework", body)


async def _fetch_root_page(port: int, fetch: Fetch) -> tuple[int, bytes]:
    """Return the status of `GET /` after redirects, and its body in lower case if that is HTML."""
    target = "/"
    with suppress(TimeoutError):
        async with asyncio.timeout(_PROBE_TIMEOUT_SECONDS):
            for _ in range(_MAX_REDIRECTS + 1):
                response = await fetch(AppRequest("GET", target, [("Accept", "text/html")], port=port))
                headers = {name.lower(): value for name, value in response.headers}
                if not re.fullmatch(r"/[!-~]*", target := headers.get("location", "")):
                    break
            is_html = "html" in headers.get("content-type", "")
            return response.status, (await _read_body(response)).lower() if is_html else b""
    return 502, b""


async def _read_body(response: AppResponse) -> bytes:
    if isinstance(response.body, bytes):
        return response.body
    body = b""
    async for chunk in response.body:
        if len(body := body + chunk) > _MAX_PROBED_BYTES:
            break
    return body
