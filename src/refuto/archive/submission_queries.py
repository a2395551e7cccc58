"""Creates and locks submissions, and applies their decisions to all their runs."""

from collections.abc import Callable, Mapping

from sqlalchemy import Connection, Engine, select

from refuto.archive.database import build_insert
from refuto.archive.review_queries import load_submission_decisions
from refuto.archive.run_rows import RunRow, parse_run_record
from refuto.archive.run_tables import run_facets, runs, submissions
from refuto.schema.run import Run

DecisionApplier = Callable[[Run, Mapping[str, float]], Run]
"""Returns a copy of a run with the given points, by criterion id. The scoring rules are in a higher layer."""


def build_submission_row(run: Run) -> dict[str, object]:
    job = run.job
    return {
        "id": job.submission_id,
        "created_at": run.created_at,
        "task": job.task.id,
        "task_spec": job.task.spec,
        "task_tree": job.task.tree,
        "name": job.submission.name,
        "tree": job.submission.tree,
        "owner": job.owner,
        "labels": job.labels,
        "needs_rescoring": False,
    }


def create_or_lock_submission(connection: Connection, run: Run) -> None:
    """Insert the submission of `run` if it does not exist. In both cases, lock it as `lock_submission` does."""
    statement = build_insert(connection, submissions).values(build_submission_row(run))
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_={"task": run.job.task.id}))


def lock_submission(connection: Connection, submission_id: str) -> bool:
    """Lock a submission until the transaction ends, and return whether it exists.

    Every change to a submission's runs or review holds this lock. Lock several submissions in the order of their ids.
    """
    statement = submissions.update().where(submissions.c.id == submission_id).values(task=submissions.c.task)
    return connection.execute(statement).rowcount > 0


def update_reviewed_scores(connection: Connection, submission_id: str, apply_decisions: DecisionApplier) -> None:
    """Apply the decisions of a locked submission to the summary and the search index of each of its runs."""
    decisions = load_submission_decisions(connection, submission_id)
    for run_id in connection.scalars(select(runs.c.id).where(runs.c.submission_id == submission_id)).all():
        run = parse_run_record(connection.execute(select(runs.c.record).where(runs.c.id == run_id)).scalar_one())
        row = RunRow.from_run(run, apply_decisions(run, decisions) if decisions else None)
        connection.execute(
            runs.update().where(runs.c.id == run_id).values(failed=row.failed, reviewed_scores=row.reviewed_scores)
        )
        connection.execute(run_facets.delete().where(run_facets.c.run == run_id))
        connection.execute(run_facets.insert(), row.build_facet_rows())
    connection.execute(submissions.update().where(submissions.c.id == submission_id).values(needs_rescoring=False))


def rescore_pending_submissions(database: Engine, apply_decisions: DecisionApplier) -> None:
    """Call `update_reviewed_scores` for each submission that is marked `needs_rescoring`, as after a migration."""
    with database.connect() as connection:
        submission_ids = connection.scalars(select(submissions.c.id).filter_by(needs_rescoring=True)).all()
    for submission_id in submission_ids:
        with database.begin() as connection:
            lock_submission(connection, submission_id)
            update_reviewed_scores(connection, submission_id, apply_decisions)
