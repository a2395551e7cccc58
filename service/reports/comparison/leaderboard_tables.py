"""Builds the tables of a comparison's leaderboard."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from refuto.audit.leaderboard.judge_comparison import JudgeComparison, RankCorrelation
from refuto.audit.leaderboard.run_comparison import Leaderboard, RunComparison
from refuto.audit.leaderboard.run_grouping import CLEAN_CONDITION, LeaderboardKey, group_by
from refuto.audit.leaderboard.task_score_table import LeaderboardRow, MetricEstimates, PairedDifference
from refuto.rubrics.scoring.bootstrap_intervals import Estimate
from refuto.service.reports.comparison.table_model import (
    MIN_SAMPLE_SIZE,
    MISSING_VALUE,
    ReportTable,
    TableCell,
    TableRow,
    format_count,
    format_dollars,
    format_percent,
    format_truncated_list,
)
from refuto.utilities import text_formatting

TASK_KIND_TITLES = {"web": "Web apps", "files": "Delivered files", "asks": "Asks"}
_METRIC_TITLES = {
    "strict": "Strict",
    "graded": "Graded",
    "full_pass": "Full pass",
    "checks": "P (checks)",
    "judge": "J (judge)",
    "final": "F (final)",
    "s_ask": "S_ask",
    "s_ans": "S_ans",
    "ask_f1": "Ask-F1",
    "correct": "Correct",
}
_MAX_PAIR_ROWS = 28
_MAX_DISAGREEMENT_ROWS = 200


def format_comparison_summary(comparison: RunComparison) -> str:
    judges = sorted({entry.entrant.judge for leaderboard in comparison.boards for entry in leaderboard.standings})
    summary = f"{text_formatting.format_count(comparison.runs, 'run')}, judged by {'; '.join(judges)}."
    if comparison.reviewed:
        summary += " Reviewers' decisions are applied."
    if comparison.superseded:
        summary += f" Superseded by a newer run of the same submission and judge: {comparison.superseded:,}."
    if comparison.unfinished:
        summary += f" Excluded for having no result: {comparison.unfinished:,}."
    return summary


class LeaderboardTableBuilder:
    """Builds the tables of one leaderboard. Row names include the condition and judge only where they are needed."""

    def __init__(self, leaderboard: Leaderboard) -> None:
        self.leaderboard = leaderboard
        self.metric_titles = [_METRIC_TITLES.get(metric, metric) for metric in leaderboard.metrics]
        self.ranking_title = self.metric_titles[leaderboard.metrics.index(leaderboard.headline)]
        self.judge_names = list(dict.fromkeys(entry.entrant.judge for entry in leaderboard.standings))
        self._is_clean_only = {entry.entrant.condition for entry in leaderboard.standings} == {CLEAN_CONDITION}
        has_partial_mean = any(entry.scores and entry.judged < entry.tasks for entry in leaderboard.standings)
        self._lower_bound_columns = ["Lower bound"] if has_partial_mean else []

    def build_tables(self) -> list[ReportTable]:
        tables = [
            self._build_ranking_table(),
            self._build_difference_table(),
            self._build_adjusted_table(),
            *self._build_harness_model_tables(),
            self._build_condition_loss_table(),
            self._build_slice_table("track"),
            self._build_slice_table("tag"),
            self._build_judge_difference_table(),
            self._build_correlation_table(),
            *map(_build_disagreement_table, self.leaderboard.judges),
            self._build_unjudged_table(),
        ]
        return [table for table in tables if table.rows]

    def format_key(self, key: LeaderboardKey) -> str:
        return key.name + self._format_qualifiers(key)

    def get_ranking_score(self, scores: MetricEstimates | None) -> Estimate:
        return scores[self.leaderboard.headline] if scores else Estimate()

    def _format_qualifiers(self, key: LeaderboardKey, include_condition: bool = True) -> str:
        qualifiers = [key.condition] if include_condition and not self._is_clean_only else []
        qualifiers += [f"judged by {key.judge}"] if len(self.judge_names) > 1 else []
        return f" ({', '.join(qualifiers)})" if qualifiers else ""

    def _format_scores(self, scores: MetricEstimates | None, signed: bool = False) -> list[TableCell]:
        return [format_percent(scores[metric] if scores else None, signed) for metric in self.leaderboard.metrics]

    def _build_row(self, entry: LeaderboardRow, *leading_cells: str) -> TableRow:
        cells: list[str | TableCell] = [
            *leading_cells,
            self.format_key(entry.entrant),
            _format_judged_count(entry.judged, entry.tasks),
        ]
        adjusted = self.get_ranking_score(entry.adjusted).value if entry.adjusted != entry.scores else None
        cells += self._format_scores(entry.scores)
        if self._lower_bound_columns:
            cells.append(format_percent(Estimate(value=entry.lower_bound)))
        return TableRow(cells, self.get_ranking_score(entry.scores), adjusted)

    def _build_ranking_table(self) -> ReportTable:
        entries = self.leaderboard.standings
        rows = [self._build_row(entry) for entry in entries]
        columns = ["Entrant", "Tasks", *self.metric_titles, *self._lower_bound_columns]
        if any(entry.cost_usd is not None for entry in entries):
            columns.append("Cost per task")
            rows = [
                TableRow([*row.cells, format_dollars(entry.cost_usd)], row.estimate, row.adjusted)
                for row, entry in zip(rows, entries, strict=True)
            ]
        note = "Means over tasks, in percent, with 95% bootstrap intervals."
        if "ask_f1" in self.leaderboard.metrics:
            note += " AskStream's own Ask-F1 pools turns instead: `refuto askstream score` gives it."
        if entries[0].tasks < MIN_SAMPLE_SIZE:
            note += " There are too few tasks for a reliable ranking, regardless of the intervals."
        if self._lower_bound_columns:
            note += " These means exclude unjudged tasks, so they may be based on different tasks. The order is by the"
            note += f" lower bound of {self.ranking_title}, which counts each unjudged attempt as 0."
        elif any(entry.scores is None for entry in entries):
            note += " An entrant with an unjudged task has no mean unless partial means are requested."
        return ReportTable("Leaderboard", columns, rows, note, self.ranking_title)

    def _build_difference_table(self) -> ReportTable:
        differences: Sequence[PairedDifference] = self.leaderboard.differences
        note = "The first minus the second, paired by task, in points. Bold: the interval excludes zero"
        note += f", on at least {MIN_SAMPLE_SIZE} tasks, with none unjudged."
        if len(differences) > _MAX_PAIR_ROWS:
            adjacent_pairs = set(pairwise(entry.entrant for entry in self.leaderboard.standings))
            differences = [pair for pair in differences if (pair.first, pair.second) in adjacent_pairs]
            note += " Only adjacent ranks are shown; the CSV and JSON have every pair."
        rows = [self._build_difference_row(pair, self.format_key(pair.first), pair.second.name) for pair in differences]
        columns = ["First", "Second", "Tasks", *self.metric_titles]
        return ReportTable("Paired differences", columns, rows, note, self.ranking_title, is_signed=True)

    def _build_condition_loss_table(self) -> ReportTable:
        rows = [
            self._build_difference_row(
                loss, loss.first.name + self._format_qualifiers(loss.first, False), loss.second.condition
            )
            for loss in sorted(self.leaderboard.losses, key=lambda loss: (loss.first.judge, loss.first.name))
        ]
        note = "The score in a clean environment minus the score under the condition, paired by task, in points."
        columns = ["Entrant", "Condition", "Tasks", *self.metric_titles]
        return ReportTable("Loss under noise and faults", columns, rows, note, self.ranking_title, is_signed=True)

    def _build_difference_row(self, difference: PairedDifference, *names: str) -> TableRow:
        estimate = self.get_ranking_score(difference.scores)
        score_cells = self._format_scores(difference.scores, signed=True)
        if not difference.unjudged:
            return TableRow([*names, format_count(estimate.n), *score_cells], estimate)
        count_cell = _format_judged_count(estimate.n, estimate.n + difference.unjudged)
        return TableRow([*names, count_cell, *(replace(cell, is_significant=False) for cell in score_cells)], estimate)

    def _build_adjusted_table(self) -> ReportTable:
        def format_raw_and_adjusted(entry: LeaderboardRow) -> list[TableCell]:
            pairs = zip(self._format_scores(entry.scores), self._format_scores(entry.adjusted), strict=True)
            return [TableCell(f"{raw.text} → {adjusted.text}", adjusted.interval) for raw, adjusted in pairs]

        entries = self.leaderboard.standings if any(entry.outcomes for entry in self.leaderboard.standings) else ()
        rows = []
        for entry in entries:
            counts = [_format_counts(entry.outcomes), _format_counts(entry.failures)]
            name = self.format_key(entry.entrant)
            if entry.judged < entry.tasks:
                name += f", {_format_judged_count(entry.judged, entry.tasks).text}"
            rows.append(TableRow([name, *format_raw_and_adjusted(entry), *counts]))
        note = (
            "The adjusted score credits criteria that passed after blocked resources were stubbed; its formula is "
            "Refuto's own. The intervals are for the adjusted score. The leaderboard ranks by the raw score."
        )
        columns = ["Entrant", *self.metric_titles, "Low scores", "Main failures"]
        return ReportTable("Raw → adjusted", columns, rows, note)

    def _build_harness_model_tables(self) -> Iterator[ReportTable]:
        entries = [entry for entry in self.leaderboard.standings if entry.entrant.agent and entry.entrant.model]
        for group in group_by(entries, lambda entry: (entry.entrant.judge, entry.entrant.condition)).values():
            cells = {(entry.entrant.agent, entry.entrant.model): self._format_heatmap_cell(entry) for entry in group}
            agents, models = (sorted(set(names)) for names in zip(*cells, strict=True))
            rows = [
                TableRow([agent, *(cells.get((agent, model), TableCell(MISSING_VALUE)) for model in models)])
                for agent in agents
            ]
            if len(group) > 1:
                title = f"Harness × model{self._format_qualifiers(group[0].entrant)}"
                yield ReportTable(title, ["Harness", *models], rows, f"{self.ranking_title}, in percent.")

    def _format_heatmap_cell(self, entry: LeaderboardRow) -> TableCell:
        if entry.judged < entry.tasks:
            return _format_judged_count(entry.judged, entry.tasks)
        estimate = self.get_ranking_score(entry.scores)
        return replace(format_percent(estimate), heat=estimate.value)

    def _build_slice_table(self, dimension: str) -> ReportTable:
        slices = [subset for subset in self.leaderboard.slices if subset.by == dimension]
        rows = [self._build_row(entry, subset.name) for subset in slices for entry in subset.standings]
        columns = [dimension.title(), "Entrant", "Tasks", *self.metric_titles, *self._lower_bound_columns]
        return ReportTable(f"By {dimension}", columns, rows, plot_title=self.ranking_title)

    def _build_judge_difference_table(self) -> ReportTable:
        rows = []
        for pair in self.leaderboard.judges:
            cells = [_format_judged_count(pair.judged, pair.submissions), *self._format_scores(pair.shift, signed=True)]
            rows.append(TableRow([pair.first, pair.second, *cells], self.get_ranking_score(pair.shift)))
        note = "The second judge's scores minus the first judge's, on the same submissions, in points."
        columns = ["First judge", "Second judge", "Submissions", *self.metric_titles]
        return ReportTable("Shift between judges", columns, rows, note, self.ranking_title, is_signed=True)

    def _build_correlation_table(self) -> ReportTable:
        rows = [
            TableRow([pair.first, pair.second, name, *_format_correlation(correlation)])
            for pair in self.leaderboard.judges
            for name, correlation in (("entrants", pair.entrants), ("submissions", pair.outputs))
        ]
        columns = ["First judge", "Second judge", "Ranking of", "Count", "Spearman", "Kendall"]
        return ReportTable("Rank correlation between judges", columns, rows, f"By {self.ranking_title}.")

    def _build_unjudged_table(self) -> ReportTable:
        rows = [
            TableRow([self.format_key(entry.entrant), *map(format_truncated_list, (entry.errors, entry.missing))])
            for entry in self.leaderboard.standings
            if entry.errors or entry.missing
        ]
        return ReportTable("Not judged", ["Entrant", "Runs that ended in error", "Tasks with no run"], rows)


def _build_disagreement_table(comparison: JudgeComparison) -> ReportTable:
    rows = []
    for disagreement in comparison.flips[:_MAX_DISAGREEMENT_ROWS]:
        is_same_verdict = disagreement.verdicts[0] == disagreement.verdicts[1]
        grades = [
            f"{verdict} ({points:g})" if is_same_verdict else str(verdict)
            for verdict, points in zip(disagreement.verdicts, disagreement.points, strict=True)
        ]
        criterion = f"{disagreement.criterion}: {disagreement.text}"
        rows.append(TableRow([disagreement.task, disagreement.submission, criterion, *grades]))
    note = f"{len(comparison.flips):,} of {comparison.criteria:,} criteria."
    if len(comparison.flips) > _MAX_DISAGREEMENT_ROWS:
        note += f" The first {_MAX_DISAGREEMENT_ROWS} are shown; the JSON has all."
    columns = ["Task", "Submission", "Criterion", comparison.first, comparison.second]
    return ReportTable("Flipped criteria", columns, rows, note)


def _format_judged_count(judged_count: int, total_count: int) -> TableCell:
    return TableCell(f"{judged_count} of {total_count} judged")


def _format_correlation(correlation: RankCorrelation) -> list[TableCell]:
    values = (correlation.spearman, correlation.kendall)
    return [
        format_count(correlation.n),
        *(TableCell(MISSING_VALUE if value is None else f"{value:z.2f}") for value in values),
    ]


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{number} {name.replace('_', ' ')}" for name, number in sorted(counts.items())) or MISSING_VALUE
