"""Tells a frozen page from a busy machine, by the processor time that the page uses and not by the clock."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from refuto.evidence.browser.runtime.reusable_tab import BrowserTab

T = TypeVar("T")

FREEZE_CPU_SECONDS = 3.0
"""Processor time for which a page may go without answering."""
_STEP_CPU_MULTIPLIER = 10
"""A page that answers, but hardly, gets this many times as much for one step."""
_RESPONSE_TIMEOUT_SECONDS = 90
_POLL_INTERVAL_SECONDS = 0.25


class PageUnresponsiveError(Exception):
    """The app made going on impossible. The message completes "The app ..."."""


async def run_with_watchdog(
    tab: BrowserTab, operation: Coroutine[Any, Any, T], cpu_limit_seconds: float = FREEZE_CPU_SECONDS
) -> T:
    """The result of `work`. Raises Fate if the app ends the run, and TimeoutError if the browser falls silent."""
    task, monitor = asyncio.create_task(operation), asyncio.create_task(_monitor_page(tab, cpu_limit_seconds))
    try:
        futures: list[asyncio.Future[Any]] = [task, monitor, tab.fatal_failure]
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        if task.done() and task.exception() and "crash" in str(task.exception()).lower():
            tab.abort_run("crashed its tab")
        if tab.fatal_failure.done():
            raise PageUnresponsiveError(tab.fatal_failure.result())
        if not task.done():
            monitor.result()
        return task.result()
    finally:
        task.cancel()
        monitor.cancel()
        await asyncio.gather(task, monitor, return_exceptions=True)


async def _monitor_page(tab: BrowserTab, cpu_limit_seconds: float) -> None:
    start_time = time.monotonic()
    initial_cpu = cpu_at_response = response_time = None
    while not tab.fatal_failure.done():
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        if (current_cpu := await _get_cpu_seconds(tab)) is not None:
            if (
                cpu_at_response is None
                or response_time != tab.evaluator.last_response_time
                or current_cpu < cpu_at_response
            ):
                cpu_at_response, response_time = current_cpu, tab.evaluator.last_response_time
            initial_cpu = current_cpu if initial_cpu is None else initial_cpu
            if (
                current_cpu - cpu_at_response > cpu_limit_seconds
                or current_cpu - initial_cpu > cpu_limit_seconds * _STEP_CPU_MULTIPLIER
            ):
                tab.abort_run("froze")
        if time.monotonic() - max(start_time, tab.evaluator.last_response_time) > _RESPONSE_TIMEOUT_SECONDS:
            if not tab.pending_requests:
                raise TimeoutError
            tab.abort_run("hung on a request that it never answered")


async def _get_cpu_seconds(tab: BrowserTab) -> float | None:
    """Of the page's main thread. Chromium interrupts a running script to answer this."""
    with suppress(TimeoutError):
        async with asyncio.timeout(5):  # Unlike wait_for, this never swallows a cancellation.
            reply = await tab.session.send("Performance.getMetrics")
        return next((float(metric["value"]) for metric in reply["metrics"] if metric["name"] == "ThreadTime"), None)
    return None
