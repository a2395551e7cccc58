"""Starts the next copy of a server while the last is still in use."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, Protocol, TypeVar

IDLE_TIMEOUT_SECONDS = 20
MAX_IDLE_SERVERS = 8


class _Closable(Protocol):
    async def aclose(self) -> None: ...


T = TypeVar("T", bound=_Closable)
ServerLauncher = Callable[[], Coroutine[Any, Any, T]]


class WarmServerPool(Generic[T]):
    """At most one unused copy for each key. One that nobody takes is closed after a while."""

    def __init__(self) -> None:
        self._idle_servers: dict[str, asyncio.Task[T]] = {}
        self._close_tasks: set[asyncio.Task[None]] = set()

    async def warm_up(self, key: str, launch: ServerLauncher[T]) -> None:
        """Wait until a copy has started, and keep it."""
        launch_task = await self._wait_for_launch(key, launch)
        self._add_idle_server(key, launch_task)

    async def acquire_server(self, key: str, launch: ServerLauncher[T]) -> T:
        """A copy that nobody has used. The caller closes it."""
        launch_task = await self._wait_for_launch(key, launch)
        if key not in self._idle_servers:
            self._add_idle_server(key, asyncio.create_task(launch()))
        return launch_task.result()

    async def aclose(self) -> None:
        while self._idle_servers:
            self._discard(self._idle_servers.popitem()[1])
        await asyncio.gather(*self._close_tasks)

    async def _wait_for_launch(self, key: str, launch: ServerLauncher[T]) -> asyncio.Task[T]:
        launch_task = self._idle_servers.pop(key) if key in self._idle_servers else asyncio.create_task(launch())
        try:
            await asyncio.shield(launch_task)
        except asyncio.CancelledError:
            self._discard(launch_task)
            raise
        return launch_task

    def _add_idle_server(self, key: str, launch_task: asyncio.Task[T]) -> None:
        if key in self._idle_servers or len(self._idle_servers) >= MAX_IDLE_SERVERS:
            self._discard(self._idle_servers.pop(key if key in self._idle_servers else next(iter(self._idle_servers))))
        self._idle_servers[key] = launch_task
        launch_task.add_done_callback(
            lambda _: launch_task.get_loop().call_later(IDLE_TIMEOUT_SECONDS, self._expire, key, launch_task)
        )

    def _expire(self, key: str, launch_task: asyncio.Task[T]) -> None:
        if self._idle_servers.get(key) is launch_task:
            self._discard(self._idle_servers.pop(key))

    def _discard(self, launch_task: asyncio.Task[T]) -> None:
        close_task = asyncio.create_task(self._close(launch_task))
        self._close_tasks.add(close_task)
        close_task.add_done_callback(self._close_tasks.discard)

    async def _close(self, launch_task: asyncio.Task[T]) -> None:
        launch_task.cancel()
        await asyncio.wait([launch_task])
        if not launch_task.cancelled() and launch_task.exception() is None:
            await launch_task.result().aclose()
