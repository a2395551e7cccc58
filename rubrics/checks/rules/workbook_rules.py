"""Rules that check a workbook's sheets and cells."""

import re
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, AliasChoices, Field

from refuto.errors import ContentUnavailableError
from refuto.evidence.documents.parsed_document import UnreadableFileError
from refuto.evidence.documents.workbook_parser import (
    MAX_COLUMN,
    MAX_ROW,
    ParsedSheet,
    ParsedWorkbook,
    format_address,
    format_cell_value,
    parse_workbook,
)
from refuto.rubrics.checks.comparator_interpreter import ComparatorError, compile_comparator
from refuto.rubrics.checks.path_resolution import ConfinedPath
from refuto.rubrics.checks.rules.expected_format import ExpectedFont, Formatting
from refuto.rubrics.checks.rules.file_check_interface import (
    CheckContext,
    CheckFailedError,
    CheckRule,
    describe_uncalculated_cell,
    describe_unsupported_format,
    quote_values,
)
from refuto.rubrics.checks.rules.published_text_extraction import format_published_cells
from refuto.schema.base_models import InputModel
from refuto.utilities.number_finder import NumberFinder
from refuto.utilities.text_normalization import normalize_typography

_SPACING = re.compile(r"""("[^"]*"|'[^']*')|\s+|_xlfn\.|_xlws\.""")


class CellSelector(InputModel):
    """Selects one cell by its 1-based row and column."""

    sheet: str | None = None
    """Defaults to the active sheet."""
    row: int = Field(ge=1, le=MAX_ROW)
    col: int = Field(ge=1, le=MAX_COLUMN)

    def __str__(self) -> str:
        return f"{self.sheet}!" * bool(self.sheet) + format_address(self.row, self.col)

    def find_sheet(self, workbook: ParsedWorkbook) -> ParsedSheet:
        for sheet in workbook.sheets if self.sheet else [workbook.active_sheet]:
            if self.sheet in (sheet.name, None, ""):
                return sheet
        raise UnreadableFileError(
            f"There is no sheet {self.sheet!r}, only {quote_values(sheet.name for sheet in workbook.sheets)}."
        )


class WorkbookRule(CheckRule):
    """Base class of the rules that check one workbook."""

    file: ConfinedPath = Field(validation_alias=AliasChoices("file", "output_file"))

    def list_target_paths(self) -> list[str]:
        return [self.file]

    def _get_cell_value(self, context: CheckContext, cell: CellSelector) -> Any:
        sheet = cell.find_sheet(context.load_workbook(self.file))
        if sheet.is_uncalculated((cell.row, cell.col)):
            raise ContentUnavailableError(describe_uncalculated_cell(sheet, (cell.row, cell.col)))
        if (value := sheet.get_value(cell.row, cell.col)) is None:
            raise CheckFailedError(f"{cell} is empty.")
        return value


class ValueMatch(CellSelector):
    """The expected value of a cell."""

    value: bool | int | float | str


class CellValueRule(WorkbookRule):
    """Cells have given values, or display given texts."""

    reads_values: ClassVar[bool] = True
    matches: list[ValueMatch]

    def evaluate(self, context: CheckContext) -> str:
        published_listing = format_published_cells(context.load_workbook(self.file)) if context.published else ""
        for match in self.matches:
            if context.published:
                if f"({match.row}, {match.col}): {match.value}" not in published_listing:
                    raise CheckFailedError(
                        f"No sheet has a stored value at {match} that starts with {quote_values([match.value])}."
                    )
            else:
                self._require_match(context, match)
        return f"As expected: {quote_values(f'{match} = {match.value}' for match in self.matches)}."

    def _require_match(self, context: CheckContext, match: ValueMatch) -> None:
        value, address = self._get_cell_value(context, match), (match.row, match.col)
        sheet = match.find_sheet(context.load_workbook(self.file))
        displayed = sheet.displayed.get(address)
        if _are_values_equal(value, match.value) or (displayed and _is_displayed_as(displayed, match.value)):
            return
        if address in sheet.unsupported_formats and isinstance(match.value, str):
            raise ContentUnavailableError(describe_unsupported_format(sheet, address))
        actual = quote_values([format_cell_value(value)])
        actual += f", displayed as {quote_values([displayed])}" if displayed else ""
        raise CheckFailedError(f"{match} is {actual}, not {quote_values([match.value])}.")


def _validate_comparator(source: str) -> str:
    compile_comparator(source)
    return source


class ComparatorMatch(CellSelector):
    """A predicate that a cell must satisfy."""

    comparator: Annotated[str, AfterValidator(_validate_comparator)]
    """A lambda that receives the cell's text."""


class CellComparatorRule(WorkbookRule):
    """Cells satisfy comparators. Without `sheet`, the first sheet with a value in that cell is used."""

    reads_values: ClassVar[bool] = True
    matches: list[ComparatorMatch]

    def evaluate(self, context: CheckContext) -> str:
        for match in self.matches:
            text = self._get_cell_text(context, match)
            try:
                is_satisfied = compile_comparator(match.comparator)(text)
            except ComparatorError:
                raise
            except (ValueError, TypeError, LookupError, ArithmeticError):
                raise UnreadableFileError(
                    f"{match} is {quote_values([text])}, which `{match.comparator}` cannot take."
                ) from None
            if not is_satisfied:
                raise CheckFailedError(
                    f"{match} is {quote_values([text])}, which does not satisfy `{match.comparator}`."
                )
        return f"The comparators hold at {quote_values(self.matches)}."

    def _get_cell_text(self, context: CheckContext, match: CellSelector) -> str:
        if context.published or not match.sheet:
            address = (match.row, match.col)
            sheet_names = [
                sheet.name
                for sheet in context.load_workbook(self.file).sheets
                if sheet.get_value(*address) is not None or sheet.is_uncalculated(address)
            ]
            match = match.model_copy(update={"sheet": next(iter(sheet_names), None)})
        text = str(self._get_cell_value(context, match))
        return re.split("[\t\n]", text)[0] if context.published else text


class NumberMatch(CellSelector):
    """The expected number in a cell. `tolerance` overrides the rule's tolerance."""

    value: float
    tolerance: float | None = None


class CellNumberRule(WorkbookRule):
    """Cells contain the expected numbers, within a tolerance."""

    reads_values: ClassVar[bool] = True
    tolerance: float = 0
    matches: list[NumberMatch]

    def evaluate(self, context: CheckContext) -> str:
        for match in self.matches:
            value = self._get_cell_value(context, match)
            tolerance = self.tolerance if match.tolerance is None else match.tolerance
            if (number := _parse_decimal(value)) is None:
                raise UnreadableFileError(f"{match} is {quote_values([value])}, which is not a number.")
            # Compare as decimals: in binary floating point, 2.6 - 2.5 is greater than 0.1.
            difference = abs(number - Decimal(format_cell_value(match.value)))
            is_within_tolerance = difference <= Decimal(format_cell_value(float(tolerance)))
            if not (abs(float(value) - match.value) <= tolerance if context.published else is_within_tolerance):
                raise CheckFailedError(
                    f"{match} is {number}, more than {tolerance:g} from {format_cell_value(match.value)}."
                )
        return f"Within the tolerance: {quote_values(self.matches)}."


class SheetsExistRule(WorkbookRule):
    """The required sheets exist, and the forbidden sheets do not."""

    required_sheets: list[str] = Field(default_factory=list)
    forbidden_sheets: list[str] = Field(default_factory=list)

    def evaluate(self, context: CheckContext) -> str:
        names = [sheet.name for sheet in context.open_file(self.file, parse_workbook).sheets]
        if missing := [name for name in self.required_sheets if name not in names]:
            raise CheckFailedError(f"There is no sheet {quote_values(missing)}, only {quote_values(names)}.")
        if forbidden := [name for name in self.forbidden_sheets if name in names]:
            raise CheckFailedError(f"The forbidden sheet {quote_values(forbidden)} is there.")
        return f"The sheets are {quote_values(names)}."


class FormulaMatch(CellSelector):
    """The expected formula of a cell."""

    formula: str
    """Includes the leading `=`."""


class CellFormulaRule(WorkbookRule):
    """Cells have given formulas. As in Excel, case and whitespace outside quotes are ignored."""

    matches: list[FormulaMatch]

    def evaluate(self, context: CheckContext) -> str:
        for match in self.matches:
            sheet = match.find_sheet(context.open_file(self.file, parse_workbook))
            cell_address = (match.row, match.col)
            formula = sheet.formulas.get(cell_address)
            if context.published and (formula or sheet.get_value(*cell_address)) == match.formula:
                continue
            if context.published or formula is None or _normalize_formula(formula) != _normalize_formula(match.formula):
                raise CheckFailedError(
                    f"{match} has {quote_values([formula]) if formula else 'no formula'}, not {match.formula}."
                )
        return f"As expected: {quote_values(f'{match} {match.formula}' for match in self.matches)}."


class StyleMatch(CellSelector, ExpectedFont):
    """The expected style of a cell."""

    underline: bool | None = None
    font_color_rgb: str | None = None
    fill_color_rgb: str | None = None
    number_format: str | None = None
    horizontal_alignment: str | None = None
    vertical_alignment: str | None = None


class CellStyleRule(WorkbookRule):
    """Cells have given fonts, colours, number formats and alignments."""

    matches: list[StyleMatch]

    def evaluate(self, context: CheckContext) -> str:
        workbook = context.open_file(self.file, parse_workbook)
        for match in self.matches:
            match.require_match([[_get_cell_formatting(workbook, match, context.published)]], context.published)
        return f"The style is as expected at {quote_values(self.matches)}."


def _parse_decimal(value: Any) -> Decimal | None:
    with suppress(InvalidOperation):
        number = Decimal(format_cell_value(float(value) if isinstance(value, bool) else value))
        return number if number.is_finite() else None
    return None


def _are_values_equal(actual: Any, expected: Any) -> bool:
    if str(expected) == str(actual) or _normalize_cell_text(expected) == _normalize_cell_text(actual):
        return True
    # 12, 12.0 and "12.00" are equal numbers, but two strings, such as the codes "007" and "7", are compared as text.
    numeric = any(type(value) in (int, float) for value in (actual, expected))
    comparable = numeric and not any(isinstance(value, bool) for value in (actual, expected))
    return comparable and (number := _read_number(actual)) is not None and number == _read_number(expected)


def _normalize_cell_text(value: Any) -> str:
    return normalize_typography(format_cell_value(value)).strip()


def _read_number(value: Any) -> Decimal | None:
    """Return the number that `value` is, or that it spells unambiguously as a whole, such as `−1,204.75`."""
    if (number := _parse_decimal(value)) is not None:
        return number
    readings = list(NumberFinder(text := _normalize_cell_text(value)).iter_readings())
    return readings[0].value if [reading[:2] for reading in readings] == [(0, len(text))] else None


def _is_displayed_as(displayed: str, expected: Any) -> bool:
    """Return whether `displayed` is `expected`, ignoring spacing in a text and thousands separators in a number."""
    if isinstance(expected, str):
        return "".join(_normalize_cell_text(displayed).split()) == "".join(_normalize_cell_text(expected).split())
    return _are_values_equal(re.sub(r"(?<=\d),(?=\d{3})", "", displayed), expected)


def _normalize_formula(formula: str) -> str:
    segments = re.split(r'("[^"]*")', _SPACING.sub(lambda match: match[1] or "", formula))
    return "".join(segment if segment.startswith('"') else segment.upper() for segment in segments).removeprefix("=")


def _get_cell_formatting(workbook: ParsedWorkbook, cell: CellSelector, published: bool) -> Formatting:
    sheet = cell.find_sheet(workbook)
    style_index = (
        sheet.styles.get((cell.row, cell.col), 0) if published else sheet.get_style_index((cell.row, cell.col))
    )
    style = workbook.get_style(style_index)
    font, fill, alignment = style.font, style.fill, style.alignment
    if published:
        colors = font.color and font.color.rgb, getattr(fill, "fgColor", None) and fill.fgColor.rgb
    else:
        colors = workbook.get_colors(style_index)
    return {
        "font_name": font.name,
        "font_size_pt": font.sz,
        "bold": font.b,
        "italic": font.i,
        "underline": bool(font.u),
        "font_color_rgb": colors[0],
        "fill_color_rgb": colors[1],
        "number_format": style.number_format,
        "horizontal_alignment": alignment.horizontal or (None if published else "general"),
        "vertical_alignment": alignment.vertical or (None if published else "bottom"),
    }
