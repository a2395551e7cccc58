"""Things that are costly to start and that all runs of a process share: a browser, a converter, a built baseline."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypeVar, cast

T = TypeVar("T")


class ResourceRegistry:
    """Opens each resource once, on first use, and closes them all at the end."""

    def __init__(self) -> None:
        self._open_tasks: dict[Hashable, asyncio.Task[Any]] = {}
        self._exit_stack = AsyncExitStack()

    async def get_or_open(self, key: Hashable, factory: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """The resource under `key`. One that failed to open is tried again by the next caller."""
        task = self._open_tasks.get(key)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._open_tasks[key] = asyncio.create_task(self._exit_stack.enter_async_context(factory()))
        # A cancelled run must not take down what other runs are waiting for.
        return cast(T, await asyncio.shield(task))

    async def aclose(self) -> None:
        for task in self._open_tasks.values():
            task.cancel()
        await asyncio.gather(*self._open_tasks.values(), return_exceptions=True)
        self._open_tasks.clear()
        await self._exit_stack.aclose()
