"""Tests for filtering and assigning the queue and for its progress, on SQLite and PostgreSQL."""

import pytest

from refuto.api import AssignmentRequest, ReviewFilter
from refuto.errors import InputError
from refuto.service.auth_tokens import AuthTokenStore
from refuto.service.review.review_workload import assign_items, measure_progress
from tests.support.review_actions import create_queue, decide_criterion, make_reviewer, save_disputed_run

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def reviewer_tokens(archive):
    for name in ("ann", "bob", "cy"):
        AuthTokenStore(archive.engine).create_token(name, "reviewer")


def lease_next_criterion(queue, reviewer_name, **filters):
    caller = make_reviewer(reviewer_name)
    item = queue.lease_next_item(caller, 0, ReviewFilter(**filters))
    return item and (queue.release_item(caller, item.id).task, item.criterion)


def test_filters_select_items_for_list_and_next(archive):
    queue = create_queue(archive)
    save_disputed_run(archive, "one", "FF")
    save_disputed_run(archive, "two", "FF", batch="march")
    for filters, expected_count in [
        ({"task": "two"}, 2),
        ({"batch": "march", "criterion": "c1"}, 1),
        ({"reason": "flaky"}, 4),
        ({"reason": "fla%"}, 0),
    ]:
        assert (
            len(queue.list_items(ReviewFilter(**filters)))
            == sum(queue.count_items(ReviewFilter(**filters), 9).values())
            == expected_count
        )
    assert lease_next_criterion(queue, "ann", task="two", criterion="c2") == ("two", "c2")


def test_assigned_items_come_first_and_are_not_offered_to_others(archive):
    queue = create_queue(archive)
    save_disputed_run(archive, "free", "F")
    run = save_disputed_run(archive, "assigned", "FFF")
    assert assign_items(archive.engine, AssignmentRequest(task="assigned", reviewers=["ann", "bob"])) == 3
    assert [item.assignees for item in queue.list_items(ReviewFilter())] == [[], ["ann"], ["bob"], ["ann"]]
    assert [lease_next_criterion(queue, name) for name in ("bob", "cy")] == [("assigned", "c2"), ("free", "c1")]
    assert lease_next_criterion(queue, "cy", task="assigned") is None

    decide_criterion(queue, run, "c1", "ann", "PASS")
    progress = measure_progress(archive.engine)
    assert [(row.task, row.open, row.settled) for row in progress.tasks] == [("assigned", 2, 1), ("free", 1, 0)]
    assert [(row.reviewer, row.labelled, row.pending) for row in progress.reviewers] == [("ann", 1, 1), ("bob", 0, 1)]

    assign_items(archive.engine, AssignmentRequest(assignee="bob"))
    assert lease_next_criterion(queue, "cy", task="assigned") == ("assigned", "c2")
    with pytest.raises(InputError, match="'dee'"):
        assign_items(archive.engine, AssignmentRequest(reviewers=["dee"]))


def test_double_review_reserves_only_as_many_labels_as_there_are_assignees(archive):
    queue, run = create_queue(archive, reviews=2), save_disputed_run(archive, "task", "F")
    assign_items(archive.engine, AssignmentRequest(reviewers=["ann"]))
    assert lease_next_criterion(queue, "bob") == ("task", "c1")
    decide_criterion(queue, run, "c1", "bob", "PASS")
    assert lease_next_criterion(queue, "cy") is None
    assert decide_criterion(queue, run, "c1", "ann", "FAIL").state == "contested"
    assert lease_next_criterion(queue, "cy") == ("task", "c1")


def test_open_items_keep_the_stricter_number_of_reviews(archive):
    save_disputed_run(archive, "task", "F")
    create_queue(archive, reviews=2)
    assert [item.reviews for item in create_queue(archive, reviews=1).list_items(ReviewFilter())] == [2]
