"""Queries batches. In a batch, a retry replaces the run that it retries."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from sqlalchemy import Connection, exists, func, select, tuple_

from refuto.api import BatchInfo, BatchSummary, Page, RunStatus
from refuto.archive.run_tables import batches, runs
from refuto.archive.service_tables import jobs, run_retries
from refuto.errors import InputError, NotFoundError
from refuto.service.auth_tokens import Caller


def get_batch(connection: Connection, caller: Caller, batch_id: str) -> BatchInfo:
    """Return a batch. Command-line batches have no owner, so only reviewers and admins can access them."""
    row = connection.execute(select(batches).filter_by(id=batch_id)).first()
    if not (row and caller.can_access(row.owner)):
        raise NotFoundError(f"There is no batch {batch_id!r}.")
    statuses: dict[str, RunStatus] = {}
    for table in (jobs, runs):
        statuses |= dict(connection.execute(select(table.c.id, table.c.status).filter_by(batch=batch_id)).all())
    first_ids = map_first_attempts(connection, batch_id, statuses)
    run_ids = sorted(first_ids, key=first_ids.__getitem__)
    return BatchInfo(**row._asdict(), runs=run_ids, counts=Counter(statuses[run_id] for run_id in run_ids))


def map_first_attempts(connection: Connection, batch_id: str, run_ids: Collection[str]) -> dict[str, str]:
    """Map each of a batch's `run_ids` that no other of them replaces to the first run that it retries, or to itself."""
    rows = connection.execute(select(run_retries.c.retry, run_retries.c.run).filter_by(batch=batch_id))
    retried_ids = {retry_id: run_id for retry_id, run_id in rows if retry_id in run_ids}
    first_ids = {}
    for run_id in set(run_ids).difference(retried_ids.values()):
        first_ids[run_id] = run_id
        while first_ids[run_id] in retried_ids:
            first_ids[run_id] = retried_ids[first_ids[run_id]]
    return first_ids


def list_batches(connection: Connection, caller: Caller, cursor: str | None, limit: int) -> Page[BatchSummary]:
    """List the batches that `caller` may access, newest first."""
    query = select(batches).order_by(batches.c.created_at.desc(), batches.c.id.desc()).limit(limit + 1)
    if not caller.is_staff:
        query = query.filter_by(owner=caller.name)
    if cursor:
        query = query.where(tuple_(batches.c.created_at, batches.c.id) < _parse_cursor(cursor))
    rows = connection.execute(query).all()
    counts = _count_statuses(connection, [row.id for row in rows[:limit]])
    return Page[BatchSummary](
        items=[BatchSummary(**row._asdict(), counts=counts[row.id]) for row in rows[:limit]],
        next=f"{rows[limit - 1].created_at!r}:{rows[limit - 1].id}" if rows[limit:] else None,
    )


def _parse_cursor(cursor: str) -> tuple[float, str]:
    created_at, _, batch_id = cursor.partition(":")
    try:
        return float(created_at), batch_id
    except ValueError:
        raise InputError("`cursor` must be the `next` value of the previous page.") from None


def _count_statuses(connection: Connection, batch_ids: Collection[str]) -> Mapping[str, Counter[RunStatus]]:
    counts: dict[str, Counter[RunStatus]] = defaultdict(Counter)
    is_unarchived = ~exists().where(runs.c.id == jobs.c.id)
    for table, conditions in ((jobs, [is_unarchived]), (runs, [])):
        # Only a failed or cancelled run can have a retry, so the others need no lookup.
        is_current = (table.c.status == "done") | ~exists().where(run_retries.c.run == table.c.id)
        query = select(table.c.batch, table.c.status, func.count()).group_by(table.c.batch, table.c.status)
        rows = connection.execute(query.where(table.c.batch.in_(batch_ids), is_current, *conditions))
        for batch_id, status, run_count in rows:
            counts[batch_id][status] += run_count
    return counts
