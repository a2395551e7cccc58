"""Updates the review items and labels of one submission under a lock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, Row, select

from refuto.archive.review_queries import (
    build_current_labels_query,
    build_review_item,
    get_required_reviews,
    load_submission_decisions,
)
from refuto.archive.review_tables import appeal_items, labels, review_items
from refuto.archive.submission_queries import lock_submission, update_reviewed_scores
from refuto.errors import InputError, NotFoundError
from refuto.judge.subject_registry import apply_decisions, get_subject_class
from refuto.schema.run import Run
from refuto.service.review.label_consensus import ReviewerVote, compute_consensus


@dataclass(frozen=True)
class LabelContent:
    """The columns of a label that its author or importer supplies."""

    run: str
    reviewer: str
    label: str
    note: str
    final: bool
    imported_by: str | None = None


class ReviewTransaction:
    """The review of the submission of `run`. Create it with `lock_review`."""

    def __init__(self, connection: Connection, run: Run) -> None:
        self.connection = connection
        self.submission_id = run.job.submission_id
        self.scale = get_subject_class(run.job.task.kind).scale
        self.initial_decisions = load_submission_decisions(connection, self.submission_id)

    def get_or_create_item(self, run: Run, criterion_id: str, reason: str) -> Row[Any]:
        """Return the criterion's review item. If it does not exist, create it from `run` with `reason`."""
        query = select(review_items).filter_by(submission_id=self.submission_id, criterion=criterion_id)
        if item := self.connection.execute(query).first():
            return item
        if (result := next((result for result in run.criteria if result.id == criterion_id), None)) is None:
            raise NotFoundError(f"Run {run.id} has no criterion {criterion_id!r}.")
        values = build_review_item(run, result, [reason], get_required_reviews(self.connection))
        return self.connection.execute(review_items.insert().values(values).returning(review_items)).one()

    def load_item(self, item_id: int) -> Row[Any]:
        return self.connection.execute(select(review_items).filter_by(id=item_id)).one()

    def normalize_grade(self, text: str) -> str:
        """Return `text` as spelled in the task's grading scale. Raise `InputError` if it is not a grade."""
        if text.upper() not in self.scale.points:
            raise InputError(f"{text!r} is not a grade of this task. Give one of {', '.join(self.scale.points)}.")
        return text.upper()

    def list_labels(self, item_id: int) -> list[Row[Any]]:
        """List the current version of each of the item's labels, oldest first."""
        return list(self.connection.execute(build_current_labels_query().where(labels.c.item == item_id)))

    def add_label(self, item_id: int, content: LabelContent) -> None:
        """Add a label. On a contested item, only an adjudication has an effect."""
        self._insert_label(item_id, content)
        if content.final or self.load_item(item_id).state != "contested":
            self._update_consensus(item_id)

    def edit_label(self, label: Row[Any], content: LabelContent) -> None:
        """Add a new version of `label`, which keeps its position among the item's labels."""
        self._insert_label(label.item, content, replaces=label.original_id)
        if (content.label, content.final) == (label.label, label.final):
            return
        is_appealed = self.load_item(label.item).state == "contested" and self.has_appeal(label.item, resolved=False)
        if content.final or not is_appealed:
            self._update_consensus(label.item)

    def has_appeal(self, item_id: int, *, resolved: bool) -> bool:
        is_resolved = appeal_items.c.resolved_at.is_not(None)
        query = select(appeal_items).where(appeal_items.c.item == item_id, is_resolved if resolved else ~is_resolved)
        return self.connection.execute(query.limit(1)).first() is not None

    def update_item(self, item_id: int, **values: object) -> None:
        self.connection.execute(review_items.update().filter_by(id=item_id).values(values))

    def _insert_label(self, item_id: int, content: LabelContent, replaces: int | None = None) -> None:
        values = {**asdict(content), "label": self.normalize_grade(content.label)}
        self.connection.execute(
            labels.insert().values(item=item_id, created_at=time.time(), replaces=replaces, **values)
        )

    def _update_consensus(self, item_id: int) -> None:
        item = self.load_item(item_id)
        votes = [
            ReviewerVote(row.reviewer, self.scale.points[row.label], row.final) for row in self.list_labels(item_id)
        ]
        state, decision = compute_consensus(votes, item.required_reviews)
        if state == "contested":  # A disagreement does not remove a decision. Only an adjudication replaces it.
            decision = self.initial_decisions.get(item.criterion)
        revision = item.revision + ((state, decision) != (item.state, item.decision))
        self.update_item(item_id, state=state, decision=decision, revision=revision, leased_to=None, leased_until=None)
        if state == "settled":
            pending_appeals = appeal_items.update().filter_by(item=item_id, resolved_at=None)
            self.connection.execute(pending_appeals.values(points_after=decision, resolved_at=time.time()))


@contextmanager
def lock_review(connection: Connection, run: Run) -> Iterator[ReviewTransaction]:
    """Lock the submission of `run` until the database transaction ends. On exit, update its runs' reviewed scores."""
    if not lock_submission(connection, run.job.submission_id):
        raise NotFoundError(f"The submission of run {run.id} has been deleted.")
    transaction = ReviewTransaction(connection, run)
    yield transaction
    if load_submission_decisions(connection, transaction.submission_id) != transaction.initial_decisions:
        update_reviewed_scores(connection, transaction.submission_id, apply_decisions)
