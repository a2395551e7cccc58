"""Totals that were typed in, where the task asked for formulas."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from refuto.evidence.documents.chunk_kinds import classify_chunk
from refuto.evidence.documents.workbook_reader import FormattedCell, parse_formatted_cells
from refuto.refuter.documents.probe_interface import DocumentProbe, DocumentProbeInput, create_lead, truncate_leads
from refuto.schema.verdicts import Finding

_FORMULA_REQUEST_PATTERN = r"formula|recalculat|automatic|dynamic|hard-?cod|typed|\bSUM\w*\(|公式|函数|自动|联动|硬编码"
_TOTAL_LABEL_PATTERN = re.compile(
    r"\b(?:(?:sub)?totals?|sum|average|mean)\b|合计|总计|小计|总和|总额|总分|平均", re.IGNORECASE
)
_CONSTANT_FORMULA_PATTERN = re.compile(r"=[-+]?[\d.]+")
"""A formula in name only."""


def find_hardcoded_totals(probe_input: DocumentProbeInput) -> list[Finding] | None:
    if probe_input.file_family != "xlsx" or not re.search(
        _FORMULA_REQUEST_PATTERN, probe_input.task_text, re.IGNORECASE
    ):
        return None
    leads, scanner = [], _TotalScanner()
    for item, text in probe_input.artifact.iter_texts():
        if classify_chunk(item) == "sheet_overview":
            scanner = _TotalScanner()
        for line in text.split("\n"):
            for cell, reason in scanner.scan_row(parse_formatted_cells(line)):
                summary = f"{cell.source_text} is typed in, not calculated, and {reason} ({item.title})."
                leads.append(create_lead("typed_total", summary, (item, cell.source_text)))
    return truncate_leads(leads)


class _TotalScanner:
    """Follows a sheet downwards, row by row."""

    def __init__(self) -> None:
        self._running_totals: dict[str, tuple[int, float]] = defaultdict(lambda: (0, 0.0))
        """The count and sum of the run of numbers in each column."""
        self._total_columns: set[str] = set()
        """The columns under a heading that names a total."""

    def scan_row(self, row: list[FormattedCell]) -> Iterator[tuple[FormattedCell, str]]:
        has_total_label = False
        for cell in row:
            if (number := _parse_number(cell.value)) is None:
                is_label = bool(_TOTAL_LABEL_PATTERN.search(cell.value))
                has_total_label |= is_label
                is_heading = is_label and not any(_parse_number(other.value) is not None for other in row)
                (self._total_columns.add if is_heading else self._total_columns.discard)(cell.column)
                self._running_totals.pop(cell.column, None)
                continue
            count, total = self._running_totals[cell.column]
            self._running_totals[cell.column] = count + 1, total + number
            if cell.formula and not _CONSTANT_FORMULA_PATTERN.fullmatch(cell.formula):
                continue
            if count >= 3 and number and math.isclose(number, total):
                yield cell, "equals the sum of the numbers above it"
            elif has_total_label or cell.column in self._total_columns:
                yield cell, "is labelled as a total or average"


def _parse_number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?", text) else None


PROBE = DocumentProbe("Totals typed in where formulas were asked for", _FORMULA_REQUEST_PATTERN, find_hardcoded_totals)
