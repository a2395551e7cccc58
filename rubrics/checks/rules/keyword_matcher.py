"""Keyword search in extracted text. A number matches by its value, and never inside a longer number."""

import csv
import html
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from refuto.errors import ContentUnavailableError
from refuto.evidence.documents.file_formats import FAMILY_BY_SUFFIX
from refuto.evidence.documents.text_blocks import UNKNOWN_VALUE
from refuto.rubrics.checks.rules.file_check_interface import UnsupportedFormatError, quote_values
from refuto.rubrics.checks.rules.text_extraction import ExtractedText
from refuto.utilities.number_finder import CURRENCY_SYMBOL, NumberFinder, NumberReading
from refuto.utilities.text_normalization import NO_BREAK_SPACE, normalize_typography

_LABEL = re.compile(r"\(\d+, \d+\)|\[(?:slide|notes)", re.IGNORECASE)
_WRAPPED = re.compile(r"(?<=[\u2e80-\ud7ff])\n(?=[\u2e80-\ud7ff])|(?<=[-‐‑–])\n")
_SEPARATING_WHITESPACE = re.compile(rf"\s{{2,}}|[^\S \n{NO_BREAK_SPACE}]")
_SPACE_AT_UNIT = re.compile(rf" (?:(?<=\d )(?=%|{CURRENCY_SYMBOL})|(?<={CURRENCY_SYMBOL} )(?=\d))")
_QUOTED_TEXT_OR_COMMA = re.compile(r'("[^"]*")|,')
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9A-Fa-f]{4}|\\["\\/bfnrt])+')
_MAX_SAMPLED_ROWS = 50


class KeywordMatcher:
    """Searches one text for keywords, ignoring case, typography, whitespace and the spelling of numbers.

    Args:
        kind: The suffix of the file's format.
        locale: The locale of the numbers in `text`. If None, it is inferred.
    """

    def __init__(self, text: ExtractedText, kind: str, locale: str | None = None, ignore_case: bool = True) -> None:
        self._text, self._kind, self._locale, self._ignore_case = text, kind, locale, ignore_case
        self._indexes: dict[tuple[str, str, bool], _TextIndex] = {}

    def find_absent_keywords(self, keywords: Sequence[str], doubts: list[ContentUnavailableError]) -> list[str]:
        """Return the `keywords` that are not certainly present, and add an error to `doubts` for each that may be."""
        return [keyword for keyword in keywords if not self.contains_keyword(keyword, doubts)]

    def contains_keyword(self, keyword: str, doubts: list[ContentUnavailableError] | None = None) -> bool:
        normalized_keyword, doubt = _Keyword(self._normalize_text(keyword)), ""
        for kind, text in [(self._kind, self._text.labelled)] if _LABEL.search(keyword) else self._text_variants:
            index = self._get_index(kind, text, normalized_keyword.has_parenthesized_number)
            for start, end, is_certain in index.iter_matches(normalized_keyword):
                if is_certain:
                    return True
                excerpt = quote_values([index.text[max(start - 12, 0) : end + 12]])
                remedy = (
                    "Write the keyword with its parentheses"
                    if "(" in index.text[max(start - 2, 0) : end]
                    else "Set the check's `locale`, such as en or de"
                )
                doubt = f"the number in {excerpt} has two readings. {remedy}."
            if index.may_match_unknown_value(normalized_keyword):
                doubt = "a page count or date field has no stored result. Leave that value out of the keyword."
        if doubt and doubts is not None:
            doubts.append(UnsupportedFormatError(f"{quote_values([keyword])} may be present, but {doubt}"))
        return False

    @cached_property
    def _text_variants(self) -> list[tuple[str, str]]:
        """The (format, text) pairs to search."""
        members = self._text.members or [(self._kind, self._text.content)]
        return [(kind, variant) for kind, text in members for variant in dict.fromkeys(_list_variants(kind, text))]

    def _get_index(self, kind: str, text: str, has_literal_parentheses: bool) -> "_TextIndex":
        if (key := (kind, text, has_literal_parentheses)) not in self._indexes:
            normalized = number_text = self._normalize_text(text)
            family = FAMILY_BY_SUFFIX.get(kind)
            is_source_code = family == "code" or kind in ("json", "jsonl", "toml")
            if is_source_code or (kind == "csv" and _is_comma_separated(text)):
                number_text = _QUOTED_TEXT_OR_COMMA.sub(lambda match: match[1] or "\n", normalized)
            decimal_symbol = "." if is_source_code or family in ("xlsx", "data") else None
            allow_accounting_sign = not (has_literal_parentheses or family == "code")
            numbers = NumberFinder(number_text, self._locale, decimal_symbol, allow_accounting_sign)
            self._indexes[key] = _TextIndex(normalized, numbers)
        return self._indexes[key]

    def _normalize_text(self, text: str) -> str:
        """Return `text` with each run of whitespace as one character: a space only if it may join digit groups."""
        text = _SEPARATING_WHITESPACE.sub("\n", normalize_typography(text).strip())
        return _SPACE_AT_UNIT.sub("", text.casefold() if self._ignore_case else text)


class _Keyword:
    """A normalized keyword and its numbers."""

    def __init__(self, text: str) -> None:
        self.text = _replace_whitespace(text)
        self.has_parenthesized_number = bool(re.search(rf"\({CURRENCY_SYMBOL}?\.?\d", text))
        tokens = list(NumberFinder(text, allow_accounting_sign=False).iter_tokens())
        self.number_span = (tokens[0][0].start, max(item.end for item in tokens[-1])) if tokens else None
        """From the start of the first number to the end of the last."""
        self.numbers = [
            readings[0]
            for readings in tokens
            # Dates, versions and codes with leading zeros match only as they are written.
            if all(item.end <= readings[0].end + 1 for item in readings)
            and not re.match(r"-?0\d", text[readings[0].start :])
        ]
        self.is_number = [item[:2] for item in self.numbers] == [(0, len(text))] and " " not in text


class _TextIndex:
    """A normalized text and its numbers."""

    def __init__(self, text: str, numbers: NumberFinder) -> None:
        self.text, self._numbers = _replace_whitespace(text), numbers

    def iter_matches(self, keyword: _Keyword) -> Iterator[tuple[int, int, bool]]:
        """Yield (start, end, whether the match is certain) for each match of `keyword`."""
        if keyword.numbers:
            for reading in self._numbers.find_value(keyword.numbers[0].value):
                start = reading.start - keyword.numbers[0].start
                if start >= 0 and self.text.startswith(keyword.text[: keyword.numbers[0].start], start):
                    yield from ((start, *match) for match in self._match_from_number(keyword, 0, reading))
        start = -1
        while (start := self.text.find(keyword.text, start + 1)) >= 0:
            if (is_certain := self._check_number_boundaries(keyword, start)) is not None:
                yield start, start + len(keyword.text), is_certain

    def may_match_unknown_value(self, keyword: _Keyword) -> bool:
        if UNKNOWN_VALUE not in self.text or keyword.is_number or not keyword.number_span:
            return False
        pattern = re.sub(r"\d+", rf"(?:\g<0>|{UNKNOWN_VALUE})", re.escape(keyword.text))
        return any(UNKNOWN_VALUE in match[0] for match in re.finditer(pattern, self.text))

    def _match_from_number(self, keyword: _Keyword, index: int, reading: NumberReading) -> Iterator[tuple[int, bool]]:
        """Yield (end, is certain) if `reading` matches number `index` of `keyword`, and the rest of it follows."""
        number, following = keyword.numbers[index], keyword.numbers[index + 1 : index + 2]
        literal = keyword.text[number.end : following[0].start if following else None]
        end = reading.end + len(literal)
        if reading.value != number.value or not self.text.startswith(literal, reading.end):
            return
        if following:
            for candidate in self._list_readings_from(end):
                for match_end, is_certain in self._match_from_number(keyword, index + 1, candidate):
                    yield match_end, is_certain and reading.is_certain
        elif not (literal[-1:].isdigit() and self.text[end : end + 1].isdigit()):
            # "Version 1.1" is not "version 1.10", although the values are equal.
            has_name = not literal and re.search(r"[^\W\d] ?\Z", keyword.text[: number.start])
            exponents = {number.value.as_tuple().exponent, reading.value.as_tuple().exponent} - {0}
            if not (has_name and len(exponents) > 1):
                yield end, reading.is_certain

    def _check_number_boundaries(self, keyword: _Keyword, offset: int) -> bool | None:
        """Return whether the literal match at `offset` is certain, or None if it starts or ends inside a number."""
        if keyword.number_span is None:
            return True
        start, end = (offset + boundary for boundary in keyword.number_span)
        first_readings = self._list_readings_from(start)
        last_readings = [item for item in self._numbers.list_readings_at(end - 1) if item.end == end]
        if keyword.is_number:
            first_readings = last_readings = [item for item in first_readings if item.end == end]
        if not (first_readings and last_readings):
            return None
        return all(any(item.is_certain for item in readings) for readings in (first_readings, last_readings))

    def _list_readings_from(self, start: int) -> list[NumberReading]:
        # A sign and a currency symbol can precede the token.
        return [
            item for shift in range(3) for item in self._numbers.list_readings_at(start + shift) if item[0] == start
        ]


def find_absent_as_published(text: str, keywords: Sequence[str]) -> list[str]:
    """Return the keywords that the published evaluator does not find in `text`.

    From the first numeric keyword onwards, that evaluator removes all commas from the text.
    """
    text, absent = text.lower(), []
    for keyword in keywords:
        try:
            float(keyword)
            text = text.replace(",", "")
        except ValueError:
            pass
        absent += [] if keyword.lower() in text else [keyword]
    return absent


def _list_variants(kind: str, text: str) -> list[str]:
    """Return `text`, and its forms without the line wrapping or the escapes of the format `kind`."""
    if kind == "pdf":  # PDF text has line breaks inside Chinese words and after hyphens.
        return [text, _WRAPPED.sub("", text), text.replace("-\n", "")]
    if kind in ("json", "jsonl", "ipynb"):
        return [text, _JSON_ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), text)]
    if kind in ("xml", "md", "markdown"):
        return [text, html.unescape(text)]
    return [text, text.replace('""', '"')] if kind in ("csv", "tsv") else [text]


def _is_comma_separated(text: str) -> bool:
    """Return whether no other separator divides as many of the first rows into equal numbers of cells."""
    lines = [line[:10_000] for line in text[:100_000].splitlines() if line.strip()][:_MAX_SAMPLED_ROWS]

    def count_regular_rows(separator: str) -> int:
        cell_counts = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
        return max(cell_counts.values(), default=0)

    return max(";\t|,", key=count_regular_rows) == ","


def _replace_whitespace(text: str) -> str:
    return text.replace("\n", " ").replace(NO_BREAK_SPACE, " ")
