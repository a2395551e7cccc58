"""Computes the axes and points of the comparison plots, which `plots.html` draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from refuto.rubrics.scoring.bootstrap_intervals import Estimate
from refuto.service.reports.comparison.leaderboard_tables import LeaderboardTableBuilder
from refuto.service.reports.comparison.table_model import ReportTable, format_dollars


@dataclass(frozen=True)
class PlotAxis:
    """A plot axis with labelled ticks."""

    ticks: Sequence[tuple[float, str]]
    """(value, label) pairs in ascending order. The first and last values are the axis limits."""
    logarithmic: bool = False

    def get_coordinate(self, value: float, start: float, end: float) -> float:
        """Return the coordinate of `value` on an axis drawn from `start` to `end`."""
        low, high, position = map(math.log if self.logarithmic else float, (self.ticks[0][0], self.ticks[-1][0], value))
        return round(start + (end - start) * (position - low) / (high - low), 1)


@dataclass(frozen=True)
class CostPlotPoint:
    """The cost and score of one leaderboard row."""

    name: str
    cost: float
    score: Estimate
    is_pareto_optimal: bool
    """No row with the same judge and condition is at least as good in both cost and score, and better in one."""

    @property
    def formatted_cost(self) -> str:
        return format_dollars(self.cost).text


@dataclass(frozen=True)
class CostPlot:
    """A scatter plot of score against cost."""

    points: Sequence[CostPlotPoint]
    """In ascending order of cost."""
    x: PlotAxis
    y: PlotAxis


SCORE_AXIS = PlotAxis([(share / 100, str(share)) for share in range(0, 101, 25)])


def build_table_axis(table: ReportTable) -> PlotAxis:
    """Return the full score range or, for differences, the smallest round symmetric range that contains them."""
    if not table.is_signed:
        return SCORE_AXIS
    estimates = [row.estimate for row in table.rows if row.estimate]
    max_magnitude = max(
        (abs(bound or 0) for estimate in estimates for bound in (estimate.low, estimate.value, estimate.high)),
        default=0,
    )
    limit = next((points for points in (5, 10, 25, 50) if points >= 100 * max_magnitude), 100)
    return PlotAxis([(-limit / 100, f"−{limit}"), (0, "0"), (limit / 100, f"+{limit}")])


def build_cost_plot(builder: LeaderboardTableBuilder) -> CostPlot | None:
    """Return the cost plot, or None if no leaderboard row has a known cost and a score for every task."""
    candidates = [
        (entry.entrant, entry.cost_usd, score)
        for entry in builder.leaderboard.standings
        if entry.cost_usd is not None
        and entry.judged == entry.tasks
        and (score := builder.get_ranking_score(entry.scores)).value is not None
    ]
    points = []
    for key, cost, score in sorted(candidates, key=lambda candidate: candidate[1]):
        # Scores from another judge or condition are not comparable.
        comparable_points = {
            (other_cost, other_score.value or 0)
            for other_key, other_cost, other_score in candidates
            if (other_key.judge, other_key.condition) == (key.judge, key.condition)
        }
        is_dominated = any(
            other_cost <= cost and value >= (score.value or 0)
            for other_cost, value in comparable_points - {(cost, score.value)}
        )
        points.append(CostPlotPoint(builder.format_key(key), cost, score, is_pareto_optimal=not is_dominated))
    return CostPlot(points, _build_cost_axis(points[0].cost, points[-1].cost), SCORE_AXIS) if points else None


def _build_cost_axis(min_cost: float, max_cost: float) -> PlotAxis:
    if min_cost > 0 and max_cost > 30 * min_cost:
        powers = range(math.floor(math.log10(min_cost)), math.ceil(math.log10(max_cost)) + 1)
        return PlotAxis([(10.0**power, f"${10.0**power:g}") for power in powers], logarithmic=True)
    max_cost = max_cost or 1
    unit = 10.0 ** math.floor(math.log10(max_cost / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 5 * unit * factor >= max_cost * 0.999)
    return PlotAxis([(step * index, f"${step * index:g}") for index in range(math.floor(max_cost / step) + 2)])
