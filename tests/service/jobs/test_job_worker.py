"""Tests for job recovery when API and worker processes are killed during a run."""

import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from refuto.archive.service_tables import jobs, model_replies
from refuto.service.jobs.job_worker import MAX_ATTEMPTS
from tests.support.model_server import ScriptedReply
from tests.support.open_ended_task import AskModelScript, make_output_files
from tests.support.postgres_cluster import start_postgres
from tests.support.s3_server import S3Server
from tests.support.scripted_replies import ParsedRequest
from tests.support.service_process import wait_until

pytestmark = pytest.mark.service

JOB_COUNT = 200
WORKER_CONCURRENCY = 4


class BillingModelScript:
    """A model script that records each call that it answers, which a provider would bill.

    While `resume_event` is clear, refuter calls block and are then disconnected without a reply. A killed worker
    therefore leaves each of its jobs half finished, with no reply in transit (which any design would lose).
    """

    def __init__(self):
        self.reply_script = AskModelScript()
        self.billed_calls = []
        self.blocked_requests = []
        self.resume_event = threading.Event()
        self.resume_event.set()

    def __call__(self, request):
        if request.system.startswith("You are the refuter") and not self.resume_event.is_set():
            self.blocked_requests.append(request)
            self.resume_event.wait(300)
            return ScriptedReply(disconnect=True)
        self.billed_calls.append((request.system, request.text))
        return self.reply_script(request)

    def block_refuter_calls(self, service, call_count):
        """Block refuter calls, and wait until `call_count` are blocked and every billed reply is stored."""
        self.resume_event.clear()
        wait_until(
            lambda: (
                len(self.blocked_requests) >= call_count
                and count_rows(service, model_replies) == len(self.billed_calls)
            )
        )


@pytest.fixture
def billing_script(model_server):
    model_server.script = BillingModelScript()
    yield model_server.script
    model_server.script.resume_event.set()


def count_rows(service, table):
    with service.archive.engine.connect() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def kill_process(process):
    process.kill()
    process.wait()


def submit_jobs(service, pool):
    client = service.create_client("submitter", patience=180)
    return [pool.submit(client.submit, "asking", make_output_files(f"number {n}")) for n in range(JOB_COUNT)]


def assert_each_job_finished_once(service, submissions, billing_script):
    client = service.create_client("submitter")
    ids = [client.wait(submission.result().id, 180).id for submission in submissions]
    runs = list(service.archive.iter_runs())
    assert sorted(run.id for run in runs) == sorted(ids)
    assert Counter(run.status for run in runs) == {"done": JOB_COUNT}
    assert Counter(Counter(billing_script.billed_calls).values()) == {1: 2 * JOB_COUNT}
    assert sum(run.usage["judge"].replayed for run in runs) >= WORKER_CONCURRENCY, (
        "The dead worker's jobs were resumed."
    )
    wait_until(lambda: count_rows(service, jobs) == 0)


def test_jobs_finish_once_after_worker_and_api_are_killed_on_postgres(start_service, billing_script):
    settings = {"worker_jobs": WORKER_CONCURRENCY, "worker_expiry_seconds": 5}
    with start_postgres() as url, start_service("--no-worker", database_url=url, **settings) as service:
        (killed_worker, _), _ = service.start_worker(), service.start_worker()
        with ThreadPoolExecutor(4) as pool:
            submissions = submit_jobs(service, pool)
            submissions[JOB_COUNT // 4].result()
            billing_script.block_refuter_calls(service, 2 * WORKER_CONCURRENCY)
            kill_process(service.api)
            kill_process(killed_worker)
            billing_script.resume_event.set()
            service.start_api()
        assert_each_job_finished_once(service, submissions, billing_script)


def test_jobs_finish_once_after_kill_and_restart_on_sqlite(start_service, billing_script):
    with start_service(worker_jobs=WORKER_CONCURRENCY, worker_expiry_seconds=5) as service:
        with ThreadPoolExecutor(4) as pool:
            submissions = submit_jobs(service, pool)
            submissions[JOB_COUNT // 4].result()
            billing_script.block_refuter_calls(service, WORKER_CONCURRENCY)
            kill_process(service.api)
            billing_script.resume_event.set()
            service.start_api()
        assert_each_job_finished_once(service, submissions, billing_script)
        assert service.output.count("signin#token=") == 1


@pytest.mark.browser
def test_restarted_web_run_reuses_cached_judge_reply(start_service, billing_script):
    def build_passing_reply(request):
        parsed_request = ParsedRequest(request)
        if parsed_request.role == "judge":
            return parsed_request.grade_all("PASS", parsed_request.find_evidence_ids("source")[0])
        return parsed_request.reply_without_findings()

    billing_script.reply_script = build_passing_reply
    with start_service(worker_expiry_seconds=3) as service:
        client = service.create_client("admin", patience=180)
        client.register_task({"task.yaml": "id: page\nrequest: Greet.\ncriteria: [It has a heading.]\n"})
        billing_script.resume_event.clear()
        run = client.submit("page", {"index.html": "<h1>Hello</h1>"})
        billing_script.block_refuter_calls(service, 1)
        kill_process(service.api)
        billing_script.resume_event.set()
        service.start_api()
        assert (client.wait(run.id, 300).status, len(billing_script.billed_calls)) == ("done", 2)


@pytest.mark.parametrize(
    ("stop_signal", "expiry_seconds"), [(signal.SIGTERM, 3600), (signal.SIGSTOP, 3)], ids=["terminated", "paused"]
)
def test_second_worker_finishes_job_of_terminated_or_paused_worker(
    start_service, billing_script, stop_signal, expiry_seconds
):
    with (
        start_postgres() as url,
        start_service("--no-worker", database_url=url, worker_expiry_seconds=expiry_seconds) as service,
    ):
        first_worker, _ = service.start_worker()
        client = service.create_client("submitter")
        billing_script.resume_event.clear()
        run = client.submit("asking", make_output_files("handed over"))
        billing_script.block_refuter_calls(service, 1)
        first_worker.send_signal(stop_signal)
        try:
            if stop_signal == signal.SIGTERM:
                assert first_worker.wait(60) == 0
            billing_script.resume_event.set()
            service.start_worker()
            result = client.wait(run.id, 180)
        finally:
            first_worker.send_signal(signal.SIGCONT)
        assert (result.status, len(billing_script.billed_calls)) == ("done", 2)
        assert client.judge("asking", make_output_files("the next")).status == "done"
        assert client.get_run(run.id) == result


def test_job_with_exhausted_attempts_ends_in_error(start_service, billing_script):
    with start_service("--no-worker") as service:
        client = service.create_client("admin")
        run = client.submit("asking", make_output_files("poison"))
        with service.archive.engine.begin() as connection:
            connection.execute(jobs.update().values(attempts=MAX_ATTEMPTS))
        service.start_worker()
        finished_run = client.wait(run.id, 180)
        assert (finished_run.status, finished_run.scores, billing_script.billed_calls) == ("error", None, [])
        assert finished_run.error_code == "attempts_exhausted"
        assert client.wait(client.rejudge(run.id).id).status == "done"


def test_evidence_is_stored_in_s3_when_blob_url_is_set(start_service, billing_script, monkeypatch):
    with S3Server(monkeypatch) as s3, start_service("--no-worker", blob_url=s3.blob_url) as service:
        service.start_worker()
        client = service.create_client("submitter")
        run = client.wait(client.rejudge(client.judge("open", make_output_files("in a bucket")).id).id)
        assert run.status == "done"
        assert client.get_evidence(run.id, run.evidence[0].id) == b"Which crate, in a bucket?"
        assert any(path.endswith(run.evidence[0].sha256[2:]) for path in s3.filesystem.find(s3.blob_url))
        assert not (service.settings["store"] / "blobs").exists()
