"""Builds leaderboards from archived runs, with paired differences, slices and judge comparisons."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Literal

from refuto.audit.leaderboard.judge_comparison import JudgeComparison, compare_judges
from refuto.audit.leaderboard.run_grouping import CLEAN_CONDITION, get_leaderboard_key, group_by, select_latest_runs
from refuto.audit.leaderboard.task_score_table import (
    LeaderboardRow,
    PairedDifference,
    TaskScoreTable,
    get_numeric_scores,
)
from refuto.errors import InputError
from refuto.schema.base_models import FrozenModel
from refuto.schema.run import Run

METRICS_BY_TASK_KIND = {
    "web": (("strict", "graded", "full_pass"), "strict"),
    "files": (("checks", "judge", "final"), "final"),
    "asks": (("s_ask", "s_ans", "ask_f1", "correct"), "ask_f1"),
}
"""By task kind: the metrics that its benchmark publishes, and its ranking metric."""


class LeaderboardSlice(FrozenModel):
    """The leaderboard rows for the tasks of one track or tag."""

    by: Literal["track", "tag"]
    name: str
    standings: tuple[LeaderboardRow, ...]


class Leaderboard(FrozenModel):
    """The comparison of one kind of task. Kinds have different scores, so they are never averaged together."""

    kind: str
    """The task kind."""
    metrics: tuple[str, ...]
    """The names of the compared scores."""
    headline: str
    """The ranking metric."""
    standings: tuple[LeaderboardRow, ...]
    """Sorted by judge and condition, then by the descending lower bound of the ranking metric."""
    differences: tuple[PairedDifference, ...]
    """The difference for each pair of rows with the same judge and condition, with the higher-ranked row first."""
    losses: tuple[PairedDifference, ...]
    """Each agent's scores under the clean condition minus its scores under each other condition."""
    slices: tuple[LeaderboardSlice, ...]
    """Track slices, followed by tag slices."""
    judges: tuple[JudgeComparison, ...]
    """A comparison for each pair of judges that share a submission."""


class RunComparison(FrozenModel):
    """The output of `refuto compare`."""

    runs: int
    """The number of runs included."""
    superseded: int
    """The number of runs excluded in favour of another run of the same attempt and judge."""
    unfinished: int = 0
    """The number of further submitted runs that are queued, running or cancelled."""
    partial: bool
    """Whether means exclude the tasks that were not judged."""
    reviewed: bool = False
    """Whether reviewers' decisions replace the judges' grades."""
    boards: tuple[Leaderboard, ...]


def compare_runs(
    runs: Iterable[Run], allow_partial: bool = False, unfinished_count: int = 0, aborted_runs: Iterable[Run] = ()
) -> RunComparison:
    """Build a leaderboard for each task kind in `runs`.

    Args:
        allow_partial: Report means over the judged tasks. By default, a row with an unjudged task has no mean.
        unfinished_count: The number of submitted runs that have no result.
        aborted_runs: Error runs for the jobs that ended without a result. Each counts as an unjudged attempt, unless
            `runs` has another rubric for its task.

    Raises:
        InputError: There are no runs, runs of one task have different rubrics, or runs are unfinished and
            `allow_partial` is false.
    """
    unique_runs = list({run.id: run for run in runs}.values())
    if unfinished_count and not allow_partial:
        raise InputError(
            f"Only {len(unique_runs):,} of {len(unique_runs) + unfinished_count:,} runs have a result. "
            "Wait for the rest, or compare these with --partial (on the page, select Partial)."
        )
    if not unique_runs:
        raise InputError("There are no runs to compare.")
    rubric_hashes = {run.task: run.job.task.rubric_hash for run in select_latest_runs(unique_runs)}
    unique_runs += [
        run
        for run in aborted_runs
        if rubric_hashes.setdefault(run.task, run.job.task.rubric_hash) == run.job.task.rubric_hash
    ]
    latest_runs = select_latest_runs(unique_runs)
    runs_by_kind = group_by(latest_runs, lambda run: run.job.task.kind)
    leaderboards = tuple(_build_leaderboard(kind, runs_by_kind[kind], allow_partial) for kind in sorted(runs_by_kind))
    superseded_count = len(unique_runs) - len(latest_runs)
    return RunComparison(
        runs=len(latest_runs),
        superseded=superseded_count,
        unfinished=unfinished_count,
        partial=allow_partial,
        boards=leaderboards,
    )


def _build_leaderboard(kind: str, runs: Sequence[Run], allow_partial: bool) -> Leaderboard:
    metrics, ranking_metric = _select_metrics(kind, runs)
    runs = _invalidate_incomplete_scores(runs, metrics)
    tables, rows = _rank_rows(runs, metrics, ranking_metric, allow_partial)
    comparable_groups = group_by(tables, lambda table: (table.leaderboard_key.judge, table.leaderboard_key.condition))
    table_pairs = [pair for group in comparable_groups.values() for pair in combinations(group, 2)]
    return Leaderboard(
        kind=kind,
        metrics=metrics,
        headline=ranking_metric,
        standings=rows,
        differences=_calculate_differences(table_pairs, metrics),
        losses=_calculate_differences(_iter_clean_condition_pairs(tables), metrics),
        slices=tuple(
            LeaderboardSlice(
                by=dimension, name=name, standings=_rank_rows(slice_runs, metrics, ranking_metric, allow_partial)[1]
            )
            for dimension, name, slice_runs in _iter_slices(runs)
        ),
        judges=tuple(compare_judges(runs, metrics, ranking_metric, allow_partial)),
    )


def _select_metrics(kind: str, runs: Sequence[Run]) -> tuple[tuple[str, ...], str]:
    """Return the metrics to compare and the ranking metric.

    The metrics are the published ones that `runs` have or, if there are none, all metrics that `runs` have.
    """
    published_metrics, ranking_metric = METRICS_BY_TASK_KIND[kind]
    available_metrics = dict.fromkeys(metric for run in runs for metric in get_numeric_scores(run.scores))
    metrics = (
        tuple(metric for metric in published_metrics if metric in available_metrics)
        or tuple(available_metrics)
        or published_metrics
    )
    return metrics, ranking_metric if ranking_metric in metrics else metrics[0]


def _invalidate_incomplete_scores(runs: Sequence[Run], metrics: Sequence[str]) -> list[Run]:
    """Return `runs`, with the status `error` for each run that lacks a metric that another run of its task has.

    For example, a run without `judge` had none of its files graded, so its `final` covers only the checks.
    """
    metrics_by_run = {run.id: get_numeric_scores(run.scores).keys() & metrics for run in runs}
    metrics_by_task = {
        task_id: set[str]().union(*(metrics_by_run[run.id] for run in task_runs))
        for task_id, task_runs in group_by(runs, lambda run: run.task).items()
    }
    return [
        run
        if metrics_by_run[run.id] == metrics_by_task[run.task]
        else run.model_copy(update={"status": "error", "scores": None})
        for run in runs
    ]


def _rank_rows(
    runs: Sequence[Run], metrics: Sequence[str], ranking_metric: str, allow_partial: bool
) -> tuple[tuple[TaskScoreTable, ...], tuple[LeaderboardRow, ...]]:
    task_ids = {run.task for run in runs}
    tables = {
        key: TaskScoreTable(key, key_runs, task_ids, allow_partial)
        for key, key_runs in group_by(runs, get_leaderboard_key).items()
    }

    def get_sort_key(row: LeaderboardRow) -> tuple[object, ...]:
        key = row.entrant
        # A mean over the judged tasks would rank an agent higher for making its worst tasks unscorable.
        lower_bound = round(tables[key].calculate_lower_bound(ranking_metric), 12)
        group_key = (key.judge, key.condition != CLEAN_CONDITION, key.condition)
        return *group_key, row.scores is None, -lower_bound, row.tasks - row.judged, key.name

    rows = tuple(sorted((table.build_row(metrics, ranking_metric) for table in tables.values()), key=get_sort_key))
    return tuple(tables[row.entrant] for row in rows), rows


def _calculate_differences(
    pairs: Iterable[tuple[TaskScoreTable, TaskScoreTable]], metrics: Sequence[str]
) -> tuple[PairedDifference, ...]:
    return tuple(filter(None, (first.calculate_difference(second, metrics) for first, second in pairs)))


def _iter_clean_condition_pairs(tables: Sequence[TaskScoreTable]) -> Iterator[tuple[TaskScoreTable, TaskScoreTable]]:
    tables_by_key = {table.leaderboard_key: table for table in tables}
    for table in tables:
        clean_table = tables_by_key.get(table.leaderboard_key.model_copy(update={"condition": CLEAN_CONDITION}))
        if clean_table and clean_table is not table:
            yield clean_table, table


def _iter_slices(runs: Sequence[Run]) -> Iterator[tuple[Literal["track", "tag"], str, list[Run]]]:
    """Yield the dimension, name and runs of each track and tag.

    A task is in a slice if any of its runs has that track or tag, so that all rows of a slice cover the same tasks.
    """
    tracks = {(run.job.labels["track"], run.task) for run in runs if run.job.labels.get("track")}
    tags = {(tag, run.task) for run in runs for tag in run.job.task.tags}
    runs_by_task = group_by(runs, lambda run: run.task)
    memberships: dict[Literal["track", "tag"], set[tuple[str, str]]] = {"track": tracks, "tag": tags}
    for dimension, members in memberships.items():
        for name, pairs in group_by(sorted(members), lambda member: member[0]).items():
            yield dimension, name, [run for _, task_id in pairs for run in runs_by_task[task_id]]
