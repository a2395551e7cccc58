"""Routes that submit, read, stream, cancel and rejudge runs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, Form, Query, Response, UploadFile
from fastapi.sse import EventSourceResponse
from pydantic import Field, Json

from refuto.api import (
    Labels,
    Page,
    Rejudging,
    RunDetail,
    RunInfo,
    RunQuery,
    SubmissionMetadata,
)
from refuto.archive.service_tables import jobs
from refuto.errors import NotFoundError
from refuto.schema.rollout import Rollout
from refuto.schema.run import Run
from refuto.schema.task import Name
from refuto.service.api.access_control import (
    ALL_ROLES,
    SUBMITTERS,
    CurrentCaller,
    InjectedContainer,
    create_guarded_router,
)
from refuto.service.api.shared_parameters import IdempotencyKey, WaitSeconds
from refuto.service.api.upload_storage import UploadForm, create_job_from_upload, store_blobs
from refuto.service.jobs.job_queue import EnqueueRequest

router = create_guarded_router(prefix="/v1/runs", tags=["runs"])

_FINISHED_RUN_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": RunDetail, "description": "The run has finished."}
}
_CANCEL_TIMEOUT_SECONDS = 5
_INLINE_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class RunForm(UploadForm):
    """The multipart form for one submission."""

    file: UploadFile
    """An archive, a patch, a chat reply, a git bundle or any other single file."""
    ref: Name | None = None
    """The git revision to judge, if `file` is a git bundle or an archive of a repository."""
    task: Name
    """The id of a registered task."""
    name: Name | None = None
    """The submission's name. Defaults to the name of `file`."""
    batch: Name | None = None
    """The id of a batch to add the run to. The caller must own the batch."""
    labels: Json[Labels] | None = None
    """Metadata about the submission's origin: `agent`, `model`, `condition`, `track` or custom keys."""
    rollout: Json[Rollout] | None = None
    """The record of the rollout that produced the submission."""
    blobs: list[UploadFile] = Field(default_factory=list)
    """The trajectory and fault log that `rollout` references."""


@router.post("", status_code=202, responses=_FINISHED_RUN_RESPONSES, openapi_extra=SUBMITTERS)
async def submit_run(
    service: InjectedContainer,
    caller: CurrentCaller,
    response: Response,
    form: Annotated[RunForm, Form(media_type="multipart/form-data")],
    idempotency_key: IdempotencyKey = None,
    wait: WaitSeconds = 0,
) -> RunDetail:
    """Queue one submission."""
    entry = SubmissionMetadata(
        task=form.task, name=form.name, labels=form.labels or {}, rollout=form.rollout, ref=form.ref
    )
    if form.batch:
        await asyncio.to_thread(service.job_factory.check_batch_addition, caller, form.batch, form)
    async with service.archive.pin_blobs():
        if form.blobs or form.rollout:
            (entry,) = await asyncio.to_thread(store_blobs, service, [entry], form.blobs)
        job = await create_job_from_upload(service, caller, form.file, entry, form)
        enqueue_request = EnqueueRequest(job.id, caller, [job.model_copy(update={"batch": form.batch})])
        run_id = await asyncio.to_thread(service.job_queue.enqueue_jobs, enqueue_request, idempotency_key)
    return await _wait_for_new_run(service, caller, response, run_id, wait)


@router.get("", openapi_extra=ALL_ROLES)
def list_runs(service: InjectedContainer, caller: CurrentCaller, query: Annotated[RunQuery, Query()]) -> Page[RunInfo]:
    """List runs, including command-line runs. A submitter receives only their own runs."""
    return service.run_queries.list_runs(caller, query)


@router.get("/{run_id}", openapi_extra=ALL_ROLES)
async def get_run(service: InjectedContainer, caller: CurrentCaller, run_id: str, wait: WaitSeconds = 0) -> RunDetail:
    """Return a run in any status."""
    run = await asyncio.to_thread(service.run_queries.get_run_detail, caller, run_id)
    if wait:
        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                while not run.is_finished:
                    run = await _wait_for_run_change(service, caller, run)
    return run


async def _get_current_run(service: InjectedContainer, caller: CurrentCaller, run_id: str) -> RunDetail:
    return await get_run(service, caller, run_id)


@router.get("/{run_id}/events", response_class=EventSourceResponse, openapi_extra=ALL_ROLES)
async def follow_run(
    service: InjectedContainer, caller: CurrentCaller, run: Annotated[RunDetail, Depends(_get_current_run)]
) -> AsyncIterator[RunDetail]:
    """Stream the run's current state and each change as server-sent events, until the run finishes."""
    yield run
    while not run.is_finished:
        run = await _wait_for_run_change(service, caller, run)
        yield run


@router.get("/{run_id}/record", openapi_extra=ALL_ROLES)
def get_record(service: InjectedContainer, caller: CurrentCaller, run_id: str) -> Run:
    """Return the complete archived run. Submitters may read it only if the task is open."""
    return service.run_queries.get_run_record(caller, run_id)


@router.get(
    "/{run_id}/evidence/{evidence_id}",
    response_class=Response,
    responses={200: {"content": {"*/*": {}}}},
    openapi_extra=ALL_ROLES,
)
def get_evidence(service: InjectedContainer, caller: CurrentCaller, run_id: str, evidence_id: str) -> Response:
    """Return one evidence item: images inline, text as text/plain, and any other type as an attachment."""
    run = service.run_queries.get_run_record(caller, run_id)
    evidence = next((item for item in run.evidence if item.id == evidence_id), None)
    if evidence is None:
        raise NotFoundError(f"The run has no evidence {evidence_id!r}.")
    headers = {"Content-Security-Policy": "sandbox; default-src 'none'"}
    media_type = evidence.media_type if evidence.media_type in _INLINE_IMAGE_TYPES else "text/plain"
    if not (evidence.is_text or evidence.media_type in _INLINE_IMAGE_TYPES):
        media_type, headers["Content-Disposition"] = "application/octet-stream", "attachment"
    return Response(service.archive.blobs.get_bytes(evidence.sha256), media_type=media_type, headers=headers)


@router.post("/{run_id}/cancel", openapi_extra=SUBMITTERS)
async def cancel_run(service: InjectedContainer, caller: CurrentCaller, run_id: str) -> RunDetail:
    """Cancel a run. A finished run is not changed."""
    await asyncio.to_thread(service.run_queries.find_run, caller, run_id)
    await asyncio.to_thread(service.job_queue.cancel_jobs, jobs.c.id == run_id)
    return await get_run(service, caller, run_id, _CANCEL_TIMEOUT_SECONDS)


@router.post("/{run_id}/rejudge", status_code=202, responses=_FINISHED_RUN_RESPONSES, openapi_extra=SUBMITTERS)
async def rejudge_run(
    service: InjectedContainer,
    caller: CurrentCaller,
    response: Response,
    run_id: str,
    rejudging: Rejudging | None = None,
    idempotency_key: IdempotencyKey = None,
    wait: WaitSeconds = 0,
) -> RunDetail:
    """Queue a new run of the same submission, with this run as its `parent`. This run is not changed.

    If this run failed or was cancelled, and no other judges are selected, this is a retry.
    """
    enqueue_request = await asyncio.to_thread(
        service.job_factory.create_run_rejudge_request, caller, run_id, rejudging or Rejudging()
    )
    run_id = await asyncio.to_thread(service.job_queue.enqueue_jobs, enqueue_request, idempotency_key)
    return await _wait_for_new_run(service, caller, response, run_id, wait)


@router.post("/{run_id}/retry", status_code=202, responses=_FINISHED_RUN_RESPONSES, openapi_extra=SUBMITTERS)
async def retry_run(
    service: InjectedContainer,
    caller: CurrentCaller,
    response: Response,
    run_id: str,
    idempotency_key: IdempotencyKey = None,
    wait: WaitSeconds = 0,
) -> RunDetail:
    """Queue a failed or cancelled run again, with the same judges. The new run replaces it in its batch."""
    enqueue_request = await asyncio.to_thread(service.job_factory.create_run_retry_request, caller, run_id)
    run_id = await asyncio.to_thread(service.job_queue.enqueue_jobs, enqueue_request, idempotency_key)
    return await _wait_for_new_run(service, caller, response, run_id, wait)


async def _wait_for_new_run(
    service: InjectedContainer, caller: CurrentCaller, response: Response, run_id: str, wait_seconds: float
) -> RunDetail:
    run = await get_run(service, caller, run_id, wait_seconds)
    response.status_code = 200 if wait_seconds and run.is_finished else 202
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return run


async def _wait_for_run_change(service: InjectedContainer, caller: CurrentCaller, run: RunDetail) -> RunDetail:
    await service.job_watcher.wait_for_change(run)
    return await asyncio.to_thread(service.run_queries.get_run_detail, caller, run.id)
