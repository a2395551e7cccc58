"""Selects how locators are resolved to elements in the isolated world, where the measurement scripts run."""

import logging
from typing import Any, Protocol

from playwright.async_api import Browser, Locator, Playwright

from refuto.evidence.browser.runtime.private_api_matcher import PrivateApiError, create_private_api_matcher
from refuto.evidence.browser.runtime.public_api_matcher import create_public_api_matcher
from refuto.evidence.browser.runtime.script_evaluator import ScriptEvaluator

logger = logging.getLogger(__name__)


class ElementMatcher(Protocol):
    """Resolves locators by Playwright's rules. All implementations return the same results."""

    @property
    def source(self) -> str:
        """The JavaScript expression that `newMatcher()` returns in the isolated world."""

    async def find_matches(
        self, evaluator: ScriptEvaluator, locator: Locator, detailed: bool, style: str | None
    ) -> Any:
        """Return a description of each matching element, or an error message if the selector is invalid."""

    async def apply_operation(
        self, evaluator: ScriptEvaluator, locator: Locator, operation: str, argument: object
    ) -> Any:
        """Fill, focus or select in the only matching element, as Playwright does.

        Returns:
            `done`, `needsinput` if the text must still be typed, or a message that starts with `error:`.
        """


async def create_matcher(driver: Playwright, browser: Browser) -> ElementMatcher:
    """Return the faster private-API matcher if it passes its self-check, and otherwise the public-API matcher."""
    try:
        return await create_private_api_matcher(browser)
    except PrivateApiError as error:
        logger.warning(
            "Playwright's private API failed its self-check: %s. Browser steps use the public API, which is slower "
            "and gives the same results. Install playwright 1.66 to restore the speed.",
            error,
        )
        return await create_public_api_matcher(driver)
