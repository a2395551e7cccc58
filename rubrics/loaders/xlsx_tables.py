"""Reads a table from an Excel workbook."""

import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from refuto.errors import TaskError
from refuto.rubrics.loaders import table_rows
from refuto.rubrics.loaders.config_loader import ConfigDocument

MAX_UNPACKED_BYTES = 200 << 20


def read_workbook_table(path: Path, required_columns: Sequence[str]) -> list[ConfigDocument]:
    """Return a document for each non-empty row of the one visible sheet whose header has `required_columns`.

    Raises:
        TaskError: `path` is not a workbook or is too large, or the number of such sheets is not 1.
    """
    try:
        with zipfile.ZipFile(path) as package:
            if sum(member.file_size for member in package.infolist()) > MAX_UNPACKED_BYTES:
                raise TaskError(f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 20} MB. Save it as CSV.")
        tables = dict(_iter_sheet_tables(path, required_columns))
    except TaskError:
        raise
    except Exception as error:  # openpyxl passes on the exceptions of the ZIP and XML parsers.
        raise TaskError(f"{path} cannot be read as an Excel workbook: {error}.") from None
    if not tables:
        raise table_rows.create_missing_header_error(path, required_columns)
    if len(tables) > 1:
        raise TaskError(f"{path} has a table on each of the sheets {', '.join(map(repr, tables))}. Keep only one.")
    return next(iter(tables.values()))


def _iter_sheet_tables(path: Path, required_columns: Sequence[str]) -> Iterator[tuple[str, list[ConfigDocument]]]:
    from openpyxl import load_workbook

    # openpyxl warns about each formatting feature that it would not write back.
    with warnings.catch_warnings(action="ignore"), closing(load_workbook(path, True, data_only=True)) as workbook:
        for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # Some programs store a range that omits rows.
            rows = enumerate(map(_format_cells, sheet.iter_rows(values_only=True)), 1)
            if header := table_rows.find_header(path, rows, required_columns):
                records = ((number, table_rows.map_cells(header, cells)) for number, cells in rows)
                documents = [ConfigDocument(path, data, line=line, columns=header) for line, data in records if data]
                yield sheet.title, documents


def _format_cells(values: Iterable[object]) -> list[str]:
    return ["" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value) for value in values]
