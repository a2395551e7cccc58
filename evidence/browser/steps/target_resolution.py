"""Selects the element on which an action operates, among those that its target matches."""

from collections.abc import Callable, Mapping

from refuto.evidence.browser.runtime.execution_types import StepFailedError
from refuto.evidence.browser.runtime.reusable_tab import BrowserTab
from refuto.evidence.browser.steps.element_locator import ElementMatch, create_exact_target, find_matches
from refuto.schema.witness_steps import Target

_ACTION_PREDICATES: Mapping[str, Callable[[ElementMatch], bool]] = {
    **dict.fromkeys(("check", "uncheck"), lambda match: match.checked is not None),
    "fill": lambda match: match.is_fillable,
    "select": lambda match: match.kind in ("select", "combobox", "listbox", "button") or match.is_fillable,
    "upload": lambda match: match.kind == "file",
}
"""By step kind, whether an element is of a kind that takes the action. Any element takes the other actions."""


async def resolve_target(tab: BrowserTab, target: Target, step_kind: str) -> tuple[Target, ElementMatch]:
    """Return a target that matches only the element that a step of `step_kind` operates on, and that element.

    Among several matches, it prefers those that take the action, then displayed ones, then exact ones.

    Raises:
        StepFailedError: No element matches, or several match equally well.
    """

    def rank_match(match: ElementMatch) -> tuple[bool, bool]:
        return step_kind not in _ACTION_PREDICATES or _ACTION_PREDICATES[step_kind](match), match.has_surface

    matches = await find_matches(tab, target)
    if len(matches) > 1:
        best_rank = max(map(rank_match, matches))
        candidates = [match for match in matches if rank_match(match) == best_rank]
        if len(candidates) > 1 and (exact_target := create_exact_target(target)):
            exact_matches = [match for match in await find_matches(tab, exact_target) if rank_match(match) == best_rank]
            target, candidates = (exact_target, exact_matches) if exact_matches else (target, candidates)
        if len(candidates) > 1:
            texts = ", ".join(repr(match.texts[0][:40]) for match in candidates[:5])
            raise StepFailedError("ambiguous", f"{len(candidates)} elements match, and an action needs one: {texts}")
        target = target.model_copy(update={"nth": candidates[0].index})
        matches = await find_matches(tab, target)  # Later calls to the isolated world refer to the first match.
    if not matches:
        raise StepFailedError("action", "nothing matches the target")
    return target, matches[0]
