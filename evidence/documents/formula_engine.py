"""Calculates formulas with formualizer, which has the dynamic arrays and newer functions that LibreOffice lacks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from refuto.evidence.documents.workbook_parser import (
    CellArea,
    CellKey,
    ErrorValue,
    ParsedWorkbook,
    convert_to_serial,
    format_address,
    parse_area,
)

MAX_SPILL_CELLS = 10_000
"""formualizer's limit on the result of one formula. It reports a larger result as #SPILL!."""

_ERROR_TEXTS = {
    "Null": "#NULL!",
    "Div": "#DIV/0!",
    "Value": "#VALUE!",
    "Ref": "#REF!",
    "Name": "#NAME?",
    "Num": "#NUM!",
    "Na": "#N/A",
    "Spill": "#SPILL!",
    "Calc": "#CALC!",
}
"""Excel's errors by formualizer's error kind. Any other kind means that the engine has no result."""
_ERROR_KINDS = {text: kind for kind, text in _ERROR_TEXTS.items()}


@dataclass
class EngineResults:
    """The results of `calculate_formulas`. Dates are serial numbers."""

    values: dict[CellKey, Any] = field(default_factory=dict)
    """The values of the formula cells and of the cells that they spill into. A formula with no result is omitted."""
    spill_areas: dict[CellKey, CellArea] = field(default_factory=dict)


@lru_cache(4096)
def is_function_implemented(name: str) -> bool:
    import formualizer

    engine = formualizer.Workbook()
    engine.add_sheet("Sheet")
    try:
        engine.set_formula("Sheet", 1, 1, f"={name}()")
        result = engine.evaluate_cell("Sheet", 1, 1)
    except Exception:  # formualizer's exceptions have no common base class.
        return False
    return not (isinstance(result, dict) and result["kind"] in ("Name", "NImpl", "Error"))


def calculate_formulas(
    path: Path, workbook: ParsedWorkbook, keys: set[CellKey], known_values: Mapping[CellKey, Any]
) -> EngineResults:
    """Calculate the formula cells `keys` of the file `path`, which was parsed as `workbook`.

    Args:
        known_values: The results of other formula cells, which the engine then does not calculate.
    """
    import formualizer

    results = EngineResults()
    try:
        engine = formualizer.load_workbook_bytes(path.read_bytes())
        engine.set_temporal_egress("serial")
        for sheet_index, sheet in enumerate(workbook.sheets):
            cells = {
                key[1:]: _convert_to_engine(value, workbook)
                for key, value in known_values.items()
                if key[0] == sheet_index
            }
            if cells:
                engine.set_cells(sheet.name, cells)
        engine.evaluate_all()
        for key in sorted(keys):
            _collect_result(engine, workbook, key, results)
        for key in sorted(keys):
            if results.values.get(key) == "#SPILL!" and _count_result_cells(engine, workbook, key) > MAX_SPILL_CELLS:
                del results.values[key]
    except MemoryError:
        raise
    except Exception:  # The engine rejects the workbook, which says nothing about its validity.
        return EngineResults()
    return results


def _convert_to_engine(value: Any, workbook: ParsedWorkbook) -> Any:
    if isinstance(value, ErrorValue):
        return {"type": "Error", "kind": _ERROR_KINDS.get(value, "Value")}
    return "" if value is None else convert_to_serial(value, workbook.style_tables.epoch)


def _collect_result(engine: Any, workbook: ParsedWorkbook, key: CellKey, results: EngineResults) -> None:
    sheet_index, row, column = key
    sheet_name, area = workbook.sheets[sheet_index].name, CellArea(sheet_index, row, column, row, column)
    quoted_name = sheet_name.replace("'", "''")
    spill = engine.inspect_cell(f"'{quoted_name}'!{format_address(row, column)}").cell.spill
    if spill and spill.extent:
        area = results.spill_areas[key] = parse_area(sheet_index, spill.extent.rpartition("!")[2])
    for row in range(area.top, area.bottom + 1):
        for column in range(area.left, area.right + 1):
            value = engine.get_value(sheet_name, row, column)
            if not isinstance(value, dict):
                results.values[sheet_index, row, column] = 0 if value is None else value
            elif value.get("kind") in _ERROR_TEXTS:
                results.values[sheet_index, row, column] = ErrorValue(_ERROR_TEXTS[value["kind"]])
            else:
                results.values.pop(key, None)
                return


def _count_result_cells(engine: Any, workbook: ParsedWorkbook, key: CellKey) -> float:
    """Return the size of the result of the formula at `key`. This overwrites the formula in `engine`."""
    sheet = workbook.sheets[key[0]]
    expression = sheet.formulas[key[1:]].removeprefix("=")
    engine.set_formula(sheet.name, *key[1:], f"=ROWS({expression})*COLUMNS({expression})")
    count = engine.evaluate_cell(sheet.name, *key[1:])
    return count if isinstance(count, int | float) else 0
