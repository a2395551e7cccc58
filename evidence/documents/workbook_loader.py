"""Loads a workbook as it is displayed, with calculated values and number formats, for checks, probes and the judge."""

from contextlib import suppress
from pathlib import Path

from refuto.evidence.documents.cell_display import apply_number_formats
from refuto.evidence.documents.formula_recalculation import apply_calculated_values
from refuto.evidence.documents.parsed_document import UnreadableFileError
from refuto.evidence.documents.workbook_parser import ParsedWorkbook, parse_workbook


def load_workbook(path: Path, calculated_path: Path | None = None) -> ParsedWorkbook:
    """Load the workbook at `path`. `calculated_path` is the copy that LibreOffice recalculated, if there is one."""
    workbook, calculated = parse_workbook(path), None
    with suppress(UnreadableFileError):  # A defect of LibreOffice's output is not one of the workbook.
        calculated = parse_workbook(calculated_path, formulas_only=True) if calculated_path else None
    apply_calculated_values(path, workbook, calculated)
    apply_number_formats(workbook)
    return workbook
