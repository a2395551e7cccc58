"""Applies a remote user's inputs to a tab."""

from contextlib import suppress

from playwright.async_api import ElementHandle, Error, FileChooser, FilePayload

from refuto.evidence.browser.interactive import session_messages as messages
from refuto.evidence.browser.runtime.page_event_log import sanitize_text
from refuto.evidence.browser.steps.execution_context import ExecutionContext
from refuto.schema.witness_steps import DialogResponse

_MAX_OPTIONS = 1000
_TIMEOUT_MS = 10_000
_FIND_DROPDOWN_SCRIPT = """([x, y]) => {
  let element = document.elementFromPoint(x, y);
  for (let inner; (inner = element?.shadowRoot?.elementFromPoint(x, y)) && inner !== element; ) element = inner;
  return element?.matches("select:enabled:not([multiple])") && element.size <= 1 ? element : null;
}"""
_LIST_OPTIONS_SCRIPT = """(select, limit) => [...select.options].slice(0, limit).map(
  option => [option.label, option.selected, option.hidden || option.matches(":disabled")])"""


class InputDispatcher:
    """Forwards inputs to the page, and asks the user for what Chromium would show outside the page's pixels."""

    def __init__(self, context: ExecutionContext, channel: messages.SessionChannel) -> None:
        self._context = context
        self._tab = context.tab
        self._page = context.tab.page
        self._channel = channel
        self._dialog_response: DialogResponse = "accept"
        self._dropdown: ElementHandle | None = None
        self._is_dropdown_click = False
        self.file_chooser: FileChooser | None = None

    async def dispatch_input(self, user_input: messages.UserInput) -> None:
        if isinstance(user_input, messages.DialogInput):
            self._dialog_response = user_input.response
        self._tab.set_dialog_response(self._dialog_response)
        await self._context.clock.prepare_next_document(immediate=isinstance(user_input, messages.NavigationInput))
        # An unknown key, a removed element or an interrupted navigation loses this input, but not the session.
        with suppress(Error):
            match user_input:
                case messages.PointerInput():
                    await self._dispatch_pointer_input(user_input)
                case messages.KeyboardInput(type="keydown"):
                    await self._page.keyboard.down(user_input.value)
                case messages.KeyboardInput(type="keyup"):
                    await self._page.keyboard.up(user_input.value)
                case messages.KeyboardInput():
                    await self._page.keyboard.insert_text(user_input.value)
                case messages.NavigationInput(type=input_type):
                    navigate = self._page.reload if input_type == "reload" else self._page.go_back
                    await navigate(wait_until="commit", timeout=_TIMEOUT_MS)
                case messages.ViewportInput(viewport=viewport):
                    await self._context.resize_viewport(viewport)
                case messages.OptionInput(index=index) if self._dropdown:
                    await self._dropdown.select_option(index=index, force=True, timeout=_TIMEOUT_MS)
                case messages.FileInput() if self.file_chooser:
                    file = FilePayload(name=user_input.name, mimeType=user_input.media_type, buffer=user_input.content)
                    await self.file_chooser.set_files(file, timeout=_TIMEOUT_MS)

    async def _dispatch_pointer_input(self, pointer: messages.PointerInput) -> None:
        mouse = self._page.mouse
        await mouse.move(pointer.x, pointer.y)
        if pointer.type == "wheel":
            await mouse.wheel(pointer.delta_x, pointer.delta_y)
        elif pointer.type == "down":
            self._is_dropdown_click = await self._send_dropdown_options(pointer)
            if not self._is_dropdown_click:
                await mouse.down(button=pointer.button, click_count=pointer.click_count)
        elif pointer.type == "up" and not self._is_dropdown_click:
            await mouse.up(button=pointer.button, click_count=pointer.click_count)

    async def _send_dropdown_options(self, pointer: messages.PointerInput) -> bool:
        """Send the options of the `<select>` at `pointer`, whose popup no screenshot shows. False if there is none."""
        self._dropdown = (await self._page.evaluate_handle(_FIND_DROPDOWN_SCRIPT, [pointer.x, pointer.y])).as_element()
        if self._dropdown is None:
            return False
        await self._dropdown.focus()
        options = await self._dropdown.evaluate(_LIST_OPTIONS_SCRIPT, _MAX_OPTIONS)
        await self._channel.send_event(
            "options",
            options=[
                {"label": sanitize_text(str(label)), "selected": bool(is_selected), "disabled": bool(is_disabled)}
                for label, is_selected, is_disabled in options
            ],
        )
        return True
