"""Routes for the review pages: the queue, an item, progress, agreement and label files."""

from typing import get_args

from fastapi import Request, Response

from refuto.errors import InputError
from refuto.schema.verdicts import DisputeReason
from refuto.service.api.access_control import REVIEWERS, CurrentCaller, InjectedContainer, create_guarded_router
from refuto.service.api.review_routes import AfterItemId, ItemFilter, ItemId
from refuto.service.api.shared_parameters import build_page
from refuto.service.pages.judge_inputs import collect_judge_inputs
from refuto.service.pages.page_rendering import create_evidence_presenter, render_page
from refuto.service.review import review_workload
from refuto.service.review.appeals import list_appeals

router = create_guarded_router(prefix="/review", include_in_schema=False)

_PAGE_SIZE = 50
_MAX_ITEM_COUNT = 1000
_REASONS = (*get_args(DisputeReason), "appeal", "sample", "import")


@router.get("", openapi_extra=REVIEWERS)
def render_queue_page(
    request: Request, service: InjectedContainer, item_filter: ItemFilter, cursor: AfterItemId = 0
) -> Response:
    counts = service.review_queue.count_items(item_filter.model_copy(update={"state": None}), _MAX_ITEM_COUNT)
    state = item_filter.state or ("contested" if counts["contested"] and not counts["open"] else "open")
    items = service.review_queue.list_items(item_filter.model_copy(update={"state": state}), cursor, _PAGE_SIZE + 1)
    return render_page(
        request,
        "review_queue",
        state=state,
        filters=item_filter.model_dump(exclude={"state"}, exclude_none=True),
        page=build_page(items, _PAGE_SIZE, lambda item: item.id),
        counts=counts,
        max_item_count=_MAX_ITEM_COUNT,
        reasons=_REASONS,
        reviewer_names=review_workload.list_reviewer_names(service.archive.engine),
    )


@router.get("/progress", openapi_extra=REVIEWERS)
def render_progress_page(request: Request, service: InjectedContainer) -> Response:
    return render_page(request, "review_progress", progress=review_workload.measure_progress(service.archive.engine))


@router.get("/labels", openapi_extra=REVIEWERS)
def render_label_files_page(request: Request) -> Response:
    return render_page(request, "review_labels")


@router.get("/agreement", openapi_extra=REVIEWERS)
def render_agreement_page(
    request: Request, service: InjectedContainer, task: str = "", partial: bool = False
) -> Response:
    from refuto.service.reports.comparison.agreement_tables import build_agreement_tables, format_agreement_summary
    from refuto.service.review.reviewed_results import measure_queue_agreement

    try:
        report = measure_queue_agreement(service.archive, task.strip() or None, partial)
        summary, tables = format_agreement_summary(report), build_agreement_tables(report)
    except InputError as error:
        summary, tables = str(error), []
    return render_page(request, "review_agreement", summary=summary, tables=tables, task=task, partial=partial)


@router.get("/{item_id}", openapi_extra=REVIEWERS)
def render_item_page(
    request: Request, service: InjectedContainer, caller: CurrentCaller, item_id: ItemId, item_filter: ItemFilter
) -> Response:
    item = service.review_queue.get_item(item_id)
    run = service.run_queries.get_run_record(caller, item.run)
    result = next(result for result in run.criteria if result.id == item.criterion)
    return render_page(
        request,
        "review_item",
        item=item,
        filters=item_filter.model_dump(exclude={"state"}, exclude_none=True),
        presenter=create_evidence_presenter(run, service.archive),
        result=result,
        levels=next((criterion.levels for criterion in run.rubric if criterion.id == item.criterion), {}),
        inputs=collect_judge_inputs(service.archive.blobs, run, result),
        labels=service.review_queue.list_labels(caller, item),
        appeals=list_appeals(service.archive, caller, run.job.submission_id, include_details=True, item_id=item.id),
    )
