"""Finds the formulas whose results may depend on given cells. An uncertain dependency counts as a dependency."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from refuto.evidence.documents.workbook_parser import CellArea, CellKey, ParsedWorkbook, parse_area

_AREA = re.compile(r"[A-Z]{1,3}\d+(?::[A-Z]{1,3}\d+)?|[A-Z]{1,3}:[A-Z]{1,3}|\d+:\d+", re.IGNORECASE)
STRING_LITERAL = re.compile(r'"[^"]*"')
_SPILL_OPERATOR = re.compile(r"(?<=\d)#")
"""openpyxl's tokenizer rejects this operator."""
_MAX_COMPARISONS = 2_000_000_000
"""The limit on area comparisons in one search, which is a few seconds. Past it, every formula counts as dependent."""


@dataclass
class FormulaReferences:
    """What a formula reads, including through defined names."""

    areas: list[CellArea] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)
    """In uppercase, with any prefix such as `_XLFN.`."""
    is_unbounded: bool = False
    """Whether the formula may read cells outside `areas`, as INDIRECT does."""
    reads_spill: bool = False
    """Whether the formula has the operator `#`, as in `A1#`."""
    is_external: bool = False
    """Whether the formula reads another workbook."""


class DependencyGraph:
    """The references of each formula of a workbook."""

    def __init__(self, workbook: ParsedWorkbook) -> None:
        self._workbook = workbook
        self._sheet_indexes = {sheet.name.casefold(): index for index, sheet in enumerate(workbook.sheets)}
        self.references: dict[CellKey, FormulaReferences] = {}
        for sheet_index, sheet in enumerate(workbook.sheets):
            for (row, column), formula in sheet.formulas.items():
                references = self.references[sheet_index, row, column] = FormulaReferences()
                self._add_formula(references, formula, sheet_index, set())

    def find_dependents(self, sources: Iterable[CellKey], result_areas: dict[CellKey, CellArea]) -> set[CellKey]:
        """Return the formula cells `sources`, and each formula cell that reads one of them directly or indirectly.

        Args:
            result_areas: For each formula whose result may fill more than its own cell, the area that it may fill.
        """
        found = set(sources)
        if found:
            found |= {key for key, references in self.references.items() if references.is_unbounded}
        pending, comparison_count = list(found), 0
        while pending and len(found) < len(self.references):
            sheet_index, row, column = key = pending.pop()
            if sheet_index not in self._readers_by_sheet:
                continue
            area = result_areas.get(key) or CellArea(sheet_index, row, column, row, column)
            (tops, lefts, bottoms, rights), readers = self._readers_by_sheet[sheet_index]
            overlaps = (tops <= area.bottom) & (bottoms >= area.top) & (lefts <= area.right) & (rights >= area.left)
            for index in overlaps.nonzero()[0]:
                pending += readers[index] - found
                found |= readers[index]
                comparison_count += 100 * len(readers[index])
            if (comparison_count := comparison_count + len(readers)) > _MAX_COMPARISONS:
                return set(self.references)
        return found

    @cached_property
    def _readers_by_sheet(self) -> dict[int, tuple[Any, list[set[CellKey]]]]:
        """By sheet index, an array of the bounds of each referenced area, and the formula cells that read each."""
        import numpy

        readers: dict[int, dict[CellArea, set[CellKey]]] = defaultdict(lambda: defaultdict(set))
        for key, references in self.references.items():
            for area in references.areas:
                readers[area.sheet_index][area].add(key)
        return {
            sheet_index: (numpy.array([area[1:] for area in by_area], "int32").T.copy(), list(by_area.values()))
            for sheet_index, by_area in readers.items()
        }

    def _add_formula(self, references: FormulaReferences, formula: str, sheet_index: int, names: set[str]) -> None:
        """Add what `formula` reads to `references`. `names` are the defined names that were already added."""
        from openpyxl.formula.tokenizer import Token, Tokenizer, TokenizerError

        formula, operator_count = _SPILL_OPERATOR.subn("", STRING_LITERAL.sub('""', formula))
        references.reads_spill |= operator_count > 0
        try:
            tokens = Tokenizer(formula).items
        except (TokenizerError, IndexError):
            references.is_unbounded = True
            return
        for token in tokens:
            if token.type == Token.FUNC and token.subtype == Token.OPEN:
                range_start, _, name = token.value[:-1].upper().lstrip("@").rpartition(":")
                references.is_unbounded |= bool(range_start) or name in ("INDIRECT", "OFFSET")
                if not self._add_defined_name(references, name, sheet_index, names):
                    references.functions.add(name)
            elif token.subtype == Token.RANGE:
                self._add_operand(references, token.value.lstrip("@"), sheet_index, names)

    def _add_operand(self, references: FormulaReferences, operand: str, sheet_index: int, names: set[str]) -> None:
        if table_area := self._workbook.table_areas.get(operand.partition("[")[0].casefold()):
            references.areas.append(table_area)
            return
        sheet_name, _, target = operand.rpartition("!")
        if "[" in sheet_name:
            references.is_external = True
            return
        if sheet_name:
            sheet_index = self._sheet_indexes.get(re.sub("^'|'$", "", sheet_name).replace("''", "'").casefold(), -1)
        if sheet_index >= 0 and _AREA.fullmatch(address := target.replace("$", "")):
            references.areas.append(parse_area(sheet_index, address))
        elif not self._add_defined_name(references, target, sheet_index, names):
            # A range of sheets, or a range between names. Any other operand is a variable of LET or LAMBDA.
            references.is_unbounded |= ":" in operand or "[" in operand

    def _add_defined_name(self, references: FormulaReferences, name: str, sheet_index: int, names: set[str]) -> bool:
        """Add what the defined name `name` reads, and return whether it exists. Every scope of the name counts."""
        formulas = self._workbook.defined_names.get(key := name.casefold(), ())
        if key not in names:
            names.add(key)
            for formula in formulas:
                references.is_unbounded |= "$" not in formula and "!" in formula  # Relative to the reading cell.
                self._add_formula(references, formula, sheet_index, names)
        return bool(formulas)
