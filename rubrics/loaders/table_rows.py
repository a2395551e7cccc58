"""Finds the header of a spreadsheet table, and maps the cells of its rows to column names."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from refuto.errors import TaskError

NumberedRow = tuple[int, Sequence[str]]
"""The number of a row's first line, and its cells."""

FORMULA_PATTERN = re.compile(r"'*[\s]*[=+\-@]|'*[\t\r]")
"""Matches text that a spreadsheet would evaluate, with any escaping apostrophes."""
_MAX_HEADER_SEARCH_ROWS = 20


def find_header(path: Path, rows: Iterator[NumberedRow], required_columns: Sequence[str]) -> list[str] | None:
    """Consume `rows` up to the first that has `required_columns`, and return its names in lower case, or None."""
    for line_number, cells in islice(rows, _MAX_HEADER_SEARCH_ROWS):
        header = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
        if set(required_columns) <= set(header):
            if duplicates := [name for name in header if name and header.count(name) > 1]:
                raise TaskError(f"{path}:{line_number}: the column {duplicates[0]!r} appears twice.")
            return header
    return None


def create_missing_header_error(path: Path, required_columns: Sequence[str]) -> TaskError:
    return TaskError(f"{path}: no header row has the columns {', '.join(required_columns)}.")


def map_cells(header: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
    """Return the non-empty `cells` by column name, without the apostrophe that escapes a formula."""
    texts = (cell[1:] if cell.startswith("'") and FORMULA_PATTERN.match(cell) else cell for cell in cells)
    return {name: text.strip() for name, text in zip(header, texts, strict=False) if name and text.strip()}
