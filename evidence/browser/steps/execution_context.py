"""What the steps of one run share."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from refuto.evidence.browser.runtime.execution_types import (
    AppEnvironment,
    ExecutionOptions,
    FileOpenerStatus,
    InputShortcut,
    PageSnapshot,
)
from refuto.evidence.browser.runtime.page_event_log import sanitize_text
from refuto.evidence.browser.runtime.reusable_tab import BrowserTab
from refuto.evidence.browser.runtime.virtual_clock import VirtualClock, retry_on_navigation
from refuto.evidence.browser.visibility.screenshot_analysis import decode_image, encode_jpeg
from refuto.evidence.browser.visibility.visibility_checker import VisibilityChecker
from refuto.schema.witness import InputValue, Viewport


@dataclass
class ExecutionContext:
    """An app, open in a tab."""

    tab: BrowserTab
    environment: AppEnvironment
    options: ExecutionOptions
    timeout_ms: float
    """Milliseconds that an expectation waits."""
    seed: int = 0
    manual_input: InputShortcut | None = None
    file_openers: dict[str, FileOpenerStatus] = field(default_factory=dict)
    """By the label of an upload step, what earlier attempts at this run have found."""
    values: dict[str, InputValue] = field(default_factory=dict)
    """What templates can use: the given values, and those remembered."""

    @cached_property
    def clock(self) -> VirtualClock:
        return VirtualClock(self.tab, self.options, self.seed)

    @cached_property
    def visibility_checker(self) -> VisibilityChecker:
        return VisibilityChecker(self.tab, self.options)

    async def resize_viewport(self, viewport: Viewport) -> None:
        await self.tab.window.resize(viewport, rendered=self.options.capture_screenshots or self.options.real_time)

    async def query_page(self, function: str, *arguments: object) -> Any:
        """Ask about the page as a whole, whichever document it shows by then."""
        return await retry_on_navigation(lambda: self.tab.evaluator.call_isolated(function, *arguments))

    async def capture_snapshot(self) -> PageSnapshot:
        return PageSnapshot.model_validate(await self.query_page("census"))

    async def capture_aria_snapshot(self) -> str:
        """The accessibility snapshot."""
        return sanitize_text(await self.tab.page.locator(":root").first.aria_snapshot(), None)

    async def capture_screenshot(self) -> bytes:
        """A JPEG of the window. Equal windows give equal bytes."""
        await self.query_page("hold")
        png = await self.tab.window.capture_screenshot()
        await self.query_page("release")
        return await asyncio.to_thread(lambda: encode_jpeg(decode_image(png)))

    async def scroll_with_wheel(self, index: int) -> bool:
        """Turn the wheel over a box that cuts a match off. It does not scroll, but the app may move it by script."""
        if not self.options.real_time or not (clipper := await self.tab.evaluator.call_isolated("clipper", index)):
            return False
        await self.tab.page.mouse.move(*clipper["point"])
        await self.tab.page.mouse.wheel(0, clipper["distance"])
        return True
