"""A concurrency limit per endpoint, shared by all jobs and roles."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol

from refuto.schema.model_call_log import Usage

BATCH_API_ENDPOINT = "batch-api"
"""Replaces the endpoint of a batched call, which has no concurrency limit but counts against a spending cap."""
_LIMIT_INCREMENT = 0.25
"""Added to the limit after each successful call, so the limit grows by 25% per round of calls."""
_COOLDOWN_MULTIPLIER = 10
"""After a 429, the limit does not grow for this multiple of the pause, so that repeated throttling costs little."""


class Limiter(Protocol):
    """Controls when a model call can be sent. `endpoint` is a base URL without credentials."""

    def acquire_slot(self, endpoint: str, batch: str | None) -> AbstractAsyncContextManager[None]:
        """Return the context to hold during one attempt. Entering it waits for a slot or raises `SpendingCapError`."""

    async def record_throttle(self, endpoint: str, seconds: float) -> None:
        """Record that `endpoint` requested a pause of `seconds`. Called while the slot is held."""

    async def record_usage(self, batch: str | None, usage: Usage) -> None:
        """Record the usage of a completed call, even if its reply is invalid. Called while the slot is held."""


class AdaptiveLimiter:
    """Adapts each endpoint's concurrency limit to its throttling, within one process. It has no spending cap."""

    def __init__(self, max_concurrency: int) -> None:
        self._semaphores = defaultdict[str, _AdaptiveSemaphore](lambda: _AdaptiveSemaphore(max_concurrency))

    @asynccontextmanager
    async def acquire_slot(self, endpoint: str, batch: str | None) -> AsyncIterator[None]:
        if endpoint == BATCH_API_ENDPOINT:
            yield
            return
        semaphore = self._semaphores[endpoint]
        await semaphore.acquire_slot()
        try:
            yield
            semaphore.increment_limit()
        finally:
            semaphore.release_slot()

    async def record_throttle(self, endpoint: str, seconds: float) -> None:
        self._semaphores[endpoint].reduce_limit(seconds)

    async def record_usage(self, batch: str | None, usage: Usage) -> None:
        pass


class _AdaptiveSemaphore:
    """A FIFO semaphore with an adjustable limit, which can be paused."""

    def __init__(self, max_concurrency: int) -> None:
        self._max_concurrency = max_concurrency
        self._limit = float(max_concurrency)
        self._active_count = 0
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._pause_timer: asyncio.TimerHandle | None = None
        self._cooldown_until = 0.0

    async def acquire_slot(self) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._wake_waiters()
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():  # The slot was granted before the cancellation was delivered.
                self.release_slot()
            raise

    def release_slot(self) -> None:
        self._active_count -= 1
        self._wake_waiters()

    def increment_limit(self) -> None:
        if time.monotonic() >= self._cooldown_until:
            self._limit = min(self._max_concurrency, self._limit + _LIMIT_INCREMENT)

    def reduce_limit(self, pause_seconds: float) -> None:
        # Each throttled call lowers the limit as it exits, so the limit converges on the number of accepted calls.
        self._limit = max(1, min(self._limit, self._active_count - 1))
        self._cooldown_until = time.monotonic() + _COOLDOWN_MULTIPLIER * pause_seconds
        loop = asyncio.get_running_loop()
        if self._pause_timer:
            pause_seconds = max(pause_seconds, self._pause_timer.when() - loop.time())
            self._pause_timer.cancel()
        self._pause_timer = loop.call_later(max(pause_seconds, 0.001), self._end_pause)

    def _end_pause(self) -> None:
        self._pause_timer = None
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        while self._waiters and not self._pause_timer and self._active_count + 1 <= self._limit:
            waiter = self._waiters.popleft()
            if not waiter.cancelled():
                self._active_count += 1
                waiter.set_result(None)
