"""Combines archived runs with the review queue's decisions and labels, for leaderboards and agreement reports."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from sqlalchemy import select

from refuto.archive import Archive
from refuto.archive.review_queries import iter_labels
from refuto.archive.review_tables import labels, review_items
from refuto.archive.run_tables import runs
from refuto.errors import NotFoundError
from refuto.judge.subject_registry import apply_decisions
from refuto.schema.run import Run

if TYPE_CHECKING:
    from refuto.audit.agreement.judge_agreement import AgreementReport


def iter_reviewed_runs(archive: Archive, archived_runs: Iterable[Run]) -> Iterator[Run]:
    """Yield each run with the decisions on its submission applied. A run that they complete becomes `done`."""
    items = review_items.c
    decisions_by_submission: dict[str, dict[str, float]] = defaultdict(dict)
    with archive.engine.connect() as connection:
        query = select(items.submission_id, items.criterion, items.decision).where(items.decision.is_not(None))
        for submission_id, criterion_id, points in connection.execute(query):
            decisions_by_submission[submission_id][criterion_id] = points
    for run in archived_runs:
        decisions = decisions_by_submission.get(run.job.submission_id)
        yield _build_reviewed_run(run, decisions) if decisions else run


def measure_queue_agreement(archive: Archive, task_id: str | None, allow_partial: bool) -> "AgreementReport":
    """Measure each judge against the labels of the items that are past blind review.

    Raises:
        NotFoundError: There is no such label.
    """
    from refuto.audit.agreement.judge_agreement import measure_agreement
    from refuto.audit.agreement.reference_labels import ReferenceLabel

    labelled_submissions = select(review_items.c.submission_id).join(labels).where(review_items.c.state != "open")
    run_query = select(runs.c.id).where(runs.c.submission_id.in_(labelled_submissions))
    with archive.engine.connect() as connection:
        reference_labels = [
            ReferenceLabel.model_validate({**label.model_dump(), "location": f"Run {label.run}"})
            for label in iter_labels(connection, visible_to="")
            if task_id in (None, label.task)
        ]
        run_ids = connection.scalars(run_query.filter_by(task=task_id) if task_id else run_query).all()
    if not reference_labels:
        raise NotFoundError("No item has been decided yet, so there is nothing to measure.")
    labelled_runs = (run.model_copy(update={"evidence": ()}) for run in map(archive.find_run, run_ids) if run)
    return measure_agreement(reference_labels, labelled_runs, allow_partial)


def _build_reviewed_run(run: Run, decisions: Mapping[str, float]) -> Run:
    reviewed_run = apply_decisions(run, decisions)
    if reviewed_run.scores is None:
        return run
    attribution = run.attribution
    if attribution and attribution.adjusted_scores:
        adjusted_scores = apply_decisions(run, {**attribution.credited, **decisions}).scores
        attribution = attribution.model_copy(update={"adjusted_scores": adjusted_scores})
    return reviewed_run.model_copy(update={"status": "done", "error": None, "attribution": attribution})
