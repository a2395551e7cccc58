"""Delays concurrent requests that share a prefix until the first has written the provider's prompt cache."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from refuto.models.completion_types import CompletionRequest
from refuto.models.endpoint import Endpoint
from refuto.schema.model_messages import Message, SharedPrefixEnd

_CACHE_WRITE_TIMEOUT_SECONDS = 5
"""The maximum delay. A prefix is cached when the reply starts, so other samples need not wait for the whole reply."""
_MIN_PROMPT_CHARACTERS = 16_000
"""For a shorter prompt, the cost saving does not justify the delay."""


class PromptCacheGate:
    """Sends the first sample ahead of the others. Simultaneous samples would all pay for a cache write and not read."""

    def __init__(self) -> None:
        self._first_requests: dict[str, asyncio.Future[None]] = {}

    @asynccontextmanager
    async def wait_for_cache(self, request: CompletionRequest, endpoint: Endpoint) -> AsyncIterator[None]:
        """Wrap one call. Entering waits if a call with the same shared prefix, or another sample, is in flight."""
        async with self._wait_for_first(_get_shared_prefix(request), endpoint), self._wait_for_first(request, endpoint):
            yield

    @asynccontextmanager
    async def _wait_for_first(self, request: CompletionRequest | None, endpoint: Endpoint) -> AsyncIterator[None]:
        if request is None or not _should_wait_for_cache(request):
            yield
        elif (prefix_key := replace(request, sample_index=0).compute_cache_key(endpoint)) in self._first_requests:
            await asyncio.wait([self._first_requests[prefix_key]], timeout=_CACHE_WRITE_TIMEOUT_SECONDS)
            yield
        else:
            self._first_requests[prefix_key] = asyncio.get_running_loop().create_future()
            try:
                yield
            finally:
                self._first_requests.pop(prefix_key).set_result(None)


def _get_shared_prefix(request: CompletionRequest) -> CompletionRequest | None:
    """Return a first request up to its `SharedPrefixEnd`. A later turn finds that prefix cached."""
    parts = request.messages[0].parts if len(request.messages) == 1 else ()
    end_index = next((index for index, part in enumerate(parts) if isinstance(part, SharedPrefixEnd)), None)
    return replace(request, messages=(Message("user", parts[:end_index]),)) if end_index else None


def _should_wait_for_cache(request: CompletionRequest) -> bool:
    if request.spec.provider == "compatible":  # The server may have no prompt cache, and its tokens may be free.
        return False
    prompt_length = sum(len(part) if isinstance(part, str) else _MIN_PROMPT_CHARACTERS // 4 for part in request.parts)
    return prompt_length >= _MIN_PROMPT_CHARACTERS
