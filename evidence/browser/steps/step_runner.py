"""Plays the steps of a witness."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress

from refuto.evidence.browser.runtime import js_coverage
from refuto.evidence.browser.runtime.browser_pool import BrowserPool
from refuto.evidence.browser.runtime.execution_types import (
    AppEnvironment,
    ExecutionOptions,
    FileOpenerStatus,
    LivenessFailure,
    ReplaySpec,
    StepFailedError,
    StepResult,
    WitnessRecording,
)
from refuto.evidence.browser.runtime.freeze_watchdog import FREEZE_CPU_SECONDS, PageUnresponsiveError, run_with_watchdog
from refuto.evidence.browser.runtime.page_event_log import sanitize_text
from refuto.evidence.browser.runtime.reusable_tab import BrowserTab
from refuto.evidence.browser.runtime.virtual_clock import FRAME_MS
from refuto.evidence.browser.steps.action_executor import ActionExecutor
from refuto.evidence.browser.steps.execution_context import ExecutionContext
from refuto.evidence.browser.steps.expectation_checker import ExpectationChecker
from refuto.evidence.browser.steps.liveness_monitor import LivenessMonitor
from refuto.evidence.browser.steps.manual_input import RestartRequiredError
from refuto.evidence.browser.visibility.screenshot_analysis import encode_jpeg
from refuto.schema.witness import InputValues, Step
from refuto.schema.witness_steps import EXPECTATION_STEP_KINDS, INPUT_STEP_KINDS
from refuto.utilities.template_sandbox import TemplateError

_ACTION_METHOD_NAMES = {"back": "go_back", "viewport": "set_viewport", "clock": "update_clock"}
"""The `ActionExecutor` method of each step kind whose name is not a verb."""
_NAVIGATION_STEPS = ("reload", "back", "goto")
_PASTE_KEY_PATTERN = re.compile(r"\+(v|KeyV|Insert)$|Paste|\{[{%]", re.IGNORECASE)
"""Keys that paste, or a template that might."""
_LOAD_CPU_SECONDS = 4 * FREEZE_CPU_SECONDS
"""A page may compute for longer as it loads."""


async def execute_witness(
    browser: BrowserPool, environment: AppEnvironment, replay_spec: ReplaySpec, options: ExecutionOptions
) -> WitnessRecording:
    """Play a witness in a fresh copy of the app. A fault of ours is raised as a JudgingError."""
    openers: dict[str, FileOpenerStatus] = {}
    while True:  # Each upload step disturbs a run at most once.
        with suppress(RestartRequiredError):
            return await _execute_once(browser, environment, replay_spec, options, openers)


async def _execute_once(
    browser: BrowserPool,
    environment: AppEnvironment,
    replay_spec: ReplaySpec,
    options: ExecutionOptions,
    openers: dict[str, FileOpenerStatus],
) -> WitnessRecording:
    async def run_steps(tab: BrowserTab) -> WitnessRecording:
        runner = StepRunner(
            ExecutionContext(
                tab, environment, options, browser.settings.expect_ms, replay_spec.seed, replay_spec.by_hand, openers
            )
        )
        await runner.run_rounds(replay_spec.witness.steps, replay_spec.rounds)
        return runner.recording

    if not any(
        step.press and _PASTE_KEY_PATTERN.search(step.press.key)
        for step in (*environment.setup, *replay_spec.witness.steps)
    ):
        recording = await browser.run_in_tab(environment, run_steps, real_time=options.real_time)
        if "Clipboard" not in recording.unhooked_apis:
            return recording
    return await browser.run_in_tab(environment, run_steps, real_time=options.real_time, uses_clipboard=True)


class StepRunner:
    """One run."""

    def __init__(self, context: ExecutionContext) -> None:
        self.recording = WitnessRecording(context.tab.event_log)
        self._context = context
        self._tab = context.tab
        self._options = context.options
        self._initial_aria_snapshot = ""
        self._has_acted = False

    async def open_app(self) -> bool:
        """Open the app and set it up. Returns whether that worked."""
        if self._options.capture_coverage:
            await js_coverage.start_coverage(self._tab)
        setup = self._context.environment.setup
        return await self.run_step("opening the app", None) and await self._run_steps("setup step", setup)

    async def run_rounds(self, steps: Sequence[Step], rounds: Sequence[InputValues]) -> None:
        passed = await self.open_app()
        with suppress(PageUnresponsiveError):  # The next step, or the end, reports it.
            await run_with_watchdog(self._tab, self._capture_initial_state(), _LOAD_CPU_SECONDS)
        random_call_count = self._context.clock.random_call_count
        for round_index, values in enumerate(rounds):
            self._context.values |= values
            passed = passed and await self._run_steps(
                "second round, step" if round_index else "step", steps, round_index
            )
        try:
            await run_with_watchdog(self._tab, self._capture_final_state(passed))
        except PageUnresponsiveError as unresponsive:
            self.recording.liveness_failure = LivenessFailure("unresponsive", str(unresponsive)) if passed else None
        self.recording.used_random = self._context.clock.random_call_count != random_call_count
        self.recording.unhooked_apis = self._context.clock.unhooked_apis
        if "RTCPeerConnection" in self.recording.unhooked_apis:
            self._tab.event_log.record_request("WebRTC", "webrtc:", "blocked")

    async def _run_steps(self, label_prefix: str, steps: Sequence[Step], round_index: int = 0) -> bool:
        for number, step in enumerate(steps, 1):
            if not await self.run_step(f"{label_prefix} {number}", step, round_index):
                return False
        return True

    async def run_step(self, label: str, step: Step | None, round_index: int = 0) -> bool:
        """Play one step, or with None open the app. Returns whether the run can go on."""
        step_result, events = StepResult(label, step, round_index=round_index), self._tab.event_log.events
        self.recording.step_results.append(step_result)
        self._context.visibility_checker.last_screenshot, event_count = None, len(events)
        try:
            step_result.step = step and step.resolve_templates(self._context.values)
            is_slow = step is None or step.kind in (*_NAVIGATION_STEPS, "clock")
            await run_with_watchdog(
                self._tab, self._dispatch_step(step_result), _LOAD_CPU_SECONDS if is_slow else FREEZE_CPU_SECONDS
            )
        except TemplateError as error:
            step_result.fault, step_result.detail = "ambiguous", str(error)
        except StepFailedError as failure:
            step_result.fault, step_result.detail = failure.fault, str(failure)
        except PageUnresponsiveError as unresponsive:
            step_result.fault, step_result.detail = "fate", f"the app {unresponsive}"
        step_result.detail, step_result.usability_failure = (
            sanitize_text(step_result.detail, 700),
            step_result.usability_failure and sanitize_text(step_result.usability_failure, 700),
        )
        step_result.events = events[event_count:]
        if step_result.fault and step and step.kind in ("drag", "press"):
            self._tab.reusable = False  # A button or a key may still be held down.
        if (
            self._options.capture_screenshots
            and step_result.screenshot is None
            and self._context.visibility_checker.last_screenshot
        ):
            step_result.screenshot = await asyncio.to_thread(
                encode_jpeg, self._context.visibility_checker.last_screenshot
            )
        return step_result.fault is None

    async def _dispatch_step(self, step_result: StepResult) -> None:
        step, clock = step_result.step, self._context.clock
        if step is None:
            await ActionExecutor(self._context, step_result).open_app()
            return
        if step.kind in (*EXPECTATION_STEP_KINDS, "remember"):
            await getattr(ExpectationChecker(self._context, step_result), step.kind)(step.body)
            return
        if step.kind in INPUT_STEP_KINDS or step.kind == "clock":
            if self._has_acted:
                await clock.pause_between_actions()
            self._has_acted = True
        if step.kind in (*INPUT_STEP_KINDS, *_NAVIGATION_STEPS):
            self._tab.begin_action(getattr(step.body, "dialog", "accept"))
        if step.kind not in _NAVIGATION_STEPS:
            await clock.prepare_next_document()
        if step.kind in _NAVIGATION_STEPS and self._options.capture_coverage:
            self.recording.scripts += await js_coverage.collect_coverage(self._tab)
        method_name = _ACTION_METHOD_NAMES.get(step.kind, step.kind)
        await getattr(ActionExecutor(self._context, step_result), method_name)(step.body)
        if step.kind in INPUT_STEP_KINDS and self._options.visibility_mode == "pixels":
            await clock.wait(FRAME_MS)  # What is gone before the next frame is never painted.

    async def _capture_initial_state(self) -> None:
        if self._options.capture_screenshots:
            self.recording.initial_snapshot = await self._context.capture_snapshot()
        if self._options.capture_aria_snapshot:
            self._initial_aria_snapshot = await self._context.capture_aria_snapshot()

    async def _capture_final_state(self, passed: bool) -> None:
        context, recording = self._context, self.recording
        if self._options.capture_aria_snapshot:
            await context.clock.pause_between_actions()
            recording.aria_snapshots = (self._initial_aria_snapshot, await context.capture_aria_snapshot())
        if self._options.capture_screenshots or self._options.check_liveness:
            recording.final_snapshot = await context.capture_snapshot()
            recording.last_step_text_lines = recording.final_snapshot.lines
        if passed and self._options.check_liveness and recording.final_snapshot:
            event_count, initial_snapshot = (
                len(self._tab.event_log.events),
                recording.initial_snapshot or recording.final_snapshot,
            )
            recording.liveness_failure = await LivenessMonitor(
                context, recording, initial_snapshot, recording.final_snapshot
            ).detect_failure()
            recording.step_results[-1].events += self._tab.event_log.events[event_count:]
        elif self._options.capture_screenshots:
            recording.screenshot = await context.capture_screenshot()
        if self._options.capture_coverage:
            recording.scripts += await js_coverage.collect_coverage(self._tab)
