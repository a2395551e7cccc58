"""Decides which of the waiting runs gets the next tab."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class TabScheduler:
    """A limit on runs at once, which mixes slow runs with quick ones.

    A run at the real pace mostly sleeps, and such runs come in waves. Taken in turn they would fill every slot and
    leave the processor idle. So they go first for half of the slots, and get the others only when no one else waits.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._waiters: dict[bool, deque[asyncio.Future[None]]] = {False: deque(), True: deque()}
        self._active_counts = {False: 0, True: 0}

    @asynccontextmanager
    async def acquire_slot(self, *, real_time: bool) -> AsyncIterator[None]:
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters[real_time].append(waiter)
        self._assign_slots()
        try:
            await waiter
            yield
        finally:
            if not waiter.cancelled():  # It may have been given the slot just as its task was cancelled.
                self._active_counts[real_time] -= 1
                self._assign_slots()

    def _assign_slots(self) -> None:
        while sum(self._active_counts.values()) < self._size and any(self._waiters.values()):
            is_below_quota = self._active_counts[True] < self._size // 2
            real_time = bool(self._waiters[True]) and (is_below_quota or not self._waiters[False])
            if not (waiter := self._waiters[real_time].popleft()).cancelled():
                self._active_counts[real_time] += 1
                waiter.set_result(None)
