"""Tests for leaderboards and agreement reports that use the queue's decisions, on SQLite and PostgreSQL."""

import pytest

from refuto.audit.leaderboard.run_comparison import compare_runs
from refuto.errors import NotFoundError
from refuto.service.review.reviewed_results import iter_reviewed_runs, measure_queue_agreement
from tests.support.review_actions import create_queue, decide_criterion, save_disputed_run

pytestmark = pytest.mark.slow


def test_decisions_reorder_leaderboard_and_complete_unscored_run(archive):
    queue = create_queue(archive)
    decide_criterion(queue, save_disputed_run(archive, "task", "PP", agent="overrated"), "c1", "ann", "FAIL")
    decide_criterion(queue, save_disputed_run(archive, "task", "PE", agent="unscored"), "c2", "ann", "PASS")
    runs = list(iter_reviewed_runs(archive, archive.iter_runs()))
    assert [(run.status, run.scores["strict"]) for run in runs] == [("done", 1), ("done", 0.5)]
    assert [row.entrant.agent for row in compare_runs(runs).boards[0].standings] == ["unscored", "overrated"]


def test_agreement_leaves_out_blind_labels(archive):
    queue, run = create_queue(archive, reviews=2), save_disputed_run(archive, "task", "PP")
    for criterion_id in ("c1", "c2"):
        decide_criterion(queue, run, criterion_id, "ann", "FAIL")
    with pytest.raises(NotFoundError):
        measure_queue_agreement(archive, None, False)
    decide_criterion(queue, run, "c1", "bob", "FAIL")
    report = measure_queue_agreement(archive, "task", False)
    assert (report.labels, [case.criterion for case in report.judges[0].disagreements]) == (2, ["c1"])
