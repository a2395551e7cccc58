"""Which of a page's JavaScript ran."""

from contextlib import suppress

from playwright.async_api import Error

from refuto.evidence.browser.runtime.page_event_log import ORIGIN
from refuto.evidence.browser.runtime.reusable_tab import BrowserTab
from refuto.evidence.line_coverage import ScriptCoverage


async def start_coverage(tab: BrowserTab) -> None:
    tab.reusable = False
    await tab.session.send("Profiler.enable")
    await tab.session.send("Profiler.startPreciseCoverage", {"callCount": True, "detailed": True})


async def collect_coverage(tab: BrowserTab) -> list[ScriptCoverage]:
    """What has run since the last call. Call it before the page is left, since its scripts go with it."""
    entries = (await tab.session.send("Profiler.takePreciseCoverage"))["result"]
    scripts = []
    await tab.session.send("Debugger.enable")
    for entry in (entry for entry in entries if entry["url"].startswith(f"{ORIGIN}/")):
        with suppress(Error):
            source = await tab.session.send("Debugger.getScriptSource", {"scriptId": entry["scriptId"]})
            scripts.append(ScriptCoverage(entry["url"], source["scriptSource"], entry["functions"]))
    await tab.session.send("Debugger.disable")
    return scripts
