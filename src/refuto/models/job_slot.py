"""Lets a job give up its concurrency slot while it only waits for batched model calls, which can take hours."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

_current_slot: ContextVar["_JobSlot | None"] = ContextVar("job_slot", default=None)


@asynccontextmanager
async def hold_job_slot(semaphore: asyncio.Semaphore) -> AsyncIterator[None]:
    """Hold `semaphore` in this context, except while all of its tasks are inside `suspend_job_slot`."""
    slot = _JobSlot(semaphore)
    token = _current_slot.set(slot)
    try:
        await slot.acquire()
        yield
    finally:
        _current_slot.reset(token)
        slot.close()


@asynccontextmanager
async def suspend_job_slot() -> AsyncIterator[None]:
    """Mark the current task as waiting. Exiting waits until the job holds its slot again."""
    slot, task = _current_slot.get(), asyncio.current_task()
    if slot is None or task is None:
        yield
        return
    slot.mark_waiting(task)
    try:
        yield
    finally:
        slot.mark_running(task)
        if not task.cancelling():
            await slot.acquire()


class _JobSlot:
    """A job's samples run as concurrent tasks. One may drive a browser while another waits for a reply."""

    def __init__(self, semaphore: asyncio.Semaphore) -> None:
        self._semaphore = semaphore
        self._acquire_lock = asyncio.Lock()
        self._is_held = self._is_closed = False
        self._waiting_tasks: set[asyncio.Task[Any]] = set()
        self._running_tasks: set[asyncio.Task[Any]] = set()

    async def acquire(self) -> None:
        async with self._acquire_lock:
            if not self._is_held:
                await self._semaphore.acquire()
                self._is_held = True
                self._release_if_idle()

    def mark_waiting(self, task: asyncio.Task[Any]) -> None:
        self._waiting_tasks.add(task)
        self._remove_running_task(task)

    def mark_running(self, task: asyncio.Task[Any]) -> None:
        self._waiting_tasks.discard(task)
        self._running_tasks.add(task)
        task.add_done_callback(self._remove_running_task)

    def close(self) -> None:
        self._is_closed = True
        self._release_if_idle()

    def _remove_running_task(self, task: asyncio.Task[Any]) -> None:
        self._running_tasks.discard(task)
        self._release_if_idle()

    def _release_if_idle(self) -> None:
        if self._is_held and (self._is_closed or (self._waiting_tasks and not self._running_tasks)):
            self._is_held = False
            self._semaphore.release()
