"""Renders a comparison as a self-contained HTML file or as a page of the service."""

from typing import Any

from refuto.audit.leaderboard.run_comparison import RunComparison
from refuto.service.reports.comparison.leaderboard_tables import (
    TASK_KIND_TITLES,
    LeaderboardTableBuilder,
    format_comparison_summary,
)
from refuto.service.reports.comparison.plot_geometry import build_cost_plot, build_table_axis
from refuto.service.reports.runs import get_template_environment


def render_comparison_html(comparison: RunComparison) -> str:
    template = get_template_environment(__package__).get_template("comparison.html")
    return template.render(base_template="comparison_file.html", **build_template_context(comparison))


def build_template_context(comparison: RunComparison) -> dict[str, Any]:
    """Return the context of `comparison.html`, except for `base_template`, the template that it extends."""
    return {
        "summary": format_comparison_summary(comparison),
        "table_builders": [LeaderboardTableBuilder(leaderboard) for leaderboard in comparison.boards],
        "task_kind_titles": TASK_KIND_TITLES,
        "build_table_axis": build_table_axis,
        "build_cost_plot": build_cost_plot,
    }
