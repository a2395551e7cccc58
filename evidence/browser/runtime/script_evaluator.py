"""Evaluates Refuto's scripts: the clock in the page's main world, and all measurements in an isolated world."""

import json
import secrets
import time
from functools import cache
from importlib.resources import files
from typing import Any

from playwright.async_api import CDPSession, Error

from refuto.evidence.browser.runtime.page_event_log import ORIGIN

_API_IDENTIFIER = f"_{secrets.token_hex(12)}"
BLANK_URL = f"{ORIGIN}/{secrets.token_hex(8)}"
"""A blank page on the app's origin. With a query string, it is the idle page that a tab shows between runs."""
_MAIN_WORLD_SCRIPTS = ("animations", "clock", "advance_time", "page_reset")
_ISOLATED_WORLD_SCRIPTS = (
    "dom_tree",
    "animations",
    "animation_pause",
    "matches",
    "visibility",
    "page_snapshot",
    "manual_input",
)
_NAVIGATION_ERROR_MARKERS = (
    "context was destroyed",
    "Cannot find context",
    "navigated or closed",
    "Promise was collected",
    "No frame for",
)


class DocumentReplacedError(Exception):
    """The document was replaced during an evaluation. The caller should retry."""


def build_init_scripts(injected_script: str) -> list[dict[str, str]]:
    """Return the scripts that run in the top frame before the page's own scripts.

    The API is declared with `const`, so it is not a property of `window` that the page could enumerate.
    """
    main_source, isolated_source = (
        f"const {_API_IDENTIFIER} = window === top && {_bundle_scripts(*names)}"
        for names in (_MAIN_WORLD_SCRIPTS, _ISOLATED_WORLD_SCRIPTS)
    )
    isolated_source = f"function newMatcher() {{ return {injected_script} }}\n{isolated_source}"
    return [{"source": main_source}, {"source": isolated_source, "worldName": _API_IDENTIFIER}]


@cache
def _bundle_scripts(*names: str) -> str:
    """Return an expression that runs the named scripts in one scope and evaluates to their `api` object."""
    body = "\n".join(
        (files("refuto.evidence.browser") / "scripts" / f"{name}.js").read_text(encoding="utf-8") for name in names
    )
    return f'(() => {{ const BLANK_URL = "{BLANK_URL}", api = {{}};\n{body}\nreturn api; }})()'


class ScriptEvaluator:
    """Calls the scripts' `api` functions in the current document of one tab."""

    def __init__(self, session: CDPSession, frame_id: str) -> None:
        self.last_response_time = time.monotonic()
        """The monotonic time of the page's last response."""
        self._session = session
        self._frame_id = frame_id
        self._context_id: int | None = None
        self._init_script_id: str | None = None

    def invalidate_context(self) -> None:
        """Discard the isolated world's context id after the document was replaced."""
        self._context_id = None

    async def call_isolated(self, function: str, *arguments: object) -> Any:
        """Call `api[function]` in the isolated world, and return its JSON result."""
        if self._context_id is None:
            world = await self._send_command(
                "Page.createIsolatedWorld", frameId=self._frame_id, worldName=_API_IDENTIFIER
            )
            self._context_id = world["executionContextId"]
        return await self._evaluate(_format_call(function, arguments), contextId=self._context_id, userGesture=True)

    async def call_clock(self, function: str, *arguments: object) -> Any:
        """Call `api[function]` in the main world, and return its JSON result."""
        return await self._evaluate(_format_call(function, arguments))

    async def set_initial_state(self, epoch_ms: float, seed: int) -> None:
        """Set the time and the random seed that the next document starts with."""
        source = f"if ({_API_IDENTIFIER}) {_format_call('initializeClock', (epoch_ms, seed))}"
        reply = await self._send_command("Page.addScriptToEvaluateOnNewDocument", source=source)
        previous_id, self._init_script_id = self._init_script_id, reply["identifier"]
        if previous_id:
            await self._send_command("Page.removeScriptToEvaluateOnNewDocument", identifier=previous_id)

    async def _evaluate(self, expression: str, **options: object) -> Any:
        reply = await self._send_command(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True, **options
        )
        if failure := reply.get("exceptionDetails"):
            # A script throws when the elements that it refers to were removed with their document.
            self.invalidate_context()
            raise DocumentReplacedError(failure.get("exception", {}).get("description", ""))
        return reply["result"].get("value")

    async def _send_command(self, method: str, **parameters: object) -> dict[str, Any]:
        try:
            reply: dict[str, Any] = await self._session.send(method, parameters)
        except Error as error:
            if not any(marker in error.message for marker in _NAVIGATION_ERROR_MARKERS):
                raise
            self.invalidate_context()
            raise DocumentReplacedError(error.message) from None
        self.last_response_time = time.monotonic()
        return reply


def _format_call(function: str, arguments: tuple[object, ...]) -> str:
    return f"{_API_IDENTIFIER}.{function}(...{json.dumps(arguments)})"
