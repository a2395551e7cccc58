"""Worker heartbeats and recovery of dead workers' jobs, which DBOS does not do automatically."""

import logging
import threading
import time
from datetime import UTC, datetime, timedelta

from dbos import DBOS
from sqlalchemy import Connection, Engine, select

from refuto.archive.database import build_insert, get_database_time
from refuto.archive.service_tables import model_calls, workers

logger = logging.getLogger(__name__)


def list_live_worker_ids(connection: Connection) -> set[str]:
    return set(connection.scalars(select(workers.c.id).where(workers.c.expires > get_database_time(connection))))


class WorkerHeartbeat(threading.Thread):
    """Renews this worker's expiry time, and requeues the jobs of workers that have expired.

    It runs in a thread, so that a blocked event loop does not make the worker expire.
    """

    def __init__(self, database: Engine, worker_id: str, expiry_seconds: float) -> None:
        super().__init__(name="heartbeat", daemon=True)
        self._database = database
        self._worker_id = worker_id
        self._expiry_seconds = expiry_seconds
        self._stop_event = threading.Event()
        self._alive_since = self._alive_until = 0.0

    def send_heartbeat(self) -> None:
        with self._database.begin() as connection:
            values = {"expires": get_database_time(connection) + self._expiry_seconds}
            statement = build_insert(connection, workers).values(id=self._worker_id, **values)
            connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=values))
        # Wall-clock time, because the monotonic clock stops while the host is suspended.
        if (now := time.time()) > self._alive_until:
            self._alive_since = now
        self._alive_until = now + self._expiry_seconds

    def has_expired_since(self, timestamp: float) -> bool:
        """Return whether other workers could have considered this one dead at any point after the Unix `timestamp`."""
        return time.time() > self._alive_until or self._alive_since > timestamp

    def run(self) -> None:
        while not self._stop_event.is_set():
            try:
                self.send_heartbeat()
                self._recover_orphaned_jobs()
                self._delete_stale_records()
            except Exception:
                logger.exception("The heartbeat failed and will be retried.")
            self._stop_event.wait(self._expiry_seconds / 5)

    def stop(self) -> None:
        self._stop_event.set()
        self.join()

    def unregister_worker(self) -> None:
        """Delete this worker's row, so that other workers recover its jobs without waiting for it to expire."""
        with self._database.begin() as connection:
            connection.execute(workers.delete().where(workers.c.id == self._worker_id))

    def _recover_orphaned_jobs(self) -> None:
        # Read workflows before workers: a worker sends a heartbeat before taking a job, so a new one never seems dead.
        pending_workflows = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        with self._database.connect() as connection:
            live_ids = list_live_worker_ids(connection)
        if dead_ids := {workflow.executor_id for workflow in pending_workflows if workflow.executor_id} - live_ids:
            logger.warning("Recovering the jobs of expired workers: %s.", ", ".join(sorted(dead_ids)))
            DBOS.recover_workflows(list(dead_ids))

    def _delete_stale_records(self) -> None:
        """Delete expired workers, their model call rows, and the DBOS workflows of jobs that are already archived."""
        with self._database.begin() as connection:
            connection.execute(workers.delete().where(workers.c.expires < get_database_time(connection)))
            connection.execute(model_calls.delete().where(model_calls.c.worker.not_in(select(workers.c.id))))
        # Keep workflows for an hour, because a worker that resumes after a pause reads the status of its workflows.
        cutoff = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
        finished_workflows = DBOS.list_workflows(
            status="SUCCESS", completed_before=cutoff, limit=1000, load_input=False
        )
        if finished_workflows:
            DBOS.delete_workflows([workflow.workflow_id for workflow in finished_workflows])
