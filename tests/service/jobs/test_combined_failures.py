"""Tests a full queue through a frozen worker, a 30 s S3 outage and ten rolling restarts."""

import os
import signal
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError

from refuto.archive.service_tables import jobs, model_endpoints
from refuto.submission_upload import Submission
from tests.support.open_ended_task import AskModelScript, make_output_files
from tests.support.postgres_cluster import start_postgres
from tests.support.s3_server import S3Server
from tests.support.service_process import wait_until

pytestmark = [
    pytest.mark.service,
    pytest.mark.skipif(not os.environ.get("REFUTO_TEST_SOAK"), reason="takes minutes; set REFUTO_TEST_SOAK=1"),
]


def is_limiter_row_locked(service):
    try:
        with service.archive.engine.begin() as connection:
            connection.execute(select(model_endpoints).with_for_update(nowait=True))
    except OperationalError:
        return True
    return False


@contextmanager
def freeze_while_holding_limiter_lock(service, worker):
    def try_freeze():
        worker.send_signal(signal.SIGSTOP)
        time.sleep(0.05)
        if is_limiter_row_locked(service):
            return True
        worker.send_signal(signal.SIGCONT)
        return False

    try:
        wait_until(try_freeze)
        yield
    finally:
        worker.send_signal(signal.SIGCONT)


def test_200_jobs_survive_frozen_worker_s3_outage_and_rolling_restarts(start_service, model_server, monkeypatch):
    reply_script, reply_delay = AskModelScript(), [1.0]

    def reply_after_delay(request):
        time.sleep(reply_delay[0])
        return reply_script(request)

    def count_jobs():
        with service.archive.engine.connect() as connection:
            return connection.scalar(select(func.count()).select_from(jobs))

    def restart_oldest_worker():
        workers.append(service.start_worker()[0])
        workers[0].terminate()
        return workers.popleft()

    model_server.script = reply_after_delay
    settings = {"worker_jobs": 4, "model_concurrency": 2}
    with (
        start_postgres() as url,
        S3Server(monkeypatch) as s3,
        start_service("--no-worker", database_url=url, blob_url=s3.blob_url, **settings) as service,
        ThreadPoolExecutor() as pool,
    ):
        submissions = [Submission(make_output_files(f"number {index}"), task="asking") for index in range(200)]
        batch = service.create_client("admin").submit_batch(submissions=submissions)
        frozen_worker, _ = service.start_worker()
        with freeze_while_holding_limiter_lock(service, frozen_worker):
            job_count = count_jobs()
            workers = deque([service.start_worker()[0]])
            wait_until(lambda: count_jobs() < job_count, 60)
            with s3.simulate_outage():
                outage = pool.submit(time.sleep, 30)
                stopped_workers = [restart_oldest_worker() for _ in range(3)]
                outage.result()
        stopped_workers += [restart_oldest_worker() for _ in range(7)]
        assert count_jobs() > 0, "Every fault occurred while jobs were unfinished."
        reply_delay[0] = 0
        wait_until(lambda: count_jobs() == 0)
        runs = list(service.archive.iter_runs())
        assert sorted(run.id for run in runs) == sorted(batch.runs)
        assert Counter((run.status, run.attribution_error) for run in runs) == {("done", None): 200}
        assert [worker.wait(60) for worker in stopped_workers] == [0] * 10
        assert frozen_worker.poll() is None
