"""Routes for the review queue, for appeals, and for importing and exporting labels."""

import asyncio
from typing import Annotated, Literal

from fastapi import Depends, Path, Query, Response, UploadFile

from refuto.api import (
    AppealRequest,
    AssignmentRequest,
    ImportSummary,
    Page,
    ReviewDecision,
    ReviewFilter,
    ReviewProgress,
)
from refuto.schema.review import Appeal, ReviewItem, ReviewLabel, ReviewState
from refuto.service.api.access_control import (
    ADMINS,
    ALL_ROLES,
    REVIEWERS,
    CurrentCaller,
    InjectedContainer,
    create_guarded_router,
)
from refuto.service.api.shared_parameters import PageLimit, build_page
from refuto.service.api.upload_storage import save_temporary_upload
from refuto.service.errors import ConflictError, ForbiddenError
from refuto.service.review import appeals, label_import_export, review_workload

router = create_guarded_router(prefix="/v1", tags=["review"])

ItemId = Annotated[int, Path(ge=0, lt=2**31)]
AfterItemId = Annotated[int, Query(ge=0, lt=2**31, description="Return only items whose id is greater than this.")]
FilterValue = Annotated[str, Query(max_length=200, pattern=r"^[^\x00-\x1f]*$")]

_MEDIA_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv"}


async def _parse_item_filter(
    state: ReviewState | Literal[""] = "",
    run: FilterValue = "",
    batch: FilterValue = "",
    task: FilterValue = "",
    criterion: FilterValue = "",
    reason: FilterValue = "",
    assignee: FilterValue = "",
) -> ReviewFilter:
    """Build a filter from the query string. A form sends its unused fields as empty strings."""
    values = {"state": state, "run": run, "batch": batch, "task": task, "criterion": criterion}
    values |= {"reason": reason, "assignee": assignee}
    return ReviewFilter.model_validate({name: value for name, value in values.items() if value.strip()})


ItemFilter = Annotated[ReviewFilter, Depends(_parse_item_filter)]


@router.post("/runs/{run_id}/appeals", status_code=204, openapi_extra=ALL_ROLES)
def appeal_run(service: InjectedContainer, caller: CurrentCaller, run_id: str, appeal: AppealRequest) -> None:
    """Add one criterion, or every criterion without full credit, to the review queue. 409 if none can be added.

    The response is empty, so it reveals nothing about hidden criteria.
    """
    lookup = service.run_queries.find_run(caller, run_id)
    if appeal.criterion and not service.run_queries.can_view_details(caller, lookup.job):
        raise ForbiddenError("The task is not open, so submitters can appeal only the whole run. Omit `criterion`.")
    if lookup.run is None:
        raise ConflictError("The run has no result to appeal.")
    appeals.record_appeal(service.archive, caller, lookup.run, appeal)


@router.get("/runs/{run_id}/appeals", openapi_extra=ALL_ROLES)
def list_appeals(service: InjectedContainer, caller: CurrentCaller, run_id: str) -> list[Appeal]:
    """List the appeals of the run's submission, with their states and outcomes. A submitter gets only their own."""
    job = service.run_queries.find_run(caller, run_id).job
    include_details = service.run_queries.can_view_details(caller, job)
    return appeals.list_appeals(service.archive, caller, job.submission_id, include_details=include_details)


@router.get("/review/items", openapi_extra=REVIEWERS)
def list_items(
    service: InjectedContainer, item_filter: ItemFilter, cursor: AfterItemId = 0, limit: PageLimit = 50
) -> Page[ReviewItem]:
    """List review items, oldest first."""
    return build_page(service.review_queue.list_items(item_filter, cursor, limit + 1), limit, lambda item: item.id)


@router.post("/review/assignments", openapi_extra=ADMINS)
def assign_items(service: InjectedContainer, assignment: AssignmentRequest) -> dict[str, int]:
    """Divide the matching unsettled items among `reviewers`, and return their number as `assigned`."""
    return {"assigned": review_workload.assign_items(service.archive.engine, assignment)}


@router.get("/review/progress", openapi_extra=REVIEWERS)
def get_progress(service: InjectedContainer) -> ReviewProgress:
    """Count the review items by task and by reviewer."""
    return review_workload.measure_progress(service.archive.engine)


@router.post(
    "/review/next",
    name="take_next_item",  # Determines the released OpenAPI operation id.
    response_model=ReviewItem,
    responses={204: {"description": "No item is available to the caller."}},
    openapi_extra=REVIEWERS,
)
def lease_next_item(
    service: InjectedContainer,
    caller: CurrentCaller,
    item_filter: ItemFilter,
    after: AfterItemId = 0,
    lease_seconds: Annotated[int | None, Query(ge=1, description="Shortens the lease.")] = None,
) -> ReviewItem | Response:
    """Lease the oldest item that the caller may decide: assigned items first, and contested before open items."""
    return service.review_queue.lease_next_item(caller, after, item_filter, lease_seconds) or Response(status_code=204)


@router.get("/review/items/{item_id}", openapi_extra=REVIEWERS)
def get_item(service: InjectedContainer, item_id: ItemId) -> ReviewItem:
    """Return a review item. The rulings, findings and evidence are in its run."""
    return service.review_queue.get_item(item_id)


@router.get("/review/items/{item_id}/labels", openapi_extra=REVIEWERS)
def list_item_labels(service: InjectedContainer, caller: CurrentCaller, item_id: ItemId) -> list[ReviewLabel]:
    """List an item's labels. While the item is open, only the caller's own labels are included."""
    return service.review_queue.list_labels(caller, service.review_queue.get_item(item_id))


@router.put("/review/items/{item_id}/lease", openapi_extra=REVIEWERS)
def lease_item(service: InjectedContainer, caller: CurrentCaller, item_id: ItemId) -> ReviewItem:
    """Acquire or renew the lease on an item, which excludes other reviewers."""
    return service.review_queue.lease_item(caller, item_id)


@router.delete("/review/items/{item_id}/lease", openapi_extra=REVIEWERS)
def release_item(service: InjectedContainer, caller: CurrentCaller, item_id: ItemId) -> ReviewItem:
    """Release the caller's lease on an item."""
    return service.review_queue.release_item(caller, item_id)


@router.post("/review/items/{item_id}/decision", openapi_extra=REVIEWERS)
def decide_item(
    service: InjectedContainer, caller: CurrentCaller, item_id: ItemId, decision: ReviewDecision
) -> ReviewItem:
    """Record the caller's grade without changing the run. On a leased contested item, it is the adjudication."""
    return service.review_queue.record_decision(caller, item_id, decision)


@router.get(
    "/labels",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
    openapi_extra=REVIEWERS,
)
def export_labels(
    service: InjectedContainer, caller: CurrentCaller, format: label_import_export.LabelFileFormat = "jsonl"
) -> Response:
    """Export all labels, except other reviewers' labels on items that are still in blind review."""
    headers = {"Content-Disposition": f'attachment; filename="labels.{format}"'}
    content = label_import_export.export_labels(service.archive, format, caller.name)
    return Response(content, 200, headers, _MEDIA_TYPES[format])


@router.post("/labels", openapi_extra=ADMINS)
async def import_labels(service: InjectedContainer, caller: CurrentCaller, file: UploadFile) -> ImportSummary:
    """Import the labels of a .jsonl, .csv or .xlsx file. If any label is invalid, none is imported."""
    async with save_temporary_upload(file) as path:
        return await asyncio.to_thread(label_import_export.import_labels, service.archive, path, caller.name)
