"""Advances the page's time: instantly while only its timers are pending, and in real time otherwise."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import Field, ValidationError

from refuto.evidence.browser.runtime.execution_types import ExecutionOptions, StepFailedError
from refuto.evidence.browser.runtime.reusable_tab import BrowserTab
from refuto.evidence.browser.runtime.script_evaluator import DocumentReplacedError
from refuto.schema.base_models import FrozenModel

T = TypeVar("T")

ACTION_INTERVAL_MS = 50
"""The pause between two actions."""
_TICK_SECONDS = 0.04
"""Must equal `TICK_MS` in `advance_time.js`."""
_MAX_POLL_INTERVAL_MS = 250
"""The maximum interval between two checks of a continuously changing page."""
_VIRTUAL_FRAME_MS, FRAME_MS = 50, 16
_IDLE_SLEEP_SECONDS = 0.012
_MAX_IDLE_TICKS = {False: 3, True: 12}
"""The number of consecutive idle ticks that ends a wait, keyed by `real_time`."""
_MAX_REQUEST_AGE_SECONDS = 10.0
"""How long a pending request suspends a wait's timeout, because host load may be what slows the server."""
_PAUSE_MAX_REQUEST_AGE_SECONDS = 3.0
_FAST_FORWARD_AFTER_SECONDS = 10
_NEXT_DOCUMENT_OFFSET_MS = 1000
"""The offset of the next document's clock, which avoids resetting it before every action."""
_MAX_CATCH_UP_MS = 500
_MAX_RETRIES = 40
_SEED_STEP = 104_729


class _ClockTick(FrozenModel):
    """The result of a tick, from `advance_time.js`. A page could forge it, but that only shortens its own timeouts."""

    elapsed_ms: float = Field(default=0, ge=0)
    has_changed: bool = True
    """Whether a callback, DOM mutation or animation occurred since the previous tick."""
    is_idle: bool = False
    """Whether no further work is scheduled."""
    is_animating: bool = False
    """Whether a finite animation is running or a font is loading."""
    random_call_count: int = 0
    unhooked_apis: list[str] = Field(default_factory=list, max_length=20)


class VirtualClock:
    """Controls the page's time and random seed during one run."""

    def __init__(self, tab: BrowserTab, options: ExecutionOptions, seed: int) -> None:
        self.elapsed_ms = 0.0
        """The time elapsed on the page's clock."""
        self.unhooked_apis: set[str] = set()
        """The APIs that the app has used and the virtual clock does not control."""
        self._tab = tab
        self._real_time = options.real_time
        self._seed = seed * 7919
        self._epoch_ms = time.time() * 1000
        self._next_document_state = (-1, 0.0)
        self._last_tick = _ClockTick()

    @property
    def random_call_count(self) -> int:
        """The number of random values that the current document has generated."""
        return self._last_tick.random_call_count

    async def prepare_next_document(self, *, immediate: bool = False) -> None:
        """Set the next document's start time and seed, so that time is monotonic and random values do not repeat.

        Call this before anything that may navigate. With `immediate`, `_NEXT_DOCUMENT_OFFSET_MS` is not added.
        """
        document_count, start_ms = self._next_document_state
        if document_count != self._tab.document_count:
            self._epoch_ms = max(self._epoch_ms, start_ms - self.elapsed_ms)
        elif not immediate and start_ms >= self._epoch_ms + self.elapsed_ms:
            return
        self._seed += _SEED_STEP
        start_ms = self._epoch_ms + self.elapsed_ms + (0 if immediate else _NEXT_DOCUMENT_OFFSET_MS)
        self._next_document_state = (self._tab.document_count, start_ms)
        await retry_on_navigation(lambda: self._tab.evaluator.set_initial_state(start_ms, self._seed))

    async def initialize_idle_page(self) -> None:
        """Set the idle page's URL, time and seed to those of the app's first document."""
        self._seed += _SEED_STEP
        await asyncio.gather(
            self._tab.evaluator.call_clock("initializeApp", self._epoch_ms, self._seed), self.prepare_next_document()
        )

    async def set_time(self, epoch_ms: float) -> None:
        self._epoch_ms, self._next_document_state = epoch_ms - self.elapsed_ms, (-1, -math.inf)
        await retry_on_navigation(lambda: self._tab.evaluator.call_clock("setTime", epoch_ms))

    async def pause_between_actions(self, duration_ms: float = ACTION_INTERVAL_MS) -> None:
        """Wait for `duration_ms`, and then for pending requests to finish."""
        await self.wait(duration_ms)
        for _ in range(200):
            if not self._tab.has_pending_request(_PAUSE_MAX_REQUEST_AGE_SECONDS):
                break
            await self._run_tick(ACTION_INTERVAL_MS)

    async def wait(self, duration_ms: float) -> None:
        deadline_ms = self.elapsed_ms + duration_ms
        while self.elapsed_ms < deadline_ms:
            await self._run_tick(deadline_ms - self.elapsed_ms)

    async def catch_up(self, elapsed_ms: float) -> bool:
        """Run real-time ticks without sleeping until `elapsed_ms`, and return whether the page may have changed.

        Time beyond `_MAX_CATCH_UP_MS` is skipped, so that a slow page does not fall further behind with each call.
        """
        has_changed = False
        self.elapsed_ms = max(self.elapsed_ms, elapsed_ms - _MAX_CATCH_UP_MS)
        while self.elapsed_ms < elapsed_ms:
            tick = await self._call_page_clock("runTick", elapsed_ms - self.elapsed_ms, True, False, FRAME_MS)
            self.elapsed_ms += max(tick.elapsed_ms, 1)
            has_changed |= tick.has_changed
        return has_changed

    async def wait_for_animations(self, timeout_ms: float = 1000) -> None:
        """Wait up to `timeout_ms` for finite animations to finish and fonts to load."""
        await self.pause_between_actions()
        deadline_ms = self.elapsed_ms + timeout_ms
        while self.elapsed_ms < deadline_ms and self._last_tick.is_animating:
            await self._run_tick(deadline_ms - self.elapsed_ms, polling=True)

    async def advance(self, duration_ms: float) -> None:
        """Advance by `duration_ms`, firing timers in order.

        After `_FAST_FORWARD_AFTER_SECONDS` of real time, jump to the end and fire each due timer only once more.
        """
        deadline_ms, start_time = self.elapsed_ms + duration_ms, time.monotonic()
        frame_interval_ms = max(FRAME_MS, duration_ms / 200)
        while (remaining_ms := deadline_ms - self.elapsed_ms) > 0:
            fast_forward = time.monotonic() - start_time > _FAST_FORWARD_AFTER_SECONDS
            tick = await self._call_page_clock("advanceTime", remaining_ms, frame_interval_ms, fast_forward)
            self.elapsed_ms += min(remaining_ms, tick.elapsed_ms or remaining_ms)

    async def wait_until(
        self, condition: Callable[[], Awaitable[T]], timeout_ms: float, *, idle_multiplier: int = 1
    ) -> T:
        """Call `condition` after each page change, and return its first successful result.

        Args:
            condition: Raises `StepFailedError` while it is not met.
            timeout_ms: Limit in virtual time. Up to 10 s spent on pending requests is not counted.
            idle_multiplier: Multiplies the number of consecutive idle ticks that ends the wait early. Increase it
                when the result comes from outside the page.

        Raises:
            StepFailedError: The last failure, once `timeout_ms` has elapsed or the page is idle. A `witness` fault is
                raised immediately.
        """
        start_ms, network_wait_ms, idle_tick_count = self.elapsed_ms, 0.0, 0

        def has_expired() -> bool:
            elapsed_ms = self.elapsed_ms - start_ms - min(network_wait_ms, _MAX_REQUEST_AGE_SECONDS * 1000)
            return elapsed_ms >= timeout_ms or idle_tick_count >= idle_multiplier * _MAX_IDLE_TICKS[self._real_time]

        while True:
            try:
                return await retry_on_navigation(condition)
            except StepFailedError as failure:
                if has_expired() or failure.fault == "witness":
                    raise
            next_poll_ms = self.elapsed_ms + min(_MAX_POLL_INTERVAL_MS, (self.elapsed_ms - start_ms) / 3)
            changed = False
            while not has_expired() and not (changed and (idle_tick_count or self.elapsed_ms >= next_poll_ms)):
                tick_start_ms, loading = self.elapsed_ms, self._tab.has_pending_request(_MAX_REQUEST_AGE_SECONDS)
                deadline_ms = start_ms + timeout_ms + network_wait_ms
                tick_end_ms = min(deadline_ms, next_poll_ms) if changed else deadline_ms
                tick = await self._run_tick(tick_end_ms - self.elapsed_ms, polling=True)
                network_wait_ms += (self.elapsed_ms - tick_start_ms) * loading
                changed = changed or tick.has_changed or loading
                idle_tick_count = idle_tick_count + 1 if tick.is_idle and not loading else 0

    async def _run_tick(self, max_duration_ms: float, *, polling: bool = False) -> _ClockTick:
        has_unhooked_work = bool(self._last_tick.unhooked_apis)
        real_time = self._real_time or has_unhooked_work or self._tab.has_pending_request(_MAX_REQUEST_AGE_SECONDS)
        if real_time or (polling and self._last_tick.is_idle):
            await asyncio.sleep(min(max_duration_ms / 1000, _TICK_SECONDS) if real_time else _IDLE_SLEEP_SECONDS)
        frame_interval_ms = FRAME_MS if self._real_time else _VIRTUAL_FRAME_MS
        tick = await self._call_page_clock("runTick", max_duration_ms, real_time, polling, frame_interval_ms)
        self.elapsed_ms += min(max_duration_ms, max(tick.elapsed_ms, 1))
        return tick

    async def _call_page_clock(self, function: str, *arguments: object) -> _ClockTick:
        try:
            self._last_tick = _ClockTick.model_validate(await self._tab.evaluator.call_clock(function, *arguments))
        except (DocumentReplacedError, ValidationError):
            await asyncio.sleep(_IDLE_SLEEP_SECONDS)
            self._last_tick = _ClockTick(elapsed_ms=ACTION_INTERVAL_MS)
        self.unhooked_apis.update(self._last_tick.unhooked_apis)
        return self._last_tick


async def retry_on_navigation(operation: Callable[[], Awaitable[T]]) -> T:
    """Call `operation`, retrying if the document or element is replaced, which can also produce an invalid result."""
    for _ in range(_MAX_RETRIES):
        with suppress(DocumentReplacedError, ValidationError):
            return await operation()
        await asyncio.sleep(_IDLE_SLEEP_SECONDS)
    return await operation()
