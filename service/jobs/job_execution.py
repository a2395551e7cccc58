"""Judges and archives one job on a worker, so that a storage outage or a paused worker does not decide the result."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable

from refuto.errors import ArchiveError
from refuto.judge.engine import Engine, UnarchivedRun
from refuto.schema.run import Job
from refuto.service.jobs.worker_heartbeat import WorkerHeartbeat

logger = logging.getLogger(__name__)

MAX_STORAGE_FAILURES = 3
"""The limit on archive errors that no outage explains, such as a missing or corrupt blob."""
_PROBE_INTERVAL_SECONDS = 2


class JobExecution:
    """One attempt at one job."""

    def __init__(
        self, job: Job, engine: Engine, heartbeat: WorkerHeartbeat, report_progress: Callable[[str], None]
    ) -> None:
        self._job, self._engine, self._heartbeat, self._report_progress = job, engine, heartbeat, report_progress
        self._storage_failure_count = 0

    async def run_to_completion(self) -> None:
        """Judge the job and archive its run, unless it already has one. Wait for as long as the blob store is down."""
        async with self._engine.archive.pin_blobs():
            await self._judge_and_archive()

    async def _judge_and_archive(self) -> None:
        while not await asyncio.to_thread(self._engine.archive.find_run, self._job.id):
            start_time = time.time()
            result = await self._engine.judge_job(self._job, self._report_progress)
            if self._heartbeat.has_expired_since(start_time):
                # The pause may have caused timeouts, and another worker may be judging the job.
                logger.warning(
                    "Discarding the result of run %s, because this worker's heartbeat expired.", self._job.id
                )
                await asyncio.sleep(_PROBE_INTERVAL_SECONDS)
                continue
            has_archive_error = ArchiveError.error_code in (result.run.error_code, result.run.attribution_error_code)
            if not (has_archive_error and await self._prepare_storage_retry()):
                return await self._archive_result(result)
        return None

    async def _archive_result(self, result: UnarchivedRun) -> None:
        while True:
            try:
                await asyncio.to_thread(self._engine.archive_run, result)
                return
            except ArchiveError:
                if not await self._prepare_storage_retry():
                    raise

    async def _prepare_storage_retry(self) -> bool:
        """Wait until the blob store accepts a write, and return whether the failed operation should be retried."""
        if await self._probe_blob_store():
            self._storage_failure_count += 1
            return self._storage_failure_count < MAX_STORAGE_FAILURES
        self._report_progress("waiting for storage")
        while not await self._probe_blob_store():
            await asyncio.sleep(_PROBE_INTERVAL_SECONDS)
        return True

    async def _probe_blob_store(self) -> bool:
        try:
            # The content is random, because a blob that already exists is not written.
            await asyncio.to_thread(self._engine.archive.blobs.put_bytes, secrets.token_bytes(16))
        except ArchiveError as error:
            logger.warning("Run %s is waiting for the blob store. %s", self._job.id, error)
            return False
        return True
