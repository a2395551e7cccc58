"""Enqueues and cancels jobs. A job, its DBOS queue entry and its idempotency key are written in one transaction."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions
from sqlalchemy import ColumnElement, Connection, Engine, select

from refuto.archive.database import build_insert, lock_name
from refuto.archive.run_archive import inherit_open_flag
from refuto.archive.run_tables import batches, runs
from refuto.archive.service_tables import idempotency_keys, jobs, run_retries
from refuto.errors import NotFoundError
from refuto.schema.base_models import compute_sha256
from refuto.schema.run import Job
from refuto.service.auth_tokens import Caller
from refuto.service.errors import ConflictError
from refuto.service.jobs.queue_scheduling import assign_queue_positions, calculate_priority, check_capacity
from refuto.service.jobs.task_registry import copy_open_flag
from refuto.service.settings import ServiceSettings

APPLICATION_NAME = "refuto"
QUEUE_NAME = WORKFLOW_NAME = "judge"
APPLICATION_VERSION = "1"
"""DBOS assigns a job only to workers of the same version. The workflow (one step that takes an id) need not change."""


@dataclass(frozen=True)
class EnqueueRequest:
    """The jobs that one API request creates."""

    id: str
    """The id of the run or batch to return."""
    requester: Caller
    jobs: Sequence[Job]
    new_batch: Mapping[str, object] | None = None
    """The `owner` and `parent` of the batch `id`, if it is new."""
    spending_cap_usd: float | None = None
    """The spending cap of the batch `id`."""
    source_ids: Mapping[str, str] = field(default_factory=dict)
    """By job id, the id of the run that the job rejudges or retries."""
    retry_description: str | None = None
    """Set if the jobs replace their source runs. It identifies the request, whose jobs depend on when it arrives."""

    def compute_fingerprint(self) -> str:
        """Return a hash that is equal for equal requests. Generated ids are excluded."""
        if self.retry_description:
            return compute_sha256(repr([self.spending_cap_usd, "retry", self.retry_description]))
        generated_fields = {"id", "batch"} if self.new_batch else {"id"}
        return compute_sha256(
            repr([self.spending_cap_usd, *(job.model_dump_json(exclude=generated_fields) for job in self.jobs)])
        )


def migrate_dbos_tables(database: Engine) -> None:
    """Create or migrate DBOS's tables in the archive's database."""
    DBOS.migrate(database.url.render_as_string(hide_password=False))


class JobQueue:
    """The jobs without an archived run: queued, running, cancelled, or failed before a run could be archived."""

    def __init__(self, database: Engine, settings: ServiceSettings, wake_worker: Callable[[], None]) -> None:
        self._database = database
        self._settings = settings
        self._wake_worker = wake_worker
        self._dbos = DBOSClient(
            system_database_engine=database, serializer=DBOSPortableJSONSerializer(), application_name=APPLICATION_NAME
        )

    def enqueue_jobs(self, request: EnqueueRequest, idempotency_key: str | None) -> str:
        """Enqueue `request` and return its id, or the id of an equal earlier request with `idempotency_key`.

        Raises:
            ConflictError: The requester used `idempotency_key` for a different request.
            QueueFullError: The queue currently has no capacity for the jobs.
            InputError: The request has more jobs than the queue or the requester's quota can ever hold.
            NotFoundError: A run to judge again was deleted.
        """
        with self._database.begin() as connection:
            # Concurrent requests must not both take the last capacity, or both retry one run.
            lock_name(connection, "job queue")
            if idempotency_key and (existing_id := _claim_idempotency_key(connection, request, idempotency_key)):
                return existing_id
            _lock_source_runs(connection, request)
            new_jobs, result_id = _record_retries(connection, request)
            if result_id != request.id:
                connection.execute(idempotency_keys.update().filter_by(result=request.id).values(result=result_id))
            if new_jobs:
                check_capacity(connection, self._settings, request.requester, len(new_jobs))
            _write_batch(connection, request)
            positions = assign_queue_positions(connection, request.requester, new_jobs)
            for job, position in zip(new_jobs, positions, strict=True):
                connection.execute(jobs.insert(), _build_job_row(job, request.requester, position))
                if job.id in request.source_ids:
                    inherit_open_flag(connection, job.id, request.source_ids[job.id])
                else:
                    copy_open_flag(connection, job)
                self._dbos.enqueue_in_transaction(connection, _build_enqueue_options(job, position), job.id)
        self._wake_worker()
        return result_id

    def cancel_jobs(self, condition: ColumnElement[bool]) -> None:
        """Cancel the jobs that match `condition`.

        A queued job is cancelled immediately. A running job is only flagged, because only its worker can determine
        whether the run has already finished.
        """
        with self._database.begin() as connection:
            connection.execute(jobs.update().where(condition, jobs.c.status == "queued").values(status="cancelled"))
            connection.execute(jobs.update().where(condition, jobs.c.status == "running").values(cancelling=True))


def _lock_source_runs(connection: Connection, request: EnqueueRequest) -> None:
    """Keep the runs to judge again from being deleted, with their files, before the new jobs reference those files."""
    if missing_ids := set(request.source_ids.values()):
        for table in (jobs, runs):
            query = select(table.c.id).where(table.c.id.in_(missing_ids)).with_for_update(read=True, key_share=True)
            missing_ids = missing_ids.difference(connection.scalars(query))
    if missing_ids:
        raise NotFoundError(f"Run {min(missing_ids)} has been deleted.")


def _record_retries(connection: Connection, request: EnqueueRequest) -> tuple[list[Job], str]:
    """Return the jobs to queue and the id to return. A run that another request has just retried is skipped."""
    if not request.retry_description:
        return list(request.jobs), request.id
    new_jobs, result_id = [], request.id
    for job in request.jobs:
        source_id = request.source_ids[job.id]
        if existing_id := connection.scalar(select(run_retries.c.retry).filter_by(run=source_id)):
            result_id = existing_id if job.id == request.id else result_id
        else:
            connection.execute(run_retries.insert().values(run=source_id, retry=job.id, batch=job.batch))
            new_jobs.append(job)
    return new_jobs, result_id


def _write_batch(connection: Connection, request: EnqueueRequest) -> None:
    cap_values = {"spending_cap_usd": request.spending_cap_usd}
    if request.new_batch:
        connection.execute(
            batches.insert().values(id=request.id, created_at=time.time(), **request.new_batch, **cap_values)
        )
    elif request.spending_cap_usd:
        connection.execute(batches.update().filter_by(id=request.id).values(cap_values))
    if request.retry_description:
        # The prices of the retries' models have been checked, so an earlier unpriced call must not block them.
        batch_ids = {job.batch for job in request.jobs}
        connection.execute(batches.update().where(batches.c.id.in_(batch_ids)).values(unpriced=False))


def _claim_idempotency_key(connection: Connection, request: EnqueueRequest, key: str) -> str | None:
    """Record `key` for `request` and return None, or return the earlier result's id if `key` is already recorded."""
    columns = idempotency_keys.c
    statement = build_insert(connection, idempotency_keys).on_conflict_do_nothing().returning(columns.result)
    fingerprint = request.compute_fingerprint()
    values = {"owner": request.requester.name, "key": key, "fingerprint": fingerprint, "result": request.id}
    if connection.scalar(statement, values):
        return None
    existing_row = connection.execute(
        select(idempotency_keys).where(columns.owner == request.requester.name, columns.key == key)
    ).one()
    if existing_row.fingerprint != fingerprint:
        raise ConflictError("This idempotency key was used for a different request.")
    return str(existing_row.result)


def _build_job_row(job: Job, requester: Caller, queue_position: int) -> dict[str, object]:
    return {
        **job.model_dump(include={"id", "batch", "owner", "parent", "labels"}),
        "submission_id": job.submission_id,
        "task": job.task.id,
        "requester": requester.name,
        "queue_position": queue_position,
        "status": "queued",
        "job": job.model_dump_json(),
        "created_at": time.time(),
        "progress": [],
        "attempts": 0,
        "cancelling": False,
    }


def _build_enqueue_options(job: Job, queue_position: int) -> EnqueueOptions:
    return EnqueueOptions(
        workflow_name=WORKFLOW_NAME,
        queue_name=QUEUE_NAME,
        workflow_id=job.id,
        app_version=APPLICATION_VERSION,
        priority=calculate_priority(job, queue_position),
    )
