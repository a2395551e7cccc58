"""The state that the pipeline's nodes update, and the run-wide dependencies that they read."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict, TypeVar

from pydantic import JsonValue

from refuto.attribution.attribution_context import CauseAnalysis
from refuto.attribution.solvability_probe import StubProbeState
from refuto.attribution.trajectory_analysis import TrajectoryAnalysis
from refuto.grading.conversation import RunContext
from refuto.grading.subject import ResponseStub, Subject
from refuto.judge.conversation_task import ConversationTask, TaskKey
from refuto.judge.criterion_state import CriterionState
from refuto.judge.judge_conversation import JudgeConversation
from refuto.refuter.model_refuter import RefuterConversation
from refuto.schema.error_info import ErrorInfo
from refuto.schema.evidence import EvidenceStore
from refuto.schema.run import Attribution, Run, Scores
from refuto.schema.verdicts import CriterionResult

KeyT = TypeVar("KeyT")
ValueT = TypeVar("ValueT")

JudgeTasks = Mapping[TaskKey, ConversationTask[JudgeConversation]]
RefuterTasks = Mapping[TaskKey, ConversationTask[RefuterConversation]]


@dataclass(frozen=True)
class PipelineContext:
    """LangGraph's runtime context: the dependencies of one run."""

    run_context: RunContext
    read_blob: Callable[[str], bytes]
    """Returns the archived content that has a given hash."""
    open_stubbed_context: Callable[[EvidenceStore, Sequence[ResponseStub]], AbstractAsyncContextManager[RunContext]]
    """Opens the same job on a new copy of the submission, with a given evidence store and stubs."""

    @property
    def subject(self) -> Subject[Any]:
        return self.run_context.subject


def merge_by_key(current: Mapping[KeyT, ValueT], update: Mapping[KeyT, ValueT]) -> Mapping[KeyT, ValueT]:
    """Reducer that replaces the updated entries. Keys keep their first position, whatever the order of updates."""
    return {**current, **update}


class PipelineState(TypedDict):
    """The state of one run. Nodes never mutate it.

    It refers to live objects such as the browser, so the graph has no checkpointer. A restarted job gets its
    completed model replies from the reply cache instead.
    """

    parent_run: Run | None
    """Input: the run whose evidence is reused. None to collect evidence."""
    selected_criterion_ids: Sequence[str] | None
    """Input: the criteria to judge. None for all."""
    criteria: Annotated[Mapping[str, CriterionState], merge_by_key]
    """By criterion id, in rubric order."""
    facts: Mapping[str, JsonValue]
    judge_tasks: Annotated[JudgeTasks, merge_by_key]
    """In creation order, which determines the order of rulings and the precedence of errors."""
    refuter_tasks: Annotated[RefuterTasks, merge_by_key]
    results: Sequence[CriterionResult]
    scores: Scores | None
    """None if any criterion has an error."""
    exception: Exception | None
    """The exception that aborted the run."""
    trajectory_analysis: TrajectoryAnalysis | None
    startup_analysis: CauseAnalysis | None
    """Set if the baseline or the sandbox prevented the app from starting."""
    stub_probe: StubProbeState | None
    attribution: Attribution | None
    attribution_error: ErrorInfo | None


class PipelineUpdate(TypedDict, total=False):
    """The keys of `PipelineState` that a node changes."""

    criteria: Mapping[str, CriterionState]
    facts: Mapping[str, JsonValue]
    judge_tasks: JudgeTasks
    refuter_tasks: RefuterTasks
    results: Sequence[CriterionResult]
    scores: Scores | None
    exception: Exception | None
    trajectory_analysis: TrajectoryAnalysis | None
    startup_analysis: CauseAnalysis | None
    stub_probe: StubProbeState | None
    attribution: Attribution | None
    attribution_error: ErrorInfo | None


def create_initial_state(
    parent_run: Run | None = None, selected_criterion_ids: Sequence[str] | None = None
) -> PipelineState:
    return PipelineState(
        parent_run=parent_run,
        selected_criterion_ids=selected_criterion_ids,
        criteria={},
        facts={},
        judge_tasks={},
        refuter_tasks={},
        results=(),
        scores=None,
        exception=None,
        trajectory_analysis=None,
        startup_analysis=None,
        stub_probe=None,
        attribution=None,
        attribution_error=None,
    )


def get_active_criteria(criteria: Mapping[str, CriterionState]) -> dict[str, CriterionState]:
    """Return the criteria that have no error. Later stages skip the others."""
    return {criterion_id: state for criterion_id, state in criteria.items() if state.error is None}
