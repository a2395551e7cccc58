"""Runs an interactive session: opens the app, optionally replays a witness, and then relays inputs and frames."""

import asyncio
import base64
import time
from contextlib import suppress
from dataclasses import replace

from playwright.async_api import Download, Error

from refuto.evidence.browser.interactive.input_dispatcher import InputDispatcher
from refuto.evidence.browser.interactive.session_messages import MAX_FILE_BYTES, SessionChannel
from refuto.evidence.browser.runtime.browser_pool import BrowserPool
from refuto.evidence.browser.runtime.execution_types import AppEnvironment, FileOpenerStatus, ReplaySpec
from refuto.evidence.browser.runtime.freeze_watchdog import FREEZE_CPU_SECONDS, PageUnresponsiveError, run_with_watchdog
from refuto.evidence.browser.runtime.page_event_log import ORIGIN, sanitize_text
from refuto.evidence.browser.runtime.reusable_tab import BrowserTab
from refuto.evidence.browser.steps.execution_context import ExecutionContext
from refuto.evidence.browser.steps.manual_input import RestartRequiredError
from refuto.evidence.browser.steps.step_runner import StepRunner
from refuto.evidence.browser.trace_evidence import describe_result, format_event_log, format_step_result
from refuto.evidence.browser.witness_runner import STRICT_VISIBILITY_OPTIONS
from refuto.schema.witness import Step

_OPTIONS = replace(STRICT_VISIBILITY_OPTIONS, real_time=True)
_TICK_SECONDS = 0.04
_IDLE_FRAME_SECONDS = 1.0
_STEP_PAUSE_SECONDS = 0.7
"""The page's clock is stopped during this pause after each replayed step, so that no timer changes the outcome."""
_CPU_LIMIT_SECONDS = 4 * FREEZE_CPU_SECONDS


async def run_interactive_session(
    browser: BrowserPool, environment: AppEnvironment, replay_spec: ReplaySpec | None, channel: SessionChannel
) -> None:
    """Relay a fresh instance of the app to `channel`, until the app freezes or crashes, or this call is cancelled."""
    openers: dict[str, FileOpenerStatus] = {}

    async def run_session(tab: BrowserTab) -> None:
        tab.reusable = False
        seed, shortcut = (replay_spec.seed, replay_spec.by_hand) if replay_spec else (0, None)
        context = ExecutionContext(tab, environment, _OPTIONS, browser.settings.expect_ms, seed, shortcut, openers)
        try:
            await _InteractiveRunner(context, channel).run_session(replay_spec)
        except PageUnresponsiveError as unresponsive:
            await channel.send_event("ended", text=f"The app {unresponsive}.")

    while True:  # Each upload step causes at most one restart.
        with suppress(RestartRequiredError):
            return await browser.run_in_tab(environment, run_session, real_time=True, uses_clipboard=True)


class _InteractiveRunner(StepRunner):
    def __init__(self, context: ExecutionContext, channel: SessionChannel) -> None:
        super().__init__(context)
        self._channel = channel
        self._dispatcher = InputDispatcher(context, channel)
        self._last_frame, self._next_frame_time = b"", 0.0
        self._last_url = ""
        self._sent_lines: set[str] = set()
        self._sent_event_count = 0

    async def run_session(self, replay_spec: ReplaySpec | None) -> None:
        if replay_spec:
            await self.run_rounds(replay_spec.witness.steps, replay_spec.rounds)
            await self._channel.send_event("log", text=f"Result: {describe_result(self.recording)}")
        else:
            await self.open_app()
        self._sent_event_count, self._tab.file_chooser = len(self._tab.event_log.events), None
        self._channel.pop_inputs()
        await self._channel.send_event("ready")
        clock = self._context.clock
        clock_offset_ms = time.monotonic() * 1000 - clock.elapsed_ms
        while True:
            await run_with_watchdog(self._tab, self._run_tick(clock_offset_ms), _CPU_LIMIT_SECONDS)
            await self._send_page_events()
            await asyncio.sleep(_TICK_SECONDS)

    async def run_step(self, label: str, step: Step | None, round_index: int = 0) -> bool:
        """Run `step`, and show its result and the page to the user."""
        can_continue = await super().run_step(label, step, round_index)
        for line in format_step_result(self.recording.step_results[-1]):
            await self._channel.send_event("log", text=line)
        await run_with_watchdog(self._tab, self._send_frame(), _CPU_LIMIT_SECONDS)
        if label.startswith(("step", "second round")):
            await asyncio.sleep(_STEP_PAUSE_SECONDS)
        return can_continue

    async def _run_tick(self, clock_offset_ms: float) -> None:
        """Apply pending inputs, advance the page's clock to the wall time, and send a frame if it may have changed."""
        clock, user_inputs = self._context.clock, self._channel.pop_inputs()
        for user_input in user_inputs:
            await self._dispatcher.dispatch_input(user_input)
        has_changed = await clock.catch_up(time.monotonic() * 1000 - clock_offset_ms)
        if user_inputs or has_changed or time.monotonic() >= self._next_frame_time:
            await self._send_frame()

    async def _send_frame(self) -> None:
        with suppress(Error):  # A capture fails during some navigations.
            reply = await self._tab.session.send("Page.captureScreenshot", {"format": "jpeg", "quality": 85})
            frame = base64.b64decode(reply["data"])
            self._next_frame_time = time.monotonic() + _IDLE_FRAME_SECONDS * (frame == self._last_frame)
            if frame != self._last_frame:
                self._last_frame = frame
                await self._channel.send_frame(frame)

    async def _send_page_events(self) -> None:
        tab, event_log = self._tab, self._tab.event_log
        new_lines = [line for line in format_event_log(event_log) if line not in self._sent_lines]
        new_events, self._sent_event_count = event_log.events[self._sent_event_count :], len(event_log.events)
        self._sent_lines.update(new_lines)
        for line in (*new_events, *new_lines):
            await self._channel.send_event("log", text=line)
        if tab.page.url != self._last_url:
            self._last_url = tab.page.url
            await self._channel.send_event("url", text=sanitize_text(tab.page.url.removeprefix(ORIGIN)))
        while tab.downloads:
            await self._send_download(tab.downloads.pop(0))
        if tab.file_chooser:
            self._dispatcher.file_chooser, tab.file_chooser = tab.file_chooser, None
            await self._channel.send_event("file_chooser")

    async def _send_download(self, download: Download) -> None:
        name = sanitize_text(download.suggested_filename)
        with suppress(Error, TimeoutError):
            async with asyncio.timeout(30):
                path = await download.path()
            if path.stat().st_size <= MAX_FILE_BYTES:
                content = base64.b64encode(await asyncio.to_thread(path.read_bytes)).decode()
                await self._channel.send_event("download", name=name, content=content)
                return
        await self._channel.send_event("log", text=f"{name} failed, or is larger than {MAX_FILE_BYTES >> 20} MB.")
