"""Applies number formats, to get the text that each cell displays in an English (US) Excel.

formualizer's TEXT function formats digits and dates. It mishandles conditions, currency tags, padding and sections
without digits, so this module selects the section and writes its literals.
"""

import operator
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from refuto.evidence.documents.formula_dependencies import STRING_LITERAL
from refuto.evidence.documents.formula_engine import MAX_SPILL_CELLS
from refuto.evidence.documents.workbook_parser import (
    CellAddress,
    ParsedSheet,
    ParsedWorkbook,
    convert_to_serial,
    format_cell_value,
)

_TOKEN = re.compile(r'"[^"]*"?|[\\_*].|\[[^]]*\]|general|am/pm|a/p|e[+-]|.', re.IGNORECASE | re.DOTALL)
_CODE = re.compile(r"[0#?@%ymdhs]|general|am/pm|a/p|\[(?:h+|m+|s+)\]", re.IGNORECASE)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?\d+(?:\.\d+)?)\]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_LOCALIZED_CODE = re.compile(r"\[(?:DBNum|NatNum)|aaa|\[\$-(?!(?:\w*09|F[48]00|en\b[^]]*|x-sys\w+)\])\w.*(?:mmm|ddd)")
"""Matches numerals, month names and weekday names in a language other than English."""


@dataclass(frozen=True)
class _Section:
    """One of the sections of a number format, which are separated by `;`."""

    prefix: str
    code: str
    """The part from the first digit or date placeholder to the last. Empty if the section has only literals."""
    suffix: str
    condition: tuple[str, float] | None


def apply_number_formats(workbook: ParsedWorkbook) -> None:
    """Fill `displayed` and `unsupported_formats` of each sheet."""
    for sheet in workbook.sheets:
        formats = {index: workbook.get_number_format(index) for index in set(sheet.styles.values())}
        addresses_by_format = defaultdict(list)
        for address, index in sheet.styles.items():
            if formats[index] not in ("General", "@") and address not in sheet.errors:
                addresses_by_format[formats[index]].append(address)
        for number_format, addresses in addresses_by_format.items():
            _apply_number_format(sheet, number_format, addresses)


def _apply_number_format(sheet: ParsedSheet, number_format: str, addresses: Sequence[CellAddress]) -> None:
    values = {address: value for address in addresses if (value := sheet.get_value(*address)) not in (None, "")}
    is_localized = _LOCALIZED_CODE.search(STRING_LITERAL.sub("", number_format))
    texts = [None] * len(values) if is_localized else format_values(list(values.values()), number_format)
    for (address, value), text in zip(values.items(), texts, strict=True):
        if text is None and not isinstance(value, str):
            sheet.unsupported_formats[address] = number_format
        elif text is not None and text != format_cell_value(value).strip():
            sheet.displayed[address] = text


def format_values(values: Sequence[Any], number_format: str) -> list[str | None]:
    """Return the text of each of `values` in `number_format` without padding, or None if it cannot be formatted."""
    sections = _parse_sections(number_format)
    text_section = sections[-1] if len(sections) > 3 or sections[-1].code == "@" else None
    number_sections = [section for section in sections[:3] if section.code != "@"] or [_parse_sections("General")[0]]
    texts: list[str | None] = [None] * len(values)
    numbers_by_section = defaultdict(list)
    for index, value in enumerate(values):
        if isinstance(value, str | bool):
            text = format_cell_value(value)
            if text_section:
                text = text_section.prefix + (text if text_section.code else "") + text_section.suffix
            texts[index] = text.strip()
        else:
            number = convert_to_serial(value)
            numbers_by_section[_select_section(number_sections, number)].append((index, abs(number)))
    for (section_index, sign), entries in numbers_by_section.items():
        section = number_sections[section_index]
        bodies = _format_magnitudes([magnitude for _, magnitude in entries], section.code)
        for (index, _), body in zip(entries, bodies, strict=True):
            if body is not None:
                is_rounded_to_zero = not body.strip("0.,% ")
                texts[index] = f"{'' if is_rounded_to_zero else sign}{section.prefix}{body}{section.suffix}".strip()
    return texts


def _select_section(sections: Sequence[_Section], number: float) -> tuple[int, str]:
    """Return the index of the section for `number`, and the minus sign if the section does not imply it."""
    conditions = [("<", 0.0)] * (len(sections) > 1)
    conditions.insert(0, (">" if len(sections) > 2 else ">=", 0.0))
    for index, section in enumerate(sections[:2]):
        comparison, threshold = section.condition or conditions[index]
        if _COMPARISONS[comparison](number, threshold):
            is_negative_only = comparison in ("<", "<=", "=") and threshold <= 0
            return index, "-" if number < 0 and not is_negative_only else ""
    return len(sections) - 1, "-" if number < 0 else ""


@lru_cache(1024)
def _parse_sections(number_format: str) -> tuple[_Section, ...]:
    token_lists: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            token_lists.append([])
        else:
            token_lists[-1].append(token)
    return tuple(map(_parse_section, token_lists))


def _parse_section(tokens: list[str]) -> _Section:
    match = next(filter(None, map(_CONDITION.fullmatch, tokens)), None)
    indexes = [index for index, token in enumerate(tokens) if _CODE.fullmatch(token)]
    start, end = (indexes[0], indexes[-1] + 1) if indexes else (len(tokens), len(tokens))
    if indexes and start and tokens[start - 1] == ".":
        start -= 1
    if any(token in "0#?" for token in tokens[start:end]):
        while end < len(tokens) and tokens[end] in ",.0123456789":  # A scale, or a fixed denominator.
            end += 1
    code = "".join(token for token in tokens[start:end] if _CODE.fullmatch(token) or token[0] not in "[_*")
    prefix, suffix = ("".join(map(_format_literal, part)) for part in (tokens[:start], tokens[end:]))
    return _Section(prefix, code, suffix, (match[1], float(match[2])) if match else None)


def _format_literal(token: str) -> str:
    if len(token) == 1:
        return token
    if token.startswith("[$"):  # A currency symbol and a locale.
        return token[2:-1].partition("-")[0]
    return {'"': token.strip('"'), "\\": token[1:], "[": "", "_": "", "*": ""}.get(token[0], token)


def _format_magnitudes(magnitudes: Sequence[float], code: str) -> Iterator[str | None]:
    if not code or code.lower() == "general":
        return (format_cell_value(magnitude) if code else "" for magnitude in magnitudes)
    if not code.strip("?#"):  # The zero of the accounting formats.
        return (text if text != "0" else "" for text in _call_text_function(magnitudes, "0"))
    tokens = _TOKEN.findall(code)
    if not {"0", "#"}.issuperset(tokens) and not re.search(
        "[.,/%?eymdhs]", STRING_LITERAL.sub("", code), re.IGNORECASE
    ):
        texts = _call_text_function(magnitudes, "".join(token for token in tokens if token in "0#"))
        return (text and _interleave_digits(text, tokens) for text in texts)
    return _call_text_function(magnitudes, code)


def _interleave_digits(digits: str, tokens: Sequence[str]) -> str:
    """Write `digits` into the placeholders of `tokens` from the right, as in a telephone number."""
    remaining, parts = list(digits), []
    for token in reversed(tokens):
        parts.append((remaining.pop() if remaining else "") if token in "0#" else _format_literal(token))
    return "".join([*remaining, *reversed(parts)])


def _call_text_function(numbers: Sequence[float], code: str) -> Iterator[str | None]:
    import formualizer

    for start in range(0, len(numbers), MAX_SPILL_CELLS):
        batch = numbers[start : start + MAX_SPILL_CELLS]
        engine = formualizer.Workbook()
        engine.add_sheet("Sheet")
        engine.set_values("Sheet", 1, 1, [[float(number)] for number in batch])
        engine.set_value("Sheet", 1, 2, code)
        engine.set_formula("Sheet", 1, 3, f"=TEXT(A1:A{len(batch)},B1)")
        engine.evaluate_all()
        rows = engine.sheet("Sheet").get_values(formualizer.RangeAddress("Sheet", 1, 3, len(batch), 3))
        yield from (text if isinstance(text, str) else None for (text,) in rows)
