"""Tests for what follows a submission across its runs, and for retries and quotas, on SQLite and PostgreSQL."""

import io
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from refuto.api import BatchRejudging, Judging, PruneRequest, Rejudging
from refuto.audit.leaderboard.run_grouping import get_leaderboard_key
from refuto.client import ServiceError
from refuto.errors import InputError, NotFoundError
from refuto.submission_upload import Submission
from tests.support.model_server import ScriptedReply
from tests.support.open_ended_task import make_output_files, make_task_files
from tests.support.run_factory import make_run
from tests.support.service_process import wait_until

pytestmark = pytest.mark.service

HARSH_MODELS = ["compatible:harsh"]


@pytest.fixture(scope="module")
def service(start_service, database_settings, private_temporary_directory):
    with start_service(**database_settings, worker_jobs=1, queue_limit=12) as service:
        yield service


@pytest.fixture
def client(service, request):
    return service.create_client("submitter", request.node.name, patience=0)


@pytest.fixture
def admin(service):
    return service.create_client("admin")


@pytest.fixture
def resume_event(model_server):
    model_server.script.resume_event.clear()
    yield model_server.script.resume_event
    model_server.script.resume_event.set()


def test_decision_and_owner_follow_the_submission(service, client, admin):
    files = make_output_files("DOUBT it")
    first = client.judge("open", files)
    (item,) = admin.review_items(run=first.id)
    admin.decide(item.id, "PASS")
    later_runs = [client.wait(admin.rejudge(first.id).id), client.judge("open", files)]
    for run in later_runs:
        assert (run.owner, run.scores["s_ask"], run.reviewed_scores["s_ask"]) == (first.owner, 0, 1)
        assert [(other.id, other.state) for other in admin.review_items(run=run.id)] == [(item.id, "settled")]
    assert len({get_leaderboard_key(admin.get_run_record(run.id)) for run in (first, *later_runs)}) == 1
    assert (first.failed, list(client.list_runs(failed=item.criterion))) == ([item.criterion], [])

    admin.decide(item.id, "FAIL")
    submission = client.get_submission(first.submission_id)
    assert submission.decisions == {item.criterion: 0}
    assert [run.reviewed_scores["s_ask"] for run in submission.runs] == [0, 0, 0]
    assert service.create_client("submitter", "copier").judge("open", files).reviewed_scores is None


def test_retry_keeps_judges_and_replaces_run_in_its_batch(client, admin, model_server, monkeypatch):
    script = model_server.script
    with monkeypatch.context() as patch:
        outage = ScriptedReply("No key.", status=401)
        patch.setattr(model_server, "script", lambda request: outage if "outage" in request.text else script(request))
        submissions = [make_output_files(text) for text in ("outage 1", "fine", "outage 2")]
        batch = client.submit_batch("asking", submissions, Judging(models=HARSH_MODELS))
        assert [run.status for run in map(client.wait, batch.runs)] == ["error", "done", "error"]
        failed_retry = client.wait(admin.rejudge(batch.runs[0]).id)
        assert (failed_retry.status, failed_retry.batch, failed_retry.models) == ("error", batch.id, HARSH_MODELS)
    with ThreadPoolExecutor(3) as pool:
        (retry_id,) = set(pool.map(lambda _: client.retry(batch.runs[0]).id, range(3)))
    runs = list(map(client.wait, admin.retry_batch(batch.id).runs))
    assert [run.id for run in runs[:2]] == [retry_id, batch.runs[1]]
    assert {(run.status, run.owner, *run.models) for run in runs} == {("done", batch.owner, *HARSH_MODELS)}
    assert client.retry_batch(batch.id).runs == [run.id for run in runs]
    assert [(summary.id, summary.counts) for summary in client.list_batches()] == [(batch.id, {"done": 3})]
    with pytest.raises(ServiceError, match="is done"):
        client.retry(batch.runs[1])
    admin.delete_run(failed_retry.id)
    assert client.get_batch(batch.id).runs == [run.id for run in runs]


def test_rejudged_batch_keeps_its_owner_and_lists_changes_first(client, admin):
    submissions = [make_output_files("DOUBT same"), make_output_files("changed"), make_output_files("closed")]
    batch = client.submit_batch("open", [*submissions[:2], Submission(submissions[2], task="asking")])
    list(map(client.wait, batch.runs))
    rejudged_batch = admin.rejudge_batch(batch.id, BatchRejudging(models=HARSH_MODELS))
    list(map(client.wait, rejudged_batch.runs))
    assert (rejudged_batch.owner, rejudged_batch.parent) == (batch.owner, batch.id)
    changes = client.get_batch_changes(rejudged_batch.id)
    assert [(change.before.id, change.changed) for change in changes] == [
        (batch.runs[1], True),
        (batch.runs[2], True),
        (batch.runs[0], False),
    ]
    assert ([(item.before, item.after) for item in changes[0].criteria], changes[1].criteria) == ([(1, 0)], None)


def test_changed_check_is_listed_although_scores_are_equal(service, admin):
    def save_run(batch_id, passed_id, parent_id=None):
        checks = [{"id": check_id, "passed": check_id == passed_id, "detail": ""} for check_id in "ab"]
        run = make_run("checked", "P", batch=batch_id, facts={"checks": checks})
        return service.archive.save_run(
            run.model_copy(update={"job": run.job.model_copy(update={"parent": parent_id})})
        )

    save_run("after", "b", save_run("before", "a").id)
    (change,) = admin.get_batch_changes("after")
    assert (change.changed, change.after.failed, admin.get_batch("after").parent) == (True, ["a"], "before")
    assert [(check.id, check.before, check.after) for check in change.checks] == [
        ("a", True, False),
        ("b", False, True),
    ]


def test_opening_unchanged_task_keeps_earlier_runs_closed(client, admin):
    admin.register_task(make_task_files("unchanged"))
    earlier = client.judge("unchanged", make_output_files("earlier"))
    admin.register_task(make_task_files("unchanged"), open=True)
    later = client.judge("unchanged", make_output_files("later"))
    rejudged_runs = [client.wait(client.rejudge(run.id, Rejudging()).id) for run in (earlier, later)]
    admin.register_task(make_task_files("unchanged"), open=True)
    is_closed = [client.get_run(run.id).criteria is None for run in (earlier, later, *rejudged_runs)]
    assert is_closed == [True, False, True, False]
    admin.register_task(make_task_files("unchanged"))
    assert client.get_run(later.id).criteria is None


def test_quota_leaves_room_and_callers_take_turns(service, client, admin, resume_event):
    other_client = service.create_client("submitter", "other", patience=0)
    with pytest.raises(InputError, match="limit of 6"):
        client.submit_batch("asking", [make_output_files(index) for index in range(7)])
    own_ids = client.submit_batch("asking", [make_output_files(f"HOLD turn {index}") for index in range(6)]).runs
    wait_until(lambda: client.get_run(own_ids[0]).status == "running")
    with pytest.raises(ServiceError, match="Your share") as exception_info:
        client.submit("asking", make_output_files("over the quota"))
    assert exception_info.value.status == 429
    with pytest.raises(ServiceError, match="queued or running"):
        admin.delete_run(own_ids[1])
    other_ids = other_client.submit_batch("asking", [make_output_files(f"turn {index}") for index in range(2)]).runs
    assert admin.prune_archive(PruneRequest(older_than_days=0, owner="other")).kept_runs == 2
    resume_event.set()
    runs = sorted(map(admin.wait, own_ids + other_ids), key=lambda run: run.created_at)
    assert {run.status for run in runs} == {"done"}
    assert [run.id for run in runs[-3:]] == own_ids[-3:]


def test_refused_upload_is_not_kept(service):
    archive_file = io.BytesIO()
    with zipfile.ZipFile(archive_file, "w") as zip_file:
        zip_file.writestr("data.bin", random.Random(0).randbytes(10_000))
    blobs_before = service.archive.blobs.list_blob_sizes()
    files = [("files", ("a.zip", archive_file.getvalue())), ("files", ("bad.zip", b"not a zip"))]
    http = service.create_http_client("submitter")
    assert http.post("/v1/batches", data={"task": "asking"}, files=files).status_code == 422
    assert service.archive.blobs.list_blob_sizes() == blobs_before


def test_agent_field_is_a_label_that_lists_filter_by(service):
    http = service.create_http_client("submitter")
    files = {"file": ("outputs.jsonl", make_output_files("agent")["outputs.jsonl"])}
    run = http.post("/v1/runs", data={"task": "asking", "agent": "robot"}, files=files, params={"wait": 120}).json()
    page = http.get("/v1/runs?agent=robot&label=agent%3Drobot&status=&min_score=&sort=-score").json()
    assert [(item["id"], item["labels"]) for item in page["items"]] == [(run["id"], {"agent": "robot"})]


def test_commands_delete_a_submission_and_its_blobs(service, client):
    run = client.judge("asking", make_output_files("to delete"))
    tree = service.archive.load_run(run.id).job.submission.tree
    assert service.run_command("delete", run.id, "--submission").stdout == f"Deleted run {run.id}.\n"
    with pytest.raises(NotFoundError):
        client.get_submission(run.submission_id)
    assert service.run_command("prune").stdout.startswith("Deleted 0 runs")
    assert tree not in service.archive.blobs.list_blob_sizes()
    assert client.judge("asking", make_output_files("to delete")).status == "done"
