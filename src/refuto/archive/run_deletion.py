"""Deletes runs and submissions from the database. `blob_collection` then deletes their content."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection, Engine, exists, or_, select

from refuto.archive.review_tables import appeal_items, appeals, labels, review_assignments, review_items
from refuto.archive.run_rows import parse_run_record
from refuto.archive.run_tables import batches, run_facets, runs, submissions
from refuto.archive.service_tables import IS_UNFINISHED, idempotency_keys, jobs, open_runs, run_retries
from refuto.archive.submission_queries import lock_submission


@dataclass
class DeletionResult:
    """The runs that were deleted, and those that were not."""

    deleted_ids: list[str] = field(default_factory=list)
    reviewed_ids: list[str] = field(default_factory=list)
    """The runs that were kept because a label or an appeal refers to them."""
    active_ids: list[str] = field(default_factory=list)
    """The runs that were kept because they, or a rejudge of them, are queued or running."""


def select_old_runs(database: Engine, created_before: datetime, **filters: str | None) -> dict[str, list[str]]:
    """Return the ids of the runs created before `created_before`, by submission id. None in `filters` is ignored."""
    required_values = {name: value for name, value in filters.items() if value is not None}
    run_ids_by_submission = defaultdict(list)
    with database.connect() as connection:
        for table, cutoff in ((jobs, created_before.timestamp()), (runs, created_before)):
            query = select(table.c.id, table.c.submission_id).where(table.c.created_at < cutoff)
            for run_id, submission_id in connection.execute(query.filter_by(**required_values)):
                run_ids_by_submission[submission_id].append(run_id)
    return run_ids_by_submission


def delete_runs(
    database: Engine, submission_id: str, run_ids: Collection[str], *, is_dry_run: bool = False
) -> DeletionResult:
    """Delete the runs of one submission that are neither active nor reviewed, so that no decision is lost."""
    with database.begin() as connection:
        lock_submission(connection, submission_id)
        existing_ids = [run_id for run_id in _lock_runs(connection, submission_id) if run_id in run_ids]
        active_ids = _find_active_runs(connection, submission_id)
        reviewed_ids = _find_reviewed_runs(connection, submission_id)
        result = DeletionResult()
        for run_id in existing_ids:
            if run_id in reviewed_ids:
                result.reviewed_ids.append(run_id)
            else:
                (result.active_ids if run_id in active_ids else result.deleted_ids).append(run_id)
        if result.deleted_ids and not is_dry_run:
            _move_review_items(connection, submission_id, result.deleted_ids)
            _delete_run_rows(connection, submission_id, result.deleted_ids)
    return result


def delete_submission(database: Engine, submission_id: str) -> DeletionResult:
    """Delete a submission with its runs, labels and appeals, or nothing if one of its runs is active."""
    with database.begin() as connection:
        lock_submission(connection, submission_id)
        run_ids = _lock_runs(connection, submission_id)
        if active_ids := _find_active_runs(connection, submission_id):
            return DeletionResult(active_ids=sorted(active_ids))
        item_ids = connection.scalars(select(review_items.c.id).filter_by(submission_id=submission_id)).all()
        _delete_review_items(connection, item_ids)
        connection.execute(appeals.delete().filter_by(submission_id=submission_id))
        _delete_run_rows(connection, submission_id, run_ids)
    return DeletionResult(run_ids)


def _lock_runs(connection: Connection, submission_id: str) -> list[str]:
    """Return the ids of a submission's runs. No rejudge or retry of them can be queued until the transaction ends."""
    queries = (select(table.c.id).filter_by(submission_id=submission_id).with_for_update() for table in (jobs, runs))
    return sorted({run_id for query in queries for run_id in connection.scalars(query)})


def _find_active_runs(connection: Connection, submission_id: str) -> set[str]:
    query = select(jobs.c.id, jobs.c.parent).where(jobs.c.submission_id == submission_id, IS_UNFINISHED)
    return {run_id for row in connection.execute(query) for run_id in row if run_id}


def _find_reviewed_runs(connection: Connection, submission_id: str) -> set[str]:
    items = review_items.c
    has_history = or_(exists().where(labels.c.item == items.id), exists().where(appeal_items.c.item == items.id))
    queries = (
        select(items.run).where(items.submission_id == submission_id, has_history | items.appeal.is_not(None)),
        select(labels.c.run).join_from(labels, review_items).where(items.submission_id == submission_id),
        select(appeals.c.run).filter_by(submission_id=submission_id),
    )
    return {run_id for query in queries for run_id in connection.scalars(query)}


def _move_review_items(connection: Connection, submission_id: str, deleted_ids: Collection[str]) -> None:
    """Move the items of `deleted_ids` to the newest other run with the criterion, or else delete them."""
    query = select(review_items.c.criterion, review_items.c.id).where(review_items.c.run.in_(deleted_ids))
    item_ids_by_criterion = dict(connection.execute(query).all())
    if not item_ids_by_criterion:
        return
    other_runs = select(runs.c.record).where(runs.c.submission_id == submission_id, runs.c.id.not_in(deleted_ids))
    for run in map(parse_run_record, connection.scalars(other_runs.order_by(runs.c.id.desc())).all()):
        item_ids = [
            item_ids_by_criterion.pop(result.id) for result in run.criteria if result.id in item_ids_by_criterion
        ]
        connection.execute(review_items.update().where(review_items.c.id.in_(item_ids)).values(run=run.id))
    _delete_review_items(connection, list(item_ids_by_criterion.values()))


def _delete_review_items(connection: Connection, item_ids: Sequence[int]) -> None:
    for column in (appeal_items.c.item, review_assignments.c.item, labels.c.item, review_items.c.id):
        connection.execute(column.table.delete().where(column.in_(item_ids)))


def _delete_run_rows(connection: Connection, submission_id: str, run_ids: Sequence[str]) -> None:
    batch_ids = {
        batch_id
        for table in (jobs, runs)
        for batch_id in connection.scalars(table.delete().where(table.c.id.in_(run_ids)).returning(table.c.batch))
        if batch_id
    }
    for table in (run_facets, open_runs):
        connection.execute(table.delete().where(table.c.run.in_(run_ids)))
    for run_id in run_ids:
        # The run that this one retried is now replaced by the next retry, if there is one.
        next_id = connection.scalar(run_retries.delete().filter_by(run=run_id).returning(run_retries.c.retry))
        statement = run_retries.update().values(retry=next_id) if next_id else run_retries.delete()
        connection.execute(statement.filter_by(retry=run_id))
    is_empty = [~exists().where(table.c.batch == batches.c.id) for table in (jobs, runs)]
    deleted_batch_ids = connection.scalars(
        batches.delete().where(batches.c.id.in_(batch_ids), *is_empty).returning(batches.c.id)
    ).all()
    connection.execute(idempotency_keys.delete().where(idempotency_keys.c.result.in_([*run_ids, *deleted_batch_ids])))
    has_runs = exists().where(runs.c.submission_id == submission_id)
    connection.execute(submissions.delete().where(submissions.c.id == submission_id, ~has_runs))
