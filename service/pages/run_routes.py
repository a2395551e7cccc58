"""Routes for the sign-in, submission and run pages."""

from contextlib import suppress

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from refuto.api import ReviewFilter, RunDetail, RunQuery
from refuto.errors import ArchiveError
from refuto.service.api.access_control import (
    ALL_ROLES,
    PUBLIC,
    SUBMITTERS,
    CurrentCaller,
    InjectedContainer,
    create_guarded_router,
)
from refuto.service.api.review_routes import list_appeals
from refuto.service.jobs.run_changes import build_run_change
from refuto.service.pages.judge_inputs import list_submitted_paths, load_task
from refuto.service.pages.page_rendering import create_evidence_presenter, render_page
from refuto.service.reports.runs import EvidencePresenter

router = create_guarded_router(include_in_schema=False)


@router.get("/signin", openapi_extra=PUBLIC)
def render_sign_in_page(request: Request) -> Response:
    return render_page(request, "signin")


@router.get("/", openapi_extra=ALL_ROLES)
def redirect_to_runs() -> Response:
    return RedirectResponse("/runs")


@router.get("/runs/{run_id}", openapi_extra=ALL_ROLES)
def render_run_page(request: Request, service: InjectedContainer, caller: CurrentCaller, run_id: str) -> Response:
    run, presenter = _load_visible_run(service, caller, run_id)
    review_items = service.review_queue.list_items(ReviewFilter(run=run_id)) if presenter else []
    submitted_paths, web_task = [], None
    if presenter and caller.is_staff:
        with suppress(ArchiveError):  # The verdicts are in the database, and stay readable while the storage is down.
            submitted_paths = list_submitted_paths(service.archive.blobs, presenter.run)
            web_task = load_task(service.archive.blobs, presenter.run) if run.kind == "web" else None
    return render_page(
        request,
        "run_detail",
        submitted_paths=submitted_paths,
        web_task=web_task,
        run=run,
        presenter=presenter,
        appeals=list_appeals(service, caller, run_id),
        review_items={item.criterion: item for item in review_items},
        child_runs=service.run_queries.list_runs(caller, RunQuery(parent=run_id)).items,
        policy=service.job_factory.policy,
    )


@router.get("/runs/{run_id}/changes", openapi_extra=ALL_ROLES)
def render_changes_page(request: Request, service: InjectedContainer, caller: CurrentCaller, run_id: str) -> Response:
    new_run, new_presenter = _load_visible_run(service, caller, run_id)
    if new_run.parent is None:
        return RedirectResponse(f"/runs/{new_run.id}")
    old_run, old_presenter = _load_visible_run(service, caller, new_run.parent)
    old_results, new_results = ({result.id: result for result in run.criteria or ()} for run in (old_run, new_run))
    records = (old_presenter.run, new_presenter.run) if old_presenter and new_presenter else None
    criterion_ids = list(old_results | new_results) if new_presenter else []
    return render_page(
        request,
        "run_changes",
        check_changes=build_run_change(old_run, new_run, records).checks or [],
        compared_runs=[(old_run, old_presenter), (new_run, new_presenter)],
        result_pairs=[(old_results.get(criterion_id), new_results.get(criterion_id)) for criterion_id in criterion_ids],
    )


@router.get("/submit", openapi_extra=SUBMITTERS)
def render_submit_page(request: Request, service: InjectedContainer, task: str = "") -> Response:
    tasks = service.task_registry.list_tasks()
    return render_page(request, "submit", tasks=tasks, selected_task_id=task, policy=service.job_factory.policy)


def _load_visible_run(
    service: InjectedContainer, caller: CurrentCaller, run_id: str
) -> tuple[RunDetail, EvidencePresenter | None]:
    """Return a run and its evidence presenter, which is None if there is no result or `caller` may not see details."""
    run = service.run_queries.get_run_detail(caller, run_id)
    if run.criteria is None:
        return run, None
    return run, create_evidence_presenter(service.run_queries.get_run_record(caller, run_id), service.archive)
