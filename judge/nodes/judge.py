"""The judge stage: each sample of each judge model rules on the criteria that code did not decide."""

from typing import TypedDict

from langgraph.runtime import Runtime

from refuto.errors import InputError
from refuto.grading.conversation import GraderConfig
from refuto.judge.conversation_task import ConversationTask, run_conversation_tasks
from refuto.judge.judge_conversation import create_judge_conversation
from refuto.judge.state import JudgeTasks, PipelineContext, PipelineState, PipelineUpdate, get_active_criteria
from refuto.schema.task import Criterion


class JudgeNodeInput(TypedDict):
    """The argument of one `Send` to `run_judge`."""

    judge_tasks: JudgeTasks


def list_criteria_to_judge(state: PipelineState) -> list[Criterion]:
    return [active.criterion for active in get_active_criteria(state["criteria"]).values() if not active.rulings]


async def create_judges(state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
    """Create a conversation for each grading input, model and sample.

    Raises:
        InputError: The job has no judge model.
    """
    subject = runtime.context.subject
    options = subject.context.job.options
    if not options.models:
        raise InputError("This task needs a judge model. Name one with --model PROVIDER:NAME.")
    subject.context.report_progress("judging")
    sample_count = options.samples or subject.default_sample_count
    # A repeated model continues its sample indexes, so that no two graders share a reply cache key.
    identities = [
        (model.name, model.base_url, model.temperature, model.effort, model.provider) for model in options.models
    ]
    graders = [
        GraderConfig(
            "judge", model, identities[:model_index].count(identities[model_index]) * sample_count + sample_index
        )
        for model_index, model in enumerate(options.models)
        for sample_index in range(sample_count)
    ]
    tasks = [
        ConversationTask(create_judge_conversation(runtime.context.run_context, grader, grading_input))
        for grading_input in subject.build_grading_inputs("judge", list_criteria_to_judge(state))
        for grader in graders
    ]
    return {"judge_tasks": dict(enumerate(tasks))}


async def run_judge(state: JudgeNodeInput, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
    """Request rulings, or amendments to the rulings that failed the audit."""
    call_log = runtime.context.run_context.call_log
    return {"judge_tasks": await run_conversation_tasks(state["judge_tasks"], "judge", call_log)}
