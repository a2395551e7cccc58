"""The interface between the browser and a prepared web app, independent of how the app is built and served."""

import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

Headers = Sequence[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class AppRequest:
    """A request from the browser to the app."""

    method: str
    target: str
    """The path and query string, not percent-decoded."""
    headers: Headers = ()
    body: bytes = b""
    port: int | None = None
    """The port in the URL, or None for the page's own origin. Only a `ServerAppInstance` receives a port."""


@dataclass(frozen=True, slots=True)
class AppResponse:
    """The app's response to an `AppRequest`. Redirects are not followed."""

    status: int
    headers: Headers = ()
    body: bytes | AsyncIterator[bytes] = b""


class AppInstance(Protocol):
    """One running instance of an app."""

    async def fetch(self, request: AppRequest) -> AppResponse:
        """Return the response to `request`, or status 502 if the app's server has exited."""


@dataclass(frozen=True)
class Restriction:
    """A limit of Refuto or its host that stopped an app. It is reported as an error, never as a verdict."""

    error_code: str
    message: str
    """The cause and the remedy."""


@runtime_checkable
class ServerAppInstance(AppInstance, Protocol):
    """An instance with its own network namespace."""

    def is_listening(self, port: int | None) -> bool:
        """Return whether a server of the app listens on `port`. None means the page's own origin."""

    async def open_tunnel(self, port: int | None, request_head: bytes) -> socket.socket:
        """Connect to `port`, send the WebSocket handshake `request_head`, and return the socket. Raise `OSError`."""

    def detect_restriction(self) -> Restriction | None:
        """Return the restriction that the servers have encountered so far, if any."""

    def read_log(self) -> str:
        """Return the output of the servers so far."""


class WebApp(Protocol):
    """An app that has been installed and built."""

    @property
    def key(self) -> str:
        """The cache key, which is equal for apps with equal content."""

    @property
    def static_root(self) -> Path | None:
        """The directory that is served, or None for a server app."""

    def open(self) -> AbstractAsyncContextManager[AppInstance]:
        """Open an instance that shares no state with any other instance."""
