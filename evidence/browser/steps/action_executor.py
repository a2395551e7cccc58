"""Executes the steps that perform user input, navigation and clock changes."""

import asyncio
import mimetypes
from collections.abc import Awaitable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import PurePosixPath
from urllib.parse import urljoin

from playwright.async_api import Error, FilePayload
from playwright.async_api import TimeoutError as PlaywrightTimeout

from refuto.evidence.browser.runtime.execution_types import InputShortcut, StepFailedError, StepResult
from refuto.evidence.browser.runtime.page_event_log import ORIGIN
from refuto.evidence.browser.steps.actionability_checker import ActionabilityChecker
from refuto.evidence.browser.steps.element_locator import ElementMatch, build_locator, find_matches
from refuto.evidence.browser.steps.execution_context import ExecutionContext
from refuto.evidence.browser.steps.manual_input import RestartRequiredError, enter_text_by_keys, find_file_opener
from refuto.schema.witness_steps import (
    ClockStep,
    DragStep,
    KeyPressStep,
    PointerStep,
    Target,
    UploadStep,
    ValueInputStep,
    Viewport,
)
from refuto.utilities.path_containment import resolves_inside

_PRE_NAVIGATION_DELAY_MS = 500
"""The time that a user needs to reach the reload button, during which an app may finish saving."""
_LOAD_TIMEOUT_MS = 30_000
_DRAG_MOVE_COUNT = 4
_MAX_SLIDER_PRESSES = 1000
_PICKER_INPUT_TYPES = ("range", "color", "date", "time", "datetime-local", "month", "week")
"""Input types whose value is picked rather than typed, often through a custom widget."""
_BROWSER_ERROR_MARKERS = ("closed", "crashed")


class ActionExecutor:
    """Has one method per step kind. Each raises `StepFailedError` or records usability failures in `step_result`."""

    def __init__(self, context: ExecutionContext, step_result: StepResult) -> None:
        self._context = context
        self._tab = context.tab
        self._page = context.tab.page
        self._clock = context.clock
        self._step_result = step_result
        self._actionability = ActionabilityChecker(context, step_result)

    async def click(self, target: PointerStep) -> None:
        await self._page.mouse.click(*await self._actionability.get_actionable_point(target))

    async def dblclick(self, target: PointerStep) -> None:
        await self._page.mouse.dblclick(*await self._actionability.get_actionable_point(target))

    async def hover(self, target: PointerStep) -> None:
        await self._page.mouse.move(*await self._actionability.get_actionable_point(target, enabled=False))

    async def check(self, target: PointerStep) -> None:
        await self._set_checked(target, checked=True)

    async def uncheck(self, target: PointerStep) -> None:
        await self._set_checked(target, checked=False)

    async def _set_checked(self, target: PointerStep, *, checked: bool) -> None:
        match = await self._actionability.wait_until_actionable(target)
        if match.checked is None:
            raise StepFailedError("action", f"the target is a {match.kind}, not a checkbox, radio button or switch")
        if match.checked == checked:
            return
        await self._page.mouse.click(*await self._actionability.wait_for_click_point(target))
        document_count = self._tab.document_count

        async def assert_state_changed() -> None:
            if document_count != self._tab.document_count:
                return
            state = await self._tab.evaluator.call_isolated("describeMatch", 0)
            if state and state["checked"] != checked:
                raise StepFailedError("expectation", "clicking it did not change its state")

        await self._clock.wait_until(assert_state_changed, self._context.timeout_ms)

    async def fill(self, entry: ValueInputStep) -> None:
        match = await self._actionability.wait_until_actionable(entry, editable=True)
        if match.kind == "slider":
            await self._move_slider(entry)
            return
        if match.kind not in _PICKER_INPUT_TYPES:
            await self._actionability.check_focusable(entry)
        if not await self._actionability.apply_operation(entry, "fill", entry.value):
            return
        if entry.value and self._record_shortcut("typing"):
            await _run_playwright_action(enter_text_by_keys(self._context, self._step_result, entry))
            return
        # The text is inserted in one operation, like a paste. Some apps read the value only on keyup.
        keyboard, last_character = self._page.keyboard, entry.value[-1:]
        await _run_playwright_action(keyboard.insert_text(entry.value) if entry.value else keyboard.press("Delete"))
        await _run_playwright_action(
            keyboard.up(last_character if last_character.isascii() and last_character.isalnum() else "Shift")
        )

    def _record_shortcut(self, shortcut: InputShortcut) -> bool:
        """Record that the step has `shortcut`, and return whether this run replaces it with real user input."""
        self._step_result.shortcut = shortcut
        return self._context.manual_input == shortcut

    async def _move_slider(self, entry: ValueInputStep) -> None:
        """Move a custom ARIA slider to `entry.value` with the arrow keys."""
        await self._actionability.apply_operation(entry, "focusNode")
        seen_values: set[str] = set()
        with suppress(ValueError):
            while True:
                current_value = (await self._actionability.find_unique_match(entry)).values[0]
                if current_value in seen_values or len(seen_values) >= _MAX_SLIDER_PRESSES:
                    break
                if float(current_value) == float(entry.value):
                    return
                seen_values.add(current_value)
                key = "ArrowRight" if float(current_value) < float(entry.value) else "ArrowLeft"
                await self._page.keyboard.press(key)
                await self._clock.pause_between_actions()
        raise StepFailedError("action", f"the slider cannot be moved to {entry.value}")

    async def select(self, entry: ValueInputStep) -> None:
        if (await self._actionability.wait_until_actionable(entry)).options is None:
            await self._page.mouse.click(*await self._actionability.wait_for_click_point(entry))
            await self._clock.pause_between_actions()
            option = await self._wait_for_custom_option(entry.value)
            await self._page.mouse.click(*await self._actionability.get_actionable_point(option))
            return

        async def get_option_index() -> int:
            return _find_option_index(await self._actionability.find_unique_match(entry), entry.value)

        index = await self._clock.wait_until(get_option_index, self._actionability.timeout_ms)
        await self._actionability.apply_operation(entry, "selectOption", index)

    async def _wait_for_custom_option(self, label: str) -> Target:
        async def find_option() -> Target:
            for target in (Target(role="option", name=label, exact=True), Target(text=label, exact=True)):
                matches = await find_matches(self._tab, target, detailed=False)
                if displayed := [match for match in matches if match.displayed]:
                    return target.model_copy(update={"nth": displayed[-1].index})
            raise StepFailedError("action", f"clicking the target offers no option {label!r}")

        return await self._clock.wait_until(find_option, self._actionability.timeout_ms)

    async def press(self, press: KeyPressStep) -> None:
        if press.is_set:
            await self._actionability.wait_until_actionable(press)
            await self._actionability.apply_operation(press, "focusNode")
        await _run_playwright_action(self._page.keyboard.press(press.key))

    async def drag(self, drag: DragStep) -> None:
        mouse = self._page.mouse
        await self._actionability.wait_until_actionable(drag.to, enabled=False, check_visibility=False)
        x, y = await self._actionability.get_actionable_point(drag.source)
        await mouse.move(x, y)
        await mouse.down()
        await self._clock.wait(_PRE_NAVIGATION_DELAY_MS / 2)
        # Drag libraries start a drag only after a few pixels of movement, and detect the drop zone on each move.
        await mouse.move(x + 6, y + 6)
        await self._clock.pause_between_actions()
        to_x, to_y = await self._actionability.get_drop_point(drag.to)
        for fraction in (*(move / _DRAG_MOVE_COUNT for move in range(2, _DRAG_MOVE_COUNT + 1)), 1):
            await mouse.move(x + (to_x - x) * fraction, y + (to_y - y) * fraction)
            await self._clock.pause_between_actions()
        await mouse.up()

    async def upload(self, upload: UploadStep) -> None:
        name = upload.name or PurePosixPath(upload.path or "").name
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        content = await asyncio.to_thread(self._read_upload_content, upload)
        file = FilePayload(name=name, mimeType=media_type, buffer=content)
        match = await self._actionability.wait_until_actionable(upload)
        if match.kind == "file" and match.is_control:
            if self._step_result.usability_failure or self._record_shortcut("choosing"):
                await self._check_file_opener(upload)
            locator = build_locator(self._page, self._actionability.resolved_target or upload)
            await _run_playwright_action(locator.set_input_files(file, timeout=_LOAD_TIMEOUT_MS))
            return
        await self._page.mouse.click(*await self._actionability.wait_for_click_point(upload))

        async def set_chooser_files() -> None:
            if self._tab.file_chooser is None:
                raise StepFailedError("action", "clicking the target opened no file chooser")
            await _run_playwright_action(self._tab.file_chooser.set_files(file, timeout=_LOAD_TIMEOUT_MS))

        await self._clock.wait_until(set_chooser_files, self._actionability.timeout_ms, idle_multiplier=10)

    async def _check_file_opener(self, upload: UploadStep) -> None:
        """Judge a file input's usability by the element that opens it.

        Raises:
            RestartRequiredError: The opener was not yet known, and the search for it changed the page.
        """
        step_result, openers = self._step_result, self._context.file_openers
        if (opener := openers.get(step_result.label)) is None:
            await self._actionability.find_unique_match(upload)
            openers[step_result.label] = await find_file_opener(self._context)
            raise RestartRequiredError
        if opener == "visible":
            step_result.usability_failure = None
        elif opener != "inconclusive" and not step_result.usability_failure:
            step_result.warning = "no click on the page opens the file input, and nothing takes a drop"
            step_result.usability_failure = (
                "a person cannot use the file input: nothing opens it" if opener == "none" else None
            )
            raise StepFailedError("action", "the file cannot be chosen")

    def _read_upload_content(self, upload: UploadStep) -> bytes:
        if upload.path is None:
            return (upload.content or "").encode(errors="replace")
        task_directory = self._context.environment.task_directory
        path = task_directory / upload.path
        if not resolves_inside(path, task_directory) or not path.is_file():
            raise StepFailedError("witness", f"the task has no file {upload.path!r}")
        return path.read_bytes()

    async def reload(self, _: bool) -> None:
        await self._prepare_navigation()
        await self._wait_for_navigation(self._page.reload(timeout=_LOAD_TIMEOUT_MS))

    async def go_back(self, _: bool) -> None:
        await self._prepare_navigation()
        await self._wait_for_navigation(self._page.go_back(timeout=_LOAD_TIMEOUT_MS))

    async def goto(self, path: str) -> None:
        await self._prepare_navigation()
        base = self._page.url if self._page.url.startswith(f"{ORIGIN}/") else ORIGIN
        await self._wait_for_navigation(self._page.goto(urljoin(base, path), timeout=_LOAD_TIMEOUT_MS))

    async def open_app(self) -> None:
        """Load the app. A static entry page is streamed into the idle page, which saves the cost of a navigation."""
        environment, proxy = self._context.environment, self._tab.proxy
        # After a viewport change, navigate instead, so that the app receives no resize event from before it loaded.
        can_use_idle_page = self._tab.window.viewport == environment.viewport and environment.app.static_root
        await self._context.resize_viewport(environment.viewport)
        if can_use_idle_page and (entry_page := await proxy.fetch_entry_page()) is not None:
            await self._clock.initialize_idle_page()
            proxy.send_pending_body(entry_page)
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOAD_TIMEOUT_MS / 1000):
                    await self._tab.loaded.wait()
            await self._clock.pause_between_actions()
        else:
            await self._clock.prepare_next_document(immediate=True)
            await self._wait_for_navigation(self._page.goto(f"{ORIGIN}/", timeout=_LOAD_TIMEOUT_MS))

    async def _prepare_navigation(self) -> None:
        await self._clock.pause_between_actions(_PRE_NAVIGATION_DELAY_MS)
        await self._clock.prepare_next_document(immediate=True)

    async def _wait_for_navigation(self, navigation: Awaitable[object]) -> None:
        """Await `navigation`, ignoring redirects, timeouts and load errors. Later steps check the resulting page."""
        try:
            await navigation
        except Error as error:
            ignored_markers = ("net::", "interrupted", "Download is starting", "Not attached")
            is_ignored = any(marker in error.message for marker in ignored_markers)
            if not isinstance(error, PlaywrightTimeout) and not is_ignored:
                raise
        await self._clock.pause_between_actions()

    async def set_viewport(self, viewport: Viewport) -> None:
        await self._context.resize_viewport(viewport)
        await self._context.query_page("waitForFrames")  # The resize event is dispatched with the next frame.
        await self._clock.wait_for_animations()

    async def wait(self, duration_ms: int) -> None:
        await self._clock.wait(duration_ms)

    async def update_clock(self, clock: ClockStep) -> None:
        if clock.set is not None:
            target_time = datetime.fromisoformat(clock.set)
            await self._clock.set_time(target_time.replace(tzinfo=target_time.tzinfo or UTC).timestamp() * 1000)
        else:
            await self._clock.advance(float(clock.advance or 0))


def _find_option_index(select: ElementMatch, option: str) -> int:
    """Return the index of the option whose label, or otherwise whose value, equals `option`."""
    labels = [" ".join(label.split()) for label, _ in select.options or []]
    for names in (labels, [value for _, value in select.options or []]):
        if option.strip() in names:
            return names.index(option.strip())
    raise StepFailedError("action", f"it has no option {option!r}, only {labels[:20]}")


async def _run_playwright_action(action: Awaitable[object]) -> None:
    """Await `action`, converting a Playwright error to `StepFailedError` unless the page closed or crashed."""
    try:
        await action
    except Error as error:
        line = error.message.splitlines()[0]
        if any(marker in line for marker in _BROWSER_ERROR_MARKERS):
            raise
        reason = line.partition(": ")[2].removeprefix("Error: ")
        raise StepFailedError("witness" if "Unknown key" in reason else "action", reason) from None
