"""Data models of a job, which is a request to judge a submission, and of a run, which is its archived result."""

import json
import operator
import secrets
import time
from datetime import datetime
from typing import Literal

from pydantic import Field, JsonValue

from refuto.schema.base_models import FrozenModel, compute_sha256
from refuto.schema.evidence import Evidence
from refuto.schema.facts import CheckSummary, RunDisplayFacts
from refuto.schema.model_call_log import Usage
from refuto.schema.model_spec import ModelSpec
from refuto.schema.rollout import Rollout
from refuto.schema.task import Criterion
from refuto.schema.verdicts import CriterionResult

Scores = dict[str, bool | float | None]

PRIMARY_METRICS = {"web": "graded", "files": "final", "asks": "ask_f1"}
"""By task kind, the key of the score that run lists display, filter and sort by."""


def get_primary_score(kind: str, scores: Scores | None) -> float | None:
    """Return the primary metric of the task kind `kind`, or None if `scores` lacks it."""
    return (scores or {}).get(PRIMARY_METRICS.get(kind, ""))


def generate_id() -> str:
    """Return an id that sorts by creation time and has a random suffix, so that it cannot be guessed."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(5)}"


class StoredTask(FrozenModel):
    """A reference to a task in the archive."""

    id: str
    kind: str
    """The name of the subject that judges the task."""
    spec: str
    """The hash of the task's JSON."""
    tree: str
    """The tree hash of the files that the task references."""
    rubric_hash: str
    """The hash of the rubric. Runs with different hashes were judged against different rubrics."""
    tags: tuple[str, ...] = ()
    needs_model: str | None = None
    """The reason that judging requires a model, or None if it does not."""


class Redaction(FrozenModel):
    """A submitted file in which secrets were replaced by surrogates."""

    path: str
    """The file's path. For a member of an archive or an office document, it is followed by the member's path."""
    kinds: tuple[str, ...]
    """The kinds of the secrets, such as `environment variable`, `private key` or `github-pat`."""
    count: int
    """The number of replacements."""


class StoredSubmission(FrozenModel):
    """A reference to a submission in the archive."""

    name: str
    """The name that the user supplied."""
    tree: str
    """The tree hash of the submission's files."""
    refused: str | None = None
    """The error message if the submission could not be unpacked. `tree` is then empty."""
    # Omitting the defaults keeps the JSON of earlier jobs, whose hash is stored with their idempotency keys.
    origin: str | None = Field(default=None, exclude_if=operator.not_)
    """How the files were derived from a git ref, a patch or a chat reply. None if they were submitted as files."""
    redactions: tuple[Redaction, ...] = Field(default=(), exclude_if=operator.not_)

    @property
    def notes(self) -> list[str]:
        """The sentences that state how the judged files differ from the submitted ones."""
        files = "; ".join(f"{item.path} ({', '.join(item.kinds)})" for item in self.redactions[:10])
        remainder = f"; and {len(self.redactions) - 10} more files" if self.redactions[10:] else ""
        return list(filter(None, [self.origin, files and f"Secrets were replaced in: {files}{remainder}."]))


class JudgingOptions(FrozenModel):
    """The models and options with which a job is judged."""

    models: tuple[ModelSpec, ...] = ()
    """The judge models. Multiple models form a panel, whose median is used."""
    refuter_model: ModelSpec | None = None
    """Defaults to the first judge model."""
    samples: int | None = Field(default=None, ge=1, le=9)
    """The number of independent samples from each judge model. Defaults to `Subject.default_sample_count`."""
    offline: bool = False
    """Whether to block the judged app's requests to other origins."""
    as_published: bool = False
    """Whether checks reproduce their benchmark's published evaluator, including its bugs."""
    seed: str = ""
    """Combined into the random seed of the input values that the refuter generates."""

    @property
    def refuter(self) -> ModelSpec | None:
        """The effective refuter model: `refuter_model`, or else the first judge model."""
        return self.refuter_model or next(iter(self.models), None)


class Job(FrozenModel):
    """A request to judge one submission. All content that it references is already in the archive."""

    id: str = Field(default_factory=generate_id)
    """Becomes the run's id."""
    task: StoredTask
    submission: StoredSubmission
    options: JudgingOptions = Field(default_factory=JudgingOptions)
    parent: str | None = None
    """The id of the run to rejudge."""
    live: bool = True
    """Whether to collect new evidence. If false, the evidence of `parent` is reused."""
    batch: str | None = None
    """The id of the batch in which the job was submitted."""
    owner: str | None = None
    """The name of the submitter, for a job from the service."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Labels that identify the producer: `agent`, `model`, `condition`, `track` or custom keys."""
    rollout: Rollout | None = None
    """The rollout that produced the submission: its budget, cost, and the hashes of its trajectory and fault log."""

    @property
    def submission_id(self) -> str:
        """The id that all jobs for the same files, name, labels, owner and task version share.

        Reviewers' decisions are stored under it, so its derivation must never change.
        """
        task, submission, seed = self.task, self.submission, self.rollout.seed if self.rollout else None
        identity = [task.id, task.spec, task.tree, self.owner, submission.name, submission.tree, self.labels, seed]
        return compute_sha256(json.dumps(identity, sort_keys=True))[:24]


class Attribution(FrozenModel):
    """The cause of a low score. Attribution never changes the raw scores."""

    outcome: Literal["model_limitation", "environment_blocked", "mixed", "baseline_defect"]
    summary: str
    evidence: tuple[str, ...] = ()
    """The ids of the supporting evidence."""
    credited: dict[str, float] = Field(default_factory=dict)
    """By criterion id, the points of each criterion that improved when it was rejudged with stubs."""
    adjusted_scores: Scores | None = None
    """The scores with `credited` applied, or None if no score is adjusted."""
    failure: str | None = None
    """The main failure that the trajectory shows, if there is one."""


class Run(FrozenModel):
    """The immutable result of a job."""

    format: int = 1
    """The version of the record format."""
    id: str
    task: str
    """The task's id."""
    submission: str
    """The submission's name."""
    status: Literal["done", "error"]
    """`error` if any part of judging failed."""
    criteria: tuple[CriterionResult, ...] = ()
    scores: Scores | None = None
    """The subject's scores, as fractions. None when the status is `error`."""
    error: str | None = None
    """The error message, if judging failed."""
    error_code: str | None = None
    """The stable code of `error`. None in records that were written before codes existed."""
    bad_input: bool = False
    """Whether the error was caused by an invalid task or submission, so that a retry cannot succeed."""
    attribution: Attribution | None = None
    """Set when the score is low."""
    attribution_error: str | None = None
    """The error message, if attribution failed. The raw scores remain valid."""
    attribution_error_code: str | None = None
    """The stable code of `attribution_error`."""
    usage: dict[str, Usage] = Field(default_factory=dict)
    """Token counts and cost, by role."""
    created_at: datetime
    seconds: float = 0.0
    """The duration of judging."""
    job: Job
    rubric: tuple[Criterion, ...] = ()
    """The criteria that were sent to the judge."""
    evidence: tuple[Evidence, ...] = ()
    facts: dict[str, JsonValue] = Field(default_factory=dict)
    """The inputs of `Subject.calculate_scores` other than the criteria, such as check results and timings."""
    prompts: dict[str, str] = Field(default_factory=dict)
    """The version of each prompt template used."""
    transcript: str | None = None
    """The hash of the JSON Lines blob that contains every model request and reply."""

    @property
    def notes(self) -> list[str]:
        """The notes to display with the scores, such as that a file was redacted or was not judged."""
        return [*self.job.submission.notes, *RunDisplayFacts.parse(self.facts).notes]

    @property
    def checks(self) -> tuple[CheckSummary, ...]:
        """The results of the task's deterministic checks. Empty for a subject that has none."""
        return RunDisplayFacts.parse(self.facts).checks

    @property
    def failed_ids(self) -> list[str]:
        """The ids of the criteria whose verdict is FAIL or PARTIAL, then those of the checks that failed."""
        criterion_ids = [result.id for result in self.criteria if result.verdict in ("FAIL", "PARTIAL")]
        return [*criterion_ids, *(check.id for check in self.checks if not check.passed)]

    def build_summary(self) -> dict[str, JsonValue]:
        """Return the output of `--json`: the record without its job, rubric, evidence, prompts and transcript."""
        excluded_fields = {"format", "job", "rubric", "evidence", "prompts", "transcript"}
        summary_fields = self.model_dump(mode="json", exclude=excluded_fields)
        models = [str(model) for model in self.job.options.models]
        return {
            **summary_fields,
            "parent": self.job.parent,
            "models": models,
            "rubric_hash": self.job.task.rubric_hash,
            "origin": self.job.submission.origin,
            "redactions": [redaction.model_dump(mode="json") for redaction in self.job.submission.redactions],
        }
