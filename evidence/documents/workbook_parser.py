"""Parses a workbook's values, formulas and styles in one pass.

openpyxl's public loaders return either values or formulas, and its streaming loader trusts a sheet's declared size.
This module therefore uses the private parser that both are built on. tests/contracts/ tests that dependency.
"""

import datetime
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from refuto.evidence.documents.ooxml_package import (
    Element,
    OfficeTheme,
    open_package,
    transform_luminance,
)
from refuto.evidence.documents.parsed_document import FileLimitError
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.sheet_objects import iter_headers_and_footers, iter_sheet_objects

CellAddress = tuple[int, int]
"""A 1-based (row, column)."""

CellKey = tuple[int, int, int]
"""A 0-based sheet index, followed by a `CellAddress`."""

MAX_ROW, MAX_COLUMN = 1_048_576, 16_384
MAX_CELL_COUNT = 3_000_000
"""The limit on the cells with content in a workbook. With a third of them formulas, parsing takes 2.3 GB."""
UNCALCULATED_TEXT = "(not calculated)"

_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>]")
_SAVED_BY_LIBREOFFICE = re.compile(rb"""appName=["']Calc""")
_FULL_CALC_ON_LOAD = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")
_THEME_SLOTS = ("lt1", "dk1", "lt2", "dk2", *(f"accent{n}" for n in range(1, 7)), "hlink", "folHlink")


_BUILTIN_FORMATS = {
    14: "m/d/yyyy",
    22: "m/d/yyyy h:mm",
    44: r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)',
    47: "mm:ss.0",
    **dict.fromkeys((27, 36, 50, 52, 57), 'yyyy"年"m"月"'),
    **dict.fromkeys((28, 29, 51, 53, 54, 58), 'm"月"d"日"'),
    30: "m-d-yy",
    31: 'yyyy"年"m"月"d"日"',
    32: 'h"时"mm"分"',
    33: 'h"时"mm"分"ss"秒"',
}
"""The built-in number formats that openpyxl lacks, or spells differently from how Excel displays them."""


class ErrorValue(str):
    """An error result such as #DIV/0!, as opposed to a text with the same characters."""

    __slots__ = ()


class CellArea(NamedTuple):
    """A rectangle of cells, with inclusive 1-based bounds."""

    sheet_index: int
    top: int
    left: int
    bottom: int
    right: int

    def contains_cell(self, address: CellAddress) -> bool:
        return self.top <= address[0] <= self.bottom and self.left <= address[1] <= self.right

    def overlaps_area(self, other: "CellArea") -> bool:
        has_common_rows = self.top <= other.bottom and other.top <= self.bottom
        has_common_columns = self.left <= other.right and other.left <= self.right
        return self.sheet_index == other.sheet_index and has_common_rows and has_common_columns

    def list_addresses(self) -> list[CellAddress]:
        return list(product(range(self.top, self.bottom + 1), range(self.left, self.right + 1)))


@dataclass
class ParsedSheet:
    """One sheet of a workbook."""

    name: str
    visible: bool = True
    rows: dict[int, dict[int, Any]] = field(default_factory=dict)
    """The stored values that are not empty, by row and column."""
    formulas: dict[CellAddress, str] = field(default_factory=dict)
    styles: dict[CellAddress, int] = field(default_factory=dict)
    """Indices into the workbook's styles. Non-empty cells with style 0 are omitted."""
    errors: set[CellAddress] = field(default_factory=set)
    """The cells whose value is an error, such as #DIV/0!."""
    spilled: set[CellAddress] = field(default_factory=set)
    """The cells whose value comes from an array formula in another cell."""
    array_areas: dict[CellAddress, CellArea] = field(default_factory=dict)
    """The area that the file assigns to each array formula."""
    dynamic_arrays: set[CellAddress] = field(default_factory=set)
    """The array formulas whose area follows the size of their result."""
    part_name: str = ""
    """The sheet's member of the zip package."""
    layout: Any = None
    """openpyxl's parser, for row and column settings, merges and rules. None for a chart sheet."""
    object_descriptions: list[str] = field(default_factory=list)
    """A line for each comment, chart, image, table, text box, page header and page footer."""
    object_texts: list[str] = field(default_factory=list)
    """The text that those objects display, without the data of charts."""

    # `load_workbook` fills the remaining fields.
    displayed: dict[CellAddress, str] = field(default_factory=dict)
    """The displayed text of each cell whose number format makes it differ from `format_cell_value`."""
    unsupported_formats: dict[CellAddress, str] = field(default_factory=dict)
    """The number format of each cell whose displayed text is unknown."""
    stale_values: dict[CellAddress, Any] = field(default_factory=dict)
    """The stored values that differ from the results of their formulas."""
    engine_cells: set[CellAddress] = field(default_factory=set)
    """The cells for which LibreOffice's result is not used, for example because it lacks a function."""
    uncalculated: set[CellAddress] = field(default_factory=set)
    """The formula cells that Refuto cannot calculate. These are not defects of the workbook."""
    uncalculated_areas: list[CellArea] = field(default_factory=list)
    """The areas that the formulas of `uncalculated` may spill into."""

    def set_value(self, address: CellAddress, value: Any) -> None:
        """Set the value of a cell, or empty the cell if `value` is None."""
        (self.errors.add if isinstance(value, ErrorValue) else self.errors.discard)(address)
        cells = self.rows.setdefault(address[0], {})
        cells[address[1]] = value
        if value is None:
            del cells[address[1]]
            if not cells:
                del self.rows[address[0]]
        elif style_index := self.get_style_index(address):
            self.styles[address] = style_index

    def is_uncalculated(self, address: CellAddress) -> bool:
        return address in self.uncalculated or (
            self.get_value(*address) is None and any(area.contains_cell(address) for area in self.uncalculated_areas)
        )

    def get_style_index(self, address: CellAddress) -> int:
        """Return a cell's style index. A cell that the file omits inherits that of its row, or else of its column."""
        is_in_file = address in self.formulas or (self.get_value(*address) is not None and address not in self.spilled)
        if address in self.styles or is_in_file or self.layout is None:
            return self.styles.get(address, 0)
        columns = [
            dimension
            for dimension in self.layout.column_dimensions.values()
            if int(dimension["min"]) <= address[1] <= int(dimension["max"])
        ]
        row_style = self.layout.row_dimensions.get(str(address[0]), {}).get("s")
        return int(row_style or (columns or [{}])[0].get("style", 0))

    def get_value(self, row: int, column: int) -> Any:
        return self.rows.get(row, {}).get(column)

    def iter_cells(self) -> Iterator[tuple[int, int, Any]]:
        for row in sorted(self.rows):
            for column, value in sorted(self.rows[row].items()):
                yield row, column, value


@dataclass
class ParsedWorkbook:
    """The sheets, style tables and theme of a workbook."""

    sheets: list[ParsedSheet]
    active_sheet: ParsedSheet
    style_tables: Any
    """openpyxl's workbook, with no sheets: it holds the style tables."""
    theme: OfficeTheme
    defined_names: dict[str, list[str]] = field(default_factory=dict)
    """By case-folded name, its formula in each scope."""
    table_areas: dict[str, CellArea] = field(default_factory=dict)
    """By case-folded table name."""
    has_macros: bool = False
    has_link_cache: bool = False
    """Whether the file stores the values that it reads from other workbooks. LibreOffice calculates with them."""
    is_provisional: bool = False
    """Whether the stored formula values are missing, or marked to be recalculated when the file is opened."""
    is_saved_by_libreoffice: bool = False

    @property
    def has_excel_values(self) -> bool:
        """Whether Excel would display the stored formula values, and no program that lacks functions wrote them."""
        return not (self.is_provisional or self.is_saved_by_libreoffice)

    def get_number_format(self, style_index: int) -> str:
        """Return the format code with which Excel displays the cells of a style."""
        style = self.get_style(style_index)
        return _BUILTIN_FORMATS.get(style.style_array.numFmtId) or style.number_format

    def convert_from_serial(self, value: Any, style_index: int) -> Any:
        """Return the engine's result `value` with the type that the parser gives a stored value in that style."""
        from openpyxl.utils.datetime import from_excel

        if not isinstance(value, float):
            return value
        tables = self.style_tables
        if style_index in tables._date_formats:
            with suppress(OverflowError, ValueError):
                return from_excel(value, tables.epoch, style_index in tables._timedelta_formats)
        return int(value) if value.is_integer() and abs(value) < 1e15 else value

    def get_style(self, style_index: int) -> Any:
        """Return an object with the attributes `font`, `fill`, `alignment` and `number_format`."""
        from openpyxl.cell.read_only import ReadOnlyCell

        sheet: Any = SimpleNamespace(parent=self.style_tables)
        return ReadOnlyCell(sheet, 1, 1, None, style_id=style_index)

    def get_colors(self, style_index: int) -> tuple[str, str | None]:
        """Return a style's font colour and fill colour as six hex digits. The latter is None without a fill."""
        style = self.get_style(style_index)
        pattern_type = getattr(style.fill, "patternType", None)
        font_color = self._resolve_rgb(style.font.color) or "000000"
        return font_color, self._resolve_rgb(style.fill.fgColor) if pattern_type else None

    def _resolve_rgb(self, color: Any) -> str | None:
        if color is None or color.type == "auto":
            return None
        if color.type == "theme":
            base = self.theme.colors.get(dict(enumerate(_THEME_SLOTS)).get(color.theme, ""))
        elif color.type == "indexed":
            base = dict(enumerate(self.style_tables._colors)).get(color.indexed)
        else:
            base = color.rgb
        return base and transform_luminance(base[-6:], 1 - abs(color.tint), max(color.tint, 0))


def parse_workbook(path: Path, formulas_only: bool = False) -> ParsedWorkbook:
    """Parse what the file stores. With `formulas_only`, cells that hold no formula result may be omitted."""
    with translate_parse_errors("workbook"):
        reader = _open_reader(path)
        if not formulas_only:
            _scan_sheets(reader)
        reader.read_strings()
        reader.read_theme()
        workbook_xml = reader.archive.read(reader.parser.workbook_part_name)
        workbook = ParsedWorkbook(
            [],
            ParsedSheet(""),
            reader.wb,
            OfficeTheme.from_xml(reader.wb.loaded_theme),
            has_macros=any(name.endswith("vbaProject.bin") for name in reader.valid_files),
            has_link_cache=any("externalLinks/" in name for name in reader.valid_files),
            is_provisional=bool(_FULL_CALC_ON_LOAD.search(workbook_xml)),
            is_saved_by_libreoffice=bool(_SAVED_BY_LIBREOFFICE.search(workbook_xml)),
        )
        for name in reader.parser.defined_names.definedName:
            workbook.defined_names.setdefault(name.name.casefold(), []).append(f"={name.value}")
        for entry, relationship in reader.parser.find_sheets():
            workbook.sheets.append(_read_sheet(reader, workbook, entry, relationship, formulas_only))
        workbook.active_sheet = workbook.sheets[min(reader.wb._active_sheet_index or 0, len(workbook.sheets) - 1)]
        return workbook


def detect_formulas(path: Path) -> bool:
    """Return whether the workbook has a formula. This validates its structure and size, but parses no cell."""
    with translate_parse_errors("workbook"):
        return _scan_sheets(_open_reader(path))


def format_cell_value(value: Any) -> str:
    """Format `value` like a spreadsheet's default: 15 significant digits, no time at midnight, uppercase booleans."""
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value).upper() if isinstance(value, bool) else str(value)


def convert_to_serial(value: Any, epoch: datetime.datetime = datetime.datetime(1899, 12, 30)) -> Any:
    """Return a date, time or duration as a number of days, and any other `value` unchanged."""
    if isinstance(value, int | float | str):
        return value
    from openpyxl.utils.datetime import to_excel

    return to_excel(value, epoch)  # type: ignore[no-untyped-call]


def parse_area(sheet_index: int, reference: str) -> CellArea:
    """Parse a `reference` such as `B4`, `A1:C9`, `A:C` or `1:9`."""
    from openpyxl.utils import range_boundaries

    left, top, right, bottom = range_boundaries(reference)
    top, bottom = sorted((top or 1, bottom or MAX_ROW))
    left, right = sorted((left or 1, right or MAX_COLUMN))
    return CellArea(sheet_index, top, left, bottom, right)


def format_address(row: int, column: int) -> str:
    """Return the address in A1 notation, such as `B4`."""
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(column)}{row}"


def _open_reader(path: Path) -> Any:
    """Return openpyxl's reader, with the list of sheets and the styles loaded."""
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.styles.stylesheet import apply_stylesheet

    reader: Any = ExcelReader(open_package(path, "workbook"), read_only=True, keep_links=False)
    reader.read_manifest()
    reader.read_workbook()
    apply_stylesheet(reader.archive, reader.wb)
    return reader


def _scan_sheets(reader: Any) -> bool:
    """Return whether a sheet has a formula. Raise `FileLimitError` once the sheets exceed `MAX_CELL_COUNT`."""
    has_formulas, cell_count = False, 0
    for _, relationship in reader.parser.find_sheets():
        with reader.archive.open(relationship.target) as source:
            block = b""
            while data := source.read(1 << 20):
                block = block[-64:] + data  # A tag can span two reads.
                has_formulas = has_formulas or bool(_FORMULA.search(block))
                if (cell_count := cell_count + data.count(b"/c>") + data.count(b":c>")) > MAX_CELL_COUNT:
                    raise FileLimitError(f"it has more than the limit of {MAX_CELL_COUNT:,} cells")
    return has_formulas


def _read_sheet(
    reader: Any, workbook: ParsedWorkbook, entry: Any, relationship: Any, formulas_only: bool
) -> ParsedSheet:
    sheet = ParsedSheet(entry.name, entry.state == "visible", part_name=relationship.target)
    table_references: dict[str, str] = {}
    objects = list(iter_sheet_objects(reader, relationship.target, table_references))
    for name, reference in table_references.items():
        workbook.table_areas[name.casefold()] = parse_area(len(workbook.sheets), reference)
    if "chartsheet" not in relationship.Type:
        with reader.archive.open(relationship.target) as source:
            sheet.layout = _parse_cells(reader, source, workbook, sheet, formulas_only)
        if settings := getattr(sheet.layout, "HeaderFooter", None):
            objects += iter_headers_and_footers(reader.archive.read(relationship.target), settings, sheet.name)
    sheet.object_descriptions = list(map(str, objects))
    sheet.object_texts = [block.text for block in objects if block.text]
    return sheet


def _parse_cells(reader: Any, source: Any, workbook: ParsedWorkbook, sheet: ParsedSheet, formulas_only: bool) -> Any:
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class CellParser(WorkSheetParser):
        def parse_cell(self, element: Element) -> Any:
            has_formula = element.find(FORMULA_TAG) is not None
            if formulas_only and not (has_formula or sheet.array_areas):
                return
            cell = super().parse_cell(element)
            address, value = (cell["row"], cell["column"]), cell["value"]
            if value is not None:
                sheet.rows.setdefault(address[0], {})[address[1]] = value
            if cell["style_id"] or value is None:
                sheet.styles[address] = cell["style_id"]
            if cell["data_type"] == "e" and value is not None:
                sheet.errors.add(address)
            if has_formula:
                formula = self.parse_formula(element)  # type: ignore[no-untyped-call]
                sheet.formulas[address] = formula if isinstance(formula, str) else getattr(formula, "text", "=TABLE()")
                workbook.is_provisional |= value is None and cell["data_type"] != "str"
                if not isinstance(formula, str):
                    sheet.array_areas[address] = parse_area(len(workbook.sheets), formula.ref)
                    sheet.dynamic_arrays.update([address] if element.get("cm") else [])

    tables = reader.wb
    parser = CellParser(
        source, reader.shared_strings, True, tables.epoch, tables._date_formats, tables._timedelta_formats
    )
    for _ in parser.parse():
        pass
    for _, top, left, bottom, right in sheet.array_areas.values():
        rows = (row for row in range(top, bottom + 1) if row in sheet.rows)
        sheet.spilled |= {(row, column) for row in rows for column in sheet.rows[row] if left <= column <= right}
    sheet.spilled -= sheet.formulas.keys()
    return parser
