"""Comparisons and agreement reports in the terminal."""

from typing import Literal

from rich import box
from rich.segment import Segments
from rich.table import Table as RichTable
from rich.text import Text

from refuto.audit.agreement.judge_agreement import AgreementReport
from refuto.audit.leaderboard.run_comparison import RunComparison
from refuto.service.reports.comparison.agreement_tables import build_agreement_tables, format_agreement_summary
from refuto.service.reports.comparison.leaderboard_tables import (
    TASK_KIND_TITLES,
    LeaderboardTableBuilder,
    format_comparison_summary,
)
from refuto.service.reports.comparison.table_model import ReportTable, TableCell
from refuto.service.reports.terminal_output import console, sanitize_text

_PIPED_WIDTH = 160


def print_comparison(comparison: RunComparison) -> None:
    for leaderboard in comparison.boards:
        prefix = f"{TASK_KIND_TITLES[leaderboard.kind]}: " if len(comparison.boards) > 1 else ""
        for table in LeaderboardTableBuilder(leaderboard).build_tables():
            _print_table(table, prefix)
    console.print(f"\n{sanitize_text(format_comparison_summary(comparison))}", soft_wrap=True)


def print_agreement(report: AgreementReport) -> None:
    console.print(sanitize_text(format_agreement_summary(report)), soft_wrap=True)
    for table in build_agreement_tables(report):
        _print_table(table)


def _print_table(table: ReportTable, prefix: str = "") -> None:
    console.print(f"\n{sanitize_text(prefix + table.title)}", style="bold", soft_wrap=True)
    if table.note:
        console.print(table.note, style="dim", soft_wrap=True)
    options = console.options.update_width(console.width if console.is_terminal else _PIPED_WIDTH)
    rich_table = _build_rich_table(table, " ")
    if console.measure(rich_table, options=options).maximum >= options.max_width:
        rich_table = _build_rich_table(table, "\n")
    console.print(Segments(console.render(rich_table, options)), crop=False)


def _build_rich_table(table: ReportTable, interval_separator: str) -> RichTable:
    has_multiline_cells = any(isinstance(cell, str) and "\n" in cell for row in table.rows for cell in row.cells)
    rich_table = RichTable(
        box=box.HORIZONTALS if has_multiline_cells else box.SIMPLE_HEAD,
        show_edge=False,
        show_lines=has_multiline_cells,
        pad_edge=False,
    )
    for heading, first_cell in zip(table.columns, table.rows[0].cells, strict=True):
        has_interval = isinstance(first_cell, TableCell) and bool(first_cell.interval)
        alignment: Literal["left", "right"] = "right" if isinstance(first_cell, TableCell) else "left"
        rich_table.add_column(Text(sanitize_text(heading)), justify=alignment, no_wrap=has_interval, overflow="fold")
    for row in table.rows:
        rich_table.add_row(*(_render_cell(cell, interval_separator) for cell in row.cells))
    return rich_table


def _render_cell(cell: str | TableCell, interval_separator: str) -> Text:
    if isinstance(cell, str):
        return Text(sanitize_text(cell))
    return Text.assemble(
        (cell.text, "bold" if cell.is_significant else ""), ((interval_separator + cell.interval).rstrip(), "dim")
    )
