"""The tables that the terminal and the page share, and how figures are written in them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from refuto.rubrics.scoring.bootstrap_intervals import Estimate

MISSING_VALUE = "–"

MIN_SAMPLE_SIZE = 6
"""With fewer units, even winning every one happens by chance more than once in twenty."""


@dataclass(frozen=True)
class TableCell:
    """A figure. Words go in a row as plain strings."""

    text: str
    interval: str = ""
    """Its interval, set smaller."""
    is_significant: bool = False
    """It is a difference whose interval leaves out zero, on enough units."""
    heat: float | None = None
    """From 0 to 1, how deeply the page shades it."""


@dataclass(frozen=True)
class TableRow:
    """One line of a table."""

    cells: Sequence[str | TableCell]
    estimate: Estimate | None = None
    """What the page plots beside it."""
    adjusted: float | None = None
    """A second mark on that plot."""


@dataclass(frozen=True)
class ReportTable:
    """A titled table. One with no rows is not shown."""

    title: str
    columns: Sequence[str]
    rows: Sequence[TableRow] = field(default_factory=list)
    note: str = ""
    """How to read it."""
    plot_title: str = ""
    """The heading of the plot of its rows' estimates."""
    is_signed: bool = False
    """The estimates are differences, so their plot is centred on zero."""


def format_percent(estimate: Estimate | None, signed: bool = False) -> TableCell:
    return _format_estimate(estimate, 100, 1, signed)


def format_ratio(estimate: Estimate | None, signed: bool = False) -> TableCell:
    return _format_estimate(estimate, 1, 2, signed)


def format_count(number: int) -> TableCell:
    return TableCell(f"{number:,}")


def format_dollars(amount: float | None) -> TableCell:
    return TableCell(
        MISSING_VALUE if amount is None else f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.2g}"
    )


def format_truncated_list(names: Sequence[str], max_count: int = 8) -> str:
    return (
        ", ".join(names[:max_count]) + (f" and {len(names) - max_count} more" if len(names) > max_count else "")
        or MISSING_VALUE
    )


def _format_estimate(estimate: Estimate | None, scale: int, digits: int, signed: bool) -> TableCell:
    def format_number(number: float) -> str:
        return f"{number * scale:{'+' if signed else ''}z.{digits}f}"

    if estimate is None or estimate.value is None:
        return TableCell(MISSING_VALUE)
    if estimate.low is None or estimate.high is None:
        return TableCell(format_number(estimate.value))
    is_significant = signed and estimate.n >= MIN_SAMPLE_SIZE and (estimate.low > 1e-9 or estimate.high < -1e-9)
    return TableCell(
        format_number(estimate.value),
        f"[{format_number(estimate.low)}, {format_number(estimate.high)}]",
        is_significant=is_significant,
    )
