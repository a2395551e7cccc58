"""Reads HTML and SVG files as source, visible text and browser screenshots."""

import asyncio
import base64
import re
import shutil
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from refuto.evidence.documents.parsed_document import DocumentChunk, ParsedDocument, split_into_chunks, truncate_to_line
from refuto.evidence.documents.parser_workers import run_in_worker
from refuto.evidence.documents.text_reader import decode_text_file, extract_html_text, extract_svg_text
from refuto.utilities.resource_registry import ResourceRegistry

if TYPE_CHECKING:
    from refuto.evidence.browser.runtime.reusable_tab import BrowserTab

MAX_HEIGHT_PX = 40_000
_TILE_HEIGHT_PX = 1600
_SVG_WRAPPER_HTML = (
    '<body style="margin:0"><img src="image.svg" style="display:block;width:100vw;height:100vh;object-fit:contain">'
)
_DYNAMIC_MARKUP = re.compile(r"<script|<[^<>]*\shidden\b|display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
"""Without any of these, a page displays the text of its source."""
_OWN_SCRIPT = re.compile(r"""<script(?![^<>]*\ssrc\s*=\s*["']?(?:https?:)?//)""", re.IGNORECASE)
"""Without one, a library from a CDN, such as a CSS framework, has no text to write."""
_INTERACTIVE_MARKUP = re.compile(r"<script|<details|\sonclick=|:(?:checked|target|hover)\b", re.IGNORECASE)


class PageText(NamedTuple):
    """The text of a rendered web page."""

    text: str
    blocked_scripts: tuple[str, ...] = ()
    """The URLs of the scripts that could not be loaded, and without which the page may lack text."""


class _Rendering(NamedTuple):
    page: PageText
    screenshots: tuple[bytes, ...] = ()
    notes: str = ""


async def read_page_text(path: Path, resources: ResourceRegistry, cdn_directory: Path | None) -> PageText | None:
    """Return the text that the browser displays for a web page, or None if that is the text of its source.

    An interactive page can reveal any of its source's text, such as that of another tab, so that text is included.
    """
    source_text, source = await run_in_worker(_extract_text_and_source, path, False)
    if not _DYNAMIC_MARKUP.search(source):
        return None
    page = (await _render_page(path, resources, cdn_directory)).page
    if not _INTERACTIVE_MARKUP.search(source):
        return page
    rendered_lines = set(page.text.split("\n"))
    concealed_lines = [line for line in source_text.split("\n") if line not in rendered_lines]
    text = "\n".join(filter(None, [page.text, *concealed_lines]))
    return PageText(text, page.blocked_scripts if _OWN_SCRIPT.search(source) else ())


async def read_markup(path: Path, resources: ResourceRegistry, cdn_directory: Path | None) -> ParsedDocument:
    is_svg = path.suffix.lower() == ".svg"
    text, source = await run_in_worker(_extract_text_and_source, path, is_svg)
    with tempfile.TemporaryDirectory(prefix="refuto-") as temp_directory:
        if is_svg:
            await asyncio.to_thread(shutil.copyfile, path, Path(temp_directory, "image.svg"))
            (path := Path(temp_directory, "index.html")).write_text(_SVG_WRAPPER_HTML)
        rendered = await _render_page(path, resources, cdn_directory)
    first, *rest = split_into_chunks(rendered.page.text or text, "text") or [DocumentChunk("text")]
    first_with_images = replace(first, images=rendered.screenshots)
    summary = f"{'An SVG drawing' if is_svg else 'A web page'}, and its source.{rendered.notes}"
    return ParsedDocument(summary, (first_with_images, *rest, *split_into_chunks(source, "source lines")))


def _extract_text_and_source(path: Path, is_svg: bool) -> tuple[str, str]:
    if is_svg:
        return extract_svg_text(path), decode_text_file(path)
    return extract_html_text(source := decode_text_file(path)), source


async def _render_page(page_path: Path, resources: ResourceRegistry, cdn_directory: Path | None) -> _Rendering:
    from refuto.evidence.apps.static_app import StaticApp
    from refuto.evidence.browser.runtime.browser_pool import BrowserPool, open_browser
    from refuto.evidence.browser.runtime.execution_types import AppEnvironment, ExecutionOptions
    from refuto.evidence.browser.runtime.external_request_policy import CdnCache, ExternalRequestPolicy
    from refuto.evidence.browser.runtime.freeze_watchdog import PageUnresponsiveError, run_with_watchdog
    from refuto.evidence.browser.steps.execution_context import ExecutionContext
    from refuto.evidence.browser.steps.step_runner import StepRunner

    browser = await resources.get_or_open(BrowserPool, open_browser)
    cdn = None
    if cdn_directory:
        cdn = await resources.get_or_open(
            CdnCache, lambda: nullcontext(CdnCache(cdn_directory, browser.settings.cdn_origins))
        )
    environment = AppEnvironment(
        await asyncio.to_thread(StaticApp, page_path.name, page_path),
        page_path.parent,
        external_policy=ExternalRequestPolicy(cdn),
    )

    async def render_in_tab(tab: "BrowserTab") -> _Rendering:
        context = ExecutionContext(tab, environment, ExecutionOptions(), browser.settings.expect_ms)
        runner = StepRunner(context)
        try:
            if not await runner.open_app():
                return _Rendering(PageText(""), notes=f" It does not open: {runner.recording.failure_message}.")
            await run_with_watchdog(tab, context.clock.wait_for_animations(3000))
            snapshot = await run_with_watchdog(tab, context.capture_snapshot())
            return await run_with_watchdog(tab, _capture_page(tab, "\n".join(snapshot.lines)), 30)
        except PageUnresponsiveError as error:
            return _Rendering(PageText(""), notes=f" It {error}.")

    return await browser.run_in_tab(environment, render_in_tab)


async def _capture_page(tab: "BrowserTab", text: str) -> _Rendering:
    size = (await tab.session.send("Page.getLayoutMetrics"))["cssContentSize"]
    width, height = min(int(size["width"]), 2000), min(int(size["height"]), MAX_HEIGHT_PX)
    screenshots = []
    for top in range(0, max(height - 60, 1), _TILE_HEIGHT_PX - 60):
        clip = {"x": 0, "y": top, "width": width, "height": min(_TILE_HEIGHT_PX, height - top), "scale": 1}
        screenshot = await tab.session.send(
            "Page.captureScreenshot", {"format": "jpeg", "clip": clip, "captureBeyondViewport": True}
        )
        screenshots.append(base64.b64decode(screenshot["data"]))
    notes = ""
    if size["width"] > width + 1 or size["height"] > MAX_HEIGHT_PX:
        notes += f" Only its first {width:,} x {height:,} pixels are pictured."
    if blocked := tab.event_log.blocked_urls:
        notes += f" Through no fault of its own, it was drawn without {truncate_to_line(', '.join(blocked))}"
    scripts = tuple(url for url, kind in tab.event_log.blocked_resource_types.items() if kind == "script")
    return _Rendering(PageText(text, scripts), tuple(screenshots), notes)
