"""The collect stage: gathers evidence and creates the state of each criterion."""

from dataclasses import replace
from typing import Any

from langgraph.runtime import Runtime

from refuto.errors import EVIDENCE_MISSING, JudgingError
from refuto.grading.subject import Subject
from refuto.judge.criterion_state import CriterionState, restore_criterion_state
from refuto.judge.state import PipelineContext, PipelineState, PipelineUpdate
from refuto.schema.error_info import describe_error
from refuto.schema.run import Run


async def collect_evidence(state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
    """Collect the subject's evidence, or restore the criteria from `parent_run`."""
    subject = runtime.context.subject
    if parent_run := state["parent_run"]:
        return await _restore_from_parent(parent_run, subject)
    subject.context.report_progress("collecting evidence")
    collection = await subject.collect_evidence()
    criteria = {criterion.id: CriterionState(criterion, subject.scale) for criterion in collection.criteria}
    for ruling in collection.rulings:
        current = criteria[ruling.criterion]
        criteria[ruling.criterion] = replace(current, rulings=(*current.rulings, ruling))
    for criterion_id, error in collection.errors.items():
        criteria[criterion_id] = criteria[criterion_id].record_error("collect", describe_error(error))
    if (selected_ids := state["selected_criterion_ids"]) is not None:
        criteria = {criterion_id: criteria[criterion_id] for criterion_id in criteria if criterion_id in selected_ids}
    return {"criteria": criteria, "facts": collection.facts}


async def _restore_from_parent(parent_run: Run, subject: Subject[Any]) -> PipelineUpdate:
    has_gaps = any(result.failed_stage in ("collect", "probe") for result in parent_run.criteria)
    if has_gaps or (parent_run.error and not parent_run.rubric):
        raise JudgingError(f"Run {parent_run.id} did not collect all evidence.", error_code=EVIDENCE_MISSING)
    results = await subject.prepare_rejudge(parent_run.criteria)
    criteria = {
        criterion.id: restore_criterion_state(result, criterion, subject.scale)
        for criterion, result in zip(parent_run.rubric, results, strict=True)
    }
    return {"criteria": criteria, "facts": parent_run.facts}
