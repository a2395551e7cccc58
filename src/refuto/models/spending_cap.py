"""The rule of a spending cap, and a limiter that applies it to all the calls of one process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from refuto.errors import SpendingCapError
from refuto.models.concurrency_limiter import AdaptiveLimiter
from refuto.schema.model_call_log import Usage


@dataclass
class SpendingState:
    """A spending cap, and the cost of the finished calls that count against it. Amounts are in US dollars."""

    cap_usd: float
    spent_usd: float = 0.0
    max_call_cost_usd: float | None = None
    """None until a call has finished."""
    has_unpriced_call: bool = False

    def has_budget_for_call(self, active_call_count: int) -> bool:
        """Return whether another call can start now.

        Each active call is assumed to cost `max_call_cost_usd`. Until one call has finished, only one may be active.

        Raises:
            SpendingCapError: The cap is reached, or cannot be enforced because a model's price is unknown.
        """
        if self.has_unpriced_call:
            raise SpendingCapError("There is a spending cap, but a model's price is unknown: set REFUTO_MODEL_PRICES.")
        if self.spent_usd >= self.cap_usd:
            raise SpendingCapError(f"The spending cap of ${self.cap_usd:g} has been reached.")
        if self.max_call_cost_usd is None:
            return active_call_count == 0
        return self.spent_usd + active_call_count * self.max_call_cost_usd < self.cap_usd


class SpendingCapLimiter(AdaptiveLimiter):
    """Stops starting calls once their total cost reaches `cap_usd`, whatever their batch."""

    def __init__(self, max_concurrency: int, cap_usd: float) -> None:
        super().__init__(max_concurrency)
        self._state = SpendingState(cap_usd)
        self._active_call_count = 0
        self._call_finished = asyncio.Event()

    @asynccontextmanager
    async def acquire_slot(self, endpoint: str, batch: str | None) -> AsyncIterator[None]:
        async with super().acquire_slot(endpoint, batch):
            while not self._state.has_budget_for_call(self._active_call_count):
                self._call_finished.clear()
                await self._call_finished.wait()
            self._active_call_count += 1
            try:
                yield
            finally:
                self._active_call_count -= 1
                self._call_finished.set()

    async def record_usage(self, batch: str | None, usage: Usage) -> None:
        if usage.cost_usd is None:
            self._state.has_unpriced_call = True
        else:
            self._state.spent_usd += usage.cost_usd
            self._state.max_call_cost_usd = max(self._state.max_call_cost_usd or 0, usage.cost_usd)
