"""The pool of Chromium processes and reusable tabs that all runs share."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from playwright import async_api as playwright
from pydantic import ValidationError

from refuto.errors import BrowserError
from refuto.evidence.app_protocol import ServerAppInstance
from refuto.evidence.browser.runtime.chromium_launcher import launch_chromium
from refuto.evidence.browser.runtime.execution_types import AppEnvironment
from refuto.evidence.browser.runtime.locator_matcher import ElementMatcher, create_matcher
from refuto.evidence.browser.runtime.page_event_log import PageEventLog
from refuto.evidence.browser.runtime.reusable_tab import BrowserTab
from refuto.evidence.browser.runtime.script_evaluator import DocumentReplacedError
from refuto.evidence.browser.runtime.tab_proxy import RequestRouting
from refuto.evidence.browser.runtime.tab_scheduler import TabScheduler
from refuto.evidence.browser.settings import BrowserSettings

T = TypeVar("T")

_MAX_ATTEMPTS = 3
_MAX_RUNS_PER_TAB = 200
"""Limits renderer memory, which grows with the number of loaded documents."""
_RESET_TIMEOUT_SECONDS = 10


class BrowserPool:
    """Runs operations in clean tabs, with limited concurrency."""

    def __init__(self, driver: playwright.Playwright, temp_directory: Path, settings: BrowserSettings) -> None:
        self.settings = settings
        self._shared_pool = _TabPool(driver, temp_directory / "shared", settings.browser_tabs, uses_clipboard=False)
        self._clipboard_pool = _TabPool(driver, temp_directory / "clipboard", 1, uses_clipboard=True)

    async def run_in_tab(
        self,
        environment: AppEnvironment,
        operation: Callable[[BrowserTab], Awaitable[T]],
        *,
        real_time: bool = False,
        uses_clipboard: bool = False,
    ) -> T:
        """Run `operation` in a clean tab on a fresh instance of the app, retrying after a browser failure.

        All tabs of one Chromium share a clipboard, so operations with `uses_clipboard` run one at a time in a second
        Chromium. `real_time` selects the scheduler's queue.

        Raises:
            BrowserError: The browser failed in each of `_MAX_ATTEMPTS` attempts.
        """
        pool = self._clipboard_pool if uses_clipboard else self._shared_pool
        async with pool.scheduler.acquire_slot(real_time=real_time):
            for _ in range(_MAX_ATTEMPTS):
                try:
                    async with environment.app.open() as app_instance, pool.acquire_tab() as tab:
                        tab.begin_run(RequestRouting(app_instance, environment.external_policy, PageEventLog()))
                        # A request sent during unload must not reach the next instance of a server app.
                        tab.reusable = environment.app.static_root is not None
                        result = await operation(tab)
                        if isinstance(app_instance, ServerAppInstance):
                            tab.event_log.server_restriction = app_instance.detect_restriction()
                            tab.event_log.server_log = app_instance.read_log()
                        return result
                except (playwright.Error, DocumentReplacedError, ValidationError, TimeoutError) as error:
                    last_error = error
        reason = str(last_error)[:300] or "no response before the timeout"
        raise BrowserError(f"The browser failed {_MAX_ATTEMPTS} times: {reason}") from last_error

    async def close(self) -> None:
        await asyncio.gather(self._shared_pool.close(), self._clipboard_pool.close())


class _TabPool:
    """The tabs of one Chromium process, which is launched on first use and relaunched after it exits."""

    def __init__(self, driver: playwright.Playwright, temp_directory: Path, size: int, *, uses_clipboard: bool) -> None:
        self.scheduler = TabScheduler(size)
        self._size = size
        self._driver = driver
        self._temp_directory = temp_directory
        self._uses_clipboard = uses_clipboard
        self._chromium: playwright.Browser | None = None
        self._matcher: ElementMatcher | None = None
        self._launch_lock = asyncio.Lock()
        self._idle_tabs: list[tuple[BrowserTab, int]] = []

    async def close(self) -> None:
        await asyncio.gather(*(tab.proxy.close() for tab, _ in self._idle_tabs))
        if self._chromium:
            await self._chromium.close()

    @asynccontextmanager
    async def acquire_tab(self) -> AsyncIterator[BrowserTab]:
        chromium, matcher = await self._ensure_chromium()
        tab, run_count = await self._pop_idle_tab() or (BrowserTab(uses_clipboard=self._uses_clipboard), 0)
        is_clean = False
        try:
            if not run_count:
                await tab.open(chromium, matcher)
            yield tab
            if tab.reusable and run_count < _MAX_RUNS_PER_TAB:
                with suppress(playwright.Error, TimeoutError):
                    async with asyncio.timeout(_RESET_TIMEOUT_SECONDS):
                        await tab.reset()
                    is_clean = tab.reusable
        finally:
            if is_clean:
                self._idle_tabs.append((tab, run_count + 1))
            else:
                await tab.close()

    async def _pop_idle_tab(self) -> tuple[BrowserTab, int] | None:
        """Return an available idle tab and its run count. If there is none, free capacity for a new tab."""
        now = time.monotonic()
        for index, (tab, _) in enumerate(self._idle_tabs):
            if tab.reusable and tab.available_at <= now:  # The tab may have crashed while idle.
                return self._idle_tabs.pop(index)
        if len(self._idle_tabs) >= self._size:
            await self._idle_tabs.pop(0)[0].close()
        return None

    async def _ensure_chromium(self) -> tuple[playwright.Browser, ElementMatcher]:
        async with self._launch_lock:
            if self._chromium is None or not self._chromium.is_connected():
                while self._idle_tabs:
                    await self._idle_tabs.pop()[0].close()
                self._chromium = await launch_chromium(self._driver, self._temp_directory)
            self._matcher = self._matcher or await create_matcher(self._driver, self._chromium)
            return self._chromium, self._matcher


@asynccontextmanager
async def open_browser(settings: BrowserSettings | None = None) -> AsyncIterator[BrowserPool]:
    """Yield a `BrowserPool` and close it on exit. Chromium is launched on first use."""
    with tempfile.TemporaryDirectory(prefix="refuto-browser-", ignore_cleanup_errors=True) as temp_directory:
        async with playwright.async_playwright() as driver:
            browser = BrowserPool(driver, Path(temp_directory), settings or BrowserSettings())
            try:
                yield browser
            finally:
                await browser.close()
