"""Lists archived runs and jobs together, in one order."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from pydantic_core import from_json
from sqlalchemy import JSON, BindParameter, Connection, Row, Text, bindparam, cast, exists, select

from refuto.api import Page, RunInfo, RunQuery
from refuto.archive.run_search import RunFilter, RunOrder, RunPosition, search_runs
from refuto.archive.run_tables import runs
from refuto.archive.service_tables import jobs, open_runs
from refuto.errors import InputError
from refuto.schema.run import Job, get_primary_score
from refuto.service.auth_tokens import Caller

_COLUMN_FILTERS = {"task", "status", "batch", "owner", "parent", "submission_id"}
_RUN_IDS: BindParameter[Any] = bindparam("run_ids", expanding=True)
_INFO_COLUMNS = {column.name: column for column in runs.c if column.name in RunInfo.model_fields}
# JSON columns are read as text, so that a row is hashable.
_RUNS_QUERY = select(
    *(cast(column, Text) if isinstance(column.type, JSON) else column for column in _INFO_COLUMNS.values())
).where(runs.c.id.in_(_RUN_IDS))
_JOBS_QUERY = select(jobs).where(jobs.c.id.in_(_RUN_IDS))
_OPEN_RUNS_QUERY = select(open_runs.c.run).where(open_runs.c.run.in_(_RUN_IDS))
_UNARCHIVED_JOBS_QUERY = select(jobs.c.id, jobs.c.labels).where(~exists().where(runs.c.id == jobs.c.id))


def list_runs(connection: Connection, caller: Caller, query: RunQuery) -> Page[RunInfo]:
    """Return the page of runs that `query` selects, among those that `caller` may access."""
    order = RunOrder.parse(query.sort)
    after = order.parse_cursor(query.cursor) if query.cursor else None
    columns = query.model_dump(include=_COLUMN_FILTERS, exclude_none=True)
    if not caller.is_staff and columns.setdefault("owner", caller.name) != caller.name:
        return Page(items=[])
    labels = [*map(_parse_label_filter, query.label), *([("agent", query.agent)] if query.agent else [])]
    # The matches of a filter on failures, and the order of a sort, would reveal the criteria of a closed task.
    only_open = not caller.is_staff and (query.failed is not None or order.key == "failed")
    run_filter = RunFilter(columns, labels, query.failed, query.min_score, query.max_score, only_open)
    job_positions = _search_jobs(connection, run_filter, order, after, query.limit + 1)
    run_positions = search_runs(connection, run_filter, order, after, query.limit + 1)
    # A run that was archived between the two searches is in both.
    positions = order.sort_positions(list({found.id: found for found in job_positions + run_positions}.values()))
    page_positions = positions[: query.limit]
    infos = load_run_infos(connection, caller, [position.id for position in page_positions], bool(job_positions))
    return Page[RunInfo](
        items=[infos[position.id] for position in page_positions if position.id in infos],
        next=order.format_cursor(page_positions[-1]) if len(positions) > query.limit else None,
    )


def load_run_infos(
    connection: Connection, caller: Caller, run_ids: Collection[str], include_jobs: bool = True
) -> dict[str, RunInfo]:
    """Return the existing runs among `run_ids`, by id. `caller` must have access to all of them."""
    parameters = {"run_ids": list(run_ids)}
    infos = {
        row.id: RunInfo(**build_job_fields(Job.model_validate_json(row.job), row))
        for row in (connection.execute(_JOBS_QUERY, parameters) if include_jobs else ())
    }
    open_ids = set(run_ids if caller.is_staff else connection.scalars(_OPEN_RUNS_QUERY, parameters))
    for row in connection.execute(_RUNS_QUERY, parameters).all():
        infos[row.id] = _parse_run_row(tuple(row), row.id in open_ids)
    return infos


@lru_cache(maxsize=2000)
def _parse_run_row(values: tuple[Any, ...], include_details: bool) -> RunInfo:
    """Parse a row of `_RUNS_QUERY`. Open pages poll the same rows, and the whole row is the key, so none is stale."""
    fields = {
        name: from_json(value) if value and isinstance(column.type, JSON) else value
        for (name, column), value in zip(_INFO_COLUMNS.items(), values, strict=True)
    }
    fields["models"] = fields["models"].split(", ") if fields["models"] else []
    return RunInfo.model_validate(fields | build_score_fields(fields, include_details))


def build_job_fields(job: Job, job_row: Row[Any] | None = None) -> dict[str, Any]:
    """Return the fields of `RunInfo` that come from `job`, and from its row if it has no archived run."""
    return {
        **{name: getattr(job, name) for name in ("id", "parent", "batch", "owner", "labels", "submission_id")},
        **({"status": job_row.status, "created_at": job_row.created_at} if job_row else {}),
        "task": job.task.id,
        "kind": job.task.kind,
        "submission": job.submission.name,
        "models": [str(model) for model in job.options.models],
    }


def build_score_fields(row: Mapping[Any, Any], include_details: bool) -> dict[str, Any]:
    """Return the fields of `RunInfo` that decisions affect, from a row of `runs`."""
    return {
        "reviewed_scores": row["reviewed_scores"],
        "score": get_primary_score(row["kind"], row["reviewed_scores"] or row["scores"]),
        "failed": row["failed"] if include_details else None,
    }


def _search_jobs(
    connection: Connection, run_filter: RunFilter, order: RunOrder, after: RunPosition | None, limit: int
) -> list[RunPosition]:
    """Search the jobs that have no archived run. They are about as few as the queue is long, and need no index."""
    if run_filter.failed or run_filter.has_score_range or run_filter.only_open:
        return []
    query = _UNARCHIVED_JOBS_QUERY.where(*(jobs.c[name] == value for name, value in run_filter.columns.items()))
    if order == RunOrder() and not run_filter.labels:
        query = (query.where(jobs.c.id < after.id) if after else query).order_by(jobs.c.id.desc()).limit(limit)
    positions = [
        position
        for job_id, labels in connection.execute(query)
        if all(labels.get(key) == value for key, value in run_filter.labels)
        and (position := order.locate_unscored_run(job_id, labels))
    ]
    return order.sort_positions(positions, after)[:limit]


def _parse_label_filter(text: str) -> tuple[str, str]:
    key, separator, value = map(str.strip, text.partition("="))
    if not (key and separator):
        raise InputError(f"The label filter {text!r} must be KEY=VALUE, such as model=my-model.")
    return key, value
