"""The refute stage: the refuter model reviews the credit that remains after the probes."""

from typing import TypedDict

from langgraph.runtime import Runtime

from refuto.grading.conversation import GraderConfig
from refuto.grading.subject import ProbeResult
from refuto.judge.conversation_task import ConversationTask, run_conversation_tasks
from refuto.judge.state import PipelineContext, PipelineState, PipelineUpdate, RefuterTasks, get_active_criteria
from refuto.refuter.model_refuter import RefutationTarget, create_refuter_conversation


class RefuterNodeInput(TypedDict):
    """The argument of one `Send` to `run_refuter`."""

    refuter_tasks: RefuterTasks


async def create_refuters(state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
    """Create a conversation for each grading input that covers criteria with credit."""
    subject = runtime.context.subject
    model = subject.context.job.options.refuter
    assert model, "The router selects this node only if the job has a refuter model."
    subject.context.report_progress("refuting")
    targets = {
        criterion_id: RefutationTarget(
            active.criterion, active.representative_ruling, active.probe_result or ProbeResult()
        )
        for criterion_id, active in get_active_criteria(state["criteria"]).items()
        if active.credit
    }
    grader = GraderConfig("refuter", model)
    tasks = [
        ConversationTask(create_refuter_conversation(runtime.context.run_context, grader, grading_input, targets))
        for grading_input in subject.build_grading_inputs("refuter", [target.criterion for target in targets.values()])
    ]
    return {"refuter_tasks": dict(enumerate(tasks))}


async def run_refuter(state: RefuterNodeInput, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
    """Request reviews, or amendments to the reviews that failed the audit."""
    call_log = runtime.context.run_context.call_log
    return {"refuter_tasks": await run_conversation_tasks(state["refuter_tasks"], "refute", call_log)}
