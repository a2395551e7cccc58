"""What a script does at a stroke, done as a person must: text goes in key by key, and a file input has to be opened."""

import asyncio
import re
from typing import Any, Literal

from pydantic import TypeAdapter

from refuto.evidence.browser.runtime.execution_types import FileOpenerStatus, StepFailedError, StepResult
from refuto.evidence.browser.runtime.virtual_clock import FRAME_MS
from refuto.evidence.browser.steps.execution_context import ExecutionContext
from refuto.schema.base_models import FrozenModel
from refuto.schema.witness_steps import ValueInputStep

_MAX_TYPED_KEYS = 100
"""The rest of a longer text is pasted."""
_FALLBACK_KEY_SEQUENCES = ("ab", "12", "AB")
"""A field that keeps one of these only filters what is typed."""
_ClickCandidate = tuple[float, float] | Literal["none", "unsure"]
_CLICK_CANDIDATE_ADAPTER: TypeAdapter[_ClickCandidate] = TypeAdapter(_ClickCandidate)
_FILE_OPENER_PATTERN = r"\.click\b|showPicker|dispatchEvent|\.trigger\("
"""The ways in which a script can open a file input."""


class RestartRequiredError(Exception):
    """A search has clicked about the page, so the run must start again. Its answer is in the scene's `openers`."""


class _TypingResult(FrozenModel):
    """What came of typing, as `by_hand.js` reports it."""

    text: str
    is_barren: bool
    """The field still has the caret and holds what it held before, or at most a character. The page got nothing."""


async def enter_text_by_keys(context: ExecutionContext, step_result: StepResult, entry: ValueInputStep) -> None:
    """Type over the selection in the field that has the caret, and note if the text does not arrive."""
    keyboard = context.tab.page.keyboard

    async def press_keys(keys: str) -> _TypingResult | None:
        for key in keys:
            await (keyboard.type(key) if key.isprintable() else keyboard.insert_text(key))
            if context.options.real_time:
                await context.clock.wait(FRAME_MS)
        return (report := await context.query_page("typed")) and _TypingResult.model_validate(report)

    await context.query_page("listen")
    result = await press_keys(entry.value[:_MAX_TYPED_KEYS])
    if result is None or result.text == entry.value[:_MAX_TYPED_KEYS]:
        if remaining_text := entry.value[_MAX_TYPED_KEYS:]:
            await keyboard.insert_text(remaining_text)
        return
    step_result.warning = f"typed key by key, the field holds {result.text[:_MAX_TYPED_KEYS]!r}"
    if context.options.try_other_keys and result.is_barren:
        attempts = [await press_keys(keys) for keys in _FALLBACK_KEY_SEQUENCES]
        if all(attempt and attempt.is_barren for attempt in attempts):
            step_result.usability_failure = "a person cannot type in the field: it keeps no typed text"


async def find_file_opener(context: ExecutionContext) -> FileOpenerStatus:
    """Click one thing after another, nearest first, until a file chooser opens. The last match is the file input."""
    tab, chooser_opened = context.tab, asyncio.Event()
    tab.reusable = False
    # Playwright hears only of the choosers that belong to an input.
    tab.session.on("Page.fileChooserOpened", lambda _: chooser_opened.set())
    await tab.session.send("Page.setInterceptFileChooserDialog", {"enabled": True})

    async def assert_chooser_opened() -> None:
        if not chooser_opened.is_set():
            raise StepFailedError("action", "no file chooser has opened")

    await tab.evaluator.call_isolated("seek", 0)
    await context.clock.pause_between_actions(context.timeout_ms)  # The button may have yet to appear.
    is_visible = False
    while not chooser_opened.is_set() and isinstance(
        candidate := _CLICK_CANDIDATE_ADAPTER.validate_python(await context.query_page("lead")), tuple
    ):
        if context.options.visibility_mode == "pixels":
            is_visible = (await context.visibility_checker.check_visibility(0, None, "use")).level != "none"
            candidate = (await tab.evaluator.call_isolated("reach", 0, None, False))[
                "point"
            ] or candidate  # Looking may scroll.
        await tab.page.mouse.click(*candidate)
        await context.clock.wait_for_animations()
    try:
        await context.clock.wait_until(assert_chooser_opened, context.timeout_ms, idle_multiplier=10)
    except StepFailedError:
        return "unsure" if candidate != "none" else "unfound" if await _has_file_opener_script(context) else "none"
    return "seen" if is_visible else "unsure"


async def _has_file_opener_script(context: ExecutionContext) -> bool:
    """Whether the app has code that might open it on something other than a click, such as a typed command."""
    session = context.tab.session
    scripts: list[dict[str, Any]] = []
    session.on("Debugger.scriptParsed", lambda script: scripts.append(script))
    await session.send("Debugger.enable")
    await session.send("Debugger.setSkipAllPauses", {"skip": True})
    for script in [parsed for parsed in scripts if parsed["url"]]:  # Ours have no address.
        search = {"scriptId": script["scriptId"], "query": _FILE_OPENER_PATTERN, "isRegex": True}
        if (await session.send("Debugger.searchInContent", search))["result"]:
            return True
    return bool(re.search(_FILE_OPENER_PATTERN, await context.query_page("html")))
