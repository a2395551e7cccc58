"""The conditional edges of the pipeline graph. They skip stages that have no work, since each superstep costs CPU.

The functions are coroutines because LangGraph runs a synchronous one in a thread.
"""

import math
from collections.abc import Mapping
from typing import Any

from langgraph.graph import END
from langgraph.runtime import Runtime
from langgraph.types import Send

from refuto.attribution.score_attribution import needs_attribution
from refuto.judge.conversation_task import ConversationTask, TaskKey
from refuto.judge.nodes.attribute import create_attribution_context
from refuto.judge.nodes.judge import list_criteria_to_judge
from refuto.judge.nodes.probe import list_criteria_to_probe
from refuto.judge.state import PipelineContext, PipelineState, get_active_criteria

MAX_SENDS = 32
"""The limit on `Send`s in one superstep. Further conversations share a `Send`, and still run concurrently.

A `Send` costs about a third of the CPU of a model call, and more as their number grows. An AskStream run has a
conversation for each of thousands of asks.
"""


async def route_after_collection(state: PipelineState) -> str:
    return "create_judges" if list_criteria_to_judge(state) else "audit_rulings"


async def route_to_judges(state: PipelineState) -> list[Send] | str:
    return _create_sends("run_judge", "judge_tasks", state["judge_tasks"]) or "audit_rulings"


async def route_after_ruling_audit(state: PipelineState, runtime: Runtime[PipelineContext]) -> list[Send] | str:
    """Retry the judges that failed the audit, or continue with the first stage that has work."""
    if retries := _create_sends("run_judge", "judge_tasks", state["judge_tasks"]):
        return retries
    return "run_probes" if list_criteria_to_probe(state) else _route_to_refutation(state, runtime.context)


async def route_after_probes(state: PipelineState, runtime: Runtime[PipelineContext]) -> str:
    return END if state["exception"] else _route_to_refutation(state, runtime.context)


async def route_to_refuters(state: PipelineState) -> list[Send] | str:
    return _create_sends("run_refuter", "refuter_tasks", state["refuter_tasks"]) or "audit_findings"


async def route_after_finding_audit(state: PipelineState) -> list[Send] | str:
    """Retry the refuters that failed the audit, or aggregate."""
    return _create_sends("run_refuter", "refuter_tasks", state["refuter_tasks"]) or "aggregate_results"


async def route_after_aggregation(state: PipelineState, runtime: Runtime[PipelineContext]) -> str:
    return "start_attribution" if needs_attribution(create_attribution_context(state, runtime.context)) else END


async def route_to_stub_selection(state: PipelineState) -> str:
    if state["attribution_error"]:
        return END
    return "select_stubs" if state["stub_probe"] and state["stub_probe"].can_continue else "finish_attribution"


async def route_after_stub_selection(state: PipelineState) -> str:
    if state["attribution_error"]:
        return END
    has_round = state["stub_probe"] and state["stub_probe"].planned_criterion_ids
    return "rejudge_with_stubs" if has_round else "finish_attribution"


def _route_to_refutation(state: PipelineState, context: PipelineContext) -> str:
    active_criteria = get_active_criteria(state["criteria"]).values()
    if context.subject.context.job.options.refuter and any(criterion.credit for criterion in active_criteria):
        return "create_refuters"
    return "audit_findings" if any(criterion.probe_findings for criterion in active_criteria) else "aggregate_results"


def _create_sends(node_name: str, state_key: str, tasks: Mapping[TaskKey, ConversationTask[Any]]) -> list[Send]:
    """Create a `Send` for each pending task, or for each batch of tasks if there are more than `MAX_SENDS`."""
    pending = [(key, task) for key, task in tasks.items() if task.is_pending]
    batch_size = max(1, math.ceil(len(pending) / MAX_SENDS))
    return [
        Send(node_name, {state_key: dict(pending[start : start + batch_size])})
        for start in range(0, len(pending), batch_size)
    ]
