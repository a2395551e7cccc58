"""Groups concurrent model calls into provider batches, and returns each call's result."""

import asyncio
import json
import time
from collections import deque
from collections.abc import Coroutine, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from refuto.models.batch_journal import BatchJournal, BatchRecord
from refuto.models.batch_lifecycle import BatchLifecycle
from refuto.models.completion_types import Completion, CompletionRequest
from refuto.models.endpoint import Endpoint
from refuto.models.provider_errors import ProviderCallError
from refuto.models.providers.batch_base import BatchClient, BatchResults
from refuto.models.settings import ModelSettings
from refuto.schema.base_models import compute_sha256

T = TypeVar("T")

DEBOUNCE_SECONDS = 2.0
"""A batch is submitted once no request has been queued for this long, or after `_MAX_QUEUE_SECONDS`."""
_MAX_QUEUE_SECONDS = 60
_MAX_BATCH_REQUESTS = 10_000
_MAX_OPEN_BATCHES = 50
"""Half of the number of concurrent batches that Google allows."""
_ENVELOPE_BYTES = 1000


@dataclass(frozen=True)
class _QueuedCall:
    key: str
    request: CompletionRequest
    disabled_features: Set[str]
    byte_count: int
    results: asyncio.Future[BatchResults]


class BatchDispatcher:
    """Sends one endpoint's calls through its batch API. A request that is in the journal joins its existing batch."""

    def __init__(self, client: BatchClient, journal: BatchJournal, endpoint: Endpoint, settings: ModelSettings) -> None:
        self._client = client
        self._journal = journal
        self._endpoint = endpoint
        self._lifecycle = BatchLifecycle(client, journal, endpoint, settings)
        self._queues: dict[str, deque[_QueuedCall]] = {}
        self._resume_tasks: dict[str, asyncio.Task[BatchResults | None]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._open_batch_tasks: set[asyncio.Task[Any]] = set()
        self._open_batch_semaphore = asyncio.Semaphore(_MAX_OPEN_BATCHES)
        self._quota_lock = asyncio.Lock()

    def accepts_request(self, request: CompletionRequest) -> bool:
        return _measure_request(request) <= self._client.max_batch_bytes

    async def create_completion(self, request: CompletionRequest, disabled_features: Set[str]) -> Completion:
        """Return the request's result once its batch has ended. Raise `ProviderCallError` if the request failed."""
        content = f"{request.compute_cache_key(self._endpoint)} {sorted(disabled_features)}"
        key = self._journal.create_request_key(compute_sha256(content))
        record = self._journal.find_record(key)
        results = await asyncio.shield(self._get_resume_task(record)) if record else None
        if not results:
            future = asyncio.get_running_loop().create_future()
            self._enqueue_call(_QueuedCall(key, request, disabled_features, _measure_request(request), future))
            results = await future
        self._journal.mark_delivered(key)
        outcome = results.outcomes.get(key, results.batch_error)
        if isinstance(outcome, ProviderCallError):
            raise outcome
        return replace(outcome, is_batched=True)

    async def aclose(self) -> None:
        """Stop polling. The provider continues its batches, and the journal keeps their records."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _get_resume_task(self, record: BatchRecord) -> asyncio.Task[BatchResults | None]:
        if record.tag not in self._resume_tasks:
            self._resume_tasks[record.tag] = self._start_batch_task(self._lifecycle.resume_batch(record))
        return self._resume_tasks[record.tag]

    def _enqueue_call(self, call: _QueuedCall) -> None:
        model = call.request.spec.name
        if model not in self._queues:
            self._queues[model] = deque()
            self._start_task(self._drain_queue(model))
        self._queues[model].append(call)

    async def _drain_queue(self, model: str) -> None:
        queue, previous_length = self._queues[model], 0
        deadline = time.monotonic() + _MAX_QUEUE_SECONDS
        while len(queue) > previous_length and time.monotonic() < deadline:
            previous_length = len(queue)
            await asyncio.sleep(DEBOUNCE_SECONDS)
        while queue:
            await self._open_batch_semaphore.acquire()
            task = self._start_task(self._run_calls(self._take_calls(queue)))
            task.add_done_callback(lambda _: self._open_batch_semaphore.release())
        del self._queues[model]

    def _take_calls(self, queue: deque[_QueuedCall]) -> list[_QueuedCall]:
        calls: list[_QueuedCall] = []
        free_bytes = self._client.max_batch_bytes
        while queue and queue[0].byte_count <= free_bytes and len(calls) < _MAX_BATCH_REQUESTS:
            calls.append(queue.popleft())
            free_bytes -= calls[-1].byte_count
        return calls

    async def _run_calls(self, calls: Sequence[_QueuedCall]) -> None:
        """Resolve the future of each call. If the provider's quota is full, wait for the other batches to end."""
        try:
            try:
                await self._submit_calls(calls)
            except ProviderCallError as error:
                if not error.is_throttled:
                    raise
                async with self._quota_lock:
                    if self._open_batch_tasks:
                        await asyncio.wait(self._open_batch_tasks)
                    await self._submit_in_parts(calls)
        except Exception as error:
            for call in calls:
                if not call.results.done():
                    call.results.set_exception(error)

    async def _submit_in_parts(self, calls: Sequence[_QueuedCall]) -> None:
        """Submit one batch at a time, and halve the batch size whenever it exceeds the provider's quota."""
        batch_size = len(calls)
        while calls:
            try:
                await self._submit_calls(calls[:batch_size])
                calls = calls[batch_size:]
            except ProviderCallError as error:
                if not error.is_throttled or batch_size == 1:
                    raise
                batch_size //= 2

    async def _submit_calls(self, calls: Sequence[_QueuedCall]) -> None:
        requests = {call.key: (call.request, call.disabled_features) for call in calls if not call.results.done()}
        if not requests:  # Every caller was cancelled.
            return
        results = await self._start_batch_task(self._lifecycle.submit_batch(requests))
        for call in calls:
            if not call.results.done():
                call.results.set_result(results)

    def _start_batch_task(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._open_batch_tasks.add(task := self._start_task(coroutine))
        task.add_done_callback(self._open_batch_tasks.discard)
        return task

    def _start_task(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)
        return task


def _measure_request(request: CompletionRequest) -> int:
    """Return an upper bound of the size of `request` in a batch, in bytes."""
    parts = [*request.parts, request.schema.text * 2 if request.schema else ""]
    sizes = (len(json.dumps(part)) if isinstance(part, str) else len(part.data) * 4 // 3 for part in parts)
    return sum(size + _ENVELOPE_BYTES // 10 for size in sizes) + _ENVELOPE_BYTES
