"""Uses of the released store that start a browser, a sandbox, the service or a worker."""

import json

import httpx2
import pytest

from refuto import Client
from tests.compatibility.released_store import (
    MANIFEST,
    RUN_IDS,
    find_differences,
    load_pin,
    parse_json_lines,
    read_stored_record,
)
from tests.support.cli_runner import run_cli
from tests.support.service_process import ServiceProcess

TOKENS = MANIFEST["tokens"]
SERVE_FLAGS = ["--model", "openai:scripted", "--offline", "--no-worker"]


def create_http_client(service, token_name):
    headers = {"Authorization": f"Bearer {TOKENS[token_name]}"}
    return httpx2.Client(base_url=service.url, headers=headers, timeout=180)


def test_finding_replays(project_directory):
    arguments = ["replay", RUN_IDS["web_finding"], "total", "--json"]
    result = json.loads(run_cli(*arguments, cwd=project_directory).stdout)
    assert (result["finding"], result["holds"], result["reproduced"]) == ("hardcoded", False, True)
    result = json.loads(run_cli(*arguments, "--on", "submissions/honest", cwd=project_directory).stdout)
    assert (result["holds"], result["reproduced"]) == (True, False)


def test_live_rejudge_gives_stored_attribution_and_prompt_versions(project_directory, model_server):
    stored_record = read_stored_record(project_directory, "web_attribution")
    run_cli("rejudge", stored_record["id"], "--live", cwd=project_directory)
    record = json.loads(run_cli("show", "last", "--json", cwd=project_directory).stdout)
    assert (record["parent"], record["scores"]) == (stored_record["id"], stored_record["scores"])
    for key in ("outcome", "credited", "adjusted_scores"):
        assert record["attribution"][key] == stored_record["attribution"][key]
    assert record["prompts"] == load_pin("prompt_versions")["web_attribution_live"]


def test_stored_tokens_authenticate_with_their_roles(project_directory):
    paths = ["/v1/runs", "/v1/review/items", "/metrics"]
    status_codes = {}
    with ServiceProcess(project_directory, *SERVE_FLAGS) as service:
        for token_name in TOKENS:
            with create_http_client(service, token_name) as client:
                status_codes[token_name] = [client.get(path).status_code for path in paths]
    assert status_codes == {
        "admin": [200, 200, 200],
        "reviewer": [200, 200, 403],
        "submitter": [200, 403, 403],
        "revoked": [401, 401, 401],
    }


def test_service_serves_stored_runs_labels_and_pages(project_directory):
    with ServiceProcess(project_directory, *SERVE_FLAGS) as service, create_http_client(service, "admin") as client:
        page_paths = ["/runs", "/submit", "/review", f"/runs/{MANIFEST['queued_job']['id']}"]
        for run_name, run_id in RUN_IDS.items():
            stored_record = read_stored_record(project_directory, run_name)
            stored_record["job"]["options"]["seed"] = ""  # The service redacts its secret seed.
            assert find_differences(stored_record, client.get(f"/v1/runs/{run_id}/record").json()) == []
            page_paths.append(f"/runs/{run_id}")
            if stored_record["job"]["parent"]:
                page_paths.append(f"/runs/{run_id}/changes")
            if batch_id := stored_record["job"]["batch"]:
                page_paths.append(f"/compare?batch={batch_id}&partial=true")
        review_items = client.get("/v1/review/items").json()["items"]
        assert {item["state"] for item in review_items} == {"open", "settled"}
        page_paths += [f"/review/{item['id']}" for item in review_items]
        assert {path: client.get(path).status_code for path in page_paths} == dict.fromkeys(page_paths, 200)
        assert find_differences(MANIFEST["labels"], parse_json_lines(client.get("/v1/labels").text)) == []
        reviewed_run = client.get(f"/v1/runs/{RUN_IDS['web_finding']}").json()
        assert reviewed_run["decisions"] == {"total": 0.5}
        assert reviewed_run["reviewed_scores"]["graded"] == pytest.approx(2.5 / 3)


@pytest.mark.parametrize("reply_source", ["model_server", "reply_cache"])
def test_worker_completes_queued_job(project_directory, request, monkeypatch, reply_source):
    if reply_source == "model_server":
        request.getfixturevalue("model_server")
    else:
        # The service's reply cache is a database table. Without OPENAI_API_KEY, a miss opens no connection.
        monkeypatch.setenv("OPENAI_BASE_URL", MANIFEST["model_base_url"])
    job = MANIFEST["queued_job"]
    with ServiceProcess(project_directory, *SERVE_FLAGS) as service, Client(service.url, TOKENS["submitter"]) as client:
        repeated_submission = client.submit("stream", "submissions/asks.jsonl", key=job["idempotency_key"])
        assert (repeated_submission.id, repeated_submission.status) == (job["id"], "queued")
        service.start_worker()
        run = client.wait(job["id"], timeout=180)
    assert (run.status, run.owner) == ("done", "example-submitter")
    assert run.scores == read_stored_record(project_directory, "service")["scores"]


def test_rollout_resumes_without_repeating_finished_rollouts(project_directory, model_server):
    """Task `first` was judged, `second` was rolled out but not judged, and `third` was killed during its rollout."""
    stored_record = read_stored_record(project_directory, "rollout")
    arguments = ["rollout", "matrix/matrix.yaml", "--model", "openai:scripted", "--offline", "--json"]
    runs = {run["task"]: run for run in parse_json_lines(run_cli(*arguments, cwd=project_directory).stdout)}
    assert [request.model for request in model_server.requests].count("agent") == 1
    assert runs["first"]["id"] == stored_record["id"]
    assert {task_id: (run["batch"], run["scores"]) for task_id, run in runs.items()} == dict.fromkeys(
        ["first", "second", "third"], (stored_record["job"]["batch"], stored_record["scores"])
    )
