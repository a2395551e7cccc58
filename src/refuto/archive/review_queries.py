"""Queues criteria for human review, and loads the reviewers' decisions and labels."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, Select, exists, func, or_, select

from refuto.archive.database import build_insert
from refuto.archive.review_tables import labels, review_items, review_policy
from refuto.archive.run_tables import runs
from refuto.schema.base_models import compute_sha256
from refuto.schema.review import ReviewLabel
from refuto.schema.run import Run, Scores
from refuto.schema.verdicts import CriterionResult
from refuto.settings import SettingsGroup


class ReviewSettings(SettingsGroup):
    """Settings of the review queue."""

    review_sample: float = Field(default=0.02, ge=0, le=1)
    """The fraction of undisputed criteria that is also reviewed, so that agreement can be measured without bias."""
    reviews: int = Field(default=1, ge=1, le=5)
    """The number of reviewers per item. Reviewers cannot see each other's grades before they decide."""
    review_lease_seconds: float = Field(default=900, gt=0)
    """The duration of a reviewer's lease on an item."""


get_review_settings = cache(ReviewSettings)


def get_required_reviews(connection: Connection) -> int:
    """Return the number of reviewers for a new item: this process's setting or the service's, whichever is higher."""
    return max(get_review_settings().reviews, connection.scalar(select(review_policy.c.required_reviews)) or 1)


def store_review_policy(connection: Connection, required_count: int) -> None:
    """Record the service's number of reviewers for other processes, and raise that of the open items to it."""
    values = {"required_reviews": required_count}
    statement = build_insert(connection, review_policy).values(id=1, **values)
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=values))
    open_items = review_items.update().filter_by(state="open").where(review_items.c.required_reviews < required_count)
    connection.execute(open_items.values(values))


def enqueue_review_items(connection: Connection, run: Run) -> None:
    """Queue the disputed criteria of `run` and a sample of the others, unless its submission has items for them."""
    sample_rate = get_review_settings().review_sample
    queued_results = [
        (result, reasons) for result in run.criteria if (reasons := get_review_reasons(run.id, result, sample_rate))
    ]
    if queued_results:
        required_count = get_required_reviews(connection)
        items = [build_review_item(run, result, reasons, required_count) for result, reasons in queued_results]
        connection.execute(build_insert(connection, review_items).on_conflict_do_nothing(), items)


def get_review_reasons(run_id: str, result: CriterionResult, sample_rate: float) -> list[str]:
    """Return the reasons to review `result`: its disputes, `["sample"]` if it is sampled, or an empty list."""
    if result.disputes or result.verdict is None:
        return list(result.disputes)
    # `run_id` is random, so the hash is uniformly distributed and a submitter cannot influence the sample.
    return ["sample"] if int(compute_sha256(f"{run_id}/{result.id}"), 16) < sample_rate * 2**256 else []


def build_review_item(run: Run, result: CriterionResult, reasons: list[str], required_count: int) -> dict[str, object]:
    """Return the column values of an open `review_items` row."""
    text = result.text.replace("\0", "")  # PostgreSQL rejects NUL characters in text.
    return {
        "submission_id": run.job.submission_id,
        "run": run.id,
        "task": run.task,
        "criterion": result.id,
        "text": text,
        "reasons": reasons,
        "state": "open",
        "required_reviews": required_count,
    }


def load_decisions(connection: Connection, run_id: str) -> dict[str, float]:
    """Return the points that reviewers decided on for the submission of the run `run_id`, by criterion id."""
    return load_submission_decisions(connection, select(runs.c.submission_id).filter_by(id=run_id).scalar_subquery())


def load_submission_decisions(connection: Connection, submission_id: str | ColumnElement[str]) -> dict[str, float]:
    """Return the points that reviewers decided on, by criterion id."""
    columns = review_items.c
    rows = connection.execute(select(columns.criterion, columns.decision).where(columns.submission_id == submission_id))
    return {criterion: points for criterion, points in rows if points is not None}


def load_reviewed_scores(connection: Connection, run_ids: Iterable[str]) -> dict[str, Scores | None]:
    """Return the scores with reviewers' decisions applied, by run id. Runs without such scores are omitted."""
    rows = connection.execute(select(runs.c.id, runs.c.reviewed_scores).where(runs.c.id.in_(run_ids)))
    return {run_id: scores for run_id, scores in rows if scores is not None}


def build_current_labels_query() -> Select[Any]:
    """Select the latest version of each label, oldest label first. `created_at` is that of its first version."""
    original, later_version = labels.alias("original"), labels.alias("later_version")
    is_superseded = exists().where(
        later_version.c.item == labels.c.item,
        later_version.c.replaces == original.c.id,
        later_version.c.id > labels.c.id,
    )
    columns = (labels.c[name] for name in ("item", "run", "reviewer", "label", "note", "final"))
    query = select(*columns, original.c.id.label("original_id"), original.c.created_at)
    query = query.join_from(labels, original, original.c.id == func.coalesce(labels.c.replaces, labels.c.id))
    return query.where(~is_superseded).order_by(original.c.id)


def iter_labels(
    connection: Connection, *, item_id: int | None = None, visible_to: str | None = None
) -> Iterator[ReviewLabel]:
    """Yield the latest version of each label, oldest first.

    Args:
        connection: The database connection.
        item_id: If set, yield only the labels of this review item.
        visible_to: If set, omit the labels on open items from every reviewer but this one.
    """
    columns = review_items.c
    query = build_current_labels_query().add_columns(runs.c.task, runs.c.submission, columns.criterion, columns.reasons)
    query = query.join(review_items, columns.id == labels.c.item).join(runs, runs.c.id == columns.run)
    if item_id is not None:
        query = query.where(columns.id == item_id)
    if visible_to is not None:
        query = query.where(or_(columns.state != "open", labels.c.reviewer == visible_to))
    for row in connection.execute(query).mappings():
        yield ReviewLabel.model_validate({**row, "sampled": "sample" in row["reasons"]})
