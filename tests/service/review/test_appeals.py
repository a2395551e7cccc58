"""Tests for queueing appeals and reporting their outcomes, on SQLite and PostgreSQL."""

import pytest

from refuto.api import AppealRequest, ReviewFilter
from refuto.service.errors import ConflictError
from refuto.service.review.appeals import MAX_PENDING_APPEALS, list_appeals, record_appeal
from tests.support.review_actions import SUBMITTER, create_queue, decide_criterion, make_reviewer, save_disputed_run
from tests.support.run_factory import make_run

pytestmark = pytest.mark.slow


def appeal_run(archive, run, note="", caller=SUBMITTER):
    record_appeal(archive, caller, run, AppealRequest(note=note))


def list_outcomes(archive, run):
    appeals = list_appeals(archive, SUBMITTER, run.job.submission_id, include_details=False)
    assert all(appeal.criteria is None for appeal in appeals)
    return [(appeal.note, appeal.state, appeal.outcome) for appeal in appeals]


def test_appeal_of_whole_run_covers_grade_that_reviewer_lowered(archive):
    queue, run = create_queue(archive), save_disputed_run(archive, "task", "PF")
    decide_criterion(queue, run, "c1", "ann", "FAIL")
    decide_criterion(queue, run, "c2", "ann", "PASS")
    appeal_run(archive, run, "It works.")
    assert [(item.state, item.decision) for item in queue.list_items(ReviewFilter())] == [
        ("contested", 0),
        ("settled", 1),
    ]
    assert list_outcomes(archive, run) == [("It works.", "pending", None)]
    decide_criterion(queue, run, "c1", "bob", "PARTIAL")
    assert list_outcomes(archive, run) == [("It works.", "decided", "raised")]


def test_second_appeal_is_queued_until_one_is_adjudicated(archive):
    queue, run = create_queue(archive), archive.save_run(make_run("task", "H", owner=SUBMITTER.name))
    for note in ("first", "first", "more detail"):
        appeal_run(archive, run, note)
    decide_criterion(queue, run, "c1", "ann", "FAIL")
    appeal_run(archive, run, "second")
    decide_criterion(queue, run, "c1", "bob", "FAIL")
    with pytest.raises(ConflictError, match="final"):
        appeal_run(archive, run, "third")
    appeal_run(archive, run, "A reviewer's note about a hidden criterion.", make_reviewer("ann"))
    assert queue.list_items(ReviewFilter())[0].state == "contested"
    assert list_outcomes(archive, run) == [
        ("first", "decided", "lowered"),
        ("more detail", "decided", "lowered"),
        ("second", "decided", "unchanged"),
    ]


def test_pending_appeals_are_limited(archive):
    run = save_disputed_run(archive, "task", "F")
    for number in range(MAX_PENDING_APPEALS):
        appeal_run(archive, run, str(number))
    with pytest.raises(ConflictError, match="waiting for a reviewer"):
        appeal_run(archive, run, "one more")


@pytest.mark.parametrize(
    ("verdicts", "fields", "expected_message"),
    [
        ("P", {"facts": {"checks": [{"id": "exists", "passed": False, "detail": ""}]}}, "only on checks"),
        ("P", {}, "No criterion of this run has lost points"),
        ("E", {"criteria": ()}, "Retry the run"),
    ],
)
def test_appeal_without_reviewable_criterion_is_rejected_with_reason(archive, verdicts, fields, expected_message):
    run = archive.save_run(make_run("task", verdicts, owner=SUBMITTER.name, **fields))
    with pytest.raises(ConflictError, match=expected_message):
        appeal_run(archive, run)
    assert list_outcomes(archive, run) == []
