"""Looks over one route of an app: its text, structure, DOM and every part of its picture."""

from dataclasses import dataclass, field

from refuto.evidence.browser.runtime.browser_pool import BrowserPool
from refuto.evidence.browser.runtime.execution_types import AppEnvironment, ExecutionOptions, PageSnapshot
from refuto.evidence.browser.runtime.freeze_watchdog import FREEZE_CPU_SECONDS, PageUnresponsiveError, run_with_watchdog
from refuto.evidence.browser.runtime.page_event_log import PageEventLog, sanitize_text
from refuto.evidence.browser.runtime.reusable_tab import BrowserTab
from refuto.evidence.browser.steps.execution_context import ExecutionContext
from refuto.evidence.browser.steps.step_runner import StepRunner
from refuto.schema.base_models import FrozenModel
from refuto.schema.witness import Step

MAX_TILES = 30
_TILE_OVERLAP_PX = 100
"""Pixels that two tiles share, so that a sticky header hides nothing."""
_LOAD_WAIT_MS = 1500
"""Time given to an app that shows a spinner first."""


class UnnamedControl(FrozenModel):
    """A control that no name picks out."""

    css: str
    kind: str
    icon: str | None
    """The classes of the icon in it."""
    beside: str
    """The text around it."""


@dataclass
class RouteCapture:
    """One route, as a person first finds it."""

    route: str
    event_log: PageEventLog
    failure_message: str = ""
    """Why it could not be opened or looked over."""
    snapshot: PageSnapshot | None = None
    aria_snapshot: str = ""
    html: str = ""
    unnamed_controls: list[UnnamedControl] = field(default_factory=list)
    resource_hints: list[str] = field(default_factory=list)
    """Addresses that the page asks to have looked up ahead of time. None is."""
    tiles: list[tuple[int, bytes]] = field(default_factory=list)
    """JPEGs from top to bottom, each with how far down it starts."""
    height: int = 0
    is_truncated: bool = False
    """Whether the page goes on below the last tile."""


async def capture_route(browser: BrowserPool, environment: AppEnvironment, route: str) -> RouteCapture:
    """Open the app, set it up, and go to `route`."""

    async def capture_in_tab(tab: BrowserTab) -> RouteCapture:
        context = ExecutionContext(
            tab,
            environment,
            ExecutionOptions(visibility_mode="script", capture_screenshots=True),
            browser.settings.expect_ms,
        )
        runner, capture = StepRunner(context), RouteCapture(route, tab.event_log)
        if await runner.open_app() and route != "/":
            await runner.run_step(f"going to {route}", Step(goto=route))
        capture.failure_message = runner.recording.failure_message
        try:
            await run_with_watchdog(tab, _capture_page(context, capture), 4 * FREEZE_CPU_SECONDS)
        except PageUnresponsiveError as error:
            capture.failure_message = f"the app {error}"
        return capture

    return await browser.run_in_tab(environment, capture_in_tab)


async def _capture_page(context: ExecutionContext, capture: RouteCapture) -> None:
    await context.clock.pause_between_actions(_LOAD_WAIT_MS)
    await context.clock.wait_for_animations(3000)
    await _capture_tiles(context, capture)
    # After scrolling, so that what loads lazily is there.
    capture.snapshot = await context.capture_snapshot()
    capture.aria_snapshot = await context.capture_aria_snapshot()
    capture.html = sanitize_text(await context.query_page("html"), None)
    capture.unnamed_controls = [
        UnnamedControl.model_validate(control) for control in await context.query_page("unnamed")
    ]
    capture.resource_hints = await context.query_page("hints")


async def _capture_tiles(context: ExecutionContext, capture: RouteCapture) -> None:
    top = 0
    for _ in range(MAX_TILES):
        viewport_height, page_height = await context.query_page("pan", top)
        if top:
            await context.query_page("frame")  # What appears on scrolling starts with the next frame.
            await context.clock.wait_for_animations()
        capture.tiles.append((top, await context.capture_screenshot()))
        capture.height = page_height
        capture.is_truncated = top + viewport_height < page_height
        if not capture.is_truncated:
            break
        top = min(top + max(viewport_height - _TILE_OVERLAP_PX, viewport_height // 2, 1), page_height - viewport_height)
