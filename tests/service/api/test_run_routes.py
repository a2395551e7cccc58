"""Tests for submitting, watching and rejudging runs through the client, on SQLite and PostgreSQL."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from refuto.api import BatchRejudging, Judging, Rejudging
from refuto.client import ServiceError
from refuto.errors import InputError, NotFoundError
from refuto.schema.base_models import compute_sha256
from refuto.schema.rollout import Rollout
from refuto.submission_upload import Submission
from tests.support.open_ended_task import make_output_files, make_task_files
from tests.support.run_factory import make_run
from tests.support.service_process import wait_until

pytestmark = pytest.mark.service

HARSH_MODELS = ["compatible:harsh"]


@pytest.fixture(scope="module")
def service(start_service, database_settings):
    prices = json.dumps({"scripted": [10_000, 0]})  # Each call costs $1.
    with start_service(
        **database_settings,
        worker_jobs=4,
        queue_limit=12,
        submitter_queue_limit=12,
        upload_limit_mb=1,
        model_prices=prices,
    ) as service:
        yield service


@pytest.fixture
def client(service, request):
    return service.create_client("submitter", request.node.name, patience=0)


@pytest.fixture
def resume_event(model_server):
    """Model replies to submissions that contain "HOLD" are delayed until this event is set."""
    model_server.script.resume_event.clear()
    yield model_server.script.resume_event
    model_server.script.resume_event.set()


def make_upload(text):
    return {"file": ("outputs.jsonl", make_output_files(text)["outputs.jsonl"])}


def test_submit_returns_202_immediately_or_200_after_waiting(service):
    http = service.create_http_client("submitter")
    accepted = http.post("/v1/runs", data={"task": "asking"}, files=make_upload("one"))
    assert accepted.status_code == 202
    assert http.get(accepted.headers["Location"], params={"wait": 120}).json()["scores"]["s_ask"] == 1
    finished = http.post("/v1/runs", data={"task": "asking"}, files=make_upload("two"), params={"wait": 120})
    assert (finished.status_code, finished.json()["status"], finished.json()["submission"]) == (
        200,
        "done",
        "outputs.jsonl",
    )


def test_watch_streams_run_until_it_finishes(client, resume_event):
    snapshots = []
    for run in client.watch(client.submit("asking", make_output_files("HOLD and watch")).id):
        snapshots.append(run)
        if "judging" in run.progress:
            resume_event.set()
    assert (snapshots[-2].status, snapshots[-1].status) == ("running", "done")


def test_watch_parses_event_containing_unicode_line_separator(client):
    labels = {"note": "first\u2028second"}
    run = client.submit("asking", Submission(make_output_files("line separator"), labels=labels))
    assert list(client.watch(run.id))[-1].labels == labels


def test_watch_raises_not_found_for_unknown_run(client):
    with pytest.raises(NotFoundError):
        next(client.watch("unknown"))


def test_concurrent_requests_with_same_idempotency_key_create_one_run(service, client):
    with ThreadPoolExecutor(6) as pool:
        ids = set(pool.map(lambda _: client.submit("asking", make_output_files("once"), key="clé").id, range(6)))
    assert ids == {run.id for run in client.list_runs()} == {client.wait(*ids).id}
    with pytest.raises(ServiceError, match="different request"):
        client.submit("asking", make_output_files("changed"), key="clé")
    assert service.create_client("admin").judge("asking", make_output_files("once")).id not in ids


def test_full_queue_returns_429_until_jobs_are_cancelled(service, client, resume_event):
    submissions = [make_output_files(f"HOLD {n}") for n in range(12)]
    batch = client.submit_batch("asking", submissions, key="full")
    wait_until(lambda: client.get_batch(batch.id).counts == {"running": 4, "queued": 8})
    rejected = service.create_http_client("submitter").post(
        "/v1/runs", data={"task": "asking"}, files=make_upload("more")
    )
    assert (rejected.status_code, rejected.headers["Retry-After"]) == (429, "2")
    assert client.submit_batch("asking", submissions, key="full").id == batch.id
    assert len(list(client.list_runs(status="queued"))) == 8

    assert client.cancel(batch.runs[-1]).status == "cancelled"
    client.cancel_batch(batch.id)
    assert {(run.status, run.scores) for run in map(client.wait, batch.runs)} == {("cancelled", None)}
    resume_event.set()
    assert client.wait(client.rejudge(batch.runs[0]).id).status == "done"


def test_cancel_does_not_change_finished_run(client):
    run = client.judge("asking", make_output_files("finished"))
    assert client.cancel(run.id) == run


def test_rejudge_creates_child_run_and_preserves_parent(client):
    first = client.judge("open", make_output_files("again"))
    second = client.wait(client.rejudge(first.id, Rejudging(models=HARSH_MODELS)).id)
    assert (second.parent, second.models, second.scores["s_ask"]) == (first.id, HARSH_MODELS, 0)
    assert client.get_run(first.id) == first
    assert [run.id for run in client.list_runs(parent=first.id)] == [second.id]


def test_file_task_scores_are_unaffected_by_wrapping_directory(service, client):
    check = "{id: budget, type: contain, args: {file: summary.md, keywords: ['2,500']}}"
    service.create_client("admin").register_task(
        {"task.yaml": f"id: summary\nrequest: Sum it up.\nchecks: [{check}]\n"}
    )
    submissions = [
        {"summary.md": "It is 2,500."},
        {"wrapping/summary.md": "It is 2,500."},
        {"summary.md": "No idea."},
        {},
    ]
    assert [client.judge("summary", files).scores["checks"] for files in submissions] == [1, 1, 0, 0]


def test_batch_preserves_order_and_rejudges_every_run(client):
    batch = client.submit_batch("asking", [Submission(make_output_files(f"b{n}"), name=f"n{n}") for n in range(5)])
    assert [client.wait(run).submission for run in batch.runs] == [f"n{n}" for n in range(5)]
    rejudged_batch = client.rejudge_batch(batch.id, BatchRejudging(models=HARSH_MODELS))
    assert [(run.parent, run.scores["s_ask"]) for run in map(client.wait, rejudged_batch.runs)] == [
        (run_id, 0) for run_id in batch.runs
    ]


def test_batch_with_invalid_submission_queues_nothing(client):
    with pytest.raises(NotFoundError, match="nowhere"):
        client.submit_batch(
            "asking", [make_output_files("fine"), Submission(make_output_files("lost"), task="nowhere")]
        )
    assert list(client.list_runs()) == []


def test_only_batch_owner_can_add_runs(service, client):
    batch = client.submit_batch()
    run = client.wait(client.submit("asking", make_output_files("added"), batch=batch.id).id)
    assert client.get_batch(batch.id).runs == [run.id]
    with pytest.raises(NotFoundError):
        service.create_client("submitter", "another").submit("asking", make_output_files("added"), batch=batch.id)


def test_spending_cap_is_enforced_across_concurrent_runs(client, model_server):
    initial_request_count = len(model_server.requests)
    batch = client.submit_batch("open", [make_output_files(f"capped {n}") for n in range(8)], spending_cap_usd=3)
    failed = [run for run in map(client.wait, batch.runs) if run.status == "error"]
    assert len(model_server.requests) - initial_request_count == client.get_batch(batch.id).spent_usd == 3
    assert len(failed) >= 7
    assert all(run.scores is None and "spending cap" in run.error for run in failed)
    assert {run.error_code for run in failed} == {"spending_cap_reached"}
    retried_batch = client.retry_batch(batch.id, spending_cap_usd=100)
    assert {run.status for run in map(client.wait, retried_batch.runs)} == {"done"}


def test_problem_bodies_and_client_exceptions_have_error_codes(service, client):
    assert service.create_http_client().get("/v1/runs").json()["error_code"] == "unauthenticated"
    http = service.create_http_client("submitter")
    assert http.get("/v1/no-such-route").json()["error_code"] == "not_found"
    assert http.get("/v1/runs", params={"limit": "many"}).json()["error_code"] == "invalid_input"
    with pytest.raises(ServiceError) as exception_info:
        client.register_task(make_task_files())
    assert exception_info.value.error_code == "forbidden"
    with pytest.raises(InputError) as exception_info:
        service.create_client("admin").register_task({"task.yaml": b"criteria: 3"})
    assert exception_info.value.error_code == "invalid_task"


def test_capped_batch_with_unpriced_model_is_refused(client):
    files, judging = make_output_files("unpriced"), Judging(models=HARSH_MODELS)
    capped_batch = client.submit_batch("open", [files], spending_cap_usd=5)
    client.wait(capped_batch.runs[0])
    requests = [
        lambda: client.submit_batch("open", [files], judging, spending_cap_usd=5),
        lambda: client.submit_batch("open", [files], Judging(refuter_model=HARSH_MODELS[0]), spending_cap_usd=5),
        lambda: client.submit("open", files, judging, batch=capped_batch.id),
        lambda: client.rejudge_batch(capped_batch.id, BatchRejudging(models=HARSH_MODELS, spending_cap_usd=5)),
    ]
    for send_request in requests:
        with pytest.raises(InputError, match=r"price of compatible:harsh.*REFUTO_MODEL_PRICES"):
            send_request()
    assert [run.id for run in client.list_runs()] == capped_batch.runs


def test_pagination_lists_each_run_once_including_cli_runs(service):
    saved_ids = [service.archive.save_run(make_run("paged", "P")).id for _ in range(5)]
    http = service.create_http_client("reviewer")
    listed_ids, cursor = [], {}
    for _ in range(3):
        page = http.get("/v1/runs", params={"task": "paged", "limit": 2, **cursor}).json()
        listed_ids += [run["id"] for run in page["items"]]
        cursor = {"cursor": page["next"]}
    assert (listed_ids, page["next"]) == (saved_ids[::-1], None)
    assert list(service.create_client("submitter").list_runs(task="paged")) == []


def test_rollout_can_reference_only_uploaded_blobs(service, client):
    rollout = Rollout(harness="command", faults=compute_sha256(b""))
    run = client.judge(
        "open", Submission(make_output_files("rolled"), labels={"agent": "a"}, rollout=rollout, blobs=[b""])
    )
    job = client.get_run_record(run.id).job
    assert (job.rollout, job.labels) == (rollout, {"agent": "a"})
    with pytest.raises(InputError, match="not among the uploaded"):
        client.submit(
            "open", Submission(make_output_files("x"), rollout=Rollout(harness="command", trajectory=job.task.spec))
        )


def test_opening_new_task_version_keeps_earlier_runs_closed(service, client):
    admin = service.create_client("admin")
    admin.register_task(make_task_files("versioned", "First secret?"))
    earlier = client.judge("versioned", make_output_files("v"))
    admin.register_task(make_task_files("versioned", "Second?"), open=True)
    assert client.get_run(earlier.id).criteria is None
    assert "Second?" in client.judge("versioned", make_output_files("v")).criteria[0].text
    assert [task.open for task in client.list_tasks() if task.id == "versioned"] == [True]


@pytest.mark.parametrize(
    ("data", "file", "status", "expected_detail"),
    [
        ({"task": "asking"}, ("app.zip", b"not a zip"), 422, "app.zip cannot be unpacked"),
        ({"task": "asking"}, ("..", b""), 422, "file name"),
        ({"task": "asking"}, ("big.txt", b"x" * 2**20), 413, "limit of 1 MB"),
        ({"task": "asking", "labels": "{"}, ("a.txt", b""), 422, "labels"),
        ({"task": "asking", "models": "openai:gpt-x"}, ("a.txt", b""), 422, "not offered"),
        ({"task": "asking", "base_url": "http://127.0.0.1:9"}, ("a.txt", b""), 422, "base_url"),
        ({"task": "unknown"}, ("a.txt", b""), 404, "unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_submission_returns_problem_details_with_cause(service, data, file, status, expected_detail):
    response = service.create_http_client("submitter").post("/v1/runs", data=data, files={"file": file})
    assert (response.status_code, response.headers["Content-Type"]) == (status, "application/problem+json")
    assert expected_detail in response.json()["detail"]
    assert "refuto-upload" not in response.text


def test_chunked_upload_over_limit_returns_413(service):
    part_header = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    http = service.create_http_client("submitter")
    assert http.post("/v1/runs", content=iter([part_header, b"x" * 2**20]), headers=headers).status_code == 413


def test_metrics_count_workers_and_requests(service):
    text = service.create_http_client("admin").get("/metrics").text
    assert "refuto_workers 1.0" in text
    assert 'refuto_request_seconds_count{method="POST",route="/v1/tasks",status="201"}' in text
