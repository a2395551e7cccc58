"""Resolves a target to elements with Playwright's locator semantics."""

from typing import Any, Literal

from playwright.async_api import Locator, Page
from pydantic import Field

from refuto.evidence.browser.runtime.execution_types import StepFailedError
from refuto.evidence.browser.runtime.reusable_tab import BrowserTab
from refuto.schema.base_models import FrozenModel
from refuto.schema.witness import Target

LocatorCall = tuple[str, tuple[Any, ...], dict[str, Any]]
"""The name, positional arguments and keyword arguments of a Playwright locator method."""
ElementOperation = Literal["fill", "focusNode", "selectOption"]
_OPERATION_ERROR_MESSAGES = {
    "error:notconnected": "the target has gone",
    "error:optionsnotfound": "the option has gone",
    "error:optionnotenabled": "the option is disabled",
}


class ElementMatch(FrozenModel):
    """An element that a target matched. The fields after `displayed` are populated only with `detailed=True`."""

    index: int
    displayed: bool
    """Whether the element is laid out, which is the definition of "visible" in a plain Playwright script."""
    kind: str = ""
    """An input's type, or else the role or tag."""
    texts: list[str] = Field(default_factory=list)
    """The laid-out text, `textContent` and `innerText`. For a form field, `values` in reverse order."""
    values: list[str] = Field(default_factory=list)
    """The value and, for a select, the labels of the selected options."""
    options: list[tuple[str, str]] | None = None
    """A native select's labels and values."""
    checked: bool | None = None
    disabled: bool = False
    readonly: bool = False
    is_fillable: bool = False
    """Whether the element is of a kind that `fill` accepts."""
    invalid: bool = False
    style: str | None = None
    has_surface: bool = False
    """Whether the element, or a label or wrapper that represents it, is laid out."""
    is_control: bool = True
    """False for a label, whose details are those of its control."""
    is_tab_stop: bool = True


def build_locator_calls(target: Target) -> list[LocatorCall]:
    """Return the chain of method calls that builds the locator of `target`."""
    chain = build_locator_calls(target.within) if target.within else []
    exact = {"exact": True} if target.exact else {}
    if target.role:
        name = {} if target.element_name is None else {"name": target.element_name, **exact}
        chain.append(("get_by_role", (target.role,), name))
    elif target.css:
        chain.append(("locator", (f"css={target.css}",), {}))
    else:
        key = next(key for key in ("label", "placeholder", "text") if getattr(target, key))
        chain.append((f"get_by_{key}", (getattr(target, key),), exact))
    if target.has_text:
        chain.append(("filter", (), {"has_text": target.has_text}))
    if target.nth is not None:
        chain.append(("nth", (target.nth,), {}))
    return chain


def build_locator(page: Page, target: Target) -> Locator:
    locator: Any = page
    for method, arguments, options in build_locator_calls(target):
        locator = getattr(locator, method)(*arguments, **options)
    return locator  # type: ignore[no-any-return]


async def find_matches(
    tab: BrowserTab, target: Target, *, detailed: bool = True, style: str | None = None
) -> list[ElementMatch]:
    """Return the elements that match `target`. Later calls to the isolated world refer to them by index."""
    matches = await tab.matcher.find_matches(tab.evaluator, build_locator(tab.page, target), detailed, style)
    if isinstance(matches, str):
        raise StepFailedError("witness", matches.splitlines()[0])
    return [ElementMatch.model_validate(match) for match in matches]


def create_exact_target(target: Target) -> Target | None:
    """Return `target` with `exact` set, or None if that does not change what it matches."""
    has_text = target.element_name or target.label or target.placeholder or target.text
    return target.model_copy(update={"exact": True}) if has_text and not target.exact and target.nth is None else None


async def apply_element_operation(
    tab: BrowserTab, target: Target, operation: ElementOperation, argument: object = None
) -> bool:
    """Apply `operation` to the only match of `target`, and return whether the text must still be typed."""
    locator = build_locator(tab.page, target)
    outcome: str = await tab.matcher.apply_operation(tab.evaluator, locator, operation, argument)
    if outcome.startswith("error:"):
        raise StepFailedError("action", _OPERATION_ERROR_MESSAGES.get(outcome, outcome.removeprefix("error:")))
    return outcome == "needsinput"
