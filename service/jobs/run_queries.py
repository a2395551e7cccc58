"""Queries runs and batches for routes and pages, with access control and redaction.

A job's row is deleted after its run is archived. Queries therefore read jobs first, and an archived run takes
precedence over a job row with the same id.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, select

from refuto.api import BatchInfo, BatchSummary, Page, RunChange, RunDetail, RunInfo, RunQuery, RunStatus, SubmissionInfo
from refuto.archive import Archive
from refuto.archive.database import create_reader
from refuto.archive.review_queries import load_submission_decisions
from refuto.archive.run_tables import runs
from refuto.archive.service_tables import jobs, open_runs, run_retries
from refuto.errors import ATTEMPTS_EXHAUSTED, InputError, JudgingError, NotFoundError, SpendingCapError
from refuto.schema.run import Job, Run
from refuto.service.auth_tokens import Caller
from refuto.service.errors import ConflictError, ForbiddenError
from refuto.service.jobs import batch_queries, run_listing
from refuto.service.jobs.run_changes import build_run_change

_IDS_PER_QUERY = 1000

# Error messages may contain criteria, references, provider responses, and the operator's endpoints and paths.
_REDACTED_ERROR = "Only a reviewer can see the cause."
_REDACTED_SPENDING_CAP_ERROR = "The batch's spending cap allowed no further model call."
_REDACTED_INPUT_ERROR = "The submission, or its task, is not in a form that can be judged. A reviewer can see why."


@dataclass(frozen=True)
class RunLookup:
    """A run, in any status, that the caller may access."""

    job: Job
    run: Run | None
    """None until the run is archived."""
    job_row: Row[Any] | None
    """The row in the `jobs` table, which is deleted after the run is archived."""

    @property
    def status(self) -> RunStatus:
        source = self.run or self.job_row
        assert source, "A run has a record or a job row."
        return source.status


class RunQueryService:
    """Reads runs on behalf of a caller. Submitters see only their own runs, and details only if the task is open."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._reader = create_reader(archive.engine)

    def find_run(self, caller: Caller, run_id: str) -> RunLookup:
        """Return the run's job and result. Raise `NotFoundError` if it does not exist or `caller` may not access it."""
        with self._reader.connect() as connection:
            job_row = connection.execute(select(jobs).where(jobs.c.id == run_id)).first()
        run = self._archive.find_run(run_id)
        job = run.job if run else Job.model_validate_json(job_row.job) if job_row else None
        if job is None or not caller.can_access(job.owner):
            raise NotFoundError(f"There is no run {run_id!r}.")
        return RunLookup(job, run, job_row)

    def find_latest_attempt(self, caller: Caller, run_id: str) -> RunLookup:
        """Return the last retry of the run `run_id`, or that run if it has not been retried."""
        with self._reader.connect() as connection:
            while retry_id := connection.scalar(select(run_retries.c.retry).filter_by(run=run_id)):
                run_id = retry_id
        return self.find_run(caller, run_id)

    def can_view_details(self, caller: Caller, job: Job) -> bool:
        if caller.is_staff:
            return True
        with self._reader.connect() as connection:
            return connection.scalar(select(open_runs.c.run).filter_by(run=job.id)) is not None

    def get_run_record(self, caller: Caller, run_id: str) -> Run:
        """Return the archived run without the seed and model endpoints. For a submitter, errors are also redacted."""
        lookup = self.find_run(caller, run_id)
        if not self.can_view_details(caller, lookup.job):
            raise ForbiddenError("The task is not open, so submitters see only a run's status and scores.")
        if lookup.run is None:
            raise ConflictError("The run has no result.")
        redacted_run = _redact_errors(caller, lookup.run, include_details=True)
        return redacted_run.model_copy(update={"job": _redact_job(lookup.job)})

    def get_run_detail(self, caller: Caller, run_id: str) -> RunDetail:
        lookup = self.find_run(caller, run_id)
        include_details = self.can_view_details(caller, lookup.job)
        if lookup.run:
            fields = self._build_result_fields(_redact_errors(caller, lookup.run, include_details), include_details)
        else:
            assert lookup.job_row
            fields = {"progress": lookup.job_row.progress, "error": lookup.job_row.error}
            # Exhausted attempts are the only error that a job row stores, so the code needs no column.
            fields["error_code"] = ATTEMPTS_EXHAUSTED if lookup.job_row.status == "error" else None
        fields["origin"] = lookup.job.submission.origin
        # Values that occur in the task are not redacted, so this list could confirm guesses about a hidden task.
        fields["redactions"] = lookup.job.submission.redactions if include_details else None
        return RunDetail(**run_listing.build_job_fields(lookup.job, None if lookup.run else lookup.job_row), **fields)

    def list_runs(self, caller: Caller, query: RunQuery) -> Page[RunInfo]:
        with self._reader.connect() as connection:
            return run_listing.list_runs(connection, caller, query)

    def filter_run_ids(self, caller: Caller, run_ids: Sequence[str], statuses: Collection[RunStatus]) -> list[str]:
        """Return those of the accessible `run_ids` whose status is in `statuses`."""
        infos = self._load_run_infos(caller, run_ids)
        return [run_id for run_id in run_ids if run_id in infos and infos[run_id].status in statuses]

    def get_submission(self, caller: Caller, submission_id: str) -> SubmissionInfo:
        with self._reader.connect() as connection:
            queries = (select(table.c.id).filter_by(submission_id=submission_id) for table in (jobs, runs))
            run_ids = {run_id for query in queries for run_id in connection.scalars(query)}
            decisions = load_submission_decisions(connection, submission_id)
        infos = [info for _, info in sorted(self._load_run_infos(caller, sorted(run_ids)).items())]
        if not (infos and caller.can_access(infos[0].owner)):
            raise NotFoundError(f"There is no submission {submission_id!r}.")
        return SubmissionInfo(
            **infos[0].model_dump(include={"task", "owner", "labels"}),
            id=submission_id,
            name=infos[0].submission,
            runs=infos,
            decisions=decisions if caller.is_staff or any(info.failed is not None for info in infos) else None,
        )

    def get_batch(self, caller: Caller, batch_id: str) -> BatchInfo:
        with self._reader.connect() as connection:
            return batch_queries.get_batch(connection, caller, batch_id)

    def list_batches(self, caller: Caller, cursor: str | None, limit: int) -> Page[BatchSummary]:
        with self._reader.connect() as connection:
            return batch_queries.list_batches(connection, caller, cursor, limit)

    def get_batch_changes(self, caller: Caller, batch_id: str) -> list[RunChange]:
        """Compare each run of a batch with the run that it rejudges. Changed runs are first, then in batch order."""
        run_ids = self.get_batch(caller, batch_id).runs
        with self._reader.connect() as connection:
            parent_ids: dict[str, str | None] = {}
            for table in (jobs, runs):
                parent_ids |= dict(
                    connection.execute(select(table.c.id, table.c.parent).filter_by(batch=batch_id)).all()
                )
            first_ids = batch_queries.map_first_attempts(connection, batch_id, parent_ids)
        # The parent of a retry is the failed attempt, so the comparison uses the parent of the first attempt.
        earlier_ids = {run_id: parent_ids.get(first_ids.get(run_id, run_id)) or "" for run_id in run_ids}
        infos = self._load_run_infos(caller, [*run_ids, *earlier_ids.values()])
        changes = [
            self._compare_runs(infos.get(earlier_ids[run_id]), infos[run_id]) for run_id in run_ids if run_id in infos
        ]
        return sorted(changes, key=lambda change: not change.changed)

    def _compare_runs(self, before: RunInfo | None, after: RunInfo) -> RunChange:
        # `failed` is None unless the run has a result whose details the caller may see.
        if before is None or before.failed is None or after.failed is None:
            return build_run_change(before, after, None)
        return build_run_change(before, after, (self._archive.load_run(before.id), self._archive.load_run(after.id)))

    def _load_run_infos(self, caller: Caller, run_ids: Sequence[str]) -> dict[str, RunInfo]:
        infos: dict[str, RunInfo] = {}
        with self._reader.connect() as connection:
            for start in range(0, len(run_ids), _IDS_PER_QUERY):
                infos |= run_listing.load_run_infos(connection, caller, run_ids[start : start + _IDS_PER_QUERY])
        return infos

    def _build_result_fields(self, run: Run, include_details: bool) -> dict[str, Any]:
        fields = {name: getattr(run, name) for name in ("status", "scores", "error", "error_code", "created_at")}
        fields["adjusted_scores"] = run.attribution and run.attribution.adjusted_scores
        with self._reader.connect() as connection:
            query = select(*runs.c["kind", "scores", "reviewed_scores", "failed"]).filter_by(id=run.id)
            if row := connection.execute(query).mappings().first():
                fields |= run_listing.build_score_fields(row, include_details)
            if include_details:
                fields |= {name: getattr(run, name) for name in ("criteria", "evidence", "attribution", "usage")}
                fields["decisions"] = load_submission_decisions(connection, run.job.submission_id)
        return fields


def _redact_errors(caller: Caller, run: Run, include_details: bool) -> Run:
    """Replace error messages and codes for a submitter, unless the run failed on bad input and the task is open."""
    if caller.is_staff or (include_details and run.bad_input):
        return run

    def redact_error(message: str | None, error_code: str | None, field: str = "error") -> dict[str, str]:
        if not message:
            return {}
        if error_code == SpendingCapError.error_code:
            return {field: _REDACTED_SPENDING_CAP_ERROR, f"{field}_code": SpendingCapError.error_code}
        return {field: _REDACTED_ERROR, f"{field}_code": JudgingError.error_code}

    criteria = tuple(result.model_copy(update=redact_error(result.error, result.error_code)) for result in run.criteria)
    input_error = {"error": _REDACTED_INPUT_ERROR, "error_code": InputError.error_code}
    run_error = input_error if run.bad_input else redact_error(run.error, run.error_code)
    attribution_error = redact_error(run.attribution_error, run.attribution_error_code, "attribution_error")
    return run.model_copy(update={**run_error, **attribution_error, "criteria": criteria})


def _redact_job(job: Job) -> Job:
    excluded_fields: Any = {"seed": True, "refuter_model": {"base_url"}, "models": {"__all__": {"base_url"}}}
    return Job.model_validate(job.model_dump(exclude={"options": excluded_fields}))
