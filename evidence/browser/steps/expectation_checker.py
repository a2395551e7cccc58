"""Executes the steps that check or read the page.

Each expectation is first checked against the DOM. A later visibility failure is recorded but does not stop the run.
"""

import asyncio
import difflib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import unquote

from refuto.evidence.browser.runtime.execution_types import StepFailedError, StepResult
from refuto.evidence.browser.runtime.page_event_log import sanitize_text
from refuto.evidence.browser.steps import value_comparison
from refuto.evidence.browser.steps.element_locator import ElementMatch, find_matches
from refuto.evidence.browser.steps.execution_context import ExecutionContext
from refuto.evidence.browser.visibility.visibility_checker import VisibilityResult
from refuto.schema.witness_steps import ContainsStep, ExpectStep, LookStep, RememberStep, Target
from refuto.utilities.text_decoding import decode_text

MAX_DOWNLOAD_BYTES = 20 << 20
_MAX_CANDIDATES = 12
_MAX_PIXEL_CHECKED_MATCHES = 12
"""Above this count, pixels are checked only for the first and last match, and where a hit test is inconclusive."""


class ExpectationChecker:
    """Has one method per step kind. Each raises `StepFailedError` or records visibility failures in `step_result`."""

    def __init__(self, context: ExecutionContext, step_result: StepResult) -> None:
        self._context = context
        self._tab = context.tab
        self._options = context.options
        self._step_result = step_result

    async def expect(self, expect: ExpectStep) -> None:
        if expect.count == 0:
            await self.expect_absent(expect)
            return
        checks_count = expect.count is not None or expect.read == "count"

        async def check_dom() -> list[ElementMatch]:
            displayed = await self._find_displayed(expect)
            if checks_count and not _accepts_count(expect, len(displayed)):
                await self._assert_count(expect, displayed, require_pixels=True)
            return _filter_satisfying(expect, displayed) if displayed or not checks_count else []

        cached_matches: list[ElementMatch] | None = await self._wait_for_matches(check_dom, expect)

        async def check_visibility() -> None:
            nonlocal cached_matches
            satisfying, cached_matches = cached_matches, None
            satisfying = await check_dom() if satisfying is None else satisfying
            if checks_count:
                displayed = await self._find_displayed(expect)
                await self._assert_count(expect, displayed, require_pixels=self._options.visibility_mode == "pixels")
            if satisfying:
                await self._assert_any_visible(expect, satisfying)

        if self._options.visibility_mode != "script":
            try:
                # The timeout is doubled because a toast may cover the result temporarily.
                await self._context.clock.wait_until(check_visibility, 2 * self._context.timeout_ms)
            except StepFailedError as failure:
                self._step_result.usability_failure = f"a person cannot see the result: {failure}"

    async def expect_absent(self, target: Target) -> None:
        async def assert_absent() -> None:
            displayed = await self._find_displayed(target, detailed=False)
            text = target.text or target.has_text
            for match in displayed[:200]:
                visibility = await self._context.visibility_checker.check_visibility(
                    match.index, text, "read" if text else "see"
                )
                if visibility.level in ("full", "partial"):
                    raise StepFailedError("expectation", "a person can see it")

        await self._context.clock.pause_between_actions()
        await self._context.clock.wait_until(assert_absent, self._context.timeout_ms)

    async def expect_url(self, url: ContainsStep) -> None:
        async def assert_url() -> None:
            snapshot = await self._context.capture_snapshot()
            page_urls = [snapshot.url, *(page.url for page in self._tab.context.pages[1:])]
            if not any(url.contains in form for page_url in page_urls for form in (page_url, unquote(page_url))):
                raise StepFailedError("expectation", f"the address is {page_urls[0]}")

        await self._context.clock.wait_until(assert_url, self._context.timeout_ms, idle_multiplier=3)

    async def expect_download(self, file: ContainsStep) -> None:
        async def assert_download_started() -> None:
            if not self._tab.downloads:
                raise StepFailedError("expectation", "the last action gave no file")

        await self._context.clock.wait_until(assert_download_started, self._context.timeout_ms, idle_multiplier=10)
        download = self._tab.downloads[-1]
        if await download.failure():
            raise StepFailedError("expectation", "the download failed")
        if (path := await download.path()).stat().st_size > MAX_DOWNLOAD_BYTES:
            raise StepFailedError("expectation", f"the file is larger than {MAX_DOWNLOAD_BYTES >> 20} MB")
        text = await asyncio.to_thread(lambda: _decode_download(path.read_bytes()))
        if file.contains not in text and file.contains not in text.replace("\r\n", "\n"):
            raise StepFailedError("expectation", f"the file holds {sanitize_text(text, 400)!r}")
        self._step_result.detail = f"the file holds {sanitize_text(text, 400)!r}"

    async def remember(self, remember: RememberStep) -> None:
        async def store_value() -> None:
            displayed = await self._find_displayed(remember)
            visibilities = [
                await self._check_match_visibility(match, remember, [], trust_hit_test=True) for match in displayed
            ]
            visible = [
                match for match, visibility in zip(displayed, visibilities, strict=True) if visibility.level != "none"
            ]
            if remember.read != "count" and not displayed:
                raise StepFailedError("action", "nothing that is displayed matches the target")
            value = (
                len(visible)
                if remember.read == "count"
                else value_comparison.read_value((visible or displayed)[0], remember)
            )
            if value is None:
                raise StepFailedError("action", f"there is no number in {displayed[0].texts[0][:200]!r}")
            self._context.values[remember.variable] = sanitize_text(value, None) if isinstance(value, str) else value
            self._step_result.detail = f"{remember.variable} = {value!r}"

        await self._context.clock.wait_for_animations()
        await self._context.clock.wait_until(store_value, self._context.timeout_ms)

    async def look(self, look: LookStep) -> None:
        await self._context.clock.wait_for_animations()
        if look.is_set:
            await self.expect(ExpectStep.model_validate(look.model_dump(exclude={"claim"})))
        if self._options.capture_screenshots:
            self._step_result.screenshot = await self._context.capture_screenshot()

    async def _find_displayed(self, target: Target, *, detailed: bool = True) -> list[ElementMatch]:
        matches = await find_matches(self._tab, target, detailed=detailed, style=getattr(target, "style", None))
        return [
            match
            for match in matches
            if match.displayed or (match.has_surface and match.kind in _LABEL_STYLED_INPUT_TYPES)
        ]

    async def _assert_any_visible(self, expect: ExpectStep, satisfying: list[ElementMatch]) -> None:
        reasons = []
        for match in satisfying[:_MAX_CANDIDATES]:
            texts = value_comparison.get_required_texts(match, expect)
            visibility = await self._check_match_visibility(
                match, expect, texts, trust_hit_test=self._options.visibility_mode == "hit_test"
            )
            if visibility.level in ("full", "empty") or (
                visibility.level in ("partial", "truncated") and not self._options.strict_visibility
            ):
                return
            reasons.append(visibility.reason)
        await self._context.scroll_with_wheel(satisfying[0].index)
        raise StepFailedError("expectation", "; ".join(dict.fromkeys(reasons)))

    async def _check_match_visibility(
        self, match: ElementMatch, target: Target, texts: list[str], *, trust_hit_test: bool
    ) -> VisibilityResult:
        """Return the result for the first of `texts` that is not fully visible or, without `texts`, for the element."""
        checker = self._context.visibility_checker
        if not texts:
            return await checker.check_visibility(match.index, target.name, "see", trust_hit_test=trust_hit_test)
        for text in texts:
            visibility = await checker.check_visibility(match.index, text, "read", trust_hit_test=trust_hit_test)
            if visibility.level != "full":
                return visibility
        return VisibilityResult("full")

    async def _assert_count(self, expect: ExpectStep, displayed: list[ElementMatch], *, require_pixels: bool) -> None:
        """Raise unless the number of visible matches can satisfy `expect`. Partly visible ones may count or not."""
        is_satisfiable = any(_accepts_count(expect, count) for count in range(len(displayed) + 1))
        min_count = max_count = len(displayed)
        reason = ""
        for index, match in enumerate(displayed if is_satisfiable else []):
            check_pixels = require_pixels and (
                len(displayed) <= _MAX_PIXEL_CHECKED_MATCHES or index in (0, len(displayed) - 1)
            )
            visibility = await self._check_match_visibility(match, expect, [], trust_hit_test=not check_pixels)
            min_count, max_count = min_count - (visibility.level != "full"), max_count - (visibility.level == "none")
            reason = reason or (f" (of another, {visibility.reason})" if visibility.level == "none" else "")
            unchecked_count = len(displayed) - index - 1
            possible_counts = range(max(0, min_count - unchecked_count), max_count + 1)
            if not any(_accepts_count(expect, count) for count in possible_counts):
                break
        if not any(_accepts_count(expect, count) for count in range(min_count, max_count + 1)):
            raise StepFailedError("expectation", f"the number of matches displayed is {len(displayed)}{reason}")

    async def _wait_for_matches(
        self, condition: Callable[[], Awaitable[list[ElementMatch]]], expect: ExpectStep
    ) -> list[ElementMatch]:
        """Wait for `condition`. If the target is not found, add the page's most similar text to the failure."""
        try:
            return await self._context.clock.wait_until(condition, self._context.timeout_ms)
        except _TargetNotFoundError:
            if expected_text := expect.text or expect.has_text or expect.name:
                lines = [line[:200] for line in (await self._context.capture_snapshot()).lines[:2000]]
                with suppress(IndexError):
                    closest = difflib.get_close_matches(expected_text[:200], lines, 1, 0.5)[0]
                    message = f"{_NOT_FOUND_MESSAGE}; the closest text is {closest!r}"
                    raise StepFailedError("expectation", message) from None
            raise


_LABEL_STYLED_INPUT_TYPES = ("checkbox", "radio")
"""Input types that are often hidden and represented by a styled label."""
_NOT_FOUND_MESSAGE = "it is not on the page"


class _TargetNotFoundError(StepFailedError):
    """No displayed element matches the expectation's target."""


def _accepts_count(expect: ExpectStep, count: int) -> bool:
    return expect.count in (None, count) and (
        expect.read != "count" or value_comparison.matches_comparison([count], expect)
    )


def _filter_satisfying(expect: ExpectStep, displayed: list[ElementMatch]) -> list[ElementMatch]:
    mismatches = [value_comparison.describe_mismatch(match, expect) for match in displayed]
    if satisfying := [match for match, mismatch in zip(displayed, mismatches, strict=True) if mismatch is None]:
        return satisfying
    if not mismatches:
        raise _TargetNotFoundError("expectation", _NOT_FOUND_MESSAGE)
    raise StepFailedError("expectation", "; ".join(filter(None, list(dict.fromkeys(mismatches))[:3])))


def _decode_download(data: bytes) -> str:
    """Return the text of a download. In a binary file, such as a PDF, the readable fragments can still be matched."""
    return decode_text(data) or data.decode(errors="replace")
