"""Routes for the pages that list runs, batches and tasks, and the changes of a rejudged batch."""

from typing import Annotated, get_args
from urllib.parse import urlencode

from fastapi import Query, Request, Response

from refuto.api import RunQuery, RunStatus
from refuto.service.api.access_control import ALL_ROLES, CurrentCaller, InjectedContainer, create_guarded_router
from refuto.service.api.shared_parameters import build_page
from refuto.service.pages.fragment_cache import render_cached
from refuto.service.pages.page_rendering import render_page
from refuto.service.pages.run_list_rows import build_row, select_label_columns

router = create_guarded_router(include_in_schema=False)

_PAGE_SIZE = 50


@router.get("/runs", openapi_extra=ALL_ROLES)
def render_run_list_page(
    request: Request, service: InjectedContainer, caller: CurrentCaller, query: Annotated[RunQuery, Query()]
) -> Response:
    page = service.run_queries.list_runs(caller, query)
    run_ids = [run.id for run in page.items]
    filters = query.model_dump(exclude={"cursor"}, exclude_defaults=True)

    def build_url(**overrides: object) -> str:
        return f"/runs?{urlencode(filters | overrides, doseq=True)}"

    label_keys = select_label_columns(page.items, query)
    url_prefix = f"{build_url()}{'&' if filters else ''}"
    return render_page(
        request,
        "run_list",
        page=page,
        filters=filters,
        sort=query.sort,
        label_keys=label_keys,
        rows=[render_cached(build_row, run, tuple(label_keys), url_prefix, not query.batch) for run in page.items],
        build_url=build_url,
        statuses=get_args(RunStatus),
        batch=service.run_queries.get_batch(caller, query.batch) if query.batch else None,
        unsettled_counts=service.review_queue.count_unsettled_by_run(run_ids) if caller.is_staff else {},
        policy=service.job_factory.policy,
    )


@router.get("/batches", openapi_extra=ALL_ROLES)
def render_batch_list_page(
    request: Request, service: InjectedContainer, caller: CurrentCaller, cursor: str | None = None
) -> Response:
    return render_page(request, "batch_list", page=service.run_queries.list_batches(caller, cursor, _PAGE_SIZE))


@router.get("/batches/{batch_id}/changes", openapi_extra=ALL_ROLES)
def render_batch_changes_page(
    request: Request, service: InjectedContainer, caller: CurrentCaller, batch_id: str
) -> Response:
    return render_page(
        request,
        "batch_changes",
        batch=service.run_queries.get_batch(caller, batch_id),
        changes=service.run_queries.get_batch_changes(caller, batch_id),
        policy=service.job_factory.policy,
    )


@router.get("/tasks", openapi_extra=ALL_ROLES)
def render_task_list_page(request: Request, service: InjectedContainer, cursor: str | None = None) -> Response:
    tasks = service.task_registry.list_tasks(cursor, _PAGE_SIZE + 1)
    return render_page(request, "task_list", page=build_page(tasks, _PAGE_SIZE, lambda task: task.id))
