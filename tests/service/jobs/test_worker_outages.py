"""Tests that frozen workers, blob store outages and graceful restarts do not change the result of a job."""

import pytest

from refuto.archive.service_tables import jobs
from refuto.service.jobs.job_worker import MAX_ATTEMPTS
from tests.support.model_server import ScriptedReply
from tests.support.open_ended_task import AskModelScript, make_output_files
from tests.support.postgres_cluster import start_pgbouncer, start_postgres
from tests.support.s3_server import S3Server
from tests.support.service_process import wait_until

pytestmark = pytest.mark.service


@pytest.fixture(autouse=True)
def reset_model_script(model_server):
    model_server.script = AskModelScript()


def submit_on_last_attempt(service):
    """Submit a job for which one more counted attempt is allowed, and return the client and the run id."""
    client = service.create_client("admin")
    run = client.submit("asking", make_output_files("last attempt"))
    with service.archive.engine.begin() as connection:
        connection.execute(jobs.update().values(attempts=MAX_ATTEMPTS - 1))
    return client, run.id


def test_graceful_restart_does_not_count_as_attempt(start_service, model_server):
    with start_service("--no-worker") as service:
        client, run_id = submit_on_last_attempt(service)
        request_count = len(model_server.requests)
        model_server.script = lambda _: ScriptedReply(delay=600)
        worker, _ = service.start_worker()
        wait_until(lambda: len(model_server.requests) > request_count)
        worker.terminate()
        assert (worker.wait(60), client.get_run(run_id).status) == (0, "queued")
        model_server.script = AskModelScript()
        service.start_worker()
        assert client.wait(run_id, 180).status == "done"


def test_job_waits_during_s3_outage_and_can_be_cancelled(start_service, monkeypatch):
    with S3Server(monkeypatch) as s3, start_service("--no-worker", blob_url=s3.blob_url) as service:
        client, run_id = submit_on_last_attempt(service)
        cancelled_id = client.submit("asking", make_output_files("cancelled")).id
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        with s3.simulate_outage():
            service.start_worker()
            wait_until(lambda: "waiting for storage" in client.get_run(run_id).progress)
            client.cancel(cancelled_id)
            assert client.wait(cancelled_id, 60).status == "cancelled"
        assert client.wait(run_id, 180).status == "done"


def test_jobs_finish_through_pgbouncer_in_transaction_mode(start_service):
    with (
        start_postgres() as direct_url,
        start_pgbouncer(direct_url, "transaction") as url,
        start_service(database_url=url) as service,
    ):
        client = service.create_client("admin")
        run_ids = [client.submit("asking", make_output_files(f"number {index}")).id for index in range(20)]
        assert {client.wait(run_id, 180).status for run_id in run_ids} == {"done"}
        with service.archive.engine.connect() as connection:
            assert connection.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar() == "10s"
        assert "Traceback" not in service.output
