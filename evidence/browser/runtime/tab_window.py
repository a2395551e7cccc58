"""A tab's window: its size, and screenshots of it."""

import base64
from collections.abc import Sequence

from playwright.async_api import CDPSession

from refuto.schema.witness_steps import Viewport

Box = Sequence[float]
"""Left, top, width and height."""


class TabWindow:
    """The size is not left to Playwright, since a screenshot of a part ends by restoring the one that we set."""

    def __init__(self, session: CDPSession) -> None:
        self._session = session
        self.viewport: Viewport | None = None
        self._rendered = True

    async def resize(self, viewport: Viewport, *, rendered: bool) -> None:
        """A window that is not `drawn` is laid out as ever, but gets pixels only where a screenshot asks for them."""
        if (viewport, rendered) == (self.viewport, self._rendered):
            return
        size = viewport.model_dump()
        if viewport != self.viewport:
            window = await self._session.send("Browser.getWindowForTarget")
            for bounds in ({"windowState": "normal"}, size):  # The page may have gone full screen.
                await self._session.send("Browser.setWindowBounds", {"windowId": window["windowId"], "bounds": bounds})
        self.viewport, self._rendered = viewport, rendered
        screen = {"screenWidth": viewport.width, "screenHeight": viewport.height, "deviceScaleFactor": 1}
        clip = {} if rendered else {"viewport": _build_clip((0, 0, 1, 1))}
        await self._session.send("Emulation.setDeviceMetricsOverride", {**size, **screen, **clip, "mobile": False})

    async def capture_screenshot(self, region: Box | None = None) -> bytes:
        """A PNG of a drawn window, or of a part of any window, which is measured from the corner of the page."""
        clip = {"clip": _build_clip(region)} if region else {}
        reply = await self._session.send("Page.captureScreenshot", {"optimizeForSpeed": True, **clip})
        return base64.b64decode(reply["data"])


def _build_clip(box: Box) -> dict[str, float]:
    return dict(zip(("x", "y", "width", "height"), box, strict=True), scale=1)
