"""Resolves locators with a copy of Playwright's injected script, which is not public API.

Playwright compiles that script again for every document, which is a quarter of the cost of a short run. Registered
once with a tab, it is compiled once.
"""

import json
from dataclasses import dataclass
from typing import Any

from playwright.async_api import Browser, CDPSession, Error, Locator, Page

from refuto.evidence.browser.runtime.script_evaluator import ScriptEvaluator

_SELF_CHECK_HTML = """
<p id=first><button id=save>Save</button><button id=all>Save all</button><button hidden>Save</button></p>
<p id=second><label>Name <input id=name></label><input id=search placeholder=Search><b id=total>Total</b></p>
<select id=size><option>S<option>M</select>
"""


class PrivateApiError(Exception):
    """The installed Playwright's private API is missing or does not behave as expected."""


@dataclass(frozen=True)
class PrivateApiMatcher:
    """An `ElementMatcher` that needs one round trip to the page per call."""

    source: str

    async def find_matches(
        self, evaluator: ScriptEvaluator, locator: Locator, detailed: bool, style: str | None
    ) -> Any:
        return await evaluator.call_isolated("findMatches", _get_selector(locator), detailed, style)

    async def apply_operation(
        self, evaluator: ScriptEvaluator, locator: Locator, operation: str, argument: object
    ) -> Any:
        if operation == "selectOption":
            operation, argument = "selectOptions", [{"index": argument}]
        return await evaluator.call_isolated("operateOnSelector", _get_selector(locator), operation, argument)


async def create_private_api_matcher(browser: Browser) -> PrivateApiMatcher:
    """Extract the injected script from an empty page and check it against known locators.

    Raises:
        PrivateApiError: The script or a locator's selector is unavailable, or they match the wrong elements.
    """
    async with await browser.new_context() as context:
        page = await context.new_page()
        session = await context.new_cdp_session(page)
        try:
            source = await _extract_injected_script(page, session)
            await _run_self_check(page, session, source)
        except (AttributeError, LookupError, TypeError, ValueError, Error) as error:
            if not browser.is_connected():
                raise  # A crash does not indicate an API change. The pool restarts the browser and retries.
            raise PrivateApiError(f"{type(error).__name__}: {error}") from error
    return PrivateApiMatcher(source)


def _get_selector(locator: Locator) -> str:
    return str(locator._impl_obj._selector)


async def _extract_injected_script(page: Page, session: CDPSession) -> str:
    """Return the expression that Playwright evaluates in `page` to construct its `InjectedScript`."""
    scripts: list[dict[str, Any]] = []
    session.on("Debugger.scriptParsed", lambda script: scripts.append(script))
    await session.send("Debugger.enable")
    await page.locator("html").count()
    longest_script = max(scripts, key=lambda script: script["length"])
    reply = await session.send("Debugger.getScriptSource", {"scriptId": longest_script["scriptId"]})
    source: str = reply["scriptSource"]
    if "InjectedScript" not in source:
        raise PrivateApiError("the longest script in an empty page does not define InjectedScript")
    return source.strip()


async def _run_self_check(page: Page, session: CDPSession, source: str) -> None:
    """Query `_SELF_CHECK_HTML` as `matches.js` does, with each kind of locator and operation."""
    expected_ids = {
        page.get_by_role("button", name="save"): ["save", "all"],
        page.get_by_role("button", name="Save", exact=True): ["save"],
        page.get_by_label("Name"): ["name"],
        page.get_by_placeholder("Search"): ["search"],
        page.get_by_text("Total"): ["total"],
        page.locator("css=p").filter(has_text="Total"): ["second"],
        page.locator("css=#first").get_by_role("button").nth(-1): ["all"],
        page.locator("css=table"): [],
    }
    expression = f"""{{
        document.body.innerHTML = {json.dumps(_SELF_CHECK_HTML)};
        const matcher = (() => {{ return {source} }})();
        const ids = {json.dumps([_get_selector(locator) for locator in expected_ids])}.map(
            selector => matcher.querySelectorAll(matcher.parseSelector(selector), document).map(match => match.id));
        const [input, select] = ["search", "size"].map(id => document.getElementById(id));
        matcher.selectOptions(select, [{{ index: 1 }}]);
        const missingOption = matcher.selectOptions(select, [{{ index: 2 }}]);
        [ids, matcher.fill(input, "a"), matcher.focusNode(select), select.value, missingOption];
    }}"""
    result = (await session.send("Runtime.evaluate", {"expression": expression, "returnByValue": True}))["result"]
    actual = result.get("value", result.get("description"))
    expected = [list(expected_ids.values()), "needsinput", "done", "M", "error:optionsnotfound"]
    if actual != expected:
        raise PrivateApiError(f"the injected script returned {actual!r} instead of {expected!r}")
