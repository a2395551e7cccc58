"""Queues appeals, or says why it cannot, and reports their outcomes."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, select

from refuto.api import AppealRequest
from refuto.archive import Archive
from refuto.archive.review_tables import appeal_items, appeals, review_items
from refuto.judge.subject_registry import apply_decisions
from refuto.schema.review import Appeal, AppealOutcome
from refuto.schema.run import Run
from refuto.service.auth_tokens import Caller
from refuto.service.errors import ConflictError
from refuto.service.review.review_transaction import ReviewTransaction, lock_review

MAX_PENDING_APPEALS = 5
"""The maximum number of one appellant's undecided appeals of one criterion."""


def record_appeal(archive: Archive, caller: Caller, run: Run, request: AppealRequest) -> None:
    """Queue `request.criterion`, or every criterion that lacks full credit once decisions are applied.

    A settled item becomes contested, and keeps its decision until it is adjudicated. Repeating a pending appeal adds
    nothing. No message names a criterion, because the task may be closed.

    Raises:
        ConflictError: No criterion can be queued.
    """
    with archive.engine.begin() as connection, lock_review(connection, run) as transaction:
        results = apply_decisions(run, transaction.initial_decisions).criteria
        failing_ids = [result.id for result in results if result.verdict != "PASS"]
        if not (criterion_ids := [request.criterion] if request.criterion else failing_ids):
            raise ConflictError(_describe_missing_criteria(run))
        items = [transaction.get_or_create_item(run, criterion_id, "appeal") for criterion_id in criterion_ids]
        if not (items := [item for item in items if caller.is_staff or not _is_final(transaction, item)]):
            raise ConflictError("An earlier appeal of this verdict was adjudicated, and that decision is final.")
        pending_notes = [_list_pending_notes(transaction, caller, item) for item in items]
        if all(request.note in notes for notes in pending_notes):
            return
        if all(len(notes) >= MAX_PENDING_APPEALS for notes in pending_notes):
            raise ConflictError(f"{MAX_PENDING_APPEALS} of your appeals of this verdict are waiting for a reviewer.")
        appeal_values = {"submission_id": transaction.submission_id, "run": run.id, "appellant": caller.name}
        appeal_id = connection.scalar(
            appeals.insert().values(**appeal_values, **dict(request), created_at=time.time()).returning(appeals.c.id)
        )
        points_by_id = {result.id: result.score for result in results}
        for item in items:
            points = points_by_id.get(item.criterion)
            connection.execute(appeal_items.insert().values(appeal=appeal_id, item=item.id, points_before=points))
            # Blind reviewers must see the same evidence, so an item that is partly labelled keeps its run.
            keeps_run = item.criterion not in points_by_id or (
                item.state == "open" and transaction.list_labels(item.id)
            )
            transaction.update_item(
                item.id,
                run=item.run if keeps_run else run.id,
                state="contested" if item.state == "settled" else item.state,
                appeal=request.note,
                reasons=list(dict.fromkeys([*item.reasons, "appeal"])),
                revision=item.revision + 1,
            )


def list_appeals(
    archive: Archive, caller: Caller, submission_id: str, *, include_details: bool, item_id: int | None = None
) -> list[Appeal]:
    """List the appeals of a submission, or of one of its items, oldest first. A submitter gets only their own."""
    query = select(appeals, appeal_items, review_items.c.criterion.label("item_criterion"))
    query = query.select_from(appeals.join(appeal_items).join(review_items)).order_by(appeals.c.id, review_items.c.id)
    query = query.where(appeals.c.submission_id == submission_id)
    if item_id is not None:
        query = query.where(appeal_items.c.item == item_id)
    if not caller.is_staff:
        query = query.where(appeals.c.appellant == caller.name)
    rows_by_appeal = defaultdict(list)
    with archive.engine.connect() as connection:
        for row in connection.execute(query):
            rows_by_appeal[row.id].append(row)
    return [_build_appeal(rows, include_details) for rows in rows_by_appeal.values()]


def _describe_missing_criteria(run: Run) -> str:
    if run.status == "error" and not run.criteria:
        return "The judging failed before any verdict, so there is nothing to review. Retry the run instead."
    if any(not check.passed for check in run.checks):
        return (
            "This run lost points only on checks. Code runs them, so a reviewer cannot change their results. "
            "If a check is wrong, ask the task's author to correct it."
        )
    return "No criterion of this run has lost points, so there is nothing to review."


def _is_final(transaction: ReviewTransaction, item: Row[Any]) -> bool:
    is_adjudicated = item.state == "settled" and any(label.final for label in transaction.list_labels(item.id))
    return is_adjudicated and transaction.has_appeal(item.id, resolved=True)


def _list_pending_notes(transaction: ReviewTransaction, caller: Caller, item: Row[Any]) -> Sequence[str]:
    query = select(appeals.c.note).filter_by(appellant=caller.name).join(appeal_items)
    return transaction.connection.scalars(query.filter_by(item=item.id, resolved_at=None)).all()


def _build_appeal(rows: Sequence[Row[Any]], include_details: bool) -> Appeal:
    appeal = rows[0]
    is_decided = all(row.resolved_at is not None for row in rows)
    return Appeal(
        id=appeal.id,
        run=appeal.run,
        appellant=appeal.appellant,
        # Migrated appeals are attributed to the owner, but a reviewer wrote those that name a hidden criterion.
        note=appeal.note if include_details or appeal.criterion is None else "",
        created_at=appeal.created_at,
        state="decided" if is_decided else "pending",
        outcome=_get_outcome(rows) if is_decided else None,
        criteria=[row.item_criterion for row in rows] if include_details else None,
    )


def _get_outcome(rows: Sequence[Row[Any]]) -> AppealOutcome | None:
    changes = [
        row.points_after - row.points_before for row in rows if None not in (row.points_before, row.points_after)
    ]
    if not changes:
        return None
    if max(changes) > 0:
        return "mixed" if min(changes) < 0 else "raised"
    return "lowered" if min(changes) < 0 else "unchanged"
