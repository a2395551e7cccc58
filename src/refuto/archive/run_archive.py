"""Saves, loads and lists runs."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Select, exists, func, literal, select
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from refuto.archive.blob_pins import BlobPins, PinHolder
from refuto.archive.blob_store import BlobStore
from refuto.archive.database import build_insert, open_database
from refuto.archive.review_queries import enqueue_review_items, load_submission_decisions
from refuto.archive.run_rows import RunRow, parse_run_record
from refuto.archive.run_tables import batches, database_identity, run_facets, runs, submissions
from refuto.archive.service_tables import jobs, open_runs, run_retries
from refuto.archive.submission_queries import DecisionApplier, create_or_lock_submission
from refuto.errors import InputError, NotFoundError
from refuto.schema.evidence import EvidenceStore
from refuto.schema.run import Job, Run
from refuto.settings import Settings

_PAGE_SIZE = 200


class Archive:
    """Storage of run records in a database, and of their content in a `BlobStore`."""

    def __init__(self, settings: Settings) -> None:
        self.engine = open_database(settings)
        with self.engine.connect() as connection:
            self.database_id: str = connection.execute(select(database_identity.c.id)).scalar_one()
        self._pins = BlobPins(self.engine)
        self.blobs = BlobStore(settings.blob_url or settings.store / "blobs", self._pins, self.database_id)

    def close(self) -> None:
        """Release the blobs that were written outside `pin_blobs`, and close the database."""
        with suppress(SQLAlchemyError):  # The pins expire instead.
            self._pins.release_pins(self._pins.default_holder)
        self.engine.dispose()

    @asynccontextmanager
    async def pin_blobs(self) -> AsyncIterator[None]:
        """Protect the blobs that the block writes only until it ends, for a process that runs indefinitely.

        The block must commit the rows that reference the blobs. If it raises `InputError`, it must have committed none,
        and the blobs that it created are deleted. After another exception, a commit may or may not have succeeded, so
        the pins stay until they expire.
        """
        with self._pins.use_holder() as holder:
            try:
                yield
            except InputError:
                await asyncio.to_thread(self._discard_blobs, holder)
                raise
        with suppress(SQLAlchemyError):  # The block has succeeded, and the pins expire instead.
            await asyncio.to_thread(self._pins.release_pins, holder)

    def _discard_blobs(self, holder: PinHolder) -> None:
        if holder.start_time is not None:
            self._pins.delete_pins(holder)
            # Whoever else references a blob that `holder` created has pinned it since.
            self.blobs.delete_unpinned_blobs(holder.created_hashes, holder.start_time)

    def save_run(self, run: Run, apply_decisions: DecisionApplier | None = None) -> Run:
        """Insert and return `run`, whose evidence must be in `blobs`. If its id exists, return the stored run.

        Args:
            run: The run to insert.
            apply_decisions: Calculates the reviewed scores, if reviewers have already decided on the submission.
                Without it, they are calculated when the service next starts.
        """
        with suppress(IntegrityError), self.engine.begin() as connection:
            create_or_lock_submission(connection, run)
            decisions = load_submission_decisions(connection, run.job.submission_id)
            row = RunRow.from_run(run, apply_decisions(run, decisions) if decisions and apply_decisions else None)
            connection.execute(runs.insert(), {**row.model_dump(), "record": run.model_dump_json()})
            connection.execute(run_facets.insert(), row.build_facet_rows())
            if decisions and not apply_decisions:
                connection.execute(submissions.update().filter_by(id=row.submission_id).values(needs_rescoring=True))
            enqueue_review_items(connection, run)
            if run.job.parent:
                inherit_open_flag(connection, run.id, run.job.parent)
            if run.job.batch:
                _record_batch(connection, run)
            return run
        return self.load_run(run.id)

    def find_run(self, run_id: str) -> Run | None:
        """Return the run `run_id`, or None if it is not archived."""
        with self.engine.connect() as connection:
            record = connection.scalar(select(runs.c.record).where(runs.c.id == run_id))
        return parse_run_record(record) if record else None

    def load_run(self, run_id: str) -> Run:
        """Return the run `run_id`, or raise `NotFoundError`."""
        if run := self.find_run(run_id):
            return run
        raise NotFoundError(f"The archive has no run {run_id!r}. `refuto runs` lists them.")

    def resolve_run(self, prefix: str) -> Run:
        """Return the run whose id starts with `prefix`, or the newest run if `prefix` is `last`.

        Raises:
            InputError: `prefix` is ambiguous.
            NotFoundError: No run matches `prefix`.
        """
        return self.load_run(self.resolve_id(prefix))

    def resolve_id(self, prefix: str) -> str:
        """Return the id of the run that `resolve_run` would return, or `prefix` if no archived run matches."""
        query = select(runs.c.id).order_by(runs.c.id.desc())
        if prefix == "last":
            query = query.limit(1)
        else:
            query = query.where(runs.c.id.startswith(prefix, autoescape=True)).limit(2)
        with self.engine.connect() as connection:
            run_ids = connection.scalars(query).all()
        if len(run_ids) > 1 and prefix not in run_ids:
            raise InputError(f"Several run ids start with {prefix!r}. Use a longer prefix.")
        return str(run_ids[0]) if len(run_ids) == 1 else prefix

    def load_evidence_store(self, run: Run) -> EvidenceStore:
        return EvidenceStore(run.evidence, {item.sha256: self.blobs.get_bytes(item.sha256) for item in run.evidence})

    def iter_runs(self, **filters: str | None) -> Iterator[Run]:
        """Yield the complete record of every run that matches `filters`, newest first. See `list_runs`."""
        cursor = None
        while True:
            query = _paginate_query(select(runs.c.id, runs.c.record), filters, cursor, _PAGE_SIZE)
            with self.engine.connect() as connection:
                page = connection.execute(query).all()
            yield from (parse_run_record(row.record) for row in page)
            if len(page) < _PAGE_SIZE:
                return
            cursor = page[-1].id

    def count_unfinished_jobs(self, batch_ids: Collection[str]) -> int:
        """Count the service's jobs in `batch_ids` that have no archived run.

        Call this before loading the runs. Otherwise a job that finishes in between is in neither result.
        """
        query = select(func.count()).select_from(jobs).where(jobs.c.batch.in_(batch_ids))
        with self.engine.connect() as connection:
            return connection.scalar(query.where(~exists().where(runs.c.id == jobs.c.id))) or 0

    def list_aborted_runs(self, batch_ids: Collection[str] = ()) -> list[Run]:
        """Return an unarchived error run for each job of the service that was cancelled or exhausted its attempts.

        Rejudges and retried jobs are omitted. If `batch_ids` is not empty, only those batches are included.
        """
        query = select(jobs.c.job, jobs.c.created_at).where(
            jobs.c.status.in_(("cancelled", "error")),
            jobs.c.parent.is_(None),
            ~exists().where(runs.c.id == jobs.c.id),
            ~exists().where(run_retries.c.run == jobs.c.id),
        )
        with self.engine.connect() as connection:
            rows = connection.execute(query.where(jobs.c.batch.in_(batch_ids)) if batch_ids else query).all()
        return [
            Run(
                id=job.id,
                task=job.task.id,
                submission=job.submission.name,
                status="error",
                created_at=datetime.fromtimestamp(row.created_at, UTC),
                job=job,
            )
            for row in rows
            for job in [Job.model_validate_json(row.job)]
        ]

    def list_runs(self, *, before: str | None = None, limit: int = 50, **filters: str | None) -> list[RunRow]:
        """Return one page of runs, newest first.

        Args:
            before: If set, return only runs with a lower id.
            limit: The maximum number of runs.
            **filters: Required values of `task`, `kind`, `status`, `batch`, `owner` or `parent`. None is ignored.
        """
        query = _paginate_query(select(*(runs.c[name] for name in RunRow.model_fields)), filters, before, limit)
        with self.engine.connect() as connection:
            return [RunRow(**row) for row in connection.execute(query).mappings()]


def _paginate_query(query: Select[Any], filters: dict[str, str | None], before: str | None, limit: int) -> Select[Any]:
    query = query.where(*(runs.c[name] == value for name, value in filters.items() if value is not None))
    return (query.where(runs.c.id < before) if before else query).order_by(runs.c.id.desc()).limit(limit)


def _record_batch(connection: Connection, run: Run) -> None:
    """Insert the batch of a command-line run. The service inserts its batches when they are submitted."""
    parent_batch = select(runs.c.batch).filter_by(id=run.job.parent).scalar_subquery()
    statement = build_insert(connection, batches).on_conflict_do_nothing()
    connection.execute(statement.values(id=run.job.batch, created_at=run.created_at.timestamp(), parent=parent_batch))


def inherit_open_flag(connection: Connection, run_id: str, source_id: str) -> None:
    """Show the run's details to its submitter if they can see those of the run `source_id`, which it judges again."""
    source = select(literal(run_id), open_runs.c.task_spec, open_runs.c.task_tree).where(open_runs.c.run == source_id)
    statement = build_insert(connection, open_runs).from_select(open_runs.c.keys(), source.with_for_update(read=True))
    connection.execute(statement.on_conflict_do_nothing())
