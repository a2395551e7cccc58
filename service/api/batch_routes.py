"""Routes that submit, read, cancel, rejudge and retry batches of runs."""

import asyncio
from typing import Annotated

from fastapi import Form, UploadFile
from pydantic import Field, Json

from refuto.api import BatchInfo, BatchRejudging, BatchRetry, BatchSummary, Page, RunChange, SubmissionMetadata
from refuto.archive.service_tables import jobs
from refuto.errors import InputError
from refuto.schema.task import Name
from refuto.service.api.access_control import (
    ALL_ROLES,
    SUBMITTERS,
    CurrentCaller,
    InjectedContainer,
    create_guarded_router,
)
from refuto.service.api.shared_parameters import IdempotencyKey, PageCursor, PageLimit
from refuto.service.api.upload_storage import UploadForm, create_job_from_upload, store_blobs
from refuto.service.jobs.job_factory import check_spending_cap, create_batch_request

router = create_guarded_router(prefix="/v1/batches", tags=["batches"])


class BatchForm(UploadForm):
    """Submissions to queue together. Without `files`, an empty batch is created, and runs can be added later."""

    files: list[UploadFile] = Field(default_factory=list)
    """One file per submission: an archive, a patch, a chat reply, a git bundle or any other single file."""
    task: Name | None = None
    """The id of a registered task, used for each file whose entry has no `task`."""
    entries: Json[list[SubmissionMetadata]] = Field(default_factory=list)
    """Metadata for each of `files`, in the same order."""
    blobs: list[UploadFile] = Field(default_factory=list)
    """The trajectories and fault logs that the rollouts in `entries` reference."""
    spending_cap_usd: float | None = Field(default=None, gt=0)
    """Model calls for the batch stop once their total cost reaches this amount."""


@router.post("", status_code=202, openapi_extra=SUBMITTERS)
async def submit_batch(
    service: InjectedContainer,
    caller: CurrentCaller,
    form: Annotated[BatchForm, Form(media_type="multipart/form-data")],
    idempotency_key: IdempotencyKey = None,
) -> BatchInfo:
    """Queue the submissions as one batch. If any submission is invalid, none is queued."""
    entries = form.entries or [SubmissionMetadata()] * len(form.files)
    if len(entries) != len(form.files):
        raise InputError(f"There are {len(form.files)} `files` but {len(entries)} `entries`. Send one entry per file.")
    if form.files or form.models:
        check_spending_cap(form.spending_cap_usd, [service.job_factory.policy.resolve_options(form)])
    async with service.archive.pin_blobs():
        entries = await asyncio.to_thread(store_blobs, service, entries, form.blobs)
        batch_jobs = [
            await create_job_from_upload(
                service, caller, file, entry.model_copy(update={"task": entry.task or form.task}), form
            )
            for file, entry in zip(form.files, entries, strict=True)
        ]
        enqueue_request = create_batch_request(caller, batch_jobs, form.spending_cap_usd)
        batch_id = await asyncio.to_thread(service.job_queue.enqueue_jobs, enqueue_request, idempotency_key)
    return await asyncio.to_thread(service.run_queries.get_batch, caller, batch_id)


@router.get("", openapi_extra=ALL_ROLES)
def list_batches(
    service: InjectedContainer, caller: CurrentCaller, cursor: PageCursor = None, limit: PageLimit = 50
) -> Page[BatchSummary]:
    """List batches, newest first, including command-line batches. A submitter receives only their own batches."""
    return service.run_queries.list_batches(caller, cursor, limit)


@router.get("/{batch_id}", openapi_extra=ALL_ROLES)
def get_batch(service: InjectedContainer, caller: CurrentCaller, batch_id: str) -> BatchInfo:
    """Return a batch's run ids, status counts and cost."""
    return service.run_queries.get_batch(caller, batch_id)


@router.post("/{batch_id}/cancel", openapi_extra=SUBMITTERS)
def cancel_batch(service: InjectedContainer, caller: CurrentCaller, batch_id: str) -> BatchInfo:
    """Cancel every unfinished run of a batch."""
    service.run_queries.get_batch(caller, batch_id)
    service.job_queue.cancel_jobs(jobs.c.batch == batch_id)
    return service.run_queries.get_batch(caller, batch_id)


@router.post("/{batch_id}/rejudge", status_code=202, openapi_extra=SUBMITTERS)
def rejudge_batch(
    service: InjectedContainer,
    caller: CurrentCaller,
    batch_id: str,
    rejudging: BatchRejudging | None = None,
    idempotency_key: IdempotencyKey = None,
) -> BatchInfo:
    """Queue a new batch that rejudges each run of this batch."""
    enqueue_request = service.job_factory.create_batch_rejudge_request(caller, batch_id, rejudging or BatchRejudging())
    return service.run_queries.get_batch(caller, service.job_queue.enqueue_jobs(enqueue_request, idempotency_key))


@router.post("/{batch_id}/retry", status_code=202, openapi_extra=SUBMITTERS)
def retry_batch(
    service: InjectedContainer,
    caller: CurrentCaller,
    batch_id: str,
    retry: BatchRetry | None = None,
    idempotency_key: IdempotencyKey = None,
) -> BatchInfo:
    """Queue the failed and cancelled runs of a batch again, with the same judges and in the same batch."""
    enqueue_request = service.job_factory.create_batch_retry_request(caller, batch_id, retry or BatchRetry())
    return service.run_queries.get_batch(caller, service.job_queue.enqueue_jobs(enqueue_request, idempotency_key))


@router.get("/{batch_id}/changes", openapi_extra=ALL_ROLES)
def get_batch_changes(service: InjectedContainer, caller: CurrentCaller, batch_id: str) -> list[RunChange]:
    """Compare each run of a rejudged batch with its earlier run. The runs that changed come first."""
    return service.run_queries.get_batch_changes(caller, batch_id)
