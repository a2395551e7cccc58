"""Logs a page's requests, errors and console messages. The log is bounded in size and deterministic."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from refuto.evidence.app_protocol import Restriction

ORIGIN = "http://localhost"
"""The origin of every app. No server listens on it: `TabProxy` handles its requests."""
MAX_ENTRIES = 200

_BLOB_ID = re.compile(r"(?<=blob:http://localhost/)[0-9a-f-]{36}")


def sanitize_text(text: str, max_length: int | None = 300) -> str:
    """Return `text` as valid Unicode without NULs or random blob ids, truncated to `max_length` with an ellipsis."""
    text = _BLOB_ID.sub("…", text.encode(errors="replace").decode()).replace("\0", "")
    return text if max_length is None or len(text) <= max_length else f"{text[:max_length]}…"


@dataclass
class PageEventLog:
    """The requests, errors, console messages and UI events of one run."""

    requests: set[tuple[str, str, str]] = field(default_factory=set)
    """The method, URL and status of each request that received a response."""
    refused_requests: dict[str, str] = field(default_factory=dict)
    """The method and the refusal reason, by URL."""
    resource_types: dict[str, str] = field(default_factory=dict)
    """The resource type (script, image, fetch...) of each cross-origin URL."""
    refused_tunnels: set[str] = field(default_factory=set)
    """The `host:port` of each refused CONNECT request, whose full URL is unknown."""
    errors: list[str] = field(default_factory=list)
    """Uncaught errors."""
    console: list[tuple[str, str]] = field(default_factory=list)
    """The level and the formatted line of each console message."""
    events: list[str] = field(default_factory=list)
    """Dialogs, downloads and new windows, in order."""
    has_download: bool = False
    server_restriction: Restriction | None = None
    """The restriction that the app's servers encountered during the run."""
    server_log: str = ""
    """The output of the app's servers. It is not deterministic, and is not stored."""

    def record_request(self, method: str, url: str, outcome: int | str) -> None:
        """Record a request. `outcome` is the response's HTTP status, or the reason for refusing the request."""
        if isinstance(outcome, str) and len(self.refused_requests) < MAX_ENTRIES:
            self.refused_requests[sanitize_text(url, 2000)] = f"{method} {outcome}"
        elif isinstance(outcome, int) and len(self.requests) < 5 * MAX_ENTRIES:
            self.requests.add((method, sanitize_text(url.removeprefix(ORIGIN)), str(outcome)))

    def record_tunnel(self, authority: str) -> None:
        if len(self.refused_tunnels) < MAX_ENTRIES:
            self.refused_tunnels.add(sanitize_text(authority))

    def append_entry(self, entries: list[str], text: str) -> None:
        if len(entries) < MAX_ENTRIES:
            entries.append(sanitize_text(text))

    def record_console_message(self, level: str, text: str) -> None:
        if len(self.console) < MAX_ENTRIES:
            self.console.append((level, sanitize_text(f"{level}: {text}")))

    def record_download(self, filename: str) -> None:
        self.has_download = True
        self.append_entry(self.events, f"download: {filename}")

    @property
    def blocked_urls(self) -> dict[str, str]:
        """The method and the refusal reason of each refused request or tunnel, by URL."""
        known_hosts = {urlsplit(url).hostname for url in self.refused_requests}
        tunnels = (
            authority
            for authority in self.refused_tunnels
            if authority.rpartition(":")[0].strip("[]") not in known_hosts
        )
        tunnel_urls = {f"https://{authority.removesuffix(':443')}/": "CONNECT blocked" for authority in tunnels}
        return dict(sorted((self.refused_requests | tunnel_urls).items()))

    @property
    def blocked_resource_types(self) -> dict[str, str]:
        """The resource type of each blocked URL for which the browser reported one."""
        return {url: self.resource_types[url] for url in self.blocked_urls if url in self.resource_types}

    @property
    def has_sent_data(self) -> bool:
        """Whether the page made a non-GET request, or a refused request of a type that can carry data."""
        resource_types = (self.resource_types.get(url) for url in self.refused_requests)
        return any(method != "GET" for method, _, _ in self.requests) or any(
            resource_type in (None, "fetch", "xhr", "ping", "document", "websocket") for resource_type in resource_types
        )
