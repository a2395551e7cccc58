"""Resolves an action's target to one element, waits until it accepts input, and checks that a user could use it."""

from collections.abc import Awaitable, Callable

from refuto.evidence.browser.runtime.execution_types import StepFailedError, StepResult
from refuto.evidence.browser.steps.element_locator import ElementMatch, ElementOperation, apply_element_operation
from refuto.evidence.browser.steps.execution_context import ExecutionContext
from refuto.evidence.browser.steps.target_resolution import resolve_target
from refuto.evidence.browser.visibility.visibility_checker import FADING
from refuto.schema.base_models import FrozenModel
from refuto.schema.witness_steps import PointTarget, Target


class _HitTest(FrozenModel):
    """The pointer position for a target, as returned by `runHitTest` in `matches.js`."""

    point: tuple[float, float] | None
    obstacle: str | None
    """The element that a click at `point` would hit instead of the target."""
    is_under_overlay: bool
    """Whether the obstacle is a fixed overlay, which may close when the pointer leaves it."""
    is_moving: bool


class ActionabilityChecker:
    """Checks the targets of one step, and records usability failures in `step_result`."""

    def __init__(self, context: ExecutionContext, step_result: StepResult) -> None:
        self.timeout_ms = 2 * context.timeout_ms
        self._context = context
        self._tab = context.tab
        self._step_result = step_result
        self.resolved_target: Target | None = None
        """A target that matches only the element that `find_unique_match` returned last."""

    async def find_unique_match(self, target: Target) -> ElementMatch:
        """Return the match of `target` that the step operates on, or raise `StepFailedError`."""
        step = self._step_result.step
        self.resolved_target, match = await resolve_target(self._tab, target, step.kind if step else "")
        return match

    async def wait_until_actionable(
        self, target: Target, *, enabled: bool = True, editable: bool = False, check_visibility: bool = True
    ) -> ElementMatch:
        """Wait until the target is ready for input."""

        async def get_actionable_match() -> ElementMatch:
            match = await self.find_unique_match(target)
            if not match.has_surface and not (match.kind == "file" and match.is_control):
                await self._move_pointer(await self._run_hit_test(target))
                raise StepFailedError("action", "the target is not displayed")
            if editable and not match.is_fillable:
                raise StepFailedError("action", f"the target is a {match.kind}, not a text field or slider")
            # To prevent autofill, a field may be read-only until it is focused.
            if editable and match.readonly and await self._tab.evaluator.call_isolated("focusMatch", 0):
                match = await self.find_unique_match(target)
            if (enabled and match.disabled) or (editable and match.readonly):
                raise StepFailedError("action", f"the target is {'disabled' if match.disabled else 'read-only'}")
            return match

        match = await self._context.clock.wait_until(get_actionable_match, self.timeout_ms)
        if check_visibility and self._context.options.visibility_mode == "pixels":
            await self._check_visible(target, editable)
        await self._context.clock.prepare_next_document()
        return match

    async def apply_operation(self, target: Target, operation: ElementOperation, argument: object = None) -> bool:
        """Retry `operation` until it succeeds, and return whether the text must still be typed."""

        async def apply_to_match() -> bool:
            if self.resolved_target is None:
                await self.find_unique_match(target)
            resolved_target, self.resolved_target = self.resolved_target, None  # A retry resolves `target` again.
            return await apply_element_operation(self._tab, resolved_target or target, operation, argument)

        return await self._context.clock.wait_until(apply_to_match, self.timeout_ms)

    async def get_actionable_point(self, target: Target, *, enabled: bool = True) -> tuple[float, float]:
        await self.wait_until_actionable(target, enabled=enabled)
        return await self.wait_for_click_point(target, is_resolved=True)

    async def wait_for_click_point(self, target: Target, *, is_resolved: bool = False) -> tuple[float, float]:
        """Wait for a point where a click hits `target`. With `is_resolved`, the first attempt reuses the last match."""

        async def get_unobstructed_point() -> tuple[float, float]:
            nonlocal is_resolved
            skip_lookup, is_resolved = is_resolved, False
            if not skip_lookup:
                await self.find_unique_match(target)
            hit_test = await self._run_hit_test(target)
            if hit_test.obstacle or self._context.options.real_time:
                await self._move_pointer(hit_test)
                hit_test = await self._run_hit_test(target)
            if hit_test.obstacle or hit_test.is_moving or hit_test.point is None:
                obstacle = hit_test.obstacle or "a moving thing"
                raise StepFailedError("action", f"a click on the target would land on {obstacle}")
            return hit_test.point

        try:
            return await self._context.clock.wait_until(get_unobstructed_point, 2 * self.timeout_ms)
        except StepFailedError:
            await self.find_unique_match(target)
            forced = await self._run_hit_test(target, force=True)
            if forced.obstacle or forced.point is None:
                raise
            return forced.point

    async def get_drop_point(self, target: Target) -> tuple[float, float]:
        """Return a point on `target`, even if another element covers it."""
        await self.wait_until_actionable(target, enabled=False, check_visibility=False)
        point = (await self._run_hit_test(target)).point or (await self._run_hit_test(target, force=True)).point
        if point is None:
            raise StepFailedError("action", "the place to drop on is outside the window")
        return point

    async def check_focusable(self, field: Target) -> None:
        """Record a usability failure if a user cannot focus a visible `field`. An overlay may forward the click."""

        async def assert_focusable() -> None:
            match = await self.find_unique_match(field)
            hit_test = await self._run_hit_test(field)
            call_isolated = self._tab.evaluator.call_isolated
            is_reachable = match.is_tab_stop and not hit_test.obstacle
            if not hit_test.point or is_reachable or await call_isolated("isFocused", 0):
                return
            await self._tab.page.mouse.click(*hit_test.point)
            if hit_test.obstacle and not await call_isolated("isFocused", 0):
                raise StepFailedError("expectation", f"a click on it lands on {hit_test.obstacle}")
            if not hit_test.obstacle and not await call_isolated("hasCaret"):
                raise StepFailedError("expectation", "neither a click nor the Tab key puts the caret in it")

        if self._context.options.visibility_mode == "pixels" and not self._step_result.usability_failure:
            await self._record_usability_failure(assert_focusable, "use")

    async def _check_visible(self, target: Target, editable: bool) -> None:
        """Record a usability failure if `target` is invisible even when hovered or, if `editable`, focused."""
        is_first_attempt = True

        async def assert_visible() -> None:
            nonlocal is_first_attempt
            skip_lookup, is_first_attempt = is_first_attempt, False
            if not skip_lookup:
                await self.find_unique_match(target)
            visibility = await self._context.visibility_checker.check_visibility(0, None, "use")
            if visibility is FADING:
                raise StepFailedError("expectation", visibility.reason)
            if visibility.level == "none":
                if not await self._context.scroll_with_wheel(0):
                    await self._move_pointer(await self._run_hit_test(target))
                if editable:
                    # The previous field's suggestions or date picker may cover this field until the focus moves.
                    await self._tab.evaluator.call_isolated("focusMatch", 0)
                raise StepFailedError("expectation", visibility.reason)

        await self._record_usability_failure(assert_visible, "see")

    async def _record_usability_failure(self, condition: Callable[[], Awaitable[None]], verb: str) -> None:
        try:
            await self._context.clock.wait_until(condition, self.timeout_ms)
        except StepFailedError as failure:
            if failure.fault != "expectation":
                raise
            self._step_result.usability_failure = f"a person cannot {verb} the control: {failure}"

    async def _run_hit_test(self, target: Target, *, force: bool = False) -> _HitTest:
        position = target.position.model_dump() if isinstance(target, PointTarget) and target.position else None
        return _HitTest.model_validate(await self._tab.evaluator.call_isolated("runHitTest", 0, position, force))

    async def _move_pointer(self, hit_test: _HitTest) -> None:
        if hit_test.point:
            await self._tab.page.mouse.move(*((-1, -1) if hit_test.is_under_overlay else hit_test.point))
