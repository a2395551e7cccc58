"""Converts between a run and its rows in the `runs` and `run_facets` tables."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Self

from pydantic import field_validator

from refuto.errors import SpendingCapError
from refuto.schema.base_models import FrozenModel, compute_sha256
from refuto.schema.model_call_log import Usage
from refuto.schema.run import Run, Scores, get_primary_score

ALL_RUNS_FACET = "all"
NO_SCORE = -1.0
"""The `score` in `run_facets` of a run that has none."""
_MAX_INDEXED_LENGTH = 450
"""In characters. PostgreSQL limits an index entry to about 2,700 bytes."""


class RunRow(FrozenModel):
    """The summary columns of a run, for run lists."""

    id: str
    created_at: datetime
    task: str
    kind: str
    submission: str
    status: str
    models: str
    """The judge models, separated by commas."""
    batch: str | None
    owner: str | None
    parent: str | None
    scores: Scores | None
    disputed: int
    """The number of disputed criteria."""
    cost_usd: float | None
    submission_id: str
    labels: dict[str, str]
    failed: list[str]
    """The ids of the criteria and checks that did not pass, with reviewers' decisions applied."""
    reviewed_scores: Scores | None

    @field_validator("created_at")
    @classmethod
    def _normalize_to_utc(cls, timestamp: datetime) -> datetime:
        # SQLite does not store the time zone.
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)

    @classmethod
    def from_run(cls, run: Run, reviewed_run: Run | None = None) -> Self:
        """Summarize `run`. `reviewed_run` is its copy with reviewers' decisions applied, if there are any."""
        return cls(
            **run.model_dump(include={"id", "created_at", "task", "submission", "status", "scores"}),
            **run.job.model_dump(include={"batch", "owner", "parent", "labels"}),
            kind=run.job.task.kind,
            models=", ".join(map(str, run.job.options.models)),
            disputed=sum(result.disputed for result in run.criteria),
            cost_usd=Usage.sum_usages(run.usage.values()).cost_usd,
            submission_id=run.job.submission_id,
            failed=(reviewed_run or run).failed_ids,
            reviewed_scores=reviewed_run.scores if reviewed_run else None,
        )

    def build_facet_rows(self) -> list[dict[str, Any]]:
        """Return this run's rows of `run_facets`."""
        facets = {
            ALL_RUNS_FACET,
            *(
                format_facet(name, value)
                for name in ("task", "status", "batch", "owner", "parent", "submission_id")
                if (value := getattr(self, name)) is not None
            ),
            *(format_label_facet(key, value) for key, value in self.labels.items()),
            *(format_facet("failed", failed_id) for failed_id in self.failed),
        }
        score = get_primary_score(self.kind, self.reviewed_scores or self.scores)
        sort_keys = {
            "score": NO_SCORE if score is None else score,
            "agent": format_agent_sort_key(self.labels),
            "failed_count": len(self.failed),
        }
        return [{"run": self.id, "facet": facet, **sort_keys} for facet in sorted(facets)]


def format_facet(name: str, value: str) -> str:
    """Return the `facet` of the runs whose `name` is `value`. The end of a long one is replaced by its hash."""
    facet = f"{name}={value}".replace("\0", "")  # PostgreSQL rejects NUL characters in text.
    return facet if len(facet) <= _MAX_INDEXED_LENGTH else facet[: _MAX_INDEXED_LENGTH - 64] + compute_sha256(facet)


def format_label_facet(key: str, value: str) -> str:
    # A label cannot contain a control character, so the separator is unambiguous even if `key` contains "=".
    return format_facet(f"label:{key}\x1f", value)


def format_agent_sort_key(labels: Mapping[str, str]) -> str:
    return labels.get("agent", "").replace("\0", "").casefold()[:200]


def parse_run_record(record: str) -> Run:
    """Parse a stored record. Release 0.1.0 stored no error codes, so its spending cap errors get theirs here."""
    run = Run.model_validate_json(record)
    if "spending cap" not in record:
        return run

    def infer_code(model: FrozenModel, field: str) -> dict[str, str]:
        is_cap_error = getattr(model, f"{field}_code") is None and "spending cap" in (getattr(model, field) or "")
        return {f"{field}_code": SpendingCapError.error_code} if is_cap_error else {}

    criteria = tuple(result.model_copy(update=infer_code(result, "error")) for result in run.criteria)
    codes = infer_code(run, "error") | infer_code(run, "attribution_error")
    return run.model_copy(update={**codes, "criteria": criteria})
