"""Routes that read and delete submissions, delete runs, and prune the archive."""

from refuto.api import PruneRequest, PruneSummary, SubmissionInfo
from refuto.service import archive_pruning
from refuto.service.api.access_control import ADMINS, ALL_ROLES, CurrentCaller, InjectedContainer, create_guarded_router

router = create_guarded_router(prefix="/v1", tags=["archive"])


@router.get("/submissions/{submission_id}", openapi_extra=ALL_ROLES)
def get_submission(service: InjectedContainer, caller: CurrentCaller, submission_id: str) -> SubmissionInfo:
    """Return a submission with its runs and reviewers' decisions."""
    return service.run_queries.get_submission(caller, submission_id)


@router.delete("/submissions/{submission_id}", status_code=204, openapi_extra=ADMINS)
def delete_submission(service: InjectedContainer, submission_id: str) -> None:
    """Delete a submission with all its runs, labels and appeals. Its files stay until the archive is pruned."""
    archive_pruning.delete_submission(service.archive, submission_id)


@router.delete("/runs/{run_id}", status_code=204, openapi_extra=ADMINS)
def delete_run(service: InjectedContainer, run_id: str) -> None:
    """Delete a run that has ended and has no label or appeal. Its files stay until the archive is pruned."""
    archive_pruning.delete_run(service.archive, run_id)


@router.post("/prune", openapi_extra=ADMINS)
def prune_archive(service: InjectedContainer, options: PruneRequest | None = None) -> PruneSummary:
    """Delete unreferenced blobs, stale temporary files and, if `older_than_days` is set, old runs."""
    return archive_pruning.prune_archive(service.archive, service.engine.settings.store, options or PruneRequest())
