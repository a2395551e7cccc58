"""Checks doubtful results of LibreOffice against formualizer, so that a difference from Excel fails no workbook."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from refuto.evidence.documents.formula_dependencies import DependencyGraph
from refuto.evidence.documents.formula_engine import calculate_formulas
from refuto.evidence.documents.workbook_parser import CellArea, CellKey, ErrorValue, ParsedWorkbook, convert_to_serial

_CRITERIA_FUNCTION = re.compile(r"(?:COUNT|SUM|AVERAGE|MAX|MIN)IFS?\b")
_NUMERIC_TEXT = re.compile(r"-?\d+(?:\.\d+)?")


def find_coerced_cells(workbook: ParsedWorkbook, values: Mapping[CellKey, Any], code: str) -> list[CellArea]:
    """Return areas that cover the values whose type LibreOffice treats differently from Excel.

    LibreOffice takes a boolean for a number, and does not match a criterion with a number that is stored as text.

    Args:
        values: LibreOffice's results.
        code: The text of all formulas, in uppercase.
    """
    has_criteria = _CRITERIA_FUNCTION.search(code)

    def is_coerced(value: Any) -> bool:
        return type(value) is bool or bool(has_criteria and type(value) is str and _NUMERIC_TEXT.fullmatch(value))

    return _find_column_areas(workbook, values, is_coerced)


def find_miscalculated_formulas(
    path: Path, workbook: ParsedWorkbook, graph: DependencyGraph, values: Mapping[CellKey, Any], areas: list[CellArea]
) -> set[CellKey]:
    """Return the formulas that read one of `areas`, and for which formualizer's result differs from `values`."""
    keys = {
        key
        for key, references in graph.references.items()
        # formualizer's TEXT is incomplete, and it has no implicit intersection, which gives an error in Excel too.
        if key in values and "TEXT" not in references.functions and not isinstance(values[key], ErrorValue)
        if any(area.overlaps_area(other) for area in references.areas for other in areas)
    }
    results = _recalculate_formulas(path, workbook, keys, values)
    return {
        key
        for key in keys & results.keys()
        if not (isinstance(results[key], ErrorValue) or are_values_equal(results[key], values[key], workbook))
    }


def check_excel_values(
    path: Path, workbook: ParsedWorkbook, values: dict[CellKey, Any], volatile: set[CellKey]
) -> None:
    """Remove each of `values` that differs from the value that Excel stored, unless both engines calculate it.

    The stored value remains if formualizer confirms it. Otherwise the cell is recorded as not calculated.
    """
    stored_values = {
        key: stored
        for key, value in values.items()
        if (stored := workbook.sheets[key[0]].get_value(*key[1:])) is not None
        if key not in volatile and not are_values_equal(stored, value, workbook)
    }
    keys = {key for key in stored_values if key[1:] not in workbook.sheets[key[0]].engine_cells}
    array_keys = {(index, *address) for index, sheet in enumerate(workbook.sheets) for address in sheet.array_areas}
    results = _recalculate_formulas(path, workbook, keys and keys | array_keys, values)
    for key, stored in stored_values.items():
        sheet, has_result = workbook.sheets[key[0]], key in keys and key in results
        if has_result and are_values_equal(results[key], values[key], workbook):
            continue
        del values[key]
        sheet.engine_cells.add(key[1:])
        if not (has_result and are_values_equal(stored, results[key], workbook)):
            sheet.set_value(key[1:], None)
            sheet.uncalculated.add(key[1:])


def are_values_equal(first: Any, second: Any, workbook: ParsedWorkbook) -> bool:
    """Return whether two cell values are equal within rounding. A `second` of None is an empty text."""
    if isinstance(first, str) or isinstance(second, str) or second is None:
        return bool(first == ("" if second is None else second))
    numbers = (convert_to_serial(value, workbook.style_tables.epoch) for value in (first, second))
    return math.isclose(*numbers, rel_tol=1e-9, abs_tol=1e-9)


def _recalculate_formulas(
    path: Path, workbook: ParsedWorkbook, keys: set[CellKey], values: Mapping[CellKey, Any]
) -> dict[CellKey, Any]:
    """Return formualizer's results for the formulas among `keys`, given the `values` of the other formulas."""
    if not keys:
        return {}
    formula_keys = {(index, *address) for index, sheet in enumerate(workbook.sheets) for address in sheet.formulas}
    known_values = {
        key: values[key]
        for key in formula_keys.intersection(values) - keys
        if key[1:] not in workbook.sheets[key[0]].array_areas
    }
    return calculate_formulas(path, workbook, keys & formula_keys, known_values).values


def _find_column_areas(
    workbook: ParsedWorkbook, values: Mapping[CellKey, Any], predicate: Callable[[Any], bool]
) -> list[CellArea]:
    """Return, for each column, the area from its first to its last value that satisfies `predicate`."""
    keys = [key for key, value in values.items() if predicate(value)]
    for index, sheet in enumerate(workbook.sheets):
        for row, cells in sheet.rows.items():
            keys += [(index, row, column) for column, value in cells.items() if predicate(value)]
    spans: dict[tuple[int, int], tuple[int, int]] = {}
    for index, row, column in keys:
        top, bottom = spans.get((index, column), (row, row))
        spans[index, column] = min(top, row), max(bottom, row)
    return [CellArea(index, top, column, bottom, column) for (index, column), (top, bottom) in spans.items()]
