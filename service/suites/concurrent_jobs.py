"""Runs several jobs concurrently in the current process."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Protocol

from refuto.judge.engine import Engine
from refuto.models.job_slot import hold_job_slot
from refuto.schema.run import Job, Run

_MAX_OPEN_JOBS = 250
"""Bounds the memory of the jobs that wait for a batch."""
_OPEN_APPS_PER_SLOT = 4
"""Bounds the number of waiting jobs that keep an app running."""


class JobProgress(Protocol):
    """Receives the progress of several jobs."""

    def create_callback(self, name: str) -> Callable[[str], None]:
        """Return the callback that receives each stage of the job whose submission is called `name`."""

    def advance(self) -> None:
        """Record that one job has finished."""


ProgressFactory = Callable[[int], AbstractContextManager[JobProgress]]
"""Takes the number of jobs, and returns a context that is open while they run."""


async def run_jobs_concurrently(
    engine: Engine,
    jobs: Sequence[Job],
    max_concurrency: int,
    on_run_finished: Callable[[Run], None],
    track_progress: ProgressFactory,
) -> list[Run]:
    """Run `jobs` concurrently and return their runs. `on_run_finished` is called in the order of `jobs`.

    A job that waits for a provider's batch does not count against `max_concurrency`.
    """
    semaphore = asyncio.Semaphore(max_concurrency)
    batch_journal = engine.model_client.batch_journal
    open_jobs = asyncio.Semaphore(max(_MAX_OPEN_JOBS, max_concurrency))
    open_apps = asyncio.Semaphore(_OPEN_APPS_PER_SLOT * max_concurrency)

    @asynccontextmanager
    async def hold_batch_slot(job: Job) -> AsyncIterator[None]:
        async with open_apps if job.task.kind == "web" else open_jobs, hold_job_slot(semaphore):
            yield

    with track_progress(len(jobs)) as progress:

        async def run_job(job: Job) -> Run:
            async with hold_batch_slot(job) if batch_journal else semaphore:
                run = await engine.run_job(job, progress.create_callback(job.submission.name))
            progress.advance()
            return run

        tasks = [asyncio.create_task(run_job(job)) for job in jobs]
        try:
            for task in tasks:
                on_run_finished(await task)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if batch_journal:
            batch_journal.prune_delivered_requests()
        return [task.result() for task in tasks]
