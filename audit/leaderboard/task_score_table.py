"""Calculates mean scores and paired differences. Tasks have equal weight and are the unit of resampling."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from statistics import fmean

from pydantic import Field

from refuto.audit.leaderboard.run_grouping import LeaderboardKey, group_by
from refuto.rubrics.scoring.bootstrap_intervals import Estimate, estimate_column_means
from refuto.schema.base_models import FrozenModel
from refuto.schema.run import Run, Scores

MetricEstimates = dict[str, Estimate]
"""An estimate for each metric, as a fraction."""

ScoresByTask = Mapping[str, Mapping[str, float]]
"""Scores by task id, then by metric. A task omits the metrics that it does not have."""


class LeaderboardRow(FrozenModel):
    """The results of one `LeaderboardKey` on a set of tasks."""

    entrant: LeaderboardKey
    tasks: int
    """The number of tasks for which any row has a run."""
    judged: int
    """The number of tasks for which this row has runs, none of them in error."""
    errors: tuple[str, ...] = ()
    """The ids of this row's runs that have no score."""
    missing: tuple[str, ...] = ()
    """The ids of the tasks for which this row has no run."""
    scores: MetricEstimates | None = None
    """The raw means. None if a task is not judged, unless partial means were requested."""
    lower_bound: float | None = None
    """The ranking metric's mean if every unjudged attempt and task had scored 0. None if `scores` is None."""
    adjusted: MetricEstimates | None = None
    """The means of the scores adjusted by attribution."""
    outcomes: dict[str, int] = Field(default_factory=dict)
    """The number of runs with each attribution outcome."""
    failures: dict[str, int] = Field(default_factory=dict)
    """The number of runs with each main failure kind."""
    cost_usd: float | None = None
    """The agent's mean cost per task. None unless the cost of every run is known."""


class PairedDifference(FrozenModel):
    """The mean per-task difference between the scores of two leaderboard rows."""

    first: LeaderboardKey
    second: LeaderboardKey
    scores: MetricEstimates
    """`first` minus `second`."""
    unjudged: int = 0
    """The number of tasks that are excluded because either row has no score for them."""


class TaskScoreTable:
    """The per-task scores of one `LeaderboardKey`. Repeated attempts are averaged within their task."""

    def __init__(
        self, leaderboard_key: LeaderboardKey, runs: Sequence[Run], task_ids: Collection[str], allow_partial: bool
    ) -> None:
        self.leaderboard_key, self.runs, self.task_ids = leaderboard_key, runs, task_ids
        runs_by_task = group_by(runs, lambda run: run.task)
        self.missing_task_ids = tuple(sorted(set(task_ids) - set(runs_by_task)))
        self.judged_runs_by_task = {
            task_id: task_runs
            for task_id, task_runs in runs_by_task.items()
            if all(run.status == "done" for run in task_runs)
        }
        # Excluding unjudged tasks would inflate the mean of an agent whose runs failed on the hard tasks.
        self.is_reportable = bool(self.judged_runs_by_task) and (
            allow_partial or len(self.judged_runs_by_task) == len(task_ids)
        )
        self.raw_scores = self._calculate_task_means(lambda run: run.scores)

    def calculate_lower_bound(self, metric: str) -> float:
        """Return the mean of `metric` with 0 for each unjudged attempt and task. Losing a score never raises it."""
        task_means = (
            fmean(get_numeric_scores(run.scores).get(metric, 0) for run in task_runs)
            for task_runs in group_by(self.runs, lambda run: run.task).values()
        )
        return math.fsum(task_means) / len(self.task_ids)

    def build_row(self, metrics: Sequence[str], ranking_metric: str) -> LeaderboardRow:
        scores = estimate_metrics(self.raw_scores, metrics) if self.is_reportable else None
        adjusted_scores = self._calculate_task_means(
            lambda run: (run.attribution and run.attribution.adjusted_scores) or run.scores
        )
        is_adjusted = bool(scores) and adjusted_scores != self.raw_scores
        attributions = [run.attribution for run in self.runs if run.attribution]
        return LeaderboardRow(
            entrant=self.leaderboard_key,
            tasks=len(self.task_ids),
            judged=len(self.judged_runs_by_task),
            errors=tuple(run.id for run in self.runs if run.status == "error"),
            missing=self.missing_task_ids,
            scores=scores,
            lower_bound=self.calculate_lower_bound(ranking_metric) if scores else None,
            adjusted=estimate_metrics(adjusted_scores, metrics) if is_adjusted else scores,
            outcomes=Counter(attribution.outcome for attribution in attributions),
            failures=Counter(attribution.failure for attribution in attributions if attribution.failure),
            cost_usd=self._calculate_mean_cost(),
        )

    def calculate_difference(self, other: "TaskScoreTable", metrics: Sequence[str]) -> PairedDifference | None:
        """Return this table's scores minus `other`'s on their common tasks.

        Returns None if they have no common task or either table is not reportable.
        """
        differences = {
            task_id: subtract_scores(scores, other.raw_scores[task_id])
            for task_id, scores in self.raw_scores.items()
            if task_id in other.raw_scores
        }
        if not (self.is_reportable and other.is_reportable and differences):
            return None
        return PairedDifference(
            first=self.leaderboard_key,
            second=other.leaderboard_key,
            scores=estimate_metrics(differences, metrics),
            unjudged=len(self.task_ids) - len(differences),
        )

    def _calculate_task_means(self, get_scores: Callable[[Run], Scores | None]) -> ScoresByTask:
        return {
            task_id: calculate_mean_scores([get_numeric_scores(get_scores(run)) for run in task_runs])
            for task_id, task_runs in self.judged_runs_by_task.items()
        }

    def _calculate_mean_cost(self) -> float | None:
        task_costs = []
        for task_runs in group_by(self.runs, lambda run: run.task).values():
            costs = [run.job.rollout.usage.cost_usd if run.job.rollout else None for run in task_runs]
            if None in costs:
                return None
            task_costs.append(fmean(cost or 0.0 for cost in costs))
        return fmean(task_costs) if task_costs else None


def get_numeric_scores(scores: Scores | None) -> dict[str, float]:
    """Return the scores that are not None, as floats. For example, a file task without a rubric has no `judge`."""
    return {metric: float(value) for metric, value in (scores or {}).items() if value is not None}


def calculate_mean_scores(attempts: Sequence[Mapping[str, float]]) -> Mapping[str, float]:
    """Return the mean of each metric that all `attempts` have."""
    if len(attempts) == 1:
        return attempts[0]
    common_metrics = [metric for metric in attempts[0] if all(metric in attempt for attempt in attempts)]
    return {metric: fmean(attempt[metric] for attempt in attempts) for metric in common_metrics}


def subtract_scores(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, float]:
    return {metric: value - second[metric] for metric, value in first.items() if metric in second}


def estimate_metrics(scores_by_task: ScoresByTask, metrics: Sequence[str]) -> MetricEstimates:
    """Estimate each metric's mean over the tasks that have it. Metrics with the same tasks share one resampling."""
    estimates = dict.fromkeys(metrics, Estimate())
    metrics_by_task_ids = group_by(
        metrics, lambda metric: tuple(task_id for task_id, scores in scores_by_task.items() if metric in scores)
    )
    for task_ids, names in metrics_by_task_ids.items():
        if task_ids:
            rows = [[scores_by_task[task_id][name] for name in names] for task_id in task_ids]
            estimates.update(zip(names, estimate_column_means(rows), strict=True))
    return estimates
