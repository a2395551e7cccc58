"""Exports a comparison as long-format CSV: one metric per row, with scores as fractions."""

from collections.abc import Iterator, Mapping

from refuto.audit.leaderboard.run_comparison import Leaderboard, RunComparison
from refuto.audit.leaderboard.task_score_table import LeaderboardRow, PairedDifference
from refuto.rubrics.loaders.csv_tables import format_csv
from refuto.rubrics.scoring.bootstrap_intervals import Estimate

_COLUMNS = (
    *("kind", "table", "slice", "agent", "model", "condition", "judge", "versus"),
    *("metric", "value", "low", "high", "n", "judged", "of"),
)

CsvFields = dict[str, object]


def render_comparison_csv(comparison: RunComparison) -> str:
    rows = (
        {"kind": leaderboard.kind, **fields}
        for leaderboard in comparison.boards
        for fields in _iter_leaderboard_rows(leaderboard)
    )
    return format_csv(_COLUMNS, ([fields.get(column) for column in _COLUMNS] for fields in rows))


def _iter_leaderboard_rows(leaderboard: Leaderboard) -> Iterator[CsvFields]:
    empty_estimates = dict.fromkeys(leaderboard.metrics, Estimate())

    def iter_entry_rows(table: str, entry: LeaderboardRow, **fields: object) -> Iterator[CsvFields]:
        fields |= {**entry.entrant.model_dump(), "judged": entry.judged, "of": entry.tasks}
        scores = (entry.adjusted if table == "adjusted" else entry.scores) or empty_estimates
        cost = {"cost_usd": Estimate(value=entry.cost_usd, n=entry.judged)} if entry.cost_usd is not None else {}
        return _iter_metric_rows(table, scores | cost if table == "leaderboard" else scores, fields)

    def iter_difference_rows(table: str, difference: PairedDifference, versus: str) -> Iterator[CsvFields]:
        judged_count = difference.scores[leaderboard.headline].n
        counts = {"judged": judged_count, "of": judged_count + difference.unjudged}
        return _iter_metric_rows(
            table, difference.scores, {**difference.first.model_dump(), "versus": versus, **counts}
        )

    for entry in leaderboard.standings:
        yield from iter_entry_rows("leaderboard", entry)
        yield from iter_entry_rows("adjusted", entry)
    for subset in leaderboard.slices:
        for entry in subset.standings:
            yield from iter_entry_rows(subset.by, entry, slice=subset.name)
    for pair in leaderboard.differences:
        yield from iter_difference_rows("difference", pair, pair.second.name)
    for pair in leaderboard.losses:
        yield from iter_difference_rows("loss", pair, pair.second.condition)
    for judge_pair in leaderboard.judges:
        judge_fields: CsvFields = {
            "judge": judge_pair.second,
            "versus": judge_pair.first,
            "judged": judge_pair.judged,
            "of": judge_pair.submissions,
        }
        disagreements = Estimate(value=len(judge_pair.flips), n=judge_pair.criteria)
        yield from _iter_metric_rows(
            "judges", {**(judge_pair.shift or empty_estimates), "flipped_criteria": disagreements}, judge_fields
        )
        for name, correlation in (("entrants", judge_pair.entrants), ("submissions", judge_pair.outputs)):
            coefficients = {
                key: Estimate(value=getattr(correlation, key), n=correlation.n) for key in ("spearman", "kendall")
            }
            yield from _iter_metric_rows("judges", coefficients, {**judge_fields, "slice": name})


def _iter_metric_rows(table: str, estimates: Mapping[str, Estimate], fields: CsvFields) -> Iterator[CsvFields]:
    return ({"table": table, **fields, "metric": name, **estimate.model_dump()} for name, estimate in estimates.items())
