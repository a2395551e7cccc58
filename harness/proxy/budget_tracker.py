"""Holds one rollout to its budget, and knows when a failure was the provider's and not the agent's."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from refuto.harness.proxy.trajectory_recorder import AgentTurn, TrajectoryRecorder
from refuto.schema.rollout import RolloutBudget, RolloutEnding


@dataclass(eq=False)
class PendingModelCall:
    """A call that is under way."""

    last_activity_time: float = field(default_factory=time.monotonic)
    """When the provider last sent anything."""


class BudgetTracker:
    """The turns, money and time of one agent."""

    def __init__(self, budget: RolloutBudget) -> None:
        self.recorder = TrajectoryRecorder()
        self.stop_reason: tuple[RolloutEnding, str | None] | None = None
        """Why the agent must end."""
        self.provider_error: str | None = None
        """What went wrong with the latest call, if the agent could not have helped it."""
        self._budget = budget
        self._pending_calls: set[PendingModelCall] = set()
        self._stop_event = asyncio.Event()
        self._excluded_seconds = self._excluded_until = 0.0

    def authorize_call(self) -> bool:
        """Whether the budget allows one more call. If not, the agent is stopped."""
        max_cost_usd = self._budget.cost_usd
        if len(self.recorder.turns) + len(self._pending_calls) >= self._budget.turns:
            self.request_stop("out_of_turns")
        elif max_cost_usd is not None and (self.recorder.usage.cost_usd or 0) >= max_cost_usd:
            self.request_stop("out_of_money")
        return self.stop_reason is None

    @contextmanager
    def track_call(self) -> Iterator[PendingModelCall]:
        self._pending_calls.add(call := PendingModelCall())
        try:
            yield call
        finally:
            self._pending_calls.discard(call)

    def record_turn(self, call: PendingModelCall, turn: AgentTurn) -> None:
        """The call has become a turn."""
        self._pending_calls.discard(call)
        self.recorder.add_turn(turn)
        self.provider_error = None

    def request_stop(self, ending: RolloutEnding, detail: str | None = None) -> None:
        self.stop_reason = self.stop_reason or (ending, detail)
        self._stop_event.set()

    def exclude_interval(self, start_time: float, end_time: float) -> None:
        """Give back time that a failed call took. Calls that failed side by side cost it once."""
        self._excluded_seconds += max(0, end_time - max(start_time, self._excluded_until))
        self._excluded_until = max(end_time, self._excluded_until)

    async def wait_until_stopped(self) -> None:
        """Start the clock, and return when the agent must be stopped."""
        start_time = time.monotonic()
        while (
            not self.stop_reason
            and (remaining_seconds := start_time + self._budget.seconds + self._excluded_seconds - time.monotonic()) > 0
        ):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop_event.wait(), remaining_seconds)
        idle_seconds = max((time.monotonic() - call.last_activity_time for call in self._pending_calls), default=0)
        if idle_seconds > self._budget.seconds / 2:
            self.request_stop("error", f"The provider was silent for {idle_seconds:.0f} s, most of the agent's time.")
        self.request_stop("out_of_time")
