"""Fills the columns and tables that revision 0003 adds for runs, jobs and batches.

Tables are reflected, so that later changes to their definitions do not affect this revision.
"""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, MetaData, Table, bindparam, null, select

from refuto.archive.database import build_insert
from refuto.archive.run_rows import RunRow, parse_run_record
from refuto.archive.submission_queries import build_submission_row
from refuto.schema.run import Job

_PAGE_SIZE = 200


def backfill_submissions(connection: Connection) -> None:
    """Give each run and job its submission, and its submitter as owner. Index the runs, and record every batch."""
    metadata = MetaData()
    metadata.reflect(connection)
    backfill = _SubmissionBackfill(connection, metadata.tables)
    backfill.restore_owners()
    backfill.convert_runs()
    backfill.convert_jobs()
    backfill.write_batches()


class _SubmissionBackfill:
    def __init__(self, connection: Connection, tables: Mapping[str, Table]) -> None:
        self._connection = connection
        self._tables = tables
        self._runs, self._jobs = tables["runs"], tables["jobs"]
        self._rows_by_id = {
            row.id: row
            for table in (self._jobs, self._runs)
            for row in connection.execute(select(*table.c["id", "owner", "parent", "batch"]))
        }
        tasks = tables["registered_tasks"]
        self._open_versions = set(map(tuple, connection.execute(select(*tasks.c["spec", "tree"]).where(tasks.c.open))))
        self._batch_rows: dict[str, dict[str, Any]] = {}

    def restore_owners(self) -> None:
        """Give each rejudge the owner of the first run. Release 0.1.0 stored the name of whoever requested it."""
        self._connection.execute(self._jobs.update().values(requester=self._jobs.c.owner))
        for row in self._rows_by_id.values():
            first_row = row
            while first_row.parent in self._rows_by_id:
                first_row = self._rows_by_id[first_row.parent]
            if first_row.owner == row.owner:
                continue
            for table, column_name in ((self._runs, "record"), (self._jobs, "job")):
                if text := self._connection.scalar(select(table.c[column_name]).filter_by(id=row.id)):
                    stored = json.loads(text)
                    stored.get("job", stored)["owner"] = first_row.owner
                    values = {"owner": first_row.owner, column_name: json.dumps(stored)}
                    self._connection.execute(table.update().filter_by(id=row.id).values(values))

    def convert_runs(self) -> None:
        runs = self._runs
        page_query = select(runs.c.record).order_by(runs.c.id).limit(_PAGE_SIZE)
        last_id = ""
        while page := list(map(parse_run_record, self._connection.scalars(page_query.where(runs.c.id > last_id)))):
            last_id = page[-1].id
            rows = [RunRow.from_run(run) for run in page]
            self._connection.execute(
                build_insert(self._connection, self._tables["submissions"]).on_conflict_do_nothing(),
                [build_submission_row(run) for run in page],
            )
            self._connection.execute(
                runs.update().where(runs.c.id == bindparam("run_id")).values(reviewed_scores=null()),
                [{"run_id": row.id, **row.model_dump(include={"submission_id", "labels", "failed"})} for row in rows],
            )
            facet_rows = [facet_row for row in rows for facet_row in row.build_facet_rows()]
            self._connection.execute(self._tables["run_facets"].insert(), facet_rows)
            for run in page:
                self._record_job(run.job, run.created_at.timestamp())

    def convert_jobs(self) -> None:
        for row in self._connection.execute(select(*self._jobs.c["job", "created_at"])).all():
            job = Job.model_validate_json(row.job)
            values = {"submission_id": job.submission_id, "labels": job.labels}
            self._connection.execute(self._jobs.update().filter_by(id=job.id).values(values))
            self._record_job(job, row.created_at)

    def write_batches(self) -> None:
        batches = self._tables["batches"]
        for batch_id in self._connection.scalars(select(batches.c.id)).all():
            # An empty batch has only its id, which starts with the creation time in hexadecimal milliseconds.
            self._batch_rows.setdefault(batch_id, {"created_at": int(batch_id[:11], 16) / 1000})
        for batch_id, values in self._batch_rows.items():
            statement = build_insert(self._connection, batches).values(id=batch_id, spent_usd=0, unpriced=False)
            self._connection.execute(statement.values(values).on_conflict_do_update(index_elements=["id"], set_=values))

    def _record_job(self, job: Job, created_at: float) -> None:
        if (job.task.spec, job.task.tree) in self._open_versions:
            statement = build_insert(self._connection, self._tables["open_runs"]).on_conflict_do_nothing()
            self._connection.execute(statement, {"run": job.id, "task_spec": job.task.spec, "task_tree": job.task.tree})
        if job.batch:
            parent_row = self._rows_by_id.get(job.parent)
            values = {"owner": job.owner, "created_at": created_at, "parent": parent_row.batch if parent_row else None}
            if self._batch_rows.setdefault(job.batch, values)["owner"] != job.owner:
                self._batch_rows[job.batch]["owner"] = None
