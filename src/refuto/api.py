"""Request and response models of the HTTP API, shared by the service and the client."""

import operator
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints, model_validator

from refuto.schema.base_models import FrozenModel, InputModel
from refuto.schema.evidence import Evidence
from refuto.schema.model_call_log import Usage
from refuto.schema.review import ReviewState
from refuto.schema.rollout import Rollout
from refuto.schema.run import Attribution, Redaction, Scores
from refuto.schema.task import Name
from refuto.schema.verdicts import CriterionResult

T = TypeVar("T")

UserRole = Literal["submitter", "reviewer", "admin"]
RunStatus = Literal["queued", "running", "done", "error", "cancelled"]
Labels = Annotated[dict[Name, Name], Field(max_length=32)]
NoteText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=4000, pattern=r"^[^\x00]*$")]
UtcDatetime = Annotated[datetime, AfterValidator(lambda value: value if value.tzinfo else value.replace(tzinfo=UTC))]


class RequestBody(InputModel):
    """Base class of request bodies. Unknown keys are rejected."""

    model_config = ConfigDict(defer_build=False)  # FastAPI emits warnings for a body with a deferred schema.


class ProblemDetails(FrozenModel):
    """An error response, with the media type `application/problem+json`."""

    type: str = "about:blank"
    title: str
    """The reason phrase of the HTTP status."""
    status: int
    detail: str
    """The cause of the error and its remedy."""
    error_code: str | None = None
    """The stable code of the error."""


class Page(FrozenModel, Generic[T]):
    """One page of a paginated list."""

    items: list[T]
    next: str | None = None
    """The `cursor` of the next page, or None on the last page."""


class TaskInfo(FrozenModel):
    """A registered task, without its criteria."""

    id: str
    kind: str
    """The task kind: `web`, `files` or `asks`."""
    request: str
    """The request that the agent receives."""
    open: bool
    """Whether submitters can read the criteria, findings and evidence of their runs."""
    rubric_hash: str
    """The hash of the rubric. Runs with different hashes were judged against different rubrics."""


class Judging(RequestBody):
    """The models and sample count to judge with. An omitted field takes the operator's default."""

    models: list[Name] = Field(default_factory=list, max_length=9)
    """The judge models, by their names in `/v1/models`. Multiple models form a panel."""
    refuter_model: Name | None = None
    """The refuter model, by its name in `/v1/models`."""
    samples: int | None = Field(default=None, ge=1, le=9)
    """The number of independent samples from each judge model."""


class Rejudging(Judging):
    """Options for rejudging a run."""

    live: bool = False
    """Whether to collect new evidence instead of reusing the archived evidence."""


class BatchRejudging(Rejudging):
    """Options for rejudging a batch."""

    spending_cap_usd: float | None = Field(default=None, gt=0)
    """The spending cap of the new batch, in US dollars. No model call is made once it is reached."""


class BatchRetry(RequestBody):
    """Options for retrying the failed and cancelled runs of a batch."""

    spending_cap_usd: float | None = Field(default=None, gt=0)
    """Replaces the batch's spending cap, which includes what the batch has already spent."""


class RunQuery(RequestBody):
    """The filters, order and page of a run list. A run must match every filter. An empty value is ignored."""

    model_config = ConfigDict(extra="ignore")

    task: str | None = None
    status: RunStatus | None = None
    batch: str | None = None
    parent: str | None = None
    owner: str | None = None
    submission_id: str | None = None
    agent: str | None = None
    """The value of the label `agent`."""
    label: list[str] = Field(default_factory=list, max_length=32)
    """Required labels, each as KEY=VALUE."""
    min_score: float | None = None
    """The minimum `score`, as a fraction. Runs without a score do not match."""
    max_score: float | None = None
    """The maximum `score`, as a fraction. Runs without a score do not match."""
    failed: str | None = None
    """The id of a criterion or check that did not pass. For a submitter, only runs of open tasks match."""
    sort: str = "-created"
    """`created`, `score`, `agent`, `failed` (their number) or `label:KEY`. The prefix `-` sorts in descending order."""
    cursor: str | None = None
    """The `next` value of the previous page."""
    limit: int = Field(default=50, ge=1, le=200)
    """The maximum number of runs per page."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, values: Any) -> Any:
        """Drop the values that a form sends for its blank fields."""
        if not isinstance(values, dict):
            return values
        return {
            name: list(filter(None, value)) if isinstance(value, list) else value
            for name, value in values.items()
            if value != ""
        }


class SubmissionMetadata(RequestBody):
    """Metadata of one uploaded submission."""

    task: Name | None = None
    """The id of a registered task. Defaults to the task of the batch."""
    name: Name | None = None
    """The submission's name. Defaults to the file name of the upload."""
    labels: Labels = Field(default_factory=dict)
    """Labels that identify the producer: `agent`, `model`, `condition`, `track` or custom keys."""
    rollout: Rollout | None = None
    """The rollout that produced the submission. Its trajectory and fault log are uploaded as `blobs`."""
    ref: Name | None = Field(default=None, exclude_if=operator.not_)
    """The git revision to judge, if the upload is a git bundle or an archive of a repository."""


class RunInfo(FrozenModel):
    """The fields of a run, in any status, that every caller with access to the run can read."""

    id: str
    task: str
    """The task's id."""
    kind: str
    """The task kind: `web`, `files` or `asks`."""
    submission: str
    """The submission's name."""
    status: RunStatus
    """`error` means that judging failed. It does not mean that the submission failed."""
    scores: Scores | None = None
    """The automatic scores. None unless `status` is `done`."""
    reviewed_scores: Scores | None = None
    """The scores with reviewers' decisions applied. None until there is a decision."""
    models: list[str] = Field(default_factory=list)
    """The judge models."""
    parent: str | None = None
    """The id of the run that this run rejudges."""
    batch: str | None = None
    owner: str | None = None
    """The name of the submitter. None for a run from the command line."""
    created_at: UtcDatetime
    submission_id: str = ""
    """The id that all runs of the same submission share."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels that identify the producer of the submission."""
    score: float | None = None
    """The primary metric of `reviewed_scores`, or else of `scores`: `graded`, `final` or `ask_f1`."""
    failed: list[str] | None = None
    """The ids of the criteria and checks that did not pass, after review. None if the caller may not see them."""

    @property
    def agent(self) -> str | None:
        """The value of the label `agent`."""
        return self.labels.get("agent")

    @property
    def is_finished(self) -> bool:
        """Whether `status` is `done`, `error` or `cancelled`."""
        return self.status not in ("queued", "running")


class RunDetail(RunInfo):
    """A run with its results.

    `criteria`, `decisions`, `evidence`, `attribution`, `redactions` and `usage` are None unless the caller is a
    reviewer or an admin, or the task is open.
    """

    origin: str | None = None
    """How the files were derived from a git ref, a patch or a chat reply."""
    redactions: list[Redaction] | None = None
    """The submitted files in which secrets were replaced."""
    progress: list[str] = Field(default_factory=list)
    """The most recent progress messages, while the run is being judged."""
    error: str | None = None
    """The error message, if judging failed."""
    error_code: str | None = None
    """The stable code of `error`. None for runs that were archived before codes existed."""
    adjusted_scores: Scores | None = None
    """The scores with credit for criteria that the environment blocked."""
    criteria: list[CriterionResult] | None = None
    """The automatic result of each criterion."""
    decisions: dict[str, float] | None = None
    """The points that reviewers decided on, by criterion id."""
    evidence: list[Evidence] | None = None
    attribution: Attribution | None = None
    usage: dict[str, Usage] | None = None
    """Token counts and cost, by role."""


class SubmissionInfo(FrozenModel):
    """One owner's files for one task version, with every run of them."""

    id: str
    task: str
    """The task's id."""
    name: str
    owner: str | None = None
    labels: dict[str, str]
    runs: list[RunInfo]
    """The runs, oldest first."""
    decisions: dict[str, float] | None = None
    """The points that reviewers decided on, by criterion id. None if the caller may see the details of no run."""


class CriterionChange(FrozenModel):
    """A criterion whose automatic points differ between two runs. None means unscored."""

    id: str
    text: str
    before: float | None
    after: float | None


class CheckChange(FrozenModel):
    """A check that passed in only one of two runs. None means that it has no result."""

    id: str
    before: bool | None
    after: bool | None


class RunChange(FrozenModel):
    """The differences between a rejudge and the run that it rejudges."""

    before: RunInfo | None
    """None if the run has no parent, or if the parent was deleted."""
    after: RunInfo
    changed: bool
    criteria: list[CriterionChange] | None = None
    """None unless both runs have a result whose details the caller may see."""
    checks: list[CheckChange] | None = None
    """None if `criteria` is."""


class BatchSummary(FrozenModel):
    """A group of runs that were submitted together, without their ids."""

    id: str
    owner: str | None = None
    """The name of the submitter. None for a batch from the command line."""
    created_at: datetime | None = None
    parent: str | None = None
    """The id of the batch that this batch rejudges."""
    counts: dict[RunStatus, int]
    """The number of runs with each status."""
    spending_cap_usd: float | None = None
    spent_usd: float = 0.0
    """The total cost of the batch's model calls whose price is known, in US dollars."""

    @property
    def is_finished(self) -> bool:
        """Whether no run of the batch is queued or running."""
        return not (self.counts.get("queued") or self.counts.get("running"))


class BatchInfo(BatchSummary):
    """A group of runs that were submitted together."""

    runs: list[str]
    """The run ids, in submission order. A retry replaces the run that it retries."""


class PruneRequest(RequestBody):
    """The runs to delete before unreferenced blobs are deleted. A run with a label or an appeal is always kept."""

    older_than_days: float | None = Field(default=None, ge=0, le=36_500)
    """The minimum age of a run to delete. By default, no run is deleted."""
    task: Name | None = None
    status: Literal["done", "error", "cancelled"] | None = None
    batch: Name | None = None
    owner: Name | None = None
    dry_run: bool = False
    """Whether to delete nothing, and return what would be deleted."""


class PruneSummary(FrozenModel):
    """The numbers of things that pruning deleted."""

    runs: int
    kept_runs: int
    """The selected runs that were kept, because they are reviewed, appealed or in use."""
    blobs: int
    blob_bytes: int
    temporary_paths: int


class AppealRequest(RequestBody):
    """A request for human review of a run."""

    criterion: Name | None = None
    """The id of the criterion to review. Defaults to every criterion without full credit."""
    note: NoteText = ""
    """The reason for the appeal."""


class ReviewDecision(RequestBody):
    """A reviewer's grade for one criterion."""

    grade: Name
    """One of the item's grades: PASS, PARTIAL or FAIL, or 0 to 4 for files."""
    note: NoteText = ""
    """The reason for the grade."""
    revision: int | None = Field(default=None, exclude_if=lambda revision: revision is None)
    """The `revision` of the item as the reviewer saw it. If the item has changed since, the decision is rejected."""


class ReviewFilter(RequestBody):
    """Selects review items. An omitted field matches every item."""

    state: ReviewState | None = None
    run: Name | None = None
    """The id of any run of the submission."""
    batch: Name | None = None
    task: Name | None = None
    criterion: Name | None = None
    reason: Name | None = None
    """One of the item's `reasons`."""
    assignee: Name | None = None


class AssignmentRequest(ReviewFilter):
    """Assigns the unsettled items that match the filter."""

    reviewers: list[Name] = Field(default_factory=list, max_length=200)
    """The names of the reviewers among whom the items are divided. If empty, the items are unassigned."""
    items: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(default_factory=list, max_length=1000)
    """If not empty, only the items with these ids are assigned."""


class TaskProgress(FrozenModel):
    """The number of a task's review items in each state."""

    task: str
    open: int = 0
    contested: int = 0
    settled: int = 0


class ReviewerProgress(FrozenModel):
    """The numbers of one reviewer's items."""

    reviewer: str
    labelled: int = 0
    adjudicated: int = 0
    pending: int = 0
    """The number of unsettled items that are assigned to the reviewer and lack their label."""


class ReviewProgress(FrozenModel):
    """The progress of the review queue."""

    tasks: list[TaskProgress]
    reviewers: list[ReviewerProgress]


class ItemChange(FrozenModel):
    """A review item whose state or decision an import changed."""

    item: int
    run: str
    submission: str
    criterion: str
    state_before: ReviewState
    state: ReviewState
    grade_before: str | None
    grade: str | None
    """The decision as a grade, or None if there is no decision."""


class ImportSummary(FrozenModel):
    """The result of importing labels."""

    added: int
    """The number of labels that were added."""
    known: int
    """The number of labels that already existed."""
    edited: int = 0
    """The number of labels whose grade, note or `final` was changed."""
    changes: list[ItemChange] = Field(default_factory=list)
