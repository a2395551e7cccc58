"""The comparison page: a picker of batches and tasks, and the leaderboard of their runs."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from fastapi import Query, Request, Response

from refuto.archive import Archive
from refuto.errors import InputError, NotFoundError
from refuto.service.api.access_control import REVIEWERS, CurrentCaller, InjectedContainer, create_guarded_router
from refuto.service.pages.page_rendering import render_page
from refuto.service.review.reviewed_results import iter_reviewed_runs

if TYPE_CHECKING:
    from refuto.audit.leaderboard.run_comparison import RunComparison

router = create_guarded_router(include_in_schema=False)

IdList = Annotated[list[str], Query(default_factory=list, max_length=200)]

_MAX_COMPARED_RUNS = 20_000
_MAX_OFFERED_BATCHES = 100
_MAX_OFFERED_TASKS = 500


@router.get("/compare", openapi_extra=REVIEWERS)
def render_comparison_page(
    request: Request,
    service: InjectedContainer,
    caller: CurrentCaller,
    batch: IdList,
    task: IdList,
    partial: bool = False,
    reviewed: bool = False,
) -> Response:
    from refuto.service.reports.comparison.html_page import build_template_context

    status_code = 200
    context: dict[str, object] = {"summary": "Select batches, tasks or both.", "table_builders": [], "error": None}
    if batch or task:
        try:
            context |= build_template_context(_compare_selection(service.archive, batch, task, partial, reviewed))
        except InputError as error:
            status_code, context["error"] = 404 if isinstance(error, NotFoundError) else 422, str(error)
    task_ids = [info.id for info in service.task_registry.list_tasks(limit=_MAX_OFFERED_TASKS)]
    return render_page(
        request,
        "comparison",
        status_code,
        base_template="comparison_picker.html",
        batches=service.run_queries.list_batches(caller, None, _MAX_OFFERED_BATCHES).items,
        task_ids=list(dict.fromkeys([*task, *task_ids])),
        selection={"batch": batch, "task": task, "partial": partial, "reviewed": reviewed},
        **context,
    )


def _compare_selection(
    archive: Archive, batch_ids: Sequence[str], task_ids: Sequence[str], allow_partial: bool, is_reviewed: bool
) -> "RunComparison":
    """Compare the runs that are in one of `batch_ids` and of one of `task_ids`. An empty sequence matches every run."""
    from refuto.audit.leaderboard.run_comparison import compare_runs

    unfinished_count = archive.count_unfinished_jobs(batch_ids)
    filters = [{"batch": batch_id} for batch_id in batch_ids] or [{"task": task_id} for task_id in task_ids]
    source_runs = (run for run_filter in filters for run in archive.iter_runs(**run_filter))
    selected_runs = (run for run in source_runs if not task_ids or run.task in task_ids)
    selected_runs = (run.model_copy(update={"evidence": (), "rubric": ()}) for run in selected_runs)
    if not (runs := list(islice(selected_runs, _MAX_COMPARED_RUNS + 1))):
        raise NotFoundError("The selection has no finished run to compare.")
    if len(runs) > _MAX_COMPARED_RUNS:
        raise InputError(f"This page compares at most {_MAX_COMPARED_RUNS:,} runs. `refuto compare` has no limit.")
    aborted_runs = [run for run in archive.list_aborted_runs(batch_ids) if not task_ids or run.task in task_ids]
    comparison = compare_runs(
        iter_reviewed_runs(archive, runs) if is_reviewed else runs, allow_partial, unfinished_count, aborted_runs
    )
    return comparison.model_copy(update={"reviewed": is_reviewed})
