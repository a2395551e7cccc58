"""Reads workbooks as text: an overview of each sheet, then every cell with its address, value and formula."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from refuto.evidence.documents.image_reader import SheetScreenshot, encode_sheet_screenshots
from refuto.evidence.documents.parsed_document import (
    DocumentChunk,
    DocumentDefect,
    ParsedDocument,
    group_lines,
    split_into_chunks,
    truncate_to_line,
)
from refuto.evidence.documents.workbook_loader import load_workbook
from refuto.evidence.documents.workbook_parser import (
    CellAddress,
    ParsedSheet,
    ParsedWorkbook,
    format_address,
    format_cell_value,
)
from refuto.evidence.documents.workbook_rendering_copy import build_rendering_copy
from refuto.utilities.text_formatting import format_count

DISPLAYED_TEXT = re.compile(r" \[displayed: [^]]*\]")
"""Matches what follows the value of a cell whose number format displays it differently."""

_CELL = re.compile(
    rf"(?:^| \| )([A-Z]{{1,3}})(\d+): (.*?)(?:{DISPLAYED_TEXT.pattern})?"
    r"(?: \{(=.*?)\})?(?= \| [A-Z]{1,3}\2: |$)",
    re.MULTILINE,
)
_ROWS_LOCATION = re.compile(r", rows [\d-]+$")
_MAX_LISTED_DEFECTS = 20


@dataclass(frozen=True, slots=True)
class FormattedCell:
    """A cell parsed from the text of a workbook chunk."""

    column: str
    row: int
    value: str
    formula: str
    source_text: str
    """The cell's exact substring of the chunk, which can be quoted in a citation."""


def parse_formatted_cells(text: str) -> list[FormattedCell]:
    """Parse the cells in the `text` of a workbook chunk."""
    return [
        FormattedCell(match[1], int(match[2]), match[3], match[4] or "", match[0].removeprefix(" | "))
        for match in _CELL.finditer(text)
    ]


@dataclass(frozen=True)
class WorkbookText:
    """A workbook's chunks, before the screenshots are added."""

    summary: str
    chunks_by_sheet: list[list[DocumentChunk]]
    rendering_copy: bytes | None
    """The file to take screenshots of, if LibreOffice would draw wrong results for the original."""

    def to_document(self, images_by_sheet: Mapping[int, tuple[bytes, ...]]) -> ParsedDocument:
        """Return the document, with each sheet's images on its first chunk of rows, or else on its overview."""
        all_chunks = []
        for sheet_index, chunks in enumerate(self.chunks_by_sheet):
            first = next((index for index, chunk in enumerate(chunks) if _ROWS_LOCATION.search(chunk.location)), 0)
            images = images_by_sheet.get(sheet_index, ())
            all_chunks += [*chunks[:first], replace(chunks[first], images=images), *chunks[first + 1 :]]
        return ParsedDocument(self.summary, tuple(all_chunks))


def encode_screenshots(screenshots: Sequence[SheetScreenshot]) -> dict[int, tuple[bytes, ...]]:
    """Return the JPEG images of `screenshots` by sheet index."""
    return {
        index: encode_sheet_screenshots([screenshot for screenshot in screenshots if screenshot.sheet_index == index])
        for index in {screenshot.sheet_index for screenshot in screenshots}
    }


def read_workbook(path: Path, calculated_path: Path | None) -> WorkbookText:
    workbook = load_workbook(path, calculated_path)
    formula_count = sum(len(sheet.formulas) for sheet in workbook.sheets)
    summary = (
        f"A workbook with {format_count(len(workbook.sheets), 'sheet')} and {format_count(formula_count, 'formula')}. "
        "The text has every cell as `address: value {formula}`; a cell without braces was typed in. "
        "Pictures show a sheet as on screen, up to four screens down and two across, for the first 50 sheets."
    )
    if any(sheet.displayed for sheet in workbook.sheets):
        summary += " `[displayed: text]` after a value is what its number format shows to a reader."
    rendering_copy = build_rendering_copy(path, workbook)
    return WorkbookText(
        summary, [list(_iter_sheet_chunks(workbook, sheet)) for sheet in workbook.sheets], rendering_copy
    )


def _iter_sheet_chunks(workbook: ParsedWorkbook, sheet: ParsedSheet) -> Iterator[DocumentChunk]:
    location_prefix = f"sheet {sheet.name!r},"
    first, *rest = split_into_chunks("\n".join(_describe_sheet(workbook, sheet)))
    yield DocumentChunk(
        f"{location_prefix} overview",
        first.text,
        defects=tuple(_find_hidden_ranges(sheet)),
    )
    yield from (DocumentChunk(f"{location_prefix} overview, {chunk.location}", chunk.text) for chunk in rest)
    defects_by_row = _find_cell_defects(workbook, sheet)
    for first_row, last_row, text in group_lines(_format_rows(sheet)):
        defects = tuple(
            defect
            for row in [row for row in defects_by_row if first_row <= row <= last_row]
            for defect in defects_by_row.pop(row)
        )
        yield DocumentChunk(f"{location_prefix} rows {first_row}-{last_row}", text, defects=defects)


def _format_rows(sheet: ParsedSheet) -> Iterator[tuple[int, str]]:
    from openpyxl.utils import get_column_letter

    for address in sheet.formulas:
        if address in sheet.uncalculated:
            sheet.set_value(address, "(not calculated: the judge's spreadsheet program lacks a function or an input)")
        elif sheet.get_value(*address) is None:
            sheet.set_value(address, "")
    for row in sorted(sheet.rows):
        cells = []
        for column, value in sorted(sheet.rows[row].items()):
            formula = (
                "=(part of an array formula)" if (row, column) in sheet.spilled else sheet.formulas.get((row, column))
            )
            text = _escape_text(value) if isinstance(value, str) else format_cell_value(value)
            if (displayed := sheet.displayed.get((row, column))) is not None:
                text += f" [displayed: {_escape_text(displayed).replace(']', ')').replace('|', '/')}]"
            cells.append(f"{get_column_letter(column)}{row}: {text}" + (f" {{{formula}}}" if formula else ""))
        yield row, " | ".join(cells).replace("\n", " ")


def _escape_text(text: str) -> str:
    """Return the literal `text` in a form that cannot be parsed as a formula or as displayed text."""
    return text.replace("{=", "{ =").replace("[displayed:", "[ displayed:")


def _find_cell_defects(workbook: ParsedWorkbook, sheet: ParsedSheet) -> dict[int, list[DocumentDefect]]:
    defects_by_row = defaultdict(list)
    for address in sorted(sheet.errors)[:_MAX_LISTED_DEFECTS]:
        text = f"{format_address(*address)}: {sheet.get_value(*address)}"
        description = f"An error value, of {len(sheet.errors):,} on this sheet"
        defects_by_row[address[0]].append(DocumentDefect("formula_error", text, description))
    for address, stored in sorted(sheet.stale_values.items())[:_MAX_LISTED_DEFECTS]:
        calculated = format_cell_value(sheet.get_value(*address))
        text = f"{format_address(*address)} stores {format_cell_value(stored)} and calculates to {calculated}"
        description = "A stored value that its formula does not give"
        defects_by_row[address[0]].append(DocumentDefect("stale_value", truncate_to_line(text), description))
    for address in sorted(_find_invisible_cells(workbook, sheet))[:_MAX_LISTED_DEFECTS]:
        text = truncate_to_line(f"{format_address(*address)}: {format_cell_value(sheet.get_value(*address))}")
        defects_by_row[address[0]].append(DocumentDefect("hidden", text, "Formatted so that it does not show"))
    return defects_by_row


def _find_invisible_cells(workbook: ParsedWorkbook, sheet: ParsedSheet) -> list[CellAddress]:
    # A table style or a conditional format may override a cell's fill.
    has_fill_override = sheet.layout is not None and (sheet.layout.formatting or sheet.layout.tables.tablePart)
    invisible_styles = set()
    for style_index in set(sheet.styles.values()):
        font, fill = workbook.get_colors(style_index)
        style = workbook.get_style(style_index)
        matches_background = (
            font == (fill or "FFFFFF") and not has_fill_override and style.fill.tagname == "patternFill"
        )
        if matches_background or style.number_format == ";;;":
            invisible_styles.add(style_index)
    return [
        address
        for address, style_index in sheet.styles.items()
        if style_index in invisible_styles and sheet.get_value(*address) is not None
    ]


def _find_hidden_ranges(sheet: ParsedSheet) -> Iterator[DocumentDefect]:
    if not sheet.visible and sheet.rows:
        yield DocumentDefect("hidden", sheet.name, "A hidden sheet")
    if sheet.layout is None:
        return
    rows = [
        row
        for row, dimension in sheet.layout.row_dimensions.items()
        if _is_collapsed(dimension, "ht") and int(row) in sheet.rows
    ]
    columns = [name for name, dimension in sheet.layout.column_dimensions.items() if _is_collapsed(dimension, "width")]
    for noun, names in (("row", rows), ("column", columns)):
        if names:
            text = truncate_to_line(", ".join(map(str, names)))
            yield DocumentDefect("hidden", text, format_count(len(names), f"hidden {noun}"))


def _is_collapsed(dimension: Mapping[str, str], size_key: str) -> bool:
    return dimension.get("hidden") in ("1", "true") or float(dimension.get(size_key, 1)) < 0.5


def _describe_sheet(workbook: ParsedWorkbook, sheet: ParsedSheet) -> Iterator[str]:
    yield f"{format_count(len(sheet.rows), 'row')} in use, {format_count(len(sheet.formulas), 'formula')}."
    columns = defaultdict(list)
    for cells in sheet.rows.values():
        for column, value in cells.items():
            columns[column].append(value)
    styles: dict[int, Counter[int]] = defaultdict(Counter)
    for (_, column), style_index in sheet.styles.items():
        styles[column][style_index] += 1
    for column, values in sorted(columns.items()):
        formats = dict.fromkeys(
            workbook.get_style(style_index).number_format for style_index, _ in styles[column].most_common(5)
        )
        yield _describe_column(format_address(1, column)[:-1], values, [name for name in formats if name != "General"])
    if sheet.layout is not None:
        yield from _describe_layout(sheet.layout)
    yield from sheet.object_descriptions


def _describe_column(letter: str, values: Sequence[Any], formats: Sequence[str]) -> str:
    """Return summary statistics, with which a model can check a column that is too long to read."""
    numbers = [value for value in values if type(value) in (int, float)]
    line = f"Column {letter}: {len(values):,} filled, {len(set(values)):,} distinct"
    if len(numbers) > 1:
        low, high, total = (format_cell_value(aggregate(numbers)) for aggregate in (min, max, sum))
        line += f"; {len(numbers):,} numbers from {low} to {high}, adding up to {total} with any totals among them"
    return line + (f"; shown as {' or '.join(formats)}" if formats else "")


def _describe_layout(layout: Any) -> Iterator[str]:
    views = getattr(getattr(layout, "views", None), "sheetView", [])
    validations = getattr(getattr(layout, "data_validations", None), "dataValidation", [])
    features = {
        "Frozen panes at": [view.pane.topLeftCell for view in views if view.pane and "frozen" in str(view.pane.state)],
        "Filter on": [layout.auto_filter.ref] if hasattr(layout, "auto_filter") else [],
        "Merged": [merge.ref for merge in layout.merged_cells.mergeCell] if layout.merged_cells else [],
        "Conditional formatting on": [rule.sqref for rule in layout.formatting],
        "Validation on": [f"{rule.sqref} ({rule.type} {rule.formula1})" for rule in validations],
    }
    for label, ranges in features.items():
        if ranges:
            yield f"{label}: {truncate_to_line(', '.join(map(str, ranges)), 1000)}"
