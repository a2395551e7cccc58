"""`--batch-api` on `refuto rejudge` and `refuto suite`, including a restart after `kill -9`."""

import json
import os
import subprocess
from collections import Counter

import pytest

from refuto.archive import Archive
from refuto.settings import Settings
from tests.support.batch_model_server import BATCH_PROVIDERS, BatchModelServer
from tests.support.cli_runner import CLI_COMMAND, run_cli
from tests.support.model_server import ModelServer
from tests.support.scripted_replies import ParsedRequest

pytestmark = pytest.mark.slow

RUN_COUNT = int(os.environ.get("REFUTO_TEST_BATCH_RUNS", 8))
TASK_YAML = "id: note\nrequest: Write the note.\nartifacts:\n  - path: note.md\n    criteria: [It names a day.]\n"


def create_reply(request):
    """Give each note the grade that it contains, so that a result for the wrong run is detected."""
    parsed_request = ParsedRequest(request)
    if parsed_request.role == "refuter":
        return parsed_request.reply_without_findings()
    evidence_id = parsed_request.find_evidence_ids("text")[0]
    return parsed_request.grade_all(parsed_request.evidence_texts[evidence_id].split("Grade ")[1][0], evidence_id)


def write_notes(directory, count):
    """Write a task and `count` directories that each have one submission, and return those directories."""
    (directory / "tasks/note").mkdir(parents=True)
    (directory / "tasks/note/task.yaml").write_text(TASK_YAML)
    for index in range(count):
        (directory / f"agent{index}/note").mkdir(parents=True)
        (directory / f"agent{index}/note/note.md").write_text(f"Day {index}. Grade {index % 2 + 3}.")
    return [f"agent{index}" for index in range(count)]


def parse_runs(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def run_until_killed(server, arguments, directory, should_kill):
    """Run `refuto`, and send it SIGKILL at the first HTTP request for which `should_kill(handler)` is true."""
    process = subprocess.Popen([*CLI_COMMAND, *arguments], cwd=directory, stdout=subprocess.DEVNULL)

    def handle_request(handler, content):
        if should_kill(handler):
            process.kill()
            process.wait()
        BatchModelServer.handle_request(server, handler, content)

    server.handle_request = handle_request
    try:
        assert process.wait(300) == -9
    finally:
        process.kill()
        del server.handle_request


@pytest.mark.parametrize("provider", BATCH_PROVIDERS)
def test_rejudge_survives_kill_with_one_result_each_and_pays_once(tmp_path, provider):
    submissions = [f"{name}/note" for name in write_notes(tmp_path, RUN_COUNT)]
    with ModelServer(create_reply) as direct_server:
        arguments = ["judge", "tasks/note", *submissions, "--samples", "1", "--json", *direct_server.get_cli_args()]
        expected_scores = {run["id"]: run["scores"] for run in parse_runs(run_cli(*arguments, cwd=tmp_path))}
    archive = Archive(Settings(store=tmp_path / ".refuto"))

    with BatchModelServer(create_reply) as server:
        arguments = ["rejudge", *expected_scores, "--batch-api", "--json", *server.get_cli_args(provider)]
        # The provider creates the first batch, but the process never receives its id.
        run_until_killed(
            server, arguments, tmp_path, lambda handler: handler.path.endswith(("/batches", ":batchGenerateContent"))
        )
        # The judge's replies have been used, and the refuter's batch is being polled.
        run_until_killed(server, arguments, tmp_path, lambda handler: "/b1" in handler.path)
        # Some runs have been archived.
        with subprocess.Popen([*CLI_COMMAND, *arguments], cwd=tmp_path, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            process.kill()
        printed_runs = parse_runs(run_cli(*arguments, cwd=tmp_path))

    rejudged_runs = [run for run in archive.iter_runs() if run.job.parent]
    archive.close()
    assert Counter(run.job.parent for run in rejudged_runs) == Counter(list(expected_scores))
    assert [run["scores"] for run in printed_runs] == list(expected_scores.values())
    assert {run["id"] for run in printed_runs} == {run.id for run in rejudged_runs}
    assert (len(server.requests), server.direct_request_count) == (len(direct_server.requests), 0)
    assert len(server.batches) < 10


def test_suite_batches_calls_of_more_jobs_than_run_concurrently(tmp_path, monkeypatch):
    monkeypatch.setenv("REFUTO_MODEL_PRICES", '{"scripted": [10, 50]}')
    arguments = ["suite", "tasks", *write_notes(tmp_path, 6), "--jobs", "1", "--json"]
    with BatchModelServer(create_reply) as server:
        error = run_cli(*arguments, "--batch-api", *server.get_cli_args(), cwd=tmp_path, status=2).stderr
        arguments += server.get_cli_args("openai")
        estimates = [
            parse_runs(run_cli(*arguments, "--estimate", *flags, cwd=tmp_path)) for flags in ([], ["--batch-api"])
        ]
        runs = parse_runs(run_cli(*arguments, "--batch-api", cwd=tmp_path))
    assert "--batch-api needs a model from" in error
    assert estimates[1][0]["cost_usd"] == pytest.approx(estimates[0][0]["cost_usd"] / 2)
    assert [run["status"] for run in runs] == ["done"] * 6
    assert len(server.batches) < 6 and server.direct_request_count == 0
    assert not list(tmp_path.glob(".refuto/provider-batches/*"))
