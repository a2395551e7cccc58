"""The interface through which web apps, files and asks are judged. No graph node depends on the subject's type."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel, JsonValue

from refuto.errors import JudgingError
from refuto.models.client import ModelClient
from refuto.models.cost_estimate import PlannedCalls
from refuto.models.prompt_templates import Prompt
from refuto.schema.evidence import Evidence, EvidenceStore
from refuto.schema.grading_scales import GradingScale
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.run import Job, Scores
from refuto.schema.task import Criterion, Task
from refuto.schema.verdicts import CriterionResult, Finding, Ruling
from refuto.settings import Settings
from refuto.utilities.resource_registry import ResourceRegistry

GraderRole = Literal["judge", "refuter"]
TaskT = TypeVar("TaskT", bound=Task)


@dataclass(frozen=True)
class ResponseStub:
    """A stub response for a URL that the judged app cannot reach. Only attribution creates stubs."""

    url: str
    """The URL to match. The query string of a request is ignored."""
    media_type: str
    body: bytes


@dataclass(frozen=True)
class SubjectContext:
    """The inputs and dependencies of a subject during one run."""

    job: Job
    task_directory: Path
    """The task's files, restored from the archive and shared between runs. Read only."""
    submission_directory: Path
    """The submission's files, restored from the archive for this run."""
    evidence_store: EvidenceStore
    """Receives collected evidence. If `job.live` is false, it already contains the parent run's evidence."""
    settings: Settings
    resources: ResourceRegistry
    """Resources that are shared between runs."""
    report_progress: Callable[[str], None]
    """Reports a progress message to the user. The message must not contain criterion text or submitted text."""
    stubs: Sequence[ResponseStub] = ()
    model_client: ModelClient | None = None
    """For the model calls that evidence collection needs."""
    call_log: ModelCallLog = field(default_factory=ModelCallLog)
    parent_evidence: Sequence[Evidence] = ()
    """The evidence of the run that the job rejudges. Its content is in `evidence_store` only if the job is not live."""


@dataclass(frozen=True)
class CollectionResult:
    """The result of `Subject.collect_evidence`. The evidence itself is added to the evidence store."""

    criteria: Sequence[Criterion]
    rulings: Sequence[Ruling] = ()
    """Rulings that need no model, such as those from an author's witness, a failed build or a missing file."""
    errors: Mapping[str, JudgingError] = field(default_factory=dict)
    """By criterion id, the error that prevented evidence collection. These errors are not the submission's fault."""
    facts: Mapping[str, JsonValue] = field(default_factory=dict)
    """Archived with the run, and passed to `Subject.calculate_scores`."""


@dataclass(frozen=True)
class GradingInput:
    """The input of one grading conversation. The graph adds the criteria's text, the scale and the reply format."""

    criteria: Sequence[Criterion]
    instructions: Prompt
    """The subject's part of the system prompt. Must not contain submitted text."""
    background: str
    """The request and any other text from the task's author. Must not contain submitted text."""
    evidence: Sequence[Evidence]
    """Sent in this order, each wrapped as untrusted data. The refuter also receives what rulings and leads cite."""
    required_evidence: Sequence[Evidence] = ()
    """The items of `evidence` that the model is shown before it decides, even if they take several prompts."""
    shared_evidence: Sequence[Evidence] = ()
    """Evidence that is the same in other conversations. Unless small, it precedes `background` so that it is cached."""


@dataclass(frozen=True)
class ProbeResult:
    """The findings and log lines of the probes for one criterion."""

    findings: Sequence[Finding] = ()
    log_lines: Sequence[str] = ()
    """One line for each probe that ran, for the report and the refuter model."""


@dataclass(frozen=True)
class FindingKind:
    """A kind of finding that the refuter model can report. Every subject also has the kind `injection`."""

    meaning: str
    grades: tuple[str, ...] = ()
    """The grades to which the finding can lower a criterion. If empty, any grade is allowed."""


class Subject(ABC, Generic[TaskT]):
    """Collects evidence, runs probes and calculates scores for one submission.

    If the job is not live, `prepare_rejudge` is called instead of `collect_evidence`, and `probe_criterion` only for
    criteria that were not probed in the parent run. The other results come from that run. No other method may
    therefore depend on state that `collect_evidence` sets.
    """

    task_type: ClassVar[type[Task]]
    scale: ClassVar[GradingScale]
    finding_kinds: ClassVar[Mapping[str, FindingKind]]
    primary_metric: ClassVar[str]
    """The key of the score that run lists display and sort by."""
    default_sample_count: ClassVar[int] = 1
    """The number of samples from each judge model, unless `JudgingOptions.samples` is set."""
    request_type: ClassVar[type[BaseModel] | None] = None
    """The schema of the requests that a model can make before it decides. It must be flat, with no optional field."""
    max_rounds: ClassVar[Mapping[GraderRole, int]] = {"judge": 1, "refuter": 1}
    """The maximum number of replies in one conversation, by role. The model must decide in the last reply."""
    supports_stubs: ClassVar[bool] = False
    """Whether attribution can rejudge the submission with `SubjectContext.stubs`."""

    def __init__(self, task: TaskT, context: SubjectContext) -> None:
        self.task = task
        self.context = context
        self.evidence_store = context.evidence_store

    @abstractmethod
    async def collect_evidence(self) -> CollectionResult:
        """Add the evidence to `evidence_store`, and rule on the criteria that need no model."""

    async def prepare_rejudge(self, parent_results: Sequence[CriterionResult]) -> Sequence[CriterionResult]:
        """Prepare to judge archived evidence, and return `parent_results`, whose results from code are then reused.

        A returned result whose `failed_stage` is `collect` stays unscored, with its error. If this or a later method
        raises an error with the code `EVIDENCE_MISSING`, the job starts again and collects all evidence.
        """
        return parent_results

    @abstractmethod
    def build_grading_inputs(self, role: GraderRole, criteria: Sequence[Criterion]) -> Sequence[GradingInput]:
        """Partition `criteria` into conversations. A criterion omitted for the refuter is not sent to its model."""

    async def handle_requests(self, role: GraderRole, requests: Sequence[BaseModel]) -> Sequence[Evidence]:
        """Execute a model's `requests` and return the evidence to send. A failed request yields an explanatory note."""
        return ()

    def can_request(self, evidence: Evidence) -> bool:
        """Return whether a model can request `evidence`. A prompt that is too long omits only such evidence."""
        return False

    def requires_image(self, criterion: Criterion, cited_evidence: Sequence[Evidence]) -> bool:
        """Return whether a ruling that cites `cited_evidence` is unfounded if its author saw no image."""
        return False

    async def probe_criterion(self, criterion: Criterion, ruling: Ruling) -> ProbeResult:
        """Run the probes that try to refute the credit in `ruling`. Probes do not call a model."""
        return ProbeResult()

    def has_blocked_requests(self, criterion_id: str) -> bool:
        """Return whether the evidence for `criterion_id` records a blocked or unreachable request."""
        return False

    async def can_reproduce(self, criterion_id: str, trace: Evidence) -> bool:
        """Return whether the actions in `trace`, from another run, succeed here with no screenshot left to judge."""
        return False

    @classmethod
    def estimate_calls(cls, task: TaskT) -> Mapping[GraderRole, PlannedCalls]:
        """Return the typical calls of one sample of one model for a submission to `task`, for a cost estimate."""
        return {}

    @classmethod
    @abstractmethod
    def calculate_scores(cls, results: Sequence[CriterionResult], facts: Mapping[str, JsonValue]) -> Scores:
        """Calculate the run's scores. Also called for archived runs, with reviewers' decisions applied to `results`."""
