"""Tests for blind double review through the API, on SQLite and PostgreSQL."""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest import mock
from uuid import uuid4

import pytest

from refuto.archive.review_tables import review_items
from refuto.client import ServiceError
from refuto.errors import InputError
from tests.support.open_ended_task import make_output_files

pytestmark = pytest.mark.service


@pytest.fixture(scope="module")
def service(start_service, database_settings):
    with start_service(**database_settings, reviews=2) as service:
        yield service


@pytest.fixture
def reviewers(service):
    return [service.create_client("reviewer", name) for name in ("first", "second", "third")]


@pytest.fixture
def disputed_run_factory(service):
    """A factory of runs whose only criterion was overturned. The items of earlier tests are settled first."""
    with service.archive.engine.begin() as connection:
        connection.execute(review_items.update().values(state="settled"))
    return lambda: service.create_client("submitter").judge("asking", make_output_files(f"DOUBT {uuid4()}"))


def list_visible_labels(client, run):
    rows = map(json.loads, client.export_labels().splitlines())
    return [(row["reviewer"], row["label"], row["final"]) for row in rows if row["run"] == run.id]


def test_matching_blind_labels_settle_item_without_changing_run(service, disputed_run_factory, reviewers):
    run, (first, second, _) = disputed_run_factory(), reviewers
    record = service.archive.load_run(run.id)
    item = first.next_review()
    assert (item.run, item.reasons) == (run.id, ["overturned"])
    assert first.decide(item.id, "pass", "A private reason.").state == "open"
    assert first.next_review() is None

    http = service.create_http_client("reviewer", "second")
    for path in (f"/review/{item.id}", f"/v1/review/items/{item.id}/labels", "/v1/labels", f"/runs/{run.id}"):
        assert "A private reason." not in http.get(path).raise_for_status().text
    assert (second.get_run(run.id).decisions, second.get_run(run.id).reviewed_scores) == ({}, None)

    assert second.decide(second.next_review().id, "PASS").decision == 1
    assert list_visible_labels(second, run) == [("first", "PASS", False), ("second", "PASS", False)]
    submitter = service.create_client("submitter")
    for reviewed_run in (submitter.get_run(run.id), next(submitter.list_runs())):
        assert (reviewed_run.scores["s_ask"], reviewed_run.reviewed_scores["s_ask"]) == (0, 1)
    assert service.archive.load_run(run.id) == record


def test_third_reviewer_adjudicates_disagreement(disputed_run_factory, reviewers):
    run, (first, second, third) = disputed_run_factory(), reviewers
    first.decide(first.next_review().id, "PASS")
    item = second.decide(second.next_review().id, "FAIL")
    assert (item.state, first.next_review(), second.next_review()) == ("contested", None, None)
    with pytest.raises(ServiceError, match="another reviewer"):
        first.decide(item.id, "PASS")
    with pytest.raises(ServiceError, match="now contested"):
        third.decide(item.id, "PASS")
    assert third.decide(third.next_review().id, "FAIL").decision == 0
    assert list_visible_labels(first, run) == [
        ("first", "PASS", False),
        ("second", "FAIL", False),
        ("third", "FAIL", True),
    ]


def test_concurrent_reviewers_lease_different_items(service, disputed_run_factory):
    runs = {disputed_run_factory().id for _ in range(4)}
    clients = [service.create_client("reviewer", f"eager {n}") for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        leased_run_ids = [item.run for item in pool.map(lambda client: client.next_review(), clients) if item]
    assert sorted(leased_run_ids) == sorted(runs)


def test_lease_excludes_others_until_released_or_expired(service, disputed_run_factory, reviewers):
    disputed_run_factory()
    first, second, third = reviewers
    item = first.next_review()
    with pytest.raises(ServiceError, match="first is reviewing"):
        second.decide(item.id, "PASS")
    lease_path = f"/v1/review/items/{item.id}/lease"
    assert service.create_http_client("reviewer", "second").delete(lease_path).json()["leased_to"] == "first"
    service.create_http_client("reviewer", "first").delete(lease_path)
    assert (second.next_review().id, third.next_review()) == (item.id, None)
    with service.archive.engine.begin() as connection:
        connection.execute(review_items.update().values(leased_until=0))
    assert third.next_review().leased_to == "third"


def test_appealed_decision_is_kept_until_adjudicated_and_is_then_final(service, disputed_run_factory, reviewers):
    run, submitter = disputed_run_factory(), service.create_client("submitter")
    for reviewer in reviewers[:2]:
        reviewer.decide(reviewer.next_review().id, "FAIL")
    submitter.appeal(run.id, "It names the crate.")
    item = reviewers[2].next_review()
    assert (item.state, item.decision, item.appeal) == ("contested", 0, "It names the crate.")
    reviewers[2].decide(item.id, "FAIL")
    with pytest.raises(ServiceError, match="that decision is final"):
        submitter.appeal(run.id, "Once more.")
    (appeal,) = submitter.list_appeals(run.id)
    assert (appeal.state, appeal.outcome, appeal.criteria) == ("decided", "unchanged", None)


def test_import_from_shell_without_reviews_setting_keeps_item_blind(service, reviewers, tmp_path):
    run = service.create_client("admin").judge("asking", make_output_files("undisputed"))
    (tmp_path / "labels.csv").write_text(f"run,criterion,label,reviewer\n{run.id},t1/ask,FAIL,first\n")
    with mock.patch.dict(service.settings):
        del service.settings["reviews"]
        assert service.run_command("labels", "import", tmp_path / "labels.csv").stdout.startswith("Added 1;")
    (item,) = reviewers[1].review_items(run=run.id)
    assert (item.state, item.reviews, list_visible_labels(reviewers[1], run)) == ("open", 2, [])


def test_grade_outside_scale_is_rejected(disputed_run_factory, reviewers):
    run = disputed_run_factory()
    with pytest.raises(InputError, match="FAIL, PASS"):
        reviewers[0].decide(reviewers[0].next_review().id, "PARTIAL")
    assert list_visible_labels(reviewers[0], run) == []


def test_labels_are_imported_over_http(service, disputed_run_factory, tmp_path):
    run, admin = disputed_run_factory(), service.create_client("admin")
    criterion = admin.get_run(run.id).criteria[0].id
    (tmp_path / "labels.csv").write_text(
        f"Run;Criterion;Label;Final\r\n{run.id};{criterion};pass;TRUE\r\n", "utf-8-sig"
    )
    assert admin.import_labels(tmp_path / "labels.csv").added == 1
    assert list_visible_labels(admin, run) == [("admin", "PASS", True)]
    assert admin.get_run(run.id).reviewed_scores["s_ask"] == 1


def test_cli_exports_and_imports_blind_labels(service, disputed_run_factory, reviewers, tmp_path):
    disputed_run_factory()
    reviewers[0].decide(reviewers[0].next_review().id, "PASS", "Not yet seen by others.")
    exported = service.run_command("labels", "export", "--format", "csv").stdout
    assert "Not yet seen by others." in exported
    (tmp_path / "labels.csv").write_text(exported)
    assert service.run_command("labels", "import", tmp_path / "labels.csv").stdout.startswith("Added 0;")
