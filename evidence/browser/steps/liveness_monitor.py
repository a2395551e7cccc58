"""What becomes of the app after the last step: whether it goes blank, lands on an error page or stays locked."""

import asyncio
import re

from refuto.evidence.browser.runtime.execution_types import (
    LivenessFailure,
    LivenessFailureKind,
    PageSnapshot,
    WitnessRecording,
)
from refuto.evidence.browser.runtime.page_event_log import ORIGIN, sanitize_text
from refuto.evidence.browser.runtime.virtual_clock import retry_on_navigation
from refuto.evidence.browser.steps.execution_context import ExecutionContext
from refuto.evidence.browser.visibility.screenshot_analysis import is_blank

MONITOR_DURATION_MS = 1500
_RECOVERY_DELAYS_MS = (500, 1000, 2000, 4500)
"""An app that comes back within these further waits was only loading."""
_ERROR_TEXT_PATTERN = re.compile(
    r"\b(404|50[023])\b|not found|went wrong|(application|server|unexpected|fatal|internal) error|error occurred|"
    r"has crashed|(type|reference|range|syntax)error|uncaught|unhandled|\bexception\b|出错|错误|不存在",
    re.IGNORECASE,
)
_LOCK_KINDS: tuple[LivenessFailureKind, ...] = ("locked", "covered", "modal")
_MAX_SHELL_TEXT_RATIO = 0.25
"""A page with no more than this share of its text, and no control but links, is an empty shell."""


class LivenessMonitor:
    """Compares the page with how it was when the app had opened, and when the last step was done."""

    def __init__(
        self,
        context: ExecutionContext,
        recording: WitnessRecording,
        initial_snapshot: PageSnapshot,
        last_step_snapshot: PageSnapshot,
    ) -> None:
        self._context = context
        self._recording = recording
        self._initial_snapshot = initial_snapshot
        steps = [result.step for result in recording.step_results if result.step]
        # A page that the last step found right is the result. One that merely lacked something may be a wreck.
        self._expected_snapshot = (
            last_step_snapshot if steps and steps[-1].kind in ("expect", "expect_url", "look") else None
        )
        self._last_step_snapshot = last_step_snapshot
        self._initially_locked = self._initially_modal = False
        self._overlay_cache = {result.screenshot: False for result in recording.step_results[-1:]}

    async def detect_failure(self) -> LivenessFailure | None:
        context = self._context
        self._initially_locked = not context.options.capture_screenshots or bool(await context.query_page("lock"))
        self._initially_modal = not context.options.capture_screenshots or await context.query_page("modal")
        dialog_count = context.tab.dialog_count
        await context.clock.pause_between_actions(MONITOR_DURATION_MS)
        if context.tab.dialog_count > dialog_count:
            await context.clock.pause_between_actions(
                sum(_RECOVERY_DELAYS_MS)
            )  # If they keep coming, the tab calls it a storm.
        if not context.options.capture_screenshots and await context.capture_snapshot() == self._last_step_snapshot:
            return None
        failure = await self._check_page()
        for delay_ms in _RECOVERY_DELAYS_MS:
            if failure is None:
                return None
            await context.clock.pause_between_actions(delay_ms)
            failure = await self._check_page()
        if failure and failure.kind in _LOCK_KINDS:
            return None if await self._try_dismiss_blocker(failure.kind) else failure
        return failure

    async def _check_page(self) -> LivenessFailure | None:
        current = self._recording.final_snapshot = await self._context.capture_snapshot()
        screenshot = self._recording.screenshot = (
            await self._context.capture_screenshot() if self._context.options.capture_screenshots else None
        )
        if not current.url.startswith(f"{ORIGIN}/") and self._has_navigated_externally():
            return None
        if self._is_error_page(current):
            return LivenessFailure(
                "error_page",
                f"landed on an error page ({sanitize_text(' '.join(current.lines), 100) or current.status})",
            )
        is_empty = not (current.lines or current.controls or current.graphics)
        if self._had_content() and (is_empty or (screenshot and await self._is_page_blank(screenshot))):
            return LivenessFailure("blank", "went blank")
        if self._is_empty_shell(current):
            # Where the last step wanted something gone, an empty list may be just what was asked for.
            return LivenessFailure(
                "blank", "went blank, but for its frame", is_certain=self._expected_snapshot is not None
            )
        if lock := await self._context.query_page("lock"):
            # A result may fairly come on a panel over its form, or with its buttons disabled.
            is_certain = lock["total"] or not self._initially_locked
            return LivenessFailure("locked", f"stayed locked: {sanitize_text(lock['reason'])}", is_certain=is_certain)
        if screenshot and await self._has_opaque_overlay(screenshot):
            return LivenessFailure(
                "covered", "stayed locked behind a cover that hides its controls and lets clicks through"
            )
        if not self._initially_modal and await self._context.query_page("modal"):
            return LivenessFailure("modal", "stayed locked behind a dialog whose buttons do nothing")
        return None

    async def _has_opaque_overlay(self, screenshot: bytes) -> bool:
        """Whether a person sees nothing of what hit tests find on top. The same picture gets the same answer."""

        async def are_controls_hidden() -> bool:
            levels = set()
            for index in range(await self._context.tab.evaluator.call_isolated("exposed")):
                levels.add((await self._context.visibility_checker.check_visibility(index, None, "use")).level)
                if levels - {"none", "place"}:  # An empty field has its place under a cover too.
                    return False
            return "none" in levels

        if screenshot not in self._overlay_cache:
            self._overlay_cache[screenshot] = await retry_on_navigation(are_controls_hidden)
        return self._overlay_cache[screenshot]

    async def _is_page_blank(self, screenshot: bytes) -> bool:
        """The window may only have been scrolled to an empty stretch, so the top of the page is looked at too."""
        if not await asyncio.to_thread(is_blank, screenshot):
            return False
        await self._context.query_page("pan", 0)
        return await asyncio.to_thread(is_blank, await self._context.capture_screenshot())

    def _has_navigated_externally(self) -> bool:
        """Whether it went on to another site, which we did not let it reach."""
        event_log = self._recording.event_log
        return any(event_log.resource_types.get(url) == "document" for url in event_log.blocked_urls)

    def _had_content(self) -> bool:
        return any(
            snapshot.lines or snapshot.controls for snapshot in (self._initial_snapshot, self._last_step_snapshot)
        )

    def _is_error_page(self, current: PageSnapshot) -> bool:
        reference = self._expected_snapshot or self._initial_snapshot
        if current.status >= 400 or current.url.startswith("chrome-error:"):
            return (current.status, current.url) != (reference.status, reference.url)
        new_text = " ".join(
            line for line in current.lines if line not in {*reference.lines, *self._initial_snapshot.lines}
        )
        return (
            len(new_text) < 400
            and bool(_ERROR_TEXT_PATTERN.search(new_text))
            and _calculate_retained_text_ratio(reference, current) <= _MAX_SHELL_TEXT_RATIO
            and current.controls <= 2
        )

    def _is_empty_shell(self, current: PageSnapshot) -> bool:
        reference = self._expected_snapshot or self._initial_snapshot
        has_new_content = (
            not {*current.lines} <= {*reference.lines, *self._initial_snapshot.lines}
            or current.graphics > reference.graphics
        )
        has_lost_text = (
            max(
                _calculate_retained_text_ratio(reference, current),
                _calculate_retained_text_ratio(self._initial_snapshot, current),
            )
            <= _MAX_SHELL_TEXT_RATIO
        )
        return reference.controls > 0 and not current.controls and not has_new_content and has_lost_text

    async def _try_dismiss_blocker(self, failure_kind: LivenessFailureKind) -> bool:
        """Whether a key or a click gets rid of what is in the way, as it does with a lightbox."""
        context, page, has_overlay = self._context, self._context.tab.page, failure_kind == "covered"

        async def capture_state() -> object:
            return (
                await context.capture_snapshot(),
                len(context.tab.event_log.events),
                len(context.tab.event_log.requests),
            )

        before = await capture_state()

        async def is_unblocked() -> bool:
            if failure_kind == "modal":  # The dialog may be a step of its own, so any answer to a click will do.
                return await capture_state() != before
            return not (
                await context.query_page("lock")
                or (has_overlay and await self._has_opaque_overlay(await context.capture_screenshot()))
            )

        for key_or_point in ["Escape", *await context.query_page("exits", has_overlay), "Enter", "Space"]:
            if key_or_point == "Enter":
                await context.query_page("blur")  # Or the key would work the last control again, from behind the cover.
            await (
                page.keyboard.press(key_or_point) if isinstance(key_or_point, str) else page.mouse.click(*key_or_point)
            )
            await context.clock.wait_for_animations()
            if await is_unblocked():
                return True
        await context.clock.pause_between_actions(MONITOR_DURATION_MS)
        return await is_unblocked()


def _calculate_retained_text_ratio(before: PageSnapshot, current: PageSnapshot) -> float:
    """The share of the earlier text that is still there."""
    remaining = set(current.lines)
    return sum(len(line) for line in before.lines if line in remaining) / max(1, sum(map(len, before.lines)))
