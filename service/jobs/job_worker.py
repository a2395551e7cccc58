"""The worker, which takes jobs from the DBOS queue and runs them with the engine."""

import asyncio
import secrets
import socket
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from refuto.archive.service_tables import IS_UNFINISHED, jobs
from refuto.judge.engine import Engine
from refuto.schema.run import Job
from refuto.service.jobs.job_execution import JobExecution
from refuto.service.jobs.job_queue import (
    APPLICATION_NAME,
    APPLICATION_VERSION,
    QUEUE_NAME,
    WORKFLOW_NAME,
)
from refuto.service.jobs.worker_heartbeat import WorkerHeartbeat
from refuto.service.settings import ServiceSettings

MAX_ATTEMPTS = 5
"""Limits the retries of a job that crashes its worker. An attempt that a graceful shutdown ends is not counted."""
_REPORT_INTERVAL_SECONDS = 0.2
_MAX_PROGRESS_LINES = 20


def generate_worker_id() -> str:
    return f"{socket.gethostname()}-{secrets.token_hex(4)}"


@dataclass
class _ActiveJob:
    """A job that this worker is running."""

    task: asyncio.Task[object]
    progress: list[str]
    reported_line_count: int = 0
    """The number of `progress` lines already written to the database."""


class JobWorker:
    """Runs queued jobs.

    A job may be started several times. The engine archives only one result, and the reply store prevents a model call
    from being paid for twice.
    """

    def __init__(self, worker_id: str, engine: Engine, settings: ServiceSettings) -> None:
        self.id = worker_id
        self._engine = engine
        self._database = engine.archive.engine
        self._settings = settings
        self._active_jobs: dict[str, _ActiveJob] = {}
        self._is_accepting_jobs = False
        self._heartbeat = WorkerHeartbeat(self._database, worker_id, settings.worker_expiry_seconds)
        self._claim_lock = threading.Lock()
        self._has_released_jobs = False

    @asynccontextmanager
    async def run_in_background(self) -> AsyncIterator[None]:
        """Process jobs until the block exits. Another worker, or a restarted one, then recovers unfinished jobs."""
        self._heartbeat.send_heartbeat()
        await self._launch_dbos()
        self._heartbeat.start()
        report_task = asyncio.create_task(self._run_progress_loop())
        try:
            yield
        finally:
            self._is_accepting_jobs = False
            self._heartbeat.stop()
            DBOS.destroy()
            # DBOS replaced the default executor with its own.
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
            tasks = [report_task, *(active_job.task for active_job in self._active_jobs.values())]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._release_jobs()
            self._heartbeat.unregister_worker()

    def wake_queue(self) -> None:
        """Poll the queue immediately instead of at the next interval."""
        if self._is_accepting_jobs:
            DBOS.wake_queue(QUEUE_NAME)

    async def _launch_dbos(self) -> None:
        DBOS(
            config=DBOSConfig(
                name=APPLICATION_NAME,
                system_database_engine=self._database,
                application_version=APPLICATION_VERSION,
                executor_id=self.id,
                serializer=DBOSPortableJSONSerializer(),
                log_level="WARNING",
            )
        )

        # The step raises only if the archive fails. A retry counts towards MAX_ATTEMPTS if the database is reachable.
        @DBOS.step(name="attempt", retries_allowed=True, max_attempts=1000, max_interval_seconds=30)
        async def run_attempt_step(job_id: str) -> None:
            await self._run_job(job_id)

        @DBOS.workflow(name=WORKFLOW_NAME, max_recovery_attempts=None)  # DBOS would also count graceful restarts.
        async def run_workflow(job_id: str) -> None:
            await run_attempt_step(job_id)
            # The delay lets DBOS release this job's concurrency slot first.
            asyncio.get_running_loop().call_later(0.01, self.wake_queue)

        DBOS.launch()
        await DBOS.register_queue_async(
            QUEUE_NAME, worker_concurrency=self._settings.worker_jobs, polling_interval_sec=0.1
        )
        self._is_accepting_jobs = True

    async def _run_job(self, job_id: str) -> None:
        if not (job := await asyncio.to_thread(self._claim_job, job_id)):
            return
        progress: list[str] = []
        execution = JobExecution(job, self._engine, self._heartbeat, progress.append)
        # Use an empty context, so that tasks that outlive the job do not inherit the DBOS step's context.
        task = asyncio.create_task(execution.run_to_completion(), context=Context())
        active_job = self._active_jobs[job_id] = _ActiveJob(task, progress)
        await asyncio.wait([task])
        if self._active_jobs.get(job_id) is active_job:
            del self._active_jobs[job_id]
        if not self._is_accepting_jobs and task.cancelled():
            raise asyncio.CancelledError
        await asyncio.to_thread(self._finish_job, job_id, task)

    def _claim_job(self, job_id: str) -> Job | None:
        """Assign the job to this worker and return it, or None if it is finished, cancelled or out of attempts."""
        job_update = jobs.update().where(jobs.c.id == job_id, IS_UNFINISHED)
        with self._claim_lock, self._database.begin() as connection:
            if self._has_released_jobs:
                raise RuntimeError(f"Worker {self.id} has stopped, so it cannot claim job {job_id}.")
            claim_statement = job_update.values(
                status="running", worker=self.id, attempts=jobs.c.attempts + 1, progress=[]
            )
            row = connection.execute(claim_statement.returning(jobs.c.job, jobs.c.attempts, jobs.c.cancelling)).first()
            if row is None:
                return None
            if row.cancelling:
                connection.execute(job_update.values(status="cancelled"))
            elif row.attempts > MAX_ATTEMPTS:
                error = f"The job failed in all {MAX_ATTEMPTS} attempts, because its worker died or the archive failed."
                connection.execute(job_update.values(status="error", error=error))
            else:
                return Job.model_validate_json(row.job)
        return None

    def _release_jobs(self) -> None:
        """Mark this worker's unfinished jobs as queued, and do not count their current attempts."""
        job_update = jobs.update().where(jobs.c.worker == self.id, jobs.c.status == "running")
        with self._claim_lock, self._database.begin() as connection:
            self._has_released_jobs = True
            connection.execute(job_update.values(status="queued", attempts=jobs.c.attempts - 1, progress=[]))

    def _finish_job(self, job_id: str, task: asyncio.Task[object]) -> None:
        # If this worker's heartbeat expired while it was paused, another worker may now own the row.
        job_update = jobs.update().where(jobs.c.id == job_id, jobs.c.worker == self.id)
        with self._database.begin() as connection:
            if task.cancelled():
                connection.execute(job_update.where(jobs.c.cancelling).values(status="cancelled"))
            elif error := task.exception():
                raise RuntimeError(f"Run {job_id} could not be archived: {error}") from error
            else:
                connection.execute(jobs.delete().where(jobs.c.id == job_id))

    async def _run_progress_loop(self) -> None:
        while True:
            await asyncio.sleep(_REPORT_INTERVAL_SECONDS)
            if active_jobs := dict(self._active_jobs):
                with suppress(SQLAlchemyError):  # The heartbeat thread logs database outages.
                    for job_id in await asyncio.to_thread(self._report_progress, active_jobs):
                        if not active_jobs[job_id].task.cancelling():
                            active_jobs[job_id].task.cancel()

    def _report_progress(self, active_jobs: dict[str, _ActiveJob]) -> list[str]:
        """Write new progress lines, and return the ids of jobs that were cancelled or reassigned to another worker."""
        with self._database.begin() as connection:
            for job_id, active_job in active_jobs.items():
                if len(active_job.progress) > active_job.reported_line_count:
                    active_job.reported_line_count = len(active_job.progress)
                    job_update = jobs.update().where(jobs.c.id == job_id, jobs.c.worker == self.id)
                    connection.execute(job_update.values(progress=active_job.progress[-_MAX_PROGRESS_LINES:]))
            revoked_query = select(jobs.c.id).where(
                jobs.c.id.in_(active_jobs), jobs.c.cancelling | (jobs.c.worker != self.id)
            )
            return list(connection.scalars(revoked_query))
