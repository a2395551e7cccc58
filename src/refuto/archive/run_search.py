"""Filters and sorts runs with the `run_facets` index, at a cost that does not depend on the size of the archive.

Databases plan such queries badly, because one facet may match three runs and the next one all of them. The plan is
therefore chosen here. If some filter matches few runs, those are read and sorted. Otherwise one facet's index is read
in the requested order until the page is full.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, Connection, FromClause, Select, func, literal, select, tuple_

from refuto.archive.run_rows import ALL_RUNS_FACET, NO_SCORE, format_agent_sort_key, format_facet, format_label_facet
from refuto.archive.run_tables import run_facets, runs
from refuto.archive.service_tables import open_runs
from refuto.errors import InputError

MAX_SORTED_RUNS = 1000
"""A filter that matches fewer runs is evaluated first."""

_FACETS_BY_SELECTIVITY = ("submission_id", "parent", "batch", "failed", "label", "task", "owner", "status")
_COLUMNS_BY_SORT_KEY = {"created": "run", "score": "score", "agent": "agent", "failed": "failed_count"}
_MISSING_VALUES: dict[str, float | str] = {"score": NO_SCORE, "agent": ""}
"""By sort key, the value of a run that has none. It is the lowest value, but such runs are last in both directions."""


class RunPosition(NamedTuple):
    """The place of a run in a sort order."""

    value: float | str
    id: str


@dataclass(frozen=True)
class RunOrder:
    """A sort order. Runs with equal values are ordered by id, in the same direction."""

    key: str = "created"
    """`created`, `score`, `agent`, `failed` or `label`."""
    is_descending: bool = True
    label_key: str = ""
    """The label to sort by, if `key` is `label`. Runs without that label are omitted."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `KEY` or `label:KEY`. The prefix `-` selects descending order."""
        key, _, label_key = text.removeprefix("-").partition(":")
        if not (label_key if key == "label" else key in _COLUMNS_BY_SORT_KEY and not label_key):
            raise InputError(
                f"Cannot sort by {text!r}. Use {', '.join(_COLUMNS_BY_SORT_KEY)} or label:KEY, with - for descending."
            )
        return cls(key, text.startswith("-"), label_key)

    def format_cursor(self, position: RunPosition) -> str:
        return position.id if self.key == "created" else json.dumps(position, separators=(",", ":"))

    def parse_cursor(self, cursor: str) -> RunPosition:
        if self.key == "created":
            return RunPosition(cursor, cursor)
        try:
            value, run_id = json.loads(cursor, parse_int=float)
            has_valid_type = isinstance(value, float if self.key in ("score", "failed") else str)
            # PostgreSQL rejects a NUL character, and both databases reject a lone surrogate.
            if has_valid_type and isinstance(run_id, str) and b"\0" not in f"{value}{run_id}".encode():
                return RunPosition(value, run_id)
        except (TypeError, ValueError, RecursionError):
            pass
        raise InputError("`cursor` must be the `next` value of a page with the same `sort`.")

    def locate_unscored_run(self, run_id: str, labels: Mapping[str, str]) -> RunPosition | None:
        """Return the position of a run that has no result, or None if this order omits it."""
        if self.key == "label":
            value = labels.get(self.label_key)
            return None if value is None else RunPosition(format_label_facet(self.label_key, value), run_id)
        values: dict[str, float | str] = {"score": NO_SCORE, "agent": format_agent_sort_key(labels), "failed": 0}
        return RunPosition(values.get(self.key, run_id), run_id)

    def sort_positions(self, positions: Sequence[RunPosition], after: RunPosition | None = None) -> list[RunPosition]:
        """Sort `positions` as the database does, and keep only those that follow `after`."""

        def get_sort_key(position: RunPosition) -> tuple[bool, RunPosition]:
            return not self.is_descending and position.value == _MISSING_VALUES.get(self.key), position

        ordered = sorted({*positions, *filter(None, [after])}, key=get_sort_key, reverse=self.is_descending)
        return ordered[ordered.index(after) + 1 :] if after else ordered


@dataclass(frozen=True)
class RunFilter:
    """Conditions that a run must all meet."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """Required values of `task`, `status`, `batch`, `owner`, `parent` or `submission_id`."""
    labels: Sequence[tuple[str, str]] = ()
    failed: str | None = None
    """The id of a criterion or check that did not pass."""
    min_score: float | None = None
    max_score: float | None = None
    only_open: bool = False
    """Whether to omit the runs whose details are hidden from their submitter."""

    @property
    def has_score_range(self) -> bool:
        return self.min_score is not None or self.max_score is not None

    def list_facets(self) -> list[str]:
        """Return the required facets, starting with the one that typically matches the fewest runs."""
        values = {**self.columns, "failed": self.failed}
        facets_by_name = {name: [format_facet(name, value)] for name, value in values.items() if value is not None}
        facets_by_name["label"] = [format_label_facet(*label) for label in self.labels]
        return [facet for name in _FACETS_BY_SELECTIVITY for facet in facets_by_name.get(name, ())] or [ALL_RUNS_FACET]

    def build_score_conditions(self, score: ColumnElement[float]) -> list[ColumnElement[bool]]:
        if not self.has_score_range:
            return []
        return [score >= max(self.min_score or 0, 0), *([] if self.max_score is None else [score <= self.max_score])]


def search_runs(
    connection: Connection, run_filter: RunFilter, order: RunOrder, after: RunPosition | None, limit: int
) -> list[RunPosition]:
    """Return the positions of the first `limit` archived runs that match `run_filter` and follow `after`."""
    query, value, run_id = _plan_query(connection, run_filter, order)
    sort_columns = [run_id] if order.key == "created" else [value, run_id]
    query = query.order_by(*(column.desc() if order.is_descending else column for column in sort_columns))
    cursor_conditions = []
    if after:
        current, previous = tuple_(*sort_columns), tuple_(*map(literal, after[-len(sort_columns) :]))
        cursor_conditions = [current < previous if order.is_descending else current > previous]
    missing_value = _MISSING_VALUES.get(order.key)
    if order.is_descending or missing_value is None:
        index_ranges = [cursor_conditions]
    elif after and after.value == missing_value:
        index_ranges = [[value == missing_value, run_id > after.id]]
    else:
        index_ranges = [cursor_conditions or [value > missing_value], [value == missing_value]]
    positions: list[RunPosition] = []
    for conditions in index_ranges:
        if len(positions) < limit:
            rows = connection.execute(query.where(*conditions).limit(limit - len(positions)))
            positions += [RunPosition(*row) for row in rows]
    return positions


def _plan_query(
    connection: Connection, run_filter: RunFilter, order: RunOrder
) -> tuple[Select[Any, Any], ColumnElement[Any], ColumnElement[str]]:
    """Return the unordered query of the matching runs, and its two columns: the sort value and the run id."""
    needs_facets = run_filter.labels or run_filter.failed or run_filter.has_score_range or run_filter.only_open
    if order.key == "created" and not needs_facets:
        # The composite indexes of `runs` also find the few runs that have two common values.
        return select(runs.c.id.label("value"), runs.c.id).filter_by(**run_filter.columns), runs.c.id, runs.c.id

    facets = run_filter.list_facets()
    source: FromClause = run_facets.alias()
    if rare_facet := _find_rare_facet(connection, run_filter, order, facets):
        facets.remove(rare_facet)
        # LIMIT keeps the planner from merging the subquery and then preferring the index of the sort order.
        source = _select_facet_rows(run_filter, rare_facet).limit(2 * MAX_SORTED_RUNS).subquery()
        conditions = []
    elif order.key == "label":
        conditions = [*_match_label_key(source, order.label_key), *run_filter.build_score_conditions(source.c.score)]
    else:
        # Adding 0 keeps the planner from using the score index for another order.
        score = source.c.score if order.key == "score" else source.c.score + 0
        conditions = [source.c.facet == facets.pop(0), *run_filter.build_score_conditions(score)]

    def look_up(column: ColumnElement[Any], *lookup_conditions: ColumnElement[bool]) -> ColumnElement[Any]:
        # Unlike EXISTS, a scalar subquery is never turned into a join that reads the other table first.
        return select(column).where(*lookup_conditions).correlate(source).scalar_subquery()

    is_same_run = run_facets.c.run == source.c.run
    value: ColumnElement[Any] = source.c[_COLUMNS_BY_SORT_KEY.get(order.key, "facet")]
    if order.key == "label" and rare_facet:
        value = look_up(run_facets.c.facet, is_same_run, *_match_label_key(run_facets, order.label_key))
        conditions.append(value.is_not(None))
    conditions += [look_up(run_facets.c.run, is_same_run, run_facets.c.facet == facet).is_not(None) for facet in facets]
    if run_filter.only_open:
        conditions.append(look_up(open_runs.c.run, open_runs.c.run == source.c.run).is_not(None))
    return select(value.label("value"), source.c.run).where(*conditions), value, source.c.run


def _find_rare_facet(connection: Connection, run_filter: RunFilter, order: RunOrder, facets: list[str]) -> str | None:
    """Return the facet with the fewest runs in the score range, if it has few and no one index serves the query."""
    if len(facets) == 1 and order.key != "label" and (order.key == "score" or not run_filter.has_score_range):
        return None
    count_queries = (
        select(func.count()).select_from(
            _select_facet_rows(run_filter, facet).with_only_columns(run_facets.c.run).limit(MAX_SORTED_RUNS).subquery()
        )
        for facet in facets
    )
    run_counts = connection.execute(select(*(query.scalar_subquery() for query in count_queries))).one()
    run_count, rarest_facet = min(zip(run_counts, facets, strict=True))
    return rarest_facet if run_count < MAX_SORTED_RUNS else None


def _select_facet_rows(run_filter: RunFilter, facet: str) -> Select[Any]:
    # With this order, PostgreSQL reads the index, and does not scan the table in the hope of an early match.
    conditions = run_filter.build_score_conditions(run_facets.c.score)
    return select(run_facets).where(run_facets.c.facet == facet, *conditions).order_by(run_facets.c.score)


def _match_label_key(source: FromClause, label_key: str) -> list[ColumnElement[bool]]:
    prefix = format_label_facet(label_key, "")
    return [source.c.facet >= prefix, source.c.facet < prefix[:-1] + chr(ord(prefix[-1]) + 1)]
