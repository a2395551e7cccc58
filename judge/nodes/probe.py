"""The probe stage: tests each credited ruling by execution, without a model."""

import asyncio
from dataclasses import replace
from typing import Any

from langgraph.runtime import Runtime

from refuto.errors import JudgingError
from refuto.grading.subject import Subject
from refuto.judge.criterion_state import CriterionState
from refuto.judge.state import PipelineContext, PipelineState, PipelineUpdate, get_active_criteria
from refuto.schema.error_info import describe_error


def list_criteria_to_probe(state: PipelineState) -> list[CriterionState]:
    return [active for active in get_active_criteria(state["criteria"]).values() if active.needs_probing]


async def run_probes(state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
    """Probe the criteria concurrently.

    An exception other than `JudgingError` is returned in `exception` instead of raised, so that the other criteria's
    probe results are archived and a rejudge can reuse them.
    """
    subject = runtime.context.subject
    subject.context.report_progress("probing")
    outcomes = await asyncio.gather(*(_probe_criterion(subject, target) for target in list_criteria_to_probe(state)))
    return {
        "criteria": {outcome.criterion.id: outcome for outcome in outcomes if isinstance(outcome, CriterionState)},
        "exception": next((outcome for outcome in outcomes if isinstance(outcome, Exception)), None),
    }


async def _probe_criterion(subject: Subject[Any], target: CriterionState) -> CriterionState | Exception:
    try:
        probe_result = await subject.probe_criterion(target.criterion, target.representative_ruling)
        return replace(target, probe_result=probe_result)
    except JudgingError as error:
        return target.record_error("probe", describe_error(error))
    except Exception as error:
        return error
