"""The aggregate stage: converts the criterion states to results and scores."""

from typing import Any

from langgraph.runtime import Runtime

from refuto.grading.subject import Subject
from refuto.judge.criterion_state import CriterionState
from refuto.judge.state import PipelineContext, PipelineState, PipelineUpdate
from refuto.schema.error_info import ErrorInfo
from refuto.schema.verdicts import CriterionResult, PipelineStage


async def aggregate_results(state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
    """Build each criterion's result, and the scores if no criterion has an error."""
    subject = runtime.context.subject
    results = [criterion.build_result(subject) for criterion in state["criteria"].values()]
    has_error = any(criterion.error for criterion in state["criteria"].values())
    return {"results": results, "scores": None if has_error else subject.calculate_scores(results, state["facts"])}


def build_partial_results(state: PipelineState, subject: Subject[Any], error: ErrorInfo) -> list[CriterionResult]:
    """Build the results of an aborted run: no verdicts, but the rulings and probe results that a rejudge reuses."""
    return [
        criterion.record_error(_get_incomplete_stage(criterion), error).build_result(subject)
        for criterion in state["criteria"].values()
    ]


def _get_incomplete_stage(criterion: CriterionState) -> PipelineStage:
    # "probe" makes a rejudge collect again, so that it cannot treat unprobed credit as probed.
    if criterion.needs_probing:
        return "probe"
    return "refute" if criterion.rulings else "judge"
