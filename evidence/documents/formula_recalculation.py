"""Replaces a workbook's stored formula values with calculated ones.

LibreOffice calculates the formulas that it supports. `formula_engine` calculates the others and their dependents. A
formula that neither can calculate has no value, and neither has any formula that depends on it.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from refuto.evidence.documents.formula_cross_check import (
    are_values_equal,
    check_excel_values,
    find_coerced_cells,
    find_miscalculated_formulas,
)
from refuto.evidence.documents.formula_dependencies import STRING_LITERAL, DependencyGraph, FormulaReferences
from refuto.evidence.documents.formula_engine import EngineResults, calculate_formulas, is_function_implemented
from refuto.evidence.documents.workbook_parser import (
    MAX_COLUMN,
    MAX_ROW,
    CellArea,
    CellKey,
    ErrorValue,
    ParsedSheet,
    ParsedWorkbook,
)

_NEWER_FUNCTIONS = (
    "XLOOKUP|XMATCH|FILTER|SORT|SORTBY|UNIQUE|SEQUENCE|RANDARRAY|LET|LAMBDA|MAP|REDUCE|SCAN|BYROW|BYCOL|MAKEARRAY"
    "|ISOMITTED|TEXTSPLIT|TEXTBEFORE|TEXTAFTER|[HV]STACK|TAKE|DROP|EXPAND|CHOOSEROWS|CHOOSECOLS|TOCOL|TOROW|WRAPROWS"
    "|WRAPCOLS|ARRAYTOTEXT|VALUETOTEXT|GROUPBY|PIVOTBY|PERCENTOF|TRIMRANGE|REGEX(?:TEST|EXTRACT|REPLACE)|ANCHORARRAY"
    "|SINGLE|IMAGE|STOCKHISTORY|WEBSERVICE|RTD|PY|TRANSLATE|DETECTLANGUAGE|CUBE[A-Z]+"
)
"""Functions that came with dynamic arrays or later, or that need a network. No LibreOffice result is used for them."""
_NEWER_SYNTAX = re.compile(rf"(?<![A-Z0-9_])(?:{_NEWER_FUNCTIONS})\(|\d#")
_UNKNOWN_FUNCTION = re.compile(r"[a-z][\d_]*\(")
"""Matches a function in lowercase, which is how LibreOffice saves a name that it does not know."""
_VOLATILE_FUNCTION = re.compile(r"\b(?:NOW|TODAY|RAND|RANDBETWEEN|RANDARRAY|CELL|INFO)\(")
_EXTERNAL_REFERENCE = re.compile(r"\[(?:\d+|[^][]*\.XL\w+)\]")


def apply_calculated_values(path: Path, workbook: ParsedWorkbook, calculated: ParsedWorkbook | None) -> None:
    """Set the formula results in `workbook`, which was parsed from `path`, and record its stale and unknown values.

    Args:
        calculated: The copy that LibreOffice recalculated, or None if there is none.
    """
    formulas = {
        (index, *address): formula
        for index, sheet in enumerate(workbook.sheets)
        for address, formula in sheet.formulas.items()
    }
    if not formulas or (calculated is None and workbook.has_excel_values):
        return
    values, unsupported = _read_libreoffice_results(workbook, calculated)
    unsupported |= formulas.keys() - values.keys()
    code = "\n".join([*formulas.values(), *(text for texts in workbook.defined_names.values() for text in texts)])
    code = STRING_LITERAL.sub("", code).upper()
    volatile: set[CellKey] = set()
    coerced_areas = find_coerced_cells(workbook, values, code)
    if (
        unsupported
        or coerced_areas
        or any(sheet.dynamic_arrays for sheet in workbook.sheets)
        or any(pattern.search(code) for pattern in (_NEWER_SYNTAX, _VOLATILE_FUNCTION, _EXTERNAL_REFERENCE))
    ):
        graph = DependencyGraph(workbook)
        volatile_sources = [
            key for key, references in graph.references.items() if _calls_function(references, _VOLATILE_FUNCTION)
        ]
        volatile = graph.find_dependents(volatile_sources, _find_result_areas(workbook, volatile_sources))
        unsupported |= find_miscalculated_formulas(path, workbook, graph, values, coerced_areas)
        _apply_engine_results(path, workbook, graph, unsupported, values)
    if workbook.has_excel_values:
        check_excel_values(path, workbook, values, volatile)
    for key, value in values.items():
        _apply_value(workbook, key, value, key in volatile)


def _read_libreoffice_results(
    workbook: ParsedWorkbook, calculated: ParsedWorkbook | None
) -> tuple[dict[CellKey, Any], set[CellKey]]:
    """Return LibreOffice's value for each formula and array cell, and the formulas with a function that it lacks."""
    values: dict[CellKey, Any] = {}
    unsupported: set[CellKey] = set()
    calculated_sheets = calculated.sheets if calculated else []
    for index, (sheet, calculated_sheet) in enumerate(zip(workbook.sheets, calculated_sheets, strict=False)):
        sheet.spilled |= calculated_sheet.spilled - sheet.formulas.keys()
        for address in sheet.formulas.keys() | sheet.spilled:
            value = calculated_sheet.get_value(*address)
            values[index, *address] = ErrorValue(value) if address in calculated_sheet.errors else value
        unsupported |= {
            (index, *address)
            for address, formula in calculated_sheet.formulas.items()
            if _UNKNOWN_FUNCTION.search(formula)
            and _UNKNOWN_FUNCTION.search(STRING_LITERAL.sub("", formula))
            and address in sheet.formulas
        }
    return values, unsupported


def _apply_engine_results(
    path: Path, workbook: ParsedWorkbook, graph: DependencyGraph, unsupported: set[CellKey], values: dict[CellKey, Any]
) -> None:
    """Replace the `values` that depend on what LibreOffice lacks, and remove those that cannot be calculated."""
    sources = unsupported | {
        key
        for key, references in graph.references.items()
        if (references.is_external and not workbook.has_link_cache)
        or references.reads_spill
        or key[1:] in workbook.sheets[key[0]].dynamic_arrays
        or _calls_function(references, _NEWER_SYNTAX)
    }
    if not sources:
        return
    areas = _find_result_areas(workbook, sources)
    selected = graph.find_dependents(sources, areas)
    known_values = {
        key: values[key]
        for key in graph.references.keys() - selected
        if key[1:] not in workbook.sheets[key[0]].array_areas
    }
    failed = {key for key in selected if not _is_calculable(graph.references[key], workbook.has_macros)}
    # An external reference would make the engine reject the whole workbook.
    known_values |= dict.fromkeys(failed, ErrorValue("#N/A"))
    results = calculate_formulas(path, workbook, selected - failed, known_values)
    failed |= selected - results.values.keys()
    uncalculated = graph.find_dependents(failed, areas | results.spill_areas) & selected
    for key in selected:
        sheet = workbook.sheets[key[0]]
        stored_members = _list_stored_members(sheet, key)
        for member in (key, *stored_members):
            values.pop(member, None)
        if key in uncalculated and workbook.has_excel_values:
            continue
        sheet.engine_cells.update(member[1:] for member in (key, *stored_members))
        for member in stored_members:
            sheet.spilled.discard(member[1:])
            sheet.set_value(member[1:], None)
        if key in uncalculated:
            sheet.set_value(key[1:], None)
            sheet.uncalculated.add(key[1:])
            sheet.uncalculated_areas += [areas[key]] if key in areas else []
        else:
            values |= _get_engine_values(workbook, results, key)


def _get_engine_values(workbook: ParsedWorkbook, results: EngineResults, key: CellKey) -> dict[CellKey, Any]:
    """Return the result of the formula at `key` by cell, and record the cells that it spills into."""
    sheet, area = workbook.sheets[key[0]], results.spill_areas.get(key)
    addresses = area.list_addresses() if area else [key[1:]]
    sheet.spilled.update(addresses[1:])
    sheet.engine_cells.update(addresses)
    return {
        (key[0], *address): workbook.convert_from_serial(
            results.values[key[0], *address], sheet.get_style_index(address)
        )
        for address in addresses
    }


def _list_stored_members(sheet: ParsedSheet, key: CellKey) -> list[CellKey]:
    """Return the other cells with a value that the file assigns to the array formula at `key`."""
    if (area := sheet.array_areas.get(key[1:])) is None:
        return []
    is_small = (area.bottom - area.top + 1) * (area.right - area.left + 1) < len(sheet.spilled)
    addresses = area.list_addresses() if is_small else sheet.spilled
    return [(key[0], *address) for address in addresses if address in sheet.spilled and area.contains_cell(address)]


def _calls_function(references: FormulaReferences, pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(f"{name}(") for name in references.functions)


def _is_calculable(references: FormulaReferences, has_macros: bool) -> bool:
    """Return whether the engine's result is Excel's. A misspelled function is calculable: it gives #NAME? in both."""
    from openpyxl.utils import FORMULAE

    return not references.is_external and all(
        is_function_implemented(name)
        or not (has_macros or "." in name or name in FORMULAE or _NEWER_SYNTAX.match(f"{name}("))
        for name in references.functions
    )


def _find_result_areas(workbook: ParsedWorkbook, keys: Iterable[CellKey]) -> dict[CellKey, CellArea]:
    """Return the largest area that each formula of `keys` can spill into, and the area of each other array formula."""
    areas = {
        (index, *address): area
        for index, sheet in enumerate(workbook.sheets)
        for address, area in sheet.array_areas.items()
    }
    keys_by_sheet = defaultdict(list)
    for key in keys:
        keys_by_sheet[key[0]].append(key)
    for index, sheet_keys in keys_by_sheet.items():
        sheet = workbook.sheets[index]
        occupied = {(row, column) for row, cells in sheet.rows.items() for column in cells} - sheet.spilled
        rows_by_column = defaultdict(list)
        columns_by_row = defaultdict(list)
        for row, column in sorted(occupied | sheet.formulas.keys()):
            rows_by_column[column].append(row)
            columns_by_row[row].append(column)
        for _, row, column in sheet_keys:
            bottom = _find_next(rows_by_column[column], row, MAX_ROW + 1) - 1
            right = _find_next(columns_by_row[row], column, MAX_COLUMN + 1) - 1
            areas[index, row, column] = CellArea(index, row, column, bottom, right)
    return areas


def _find_next(sorted_numbers: list[int], number: int, default: int) -> int:
    index = bisect_right(sorted_numbers, number)
    return sorted_numbers[index] if index < len(sorted_numbers) else default


def _apply_value(workbook: ParsedWorkbook, key: CellKey, value: Any, is_volatile: bool) -> None:
    sheet, address = workbook.sheets[key[0]], key[1:]
    if (stored := sheet.get_value(*address)) is not None:
        # Some libraries store 0 for every formula, and LibreOffice stores wrong results for functions that it lacks.
        is_placeholder = workbook.is_provisional or (address in sheet.engine_cells and not workbook.has_excel_values)
        if are_values_equal(stored, value, workbook) or (is_volatile and not is_placeholder):
            return
        if not (is_volatile or (is_placeholder and (stored == 0 or not workbook.is_provisional))):
            sheet.stale_values[address] = stored
    sheet.set_value(address, "" if value is None else value)
