"""Callers and shortcuts for tests that use the review queue without a service."""

from refuto.api import ReviewDecision, ReviewFilter
from refuto.archive.review_queries import ReviewSettings
from refuto.service.auth_tokens import Caller
from refuto.service.review.review_queue import ReviewQueue
from tests.support.run_factory import make_run

SUBMITTER = Caller("0", "owner", "submitter")


def create_queue(archive, reviews=1):
    return ReviewQueue(archive, ReviewSettings(reviews=reviews))


def make_reviewer(name):
    return Caller(name, name, "reviewer")


def save_disputed_run(archive, task, verdicts, **overrides):
    """Archive a run of `SUBMITTER` in which every criterion is disputed. See `make_run` for the arguments."""
    run = make_run(task, verdicts, owner=SUBMITTER.name, **overrides)
    criteria = tuple(result.model_copy(update={"disputes": ("flaky",)}) for result in run.criteria)
    return archive.save_run(run.model_copy(update={"criteria": criteria}))


def decide_criterion(queue, run, criterion_id, reviewer_name, grade, note=""):
    """Record a decision on the current revision of the criterion's item, and return the updated item."""
    (item,) = queue.list_items(ReviewFilter(run=run.id, criterion=criterion_id))
    decision = ReviewDecision(grade=grade, note=note, revision=item.revision)
    return queue.record_decision(make_reviewer(reviewer_name), item.id, decision)
