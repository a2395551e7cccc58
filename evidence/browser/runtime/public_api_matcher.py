"""Resolves locators with Playwright's public API only.

The API cannot return an element to another isolated world. A custom selector engine, chained after the locator,
therefore dispatches an event on each match, and `matches.js` collects the targets. The engine runs as a content script
and the event type is random, so the page can neither observe nor alter the result.
"""

import re
import secrets
from dataclasses import dataclass
from typing import Any

from playwright.async_api import Error, Locator, Playwright

from refuto.evidence.browser.runtime.script_evaluator import ScriptEvaluator

_SELECTOR_ENGINE = """{
    queryAll(element, eventType) {
        element.dispatchEvent(new Event(eventType, { composed: true }));
        return [element];
    },
    query(element, eventType) {
        return this.queryAll(element, eventType)[0];
    },
}"""


@dataclass(frozen=True)
class PublicApiMatcher:
    """An `ElementMatcher` that needs at least three round trips per call, and a script compilation per document."""

    engine_name: str
    source: str = "null"

    async def find_matches(
        self, evaluator: ScriptEvaluator, locator: Locator, detailed: bool, style: str | None
    ) -> Any:
        event_type = secrets.token_hex(12)
        await evaluator.call_isolated("startCollecting", event_type, {"detailed": detailed, "style": style})
        try:
            match_count = await locator.locator(f"{self.engine_name}={event_type}").count()
        except Error as error:
            # The selector is at fault only if a valid one succeeds in the same document.
            await locator.page.locator(":root").count()
            await evaluator.call_isolated("describeCollected", 0)
            message = error.message.partition(f" >> {self.engine_name}=")[0]
            return message.removeprefix("Locator.count: ").removeprefix("SyntaxError: ").removeprefix("Error: ")
        return await evaluator.call_isolated("describeCollected", match_count)

    async def apply_operation(self, evaluator: ScriptEvaluator, locator: Locator, operation: str, argument: Any) -> Any:
        matches = await self.find_matches(evaluator, locator, detailed=True, style=None)
        if isinstance(matches, str) or len(matches) != 1:
            return "error:notconnected"
        try:
            if operation == "selectOption":
                return await _select_option(locator, matches[0]["options"], argument)
            if operation == "focusNode":
                await locator.focus()
            elif await evaluator.call_isolated("acceptsTyping", 0, argument):
                await locator.select_text(force=True)
                return "needsinput"
            else:
                await locator.fill(argument, force=True)
        except Error as error:
            # Playwright gives an error from inside the page no type or code, only this prefix.
            if not (rejection := re.match(r"Locator\.\w+: Error: (.*)", error.message)):
                raise
            return f"error:{rejection[1]}"
        return "done"


async def _select_option(locator: Locator, options: list[object] | None, index: int) -> str:
    """Select the option at `index`. Playwright would wait in real time for a missing or disabled one."""
    if options is not None and index >= len(options):
        return "error:optionsnotfound"
    option = locator.locator("option").nth(index)
    if await option.count() and await option.is_disabled():
        return "error:optionnotenabled"
    await locator.select_option(index=index, force=True)
    return "done"


async def create_public_api_matcher(driver: Playwright) -> PublicApiMatcher:
    """Register the selector engine with `driver`. Call this before opening the pages that use the matcher."""
    engine_name = f"refuto_{secrets.token_hex(4)}"  # Pools share a driver, which rejects a duplicate name.
    await driver.selectors.register(engine_name, _SELECTOR_ENGINE, content_script=True)
    return PublicApiMatcher(engine_name)
