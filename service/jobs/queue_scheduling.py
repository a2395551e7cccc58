"""Limits each submitter's share of the queue, and interleaves the jobs of different callers."""

from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from refuto.archive.service_tables import IS_UNFINISHED, jobs
from refuto.errors import InputError
from refuto.schema.run import Job
from refuto.service.auth_tokens import Caller
from refuto.service.errors import QueueFullError
from refuto.service.settings import ServiceSettings


def check_capacity(connection: Connection, settings: ServiceSettings, requester: Caller, job_count: int) -> None:
    """Check that `job_count` more jobs fit in the queue and, unless `requester` is an admin, in their quota.

    Raises:
        InputError: The jobs would not fit even in an empty queue.
        QueueFullError: The jobs do not fit now.
    """
    query = select(func.count(), func.count().filter(jobs.c.requester == requester.name)).where(IS_UNFINISHED)
    total_count, own_count = connection.execute(query).one()
    limits = [("The queue", total_count, settings.queue_limit)]
    if not requester.is_staff:
        limits.insert(0, ("Your share of the queue", own_count, settings.get_submitter_quota()))
    for description, current_count, limit in limits:
        if job_count > limit:
            raise InputError(f"The batch has {job_count:,} runs. {description} has a limit of {limit:,}, so split it.")
        if current_count + job_count > limit:
            raise QueueFullError(f"{description} is full (limit: {limit:,} runs). Try again shortly.")


def assign_queue_positions(connection: Connection, requester: Caller, new_jobs: Sequence[Job]) -> range:
    """Return the round in which each of `new_jobs` starts. They are either all in batches, or all single runs.

    This is start-time fair queuing. A round has at most one single run and one batch run of each requester, so a
    newcomer joins the current round however long the queue is.
    """
    position = jobs.c.queue_position
    is_same_kind = jobs.c.batch.is_not(None) if any(job.batch for job in new_jobs) else jobs.c.batch.is_(None)
    query = select(
        func.coalesce(func.min(position).filter(jobs.c.status == "queued"), func.max(position), 0),
        func.coalesce(func.max(position).filter(jobs.c.requester == requester.name, is_same_kind) + 1, 0),
    )
    start = max(connection.execute(query.where(IS_UNFINISHED)).one())
    return range(start, start + len(new_jobs))


def calculate_priority(job: Job, queue_position: int) -> int:
    """Return the DBOS priority; lower values run first. Single runs lead a round, because callers wait for them."""
    return 2 * queue_position + (2 if job.batch else 1)
