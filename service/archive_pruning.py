"""Deletes runs, submissions, unreferenced blobs and stale temporary files, for the API and the command line."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import select

from refuto.api import PruneRequest, PruneSummary
from refuto.archive import Archive, run_deletion
from refuto.archive.blob_collection import collect_unreferenced_blobs
from refuto.archive.run_tables import runs
from refuto.archive.service_tables import jobs
from refuto.errors import InputError, NotFoundError
from refuto.harness.rollouts.matrix_checkpoint import read_saved_results
from refuto.service.errors import ConflictError
from refuto.utilities.temporary_directories import MIN_STALE_SECONDS, list_stale_temporary_paths


def find_submission_id(archive: Archive, run_id: str) -> str:
    """Return the id of the submission of a run in any status, or raise `NotFoundError`."""
    with archive.engine.connect() as connection:
        for table in (jobs, runs):
            if submission_id := connection.scalar(select(table.c.submission_id).filter_by(id=run_id)):
                return str(submission_id)
    raise NotFoundError(f"There is no run {run_id!r}.")


def delete_run(archive: Archive, run_id: str) -> None:
    """Delete a run. Raise `ConflictError` if it is active or has been reviewed."""
    submission_id = find_submission_id(archive, run_id)
    result = run_deletion.delete_runs(archive.engine, submission_id, {run_id})
    if result.reviewed_ids:
        raise ConflictError(
            f"Run {run_id} has reviewers' labels or an appeal. To delete those too, delete its whole submission, "
            f"{submission_id}."
        )
    _reject_active_runs(result)


def delete_submission(archive: Archive, submission_id: str) -> list[str]:
    """Delete a submission with its labels and appeals, and return the ids of its runs."""
    result = run_deletion.delete_submission(archive.engine, submission_id)
    _reject_active_runs(result)
    if not result.deleted_ids:
        raise NotFoundError(f"There is no submission {submission_id!r}.")
    return result.deleted_ids


def prune_archive(archive: Archive, store_directory: Path, request: PruneRequest) -> PruneSummary:
    """Delete the runs that `request` selects, then every unreferenced blob and this host's stale temporary files."""
    results = _prune_runs(archive, request)
    deleted_ids = [run_id for result in results for run_id in result.deleted_ids]
    blob_sizes = collect_unreferenced_blobs(
        archive,
        lambda: read_saved_results(store_directory),
        is_dry_run=request.dry_run,
        ignored_run_ids=deleted_ids if request.dry_run else (),
    )
    stale_paths = [*list_stale_temporary_paths(), *archive.blobs.list_partial_writes(MIN_STALE_SECONDS)]
    for path in () if request.dry_run else stale_paths:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
    return PruneSummary(
        runs=len(deleted_ids),
        kept_runs=sum(len(result.reviewed_ids) + len(result.active_ids) for result in results),
        blobs=len(blob_sizes),
        blob_bytes=sum(blob_sizes.values()),
        temporary_paths=sum(request.dry_run or not path.exists() for path in stale_paths),
    )


def _prune_runs(archive: Archive, request: PruneRequest) -> list[run_deletion.DeletionResult]:
    filters = request.model_dump(include={"task", "status", "batch", "owner"}, exclude_none=True)
    if request.older_than_days is None:
        if filters:
            raise InputError(f"Selecting runs by {min(filters)} also needs an age in days. 0 selects every age.")
        return []
    created_before = datetime.now(UTC) - timedelta(days=request.older_than_days)
    return [
        run_deletion.delete_runs(archive.engine, submission_id, set(run_ids), is_dry_run=request.dry_run)
        for submission_id, run_ids in run_deletion.select_old_runs(archive.engine, created_before, **filters).items()
    ]


def _reject_active_runs(result: run_deletion.DeletionResult) -> None:
    if result.active_ids:
        raise ConflictError(
            f"Run {result.active_ids[0]}, or a rejudge of it, is queued or running. Cancel it, or wait until it ends."
        )
