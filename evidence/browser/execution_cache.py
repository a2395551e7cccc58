"""Memoizes witness executions."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from refuto.evidence.browser.runtime.execution_types import WitnessRecording


@dataclass
class _CachedExecution:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    recording: WitnessRecording | None = None


class ExecutionCache:
    """Executes each key once, however many callers request it. Above `max_size` keys, the oldest is evicted."""

    def __init__(self, max_size: int = 1000) -> None:
        self._entries: OrderedDict[Hashable, _CachedExecution] = OrderedDict()
        self._max_size = max_size

    async def get_or_execute(
        self, key: Hashable, execute: Callable[[], Awaitable[WitnessRecording]]
    ) -> WitnessRecording:
        """Return the recording cached under `key`, calling `execute` if there is none.

        If the executing caller fails or is cancelled, the next waiting caller runs its own `execute`. A shared
        cache therefore never passes one submission's error or cancellation to another.
        """
        entry = self._entries.setdefault(key, _CachedExecution())
        if len(self._entries) > self._max_size:
            self._entries.popitem(last=False)
        async with entry.lock:
            if entry.recording is None:
                entry.recording = await execute()
            return entry.recording
