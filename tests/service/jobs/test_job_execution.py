"""Tests which results of one attempt at a job are archived."""

import time

import pytest

from refuto.errors import ArchiveError
from refuto.judge.engine import Engine
from refuto.schema.run import Job
from refuto.service.jobs import job_execution
from refuto.service.jobs.job_execution import MAX_STORAGE_FAILURES, JobExecution
from refuto.service.jobs.worker_heartbeat import WorkerHeartbeat
from tests.support.file_trees import write_tree

pytestmark = pytest.mark.slow

CHECK = {"id": "made", "type": "evaluate_file_exist", "args": {"file": "out.txt"}}


@pytest.fixture
async def engine(settings, monkeypatch):
    monkeypatch.setattr(job_execution, "_PROBE_INTERVAL_SECONDS", 0.01)
    async with Engine(settings) as engine:
        yield engine


@pytest.fixture
async def job(engine, tmp_path):
    task = write_tree(tmp_path / "task", {"task.yaml": {"id": "copy", "request": "Write out.txt.", "checks": [CHECK]}})
    submission = write_tree(tmp_path / "work", {"out.txt": "Tea."})
    return Job(task=await engine.add_task(task), submission=await engine.add_submission(submission))


@pytest.fixture
def heartbeat(engine):
    heartbeat = WorkerHeartbeat(engine.archive.engine, "worker", expiry_seconds=600)
    heartbeat.send_heartbeat()
    return heartbeat


async def execute_job(job, engine, heartbeat, on_judged=lambda judging_count: None):
    """Return the archived run, and the number of times that the job was judged."""
    progress = []

    def report_progress(line):
        progress.append(line)
        if line == "archiving":
            on_judged(progress.count(line))

    await JobExecution(job, engine, heartbeat, report_progress).run_to_completion()
    return engine.archive.load_run(job.id), progress.count("archiving")


async def test_missing_blob_ends_as_archive_error(job, engine, heartbeat):
    job = job.model_copy(update={"submission": job.submission.model_copy(update={"tree": "0" * 64})})
    run, judging_count = await execute_job(job, engine, heartbeat)
    assert (run.error_code, judging_count) == ("archive_failed", MAX_STORAGE_FAILURES)


async def test_outage_during_archiving_does_not_repeat_judging(job, engine, heartbeat, monkeypatch):
    archive_run, failures = engine.archive_run, [ArchiveError("Unreachable.")] * 20

    def fail_during_outage(*_):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(engine.archive.blobs, "put_bytes", fail_during_outage)
    monkeypatch.setattr(engine, "archive_run", lambda result: fail_during_outage() or archive_run(result))
    run, judging_count = await execute_job(job, engine, heartbeat)
    assert (run.status, judging_count, failures) == ("done", 1, [])


async def test_result_is_discarded_if_heartbeat_expired_during_judging(job, engine, heartbeat, monkeypatch):
    def pause_once(judging_count):
        if judging_count == 1:
            get_time = time.time
            monkeypatch.setattr(time, "time", lambda: get_time() + 601)
            heartbeat.send_heartbeat()

    run, judging_count = await execute_job(job, engine, heartbeat, pause_once)
    assert (run.status, judging_count) == ("done", 2)
