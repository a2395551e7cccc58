"""Tests for the HTML, CSV and terminal renderings of a comparison."""

import csv
import io
import re

import pytest

from refuto.audit.leaderboard.run_comparison import compare_runs
from refuto.service.reports.comparison import render_comparison_html
from refuto.service.reports.comparison.csv_export import render_comparison_csv
from refuto.service.reports.comparison.leaderboard_tables import LeaderboardTableBuilder
from refuto.service.reports.comparison.plot_geometry import build_cost_plot
from refuto.service.reports.comparison.terminal_tables import print_comparison
from tests.support.run_factory import make_run

INJECTION_TEXT = "=1+1<script>alert(1)</script>[bold]\x1b[2J"


def make_matrix_runs(task_count=3, **overrides):
    results_by_key = {
        ("x", "big"): ("PP", 2.0),
        ("x", "small"): ("PF", 0.1),
        ("y", "big"): ("PF", 3.0),
        ("y", "small"): ("FF", 0),
    }
    return [
        make_run(f"t{n}", verdicts, agent=agent, model=model, cost=cost, **overrides)
        for (agent, model), (verdicts, cost) in results_by_key.items()
        for n in range(task_count)
    ]


def build_tables_by_title(runs):
    return {table.title: table for table in LeaderboardTableBuilder(compare_runs(runs).boards[0]).build_tables()}


def test_harness_model_table_has_row_per_harness_and_column_per_model():
    table = build_tables_by_title(make_matrix_runs())["Harness × model"]
    assert table.columns == ["Harness", "big", "small"]
    assert [[cell.text for cell in row.cells[1:]] for row in table.rows] == [["100.0", "50.0"], ["50.0", "0.0"]]


@pytest.mark.parametrize(("task_count", "is_significant"), [(3, False), (6, True)])
def test_difference_is_significant_only_with_enough_tasks(task_count, is_significant):
    assert (
        build_tables_by_title(make_matrix_runs(task_count))["Paired differences"].rows[0].cells[3].is_significant
        is is_significant
    )


def test_cost_plot_marks_pareto_optimal_points():
    plot = build_cost_plot(LeaderboardTableBuilder(compare_runs(make_matrix_runs()).boards[0]))
    assert [point.name for point in plot.points if not point.is_pareto_optimal] == ["y · big"]


@pytest.mark.parametrize("costs", [(0, 0), (0, 5), (0.0004, 0.0004), (0.001, 70), (1, 1000), (0.3, 0.5)])
def test_cost_axis_contains_every_cost(costs):
    runs = [make_run("t", "P", agent=str(n), cost=cost) for n, cost in enumerate(costs)]
    plot = build_cost_plot(LeaderboardTableBuilder(compare_runs(runs).boards[0]))
    assert all(0 <= plot.x.get_coordinate(cost, 0, 100) <= 100 for cost in costs)
    assert len(plot.x.ticks) <= 8


@pytest.mark.slow
def test_html_page_has_every_section_and_no_external_resources():
    runs = make_matrix_runs(track="ME", tags=("forms",)) + make_matrix_runs(track="ME", condition="noisy-low")
    runs += [make_run("t0", "HH", agent="x", model="big", track="ME", cost=2.0, judge="google:g")]
    page = render_comparison_html(compare_runs(runs))
    headings = {heading.partition(" (")[0] for heading in re.findall("<h2>(.*?)</h2>", page)}
    assert headings == {
        *("Leaderboard", "Quality against cost", "Paired differences", "Harness × model", "By track", "By tag"),
        *("Loss under noise and faults", "Shift between judges", "Rank correlation between judges"),
        *("Flipped criteria", "Not judged"),
    }
    assert "1 of 3 judged" in page
    assert not re.search(r"<script|src=|href=|url\(|\bnan\b|None", page)


def test_names_are_escaped_in_html_csv_and_terminal(capsys):
    comparison = compare_runs(
        [make_run(INJECTION_TEXT, "P", agent=INJECTION_TEXT, model=INJECTION_TEXT, tags=(INJECTION_TEXT,), cost=1.0)]
    )
    assert "<script>" not in render_comparison_html(comparison)
    assert not any(
        cell.startswith("=") for row in csv.reader(io.StringIO(render_comparison_csv(comparison))) for cell in row
    )
    print_comparison(comparison)
    stdout = capsys.readouterr().out
    assert "[bold]" in stdout
    assert "\x1b" not in stdout


def test_csv_leaves_mean_empty_for_unjudged_row():
    runs = [*make_matrix_runs(), make_run("t0", "E", agent="z")]
    rows = list(csv.DictReader(io.StringIO(render_comparison_csv(compare_runs(runs)))))
    strict_rows = (row for row in rows if row["metric"] == "strict")
    strict = {(row["table"], row["agent"], row["model"], row["versus"]): row for row in strict_rows}
    assert [strict["leaderboard", "z", "", ""][key] for key in ("value", "judged", "of")] == ["", "0", "3"]
    assert strict["difference", "x", "big", "y · small"]["value"] == "1.0"
