"""A browser context with one page, which is reset and reused between runs."""

import asyncio
import re
import time
from contextlib import suppress
from typing import Any

from playwright import async_api as playwright

from refuto.evidence.browser.runtime.locator_matcher import ElementMatcher
from refuto.evidence.browser.runtime.page_event_log import MAX_ENTRIES, ORIGIN, PageEventLog
from refuto.evidence.browser.runtime.script_evaluator import BLANK_URL, ScriptEvaluator, build_init_scripts
from refuto.evidence.browser.runtime.tab_proxy import RequestRouting, TabProxy
from refuto.evidence.browser.runtime.tab_window import TabWindow
from refuto.schema.witness_steps import DialogAnswer, DialogResponse

MAX_DIALOGS = 12
"""The limit on dialogs per action and on open windows. Exceeding it aborts the run."""
MAX_LOADS = 30
_DOWNLOAD_COOLDOWN_SECONDS = 1.1
"""Chromium drops a frame's downloads above 10 per second, even if they come from different documents."""
_LOCAL_FILE = re.compile(r"(?:load local resource:|cannot load) (file:\S*[^\s.])")
_STREAMING_RESOURCE_TYPES = ("eventsource", "media")


class BrowserTab:
    """A reusable tab that records the page's events in the `event_log` of the current run."""

    context: playwright.BrowserContext
    page: playwright.Page
    session: playwright.CDPSession
    window: TabWindow
    evaluator: ScriptEvaluator
    matcher: ElementMatcher
    _main_frame_id: str

    def __init__(self, *, uses_clipboard: bool) -> None:
        self._uses_clipboard = uses_clipboard
        self.proxy = TabProxy()
        self.reusable = True
        """False once the page has created state that `reset` cannot remove."""
        self.available_at = 0.0
        """The monotonic time from which the tab can be used for another run."""
        self._all_downloads: list[playwright.Download] = []
        self._reset_run_state()

    def _reset_run_state(self) -> None:
        self.event_log = PageEventLog()
        self.fatal_failure: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Resolves with a description of the failure when the app makes it impossible to continue."""
        self.pending_requests: dict[playwright.Request | str, float] = {}
        """The start time of each pending request, and of each loading frame by its id."""
        self.document_count = 0
        self.loaded = asyncio.Event()
        """Set once the page has stopped loading, for whatever reason."""
        self.begin_action("accept")

    def begin_action(self, dialog: DialogResponse) -> None:
        """Reset the per-action state, and set the response to any dialog that the action opens."""
        self.downloads: list[playwright.Download] = []
        self.file_chooser: playwright.FileChooser | None = None
        self.set_dialog_response(dialog)

    def set_dialog_response(self, dialog: DialogResponse) -> None:
        """Set the response to the next input's dialogs, and restart the counts that detect endless dialogs or loads."""
        self.dialog_count = self._load_count = 0
        self._dialog_response = dialog

    async def open(self, browser: playwright.Browser, matcher: ElementMatcher) -> None:
        """Create the browser context and its page, install the scripts and load the idle page."""
        self.matcher = matcher
        scripts = build_init_scripts(matcher.source)
        version = browser.version.partition(".")[0]
        self.context = await browser.new_context(
            proxy={"server": await self.proxy.start(), "bypass": "<-loopback>"},
            no_viewport=True,
            locale="en-US",
            timezone_id="UTC",
            permissions=["clipboard-write", *["clipboard-read"] * self._uses_clipboard],
            user_agent=_format_user_agent(version),
        )
        self.context.set_default_timeout(60_000)
        self.page = await self.context.new_page()
        self.session = await self.context.new_cdp_session(self.page)
        self._main_frame_id = (await self.session.send("Page.getFrameTree"))["frameTree"]["frame"]["id"]
        self.window, self.evaluator = TabWindow(self.session), ScriptEvaluator(self.session, self._main_frame_id)
        self._register_listeners()
        await asyncio.gather(
            self.session.send("Page.enable"),
            *(self.session.send("Page.addScriptToEvaluateOnNewDocument", script) for script in scripts),
            self.session.send("Performance.enable"),
            self.session.send("Emulation.setUserAgentOverride", _build_user_agent_override(version)),
            self.proxy.intercept_https(self.session),
        )
        await self.reset()

    def begin_run(self, routing: RequestRouting) -> None:
        self._reset_run_state()
        self.event_log, self.proxy.routing = routing.event_log, routing

    async def reset(self) -> None:
        """Navigate to the idle page and then clear all storage, in that order because an app may write on unload."""
        idle_url = self.proxy.detach_app()
        self._reset_run_state()
        # Clear the hover state for the next app. Unlike mouseMoved, mouseReleased does not wait for a frame.
        mouse_event = {"type": "mouseReleased", "button": "left", "x": -1, "y": -1}
        await self.session.send("Input.dispatchMouseEvent", mouse_event)
        await self.page.goto(idle_url, wait_until="commit")
        clear_script = "localStorage.clear(); sessionStorage.clear(); name = '';"
        clear_script += "navigator.clipboard.writeText('')" * self._uses_clipboard
        await asyncio.gather(
            self.session.send("Runtime.evaluate", {"expression": clear_script, "awaitPromise": True}),
            self.session.send("Storage.clearDataForOrigin", {"origin": ORIGIN, "storageTypes": "all"}),
            *map(_delete_download, self._all_downloads),
        )
        self._all_downloads.clear()
        # Must be last: an earlier reset might keep the app's final history entry.
        await self.session.send("Page.resetNavigationHistory")

    async def close(self) -> None:
        self.proxy.routing = None
        with suppress(playwright.Error, AttributeError, TimeoutError):
            async with asyncio.timeout(30):
                await self.context.close()
        await self.proxy.close()

    def has_pending_request(self, max_request_age_seconds: float) -> bool:
        """Return whether a request is pending. Those older than `max_request_age_seconds` are ignored as long polls."""
        now = time.monotonic()
        return any(now - start_time < max_request_age_seconds for start_time in self.pending_requests.values())

    def abort_run(self, reason: str) -> None:
        """Resolve `fatal_failure` with `reason`, which completes "The app ...", and disable reuse."""
        self.reusable = False
        if not self.fatal_failure.done():
            self.fatal_failure.set_result(reason)

    def _register_listeners(self) -> None:
        page = self.page
        page.on("request", self._handle_request_start)
        page.on("requestfinished", self._handle_request_end)
        page.on("requestfailed", self._handle_request_end)
        page.on("websocket", self._handle_websocket)
        page.on(
            "pageerror",
            lambda error: self.event_log.append_entry(self.event_log.errors, f"{error.name}: {error.message}"),
        )
        page.on("console", self._handle_console_message)
        page.on("download", self._handle_download)
        page.on("filechooser", lambda chooser: setattr(self, "file_chooser", chooser))
        page.on("crash", lambda _: self.abort_run("crashed its tab"))
        page.on("close", lambda _: self.loaded.set())
        page.on("popup", self._handle_popup)
        page.on("frameattached", self._disable_reuse)
        page.on("worker", self._disable_reuse)
        self.context.on("serviceworker", self._disable_reuse)
        self.context.on("dialog", self._handle_dialog)
        self.session.on("Page.frameNavigated", self._handle_navigation)
        self.session.on("Page.frameRequestedNavigation", self._handle_navigation_request)
        self.session.on("Page.frameStoppedLoading", self._handle_load_end)
        self.session.on("Page.navigatedWithinDocument", lambda event: self._handle_request_end(event["frameId"]))

    def _handle_websocket(self, socket: playwright.WebSocket) -> None:
        if not (self.proxy.routing and self.proxy.routing.resolve_server_url(socket.url)):
            self.event_log.record_request("WebSocket", socket.url, "blocked")

    def _disable_reuse(self, _: object) -> None:
        self.reusable = False

    def _handle_navigation_request(self, event: dict[str, Any]) -> None:
        """Track a navigation as pending, so that the next step does not act on the outgoing document."""
        if event["disposition"] == "currentTab" and event["url"].startswith(ORIGIN):
            self.pending_requests[event["frameId"]] = time.monotonic()

    def _handle_load_end(self, event: dict[str, Any]) -> None:
        self._handle_request_end(event["frameId"])
        if event["frameId"] == self._main_frame_id:
            self.loaded.set()

    def _handle_navigation(self, event: dict[str, Any]) -> None:
        if "parentId" not in event["frame"]:
            self.document_count += 1
            self._load_count += 1
            self.evaluator.invalidate_context()
            if self._load_count > MAX_LOADS:
                self.abort_run("reloaded without end")

    def _handle_request_start(self, request: playwright.Request) -> None:
        if request.resource_type not in _STREAMING_RESOURCE_TYPES:
            self.pending_requests[request] = time.monotonic()
        if not request.url.startswith(f"{ORIGIN}/") and len(self.event_log.resource_types) < 5 * MAX_ENTRIES:
            self.event_log.resource_types[request.url] = request.resource_type

    def _handle_request_end(self, request: playwright.Request | str) -> None:
        self.pending_requests.pop(request, None)

    def _handle_console_message(self, message: playwright.ConsoleMessage) -> None:
        if message.text == BLANK_URL:  # `page_reset.js` reports the use of storage that a reset cannot clear.
            self.reusable = False
        elif local_file_match := _LOCAL_FILE.search(message.text):
            self.event_log.record_request("GET", local_file_match[1], "blocked")
        elif not message.text.startswith("Failed to load resource"):  # Already in the request log.
            self.event_log.record_console_message(message.type, message.text)

    def _handle_download(self, download: playwright.Download) -> None:
        self._all_downloads.append(download)
        self.available_at = time.monotonic() + _DOWNLOAD_COOLDOWN_SECONDS
        self.downloads.append(download)
        self.event_log.record_download(download.suggested_filename)

    def _handle_popup(self, popup: playwright.Page) -> None:
        self.reusable = False
        self.event_log.append_entry(self.event_log.events, f"new window: {popup.url.removeprefix(ORIGIN)}")
        if len(self.context.pages) > MAX_DIALOGS:
            self.abort_run("opened windows without end")

    async def _handle_dialog(self, dialog: playwright.Dialog) -> None:
        self.dialog_count += 1
        if self.dialog_count > MAX_DIALOGS:
            self.abort_run("opened dialogs without end")
            return
        dismiss = self._dialog_response == "dismiss" and dialog.type != "beforeunload"
        outcome = "dismissed" if dismiss else "accepted"
        self.event_log.append_entry(self.event_log.events, f"{dialog.type} dialog ({outcome}): {dialog.message}")
        response = self._dialog_response
        answer = response.answer if isinstance(response, DialogAnswer) else dialog.default_value
        with suppress(playwright.Error):
            await (dialog.dismiss() if dismiss else dialog.accept(answer))


async def _delete_download(download: playwright.Download) -> None:
    await download.cancel()
    await download.delete()


def _format_user_agent(version: str) -> str:
    return (
        f"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{version}.0.0.0 Safari/537.36"
    )


def _build_user_agent_override(version: str) -> dict[str, Any]:
    """Return the user agent and client hints of desktop Chromium. The default hints reveal headless mode."""
    brands = [{"brand": "Chromium", "version": version}, {"brand": "Not.A/Brand", "version": "99"}]
    machine = {"platform": "Linux", "platformVersion": "", "architecture": "x86", "model": "", "mobile": False}
    hints = {"brands": brands, "fullVersionList": brands, **machine}
    return {"userAgent": _format_user_agent(version), "acceptLanguage": "en-US,en", "userAgentMetadata": hints}
