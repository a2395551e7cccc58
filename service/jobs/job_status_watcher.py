"""Waiting for jobs to change. However many callers wait, the database is asked once a tick."""

import asyncio

from sqlalchemy import Engine, select

from refuto.api import RunDetail
from refuto.archive.service_tables import jobs

_POLL_INTERVAL_SECONDS = 0.05


class JobStatusWatcher:
    """Wakes each caller when its job differs from what it last saw."""

    def __init__(self, database: Engine) -> None:
        self._database = database
        self._waiters: dict[asyncio.Event, RunDetail] = {}
        self._poll_task: asyncio.Task[None] | None = None

    async def wait_for_change(self, last_seen: RunDetail) -> None:
        event = asyncio.Event()
        self._waiters[event] = last_seen
        if self._poll_task is None or self._poll_task.done():
            self._poll_task = asyncio.create_task(self._poll_jobs())
        try:
            await event.wait()
        finally:
            del self._waiters[event]

    async def _poll_jobs(self) -> None:
        while waiters := dict(self._waiters):
            states = {}
            try:
                states = await asyncio.to_thread(
                    self._fetch_job_states, {last_seen.id for last_seen in waiters.values()}
                )
            finally:  # If the database has failed, everyone wakes and finds that out.
                for event, last_seen in waiters.items():
                    if states.get(last_seen.id) != (last_seen.status, last_seen.progress):
                        event.set()
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    def _fetch_job_states(self, job_ids: set[str]) -> dict[str, tuple[str, list[str]]]:
        with self._database.connect() as connection:
            rows = connection.execute(select(jobs.c.id, jobs.c.status, jobs.c.progress).where(jobs.c.id.in_(job_ids)))
            return {row.id: (row.status, row.progress) for row in rows}
