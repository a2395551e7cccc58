"""Reads CSV files exported by spreadsheets, and writes CSV that is escaped against formula injection."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from refuto.errors import TaskError
from refuto.rubrics.loaders import table_rows
from refuto.rubrics.loaders.config_loader import ConfigDocument, read_text

_UNCLOSED_QUOTE_MESSAGE = "a quote in this row is not closed, so the next rows would become part of its cell. Close it."


def read_table(
    path: Path, required_columns: Sequence[str], is_record: Callable[[dict[str, str]], bool] = lambda _: False
) -> Iterator[ConfigDocument]:
    """Yield a document for each non-empty row, mapping lower-case column names to non-empty cells.

    The header is the first row that has `required_columns`. Comma, semicolon, tab and `|` are tried as separators.

    Args:
        is_record: Whether a line is a valid row. Two stray quotes enclose the lines between them in well-formed CSV,
            so a cell that contains such a line is rejected.
    """
    lines = io.StringIO(read_text(path), newline="").readlines()
    for separator in ",;\t|":
        rows = _iter_rows(path, lines, separator)
        if header := table_rows.find_header(path, ((start + 1, cells) for start, _, cells in rows), required_columns):
            break
    else:
        raise table_rows.create_missing_header_error(path, required_columns)
    for start, end, cells in rows:
        inner_rows = (table_rows.map_cells(header, line.split(separator)) for line in lines[start + 1 : end])
        if end - start > 1 and (not _is_well_formed(lines[start:end], separator) or any(map(is_record, inner_rows))):
            raise TaskError(f"{path}:{start + 1}: {_UNCLOSED_QUOTE_MESSAGE}")
        if any(map(str.strip, cells[len(header) :])):
            raise TaskError(
                f"{path}:{start + 1}: the row has more cells than the header. Quote text that holds the separator."
            )
        if any(map(str.strip, cells)):
            yield ConfigDocument(path, table_rows.map_cells(header, cells), line=start + 1, columns=header)


def format_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return CSV text. Cells that a spreadsheet would evaluate get a leading apostrophe, which `read_table` removes."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [f"'{cell}" if isinstance(cell, str) and table_rows.FORMULA_PATTERN.match(cell) else cell for cell in row]
        for row in [columns, *rows]
    )
    return buffer.getvalue()


def _iter_rows(path: Path, lines: Sequence[str], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the start and end index of each row in `lines`, and its cells."""
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            yield start, reader.line_num, cells
            start = reader.line_num
    except csv.Error as error:
        reason = _UNCLOSED_QUOTE_MESSAGE if reader.line_num - start > 1 else f"cannot be read as CSV: {error}."
        raise TaskError(f"{path}:{start + 1}: {reason}") from None


def _is_well_formed(lines: Sequence[str], separator: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True
