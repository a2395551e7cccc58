"""Finds the numbers in a text, in the spelling of any common locale.

Example:
    finder = NumberFinder(normalize_typography("Umsatz: −2.500,00 €"))
    [reading.value for reading in finder.iter_readings()]  # [Decimal("-2500.00")]

A spelling such as `2.500` has two readings. The locale decides between them if it is given, and otherwise the
unambiguous numbers in the same text do. A reading that remains possible is returned with `is_certain` false.
"""

import bisect
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import NamedTuple

from refuto.utilities.number_formats import list_currency_codes, list_number_formats
from refuto.utilities.text_normalization import NO_BREAK_SPACE

CURRENCY_SYMBOL = "[$¢-¥₠-⃀]"

_SEPARATORS = f".,'٫٬{NO_BREAK_SPACE}"
_WORD = re.compile(rf"(?:(?<![^\s(=$-])\.)?\d+(?:[{_SEPARATORS}]\d+){{0,200}}")
_SCIENTIFIC_NOTATION = re.compile(r"(?<![\w.,])\d(?:[.,]\d+[eE][+-]?|[eE][+-])\d{1,3}(?!\w)")
_TOKEN = re.compile(
    rf"{_SCIENTIFIC_NOTATION.pattern}|"
    rf"{_WORD.pattern}(?: \d{{3}}(?!\d)(?:[{_SEPARATORS}]\d+){{0,9}}){{0,200}}"
)
"""Words that plain spaces may join into one number. The length is bounded, so that searching a long list is linear."""
_SEPARATED_WORD = re.compile(rf"(?<![\w{_SEPARATORS}])\d+(?:[{_SEPARATORS}]\d+)+")
_HEADING_NUMBER = re.compile(r"^(?:#+ )?\d{1,2}(?:\.\d{1,2})+\.?[ \t]+(?=[^\W\d])", re.MULTILINE)
_DAY_AND_YEAR = re.compile(r"[0-3]?\d,(?:19|20)\d\d")
_MINUS_SIGN = re.compile(rf"-{CURRENCY_SYMBOL}?\Z")
_TRAILING_MINUS = re.compile(r"(?:(?<=[.,]\d)|(?<=[.,]\d\d))-(?![^\n;|])")
"""Accounting software exports a cell as `1204.75-`."""
_OPENING_PARENTHESIS = re.compile(rf"\({CURRENCY_SYMBOL}?\Z")
_CLOSING_PARENTHESIS = re.compile(rf"{CURRENCY_SYMBOL}?\)")
_CELL_START = re.compile(r'[\n;|"] ?\Z')
_CELL_END = re.compile(rf' ?{CURRENCY_SYMBOL}?(?:[\n;|"]|\Z)')
_AMOUNT_START = re.compile(rf"(?:[:=]|(?<!\d){CURRENCY_SYMBOL}) ?\Z")
_AREA_CODE = re.compile(r"\d{2,5}\)[ -]?\d{3}")
_YEAR = re.compile(r"(?:1[5-9]|20)\d\d")
_FOLLOWING_CURRENCY = re.compile(rf"\s?(?:{CURRENCY_SYMBOL}|(?i:euros?)\b|([A-Za-z]{{3}})\b)")
_MAX_GROUP_COUNT = 6


class NumberReading(NamedTuple):
    """One way to read the characters from `start` to `end`, which include the sign."""

    start: int
    end: int
    value: Decimal
    is_certain: bool = True


class NumberFinder:
    """The numbers of one text, which must be a result of `normalize_typography`.

    Args:
        locale: The locale of all numbers in `text`. If None, any common spelling is accepted.
        decimal_symbol: The decimal symbol of ambiguous spellings, if the file format defines it.
        allow_accounting_sign: Whether parentheses can make a number negative.
    """

    def __init__(
        self,
        text: str,
        locale: str | None = None,
        decimal_symbol: str | None = None,
        allow_accounting_sign: bool = True,
    ) -> None:
        self._allow_accounting_sign = allow_accounting_sign
        self._text = text if text.isascii() else re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)
        self._locale, self._decimal_symbol = locale, decimal_symbol
        self._read_token = lru_cache(maxsize=4)(lambda start: list(self._iter_token_readings(start)))

    def iter_tokens(self) -> Iterator[list[NumberReading]]:
        """Yield the readings of each run of digits and separators, with the most probable reading first."""
        return map(self._read_token, self._token_starts)

    def iter_readings(self) -> Iterator[NumberReading]:
        return (reading for readings in self.iter_tokens() for reading in readings)

    def find_value(self, value: Decimal) -> Iterator[NumberReading]:
        """Yield the readings that equal `value`. Only the tokens with its significant digits are parsed."""
        digits = "".join(map(str, value.as_tuple().digits)).strip("0") or "0"
        pattern = re.compile(f"(?<![1-9]){f'[ {_SEPARATORS}]?'.join(digits)}(?![1-9])")
        previous_readings, offset = None, 0
        while match := pattern.search(self._text, offset):
            offset = match.start() + 1
            if (readings := self.list_readings_at(match.start())) is not previous_readings:
                previous_readings = readings
                yield from (reading for reading in readings if reading.value == value)

    def list_readings_at(self, offset: int) -> list[NumberReading]:
        """Return the readings of the last token that starts at or before `offset`."""
        index = bisect.bisect_right(self._token_starts, offset) - 1
        return self._read_token(self._token_starts[index]) if index >= 0 else []

    @cached_property
    def _token_starts(self) -> "array[int]":
        return array("q", (token.start() for token in _TOKEN.finditer(self._text)))

    @cached_property
    def _decimal_symbol_counts(self) -> Counter[str]:
        """For each decimal symbol, the number of distinct spellings that are valid only with it."""
        if self._decimal_symbol:
            return Counter({self._decimal_symbol: 1})
        words = set(_SEPARATED_WORD.findall(_HEADING_NUMBER.sub("", self._text)))
        candidates = (_parse_spelling(word, None) for word in words if "." in word or "," in word)
        return Counter(symbol for values in candidates if len(values) == 1 for symbol in values)

    def _iter_token_readings(self, start: int) -> Iterator[NumberReading]:
        if token := _SCIENTIFIC_NOTATION.match(self._text, start):
            yield from self._apply_sign(NumberReading(*token.span(), Decimal(token[0].replace(",", "."))))
            return
        token = _TOKEN.match(self._text, start)
        words = [word.span() for word in _WORD.finditer(self._text, start, token.end() if token else start)]
        for reading in self._iter_unsigned_readings(words):
            yield from self._apply_sign(reading)

    def _iter_unsigned_readings(self, words: list[tuple[int, int]]) -> Iterator[NumberReading]:
        """Yield the readings of words that are separated by plain spaces: as groups of one number, and separately."""
        start, end = words[0][0], words[-1][1]
        follows_letter = bool(re.fullmatch("[A-Za-z]", self._text[start - 1 : start]))
        joined_readings = [
            NumberReading(first[0], last[1], value)
            for index, first in enumerate(words)
            for last in reversed(words[index + 1 : index + _MAX_GROUP_COUNT])
            if index or not follows_letter
            for value in set(self._parse_span(first[0], last[1]).values())
        ]
        is_one_number = bool(joined_readings) and joined_readings[0][:2] == (start, end)
        is_in_numeric_row = bool(re.fullmatch(r"\d ", self._text[max(start - 2, 0) : start]))
        if is_one_number and not is_in_numeric_row:
            has_padded_group = any(self._text[word_start] == "0" for word_start, _ in words[1:])
            if self._locale or has_padded_group or self._has_currency(start, end):
                yield joined_readings[0]
                return
        yield from joined_readings
        # "2 500" is probably one number, whereas "120 340" is as likely to be two.
        is_certain = not is_one_number or is_in_numeric_row or words[0][1] - start == 3
        for word in words:
            for reading in self._iter_word_readings(*word):
                yield reading if is_certain else reading._replace(is_certain=False)

    def _iter_word_readings(self, start: int, end: int) -> Iterator[NumberReading]:
        word, values = self._text[start:end], self._parse_span(start, end)
        if len(set(values.values())) > 1:
            decimal_symbol, is_doubtful = self._choose_decimal_symbol(start, end)
            yield NumberReading(start, end, values[decimal_symbol])
            if is_doubtful:
                yield NumberReading(start, end, values["," if decimal_symbol == "." else "."], is_certain=False)
            return
        yield from (NumberReading(start, end, value) for value in set(values.values()))
        if not values or (list(values) == [","] and self._may_be_list(start, end)):
            separator = next(symbol for symbol in f"{NO_BREAK_SPACE},'.٫٬" if symbol in word)
            for part in re.finditer(f"[^{separator}]+", word):
                yield from self._iter_word_readings(start + part.start(), start + part.end())

    def _parse_span(self, start: int, end: int) -> dict[str, Decimal]:
        return _parse_spelling(self._text[start:end].replace(" ", NO_BREAK_SPACE), self._locale)

    def _choose_decimal_symbol(self, start: int, end: int) -> tuple[str, bool]:
        """Return the probable decimal symbol of `2.500` or `2,500`, and whether the other one remains possible."""
        point_count, comma_count = self._decimal_symbol_counts["."], self._decimal_symbol_counts[","]
        has_point = "." in self._text[start:end]
        if point_count or comma_count:
            is_doubtful = bool(point_count and comma_count) or (comma_count == 1 and not has_point)
            return "," if comma_count > point_count else ".", is_doubtful
        if has_point and self._text[start - 1 : start] != "$" and self._has_currency(start, end):
            return ",", False  # An amount of money rarely has three decimals.
        return ".", has_point

    def _may_be_list(self, start: int, end: int) -> bool:
        """Return whether the comma in a spelling such as `3,4` may separate two numbers."""
        if self._locale or self._decimal_symbol or not re.fullmatch(r"\d+,\d+", word := self._text[start:end]):
            return False
        is_bracketed = self._text[start - 1 : start] + self._text[end : end + 1] in ("[]", "{}")
        counts = self._decimal_symbol_counts
        return is_bracketed or bool(_DAY_AND_YEAR.fullmatch(word)) or counts["."] > counts[","]

    def _has_currency(self, start: int, end: int) -> bool:
        if re.search(rf"{CURRENCY_SYMBOL}\s?\Z", self._text[max(start - 2, 0) : start]):
            return True
        match = _FOLLOWING_CURRENCY.match(self._text, end)
        return match is not None and (not match[1] or match[1].upper() in list_currency_codes())

    def _apply_sign(self, reading: NumberReading) -> Iterator[NumberReading]:
        """Yield `reading` as negative, as positive, or as both if the dash before it may be a hyphen or a bullet."""
        start, end, negated_value = reading.start, reading.end, reading.value.copy_negate()
        sign = _MINUS_SIGN.search(self._text, max(start - 2, 0), start)
        if self._text[start - 1 : start] in "\n;|" and _TRAILING_MINUS.match(self._text, end):
            yield NumberReading(start, end + 1, negated_value, reading.is_certain)
            return
        if sign is None:
            yield from self._apply_accounting_sign(reading)
            return
        before = self._text[max(sign.start() - 2, 0) : sign.start()]
        if re.search(r"[0-9A-Za-zÀ-ɏ_.)%-]\Z", before):
            yield reading
            return
        yield NumberReading(sign.start(), end, negated_value, reading.is_certain)
        is_bullet = before[-1:] in "\n" and sign[0] == "-" and re.match(r" [^\W\d]", self._text[end : end + 2])
        if is_bullet or re.search(r"(?:\w|\d )\Z", before):
            yield reading

    def _apply_accounting_sign(self, reading: NumberReading) -> Iterator[NumberReading]:
        """Yield `reading` as negative if it is an amount in parentheses, and as positive if it is a remark in prose."""
        start, end = reading.start, reading.end
        opening = _OPENING_PARENTHESIS.search(self._text, max(start - 2, 0), start)
        closing = _CLOSING_PARENTHESIS.match(self._text, end)
        if not (self._allow_accounting_sign and opening and closing) or _YEAR.fullmatch(self._text, start, end):
            yield reading
            return
        before = f"\n{self._text[max(opening.start() - 3, 0) : opening.start()]}"[-3:]
        negative = NumberReading(opening.start(), closing.end(), reading.value.copy_negate(), reading.is_certain)
        is_cell = _CELL_START.search(before) and _CELL_END.match(self._text, closing.end())
        if not (is_cell or _AMOUNT_START.search(before)) or _AREA_CODE.match(self._text, start):
            yield from (reading, negative._replace(is_certain=False))
        elif end - start <= 2 and opening[0] + closing[0] == "()":  # It may number an item, a note or a column.
            yield from (item._replace(is_certain=False) for item in (reading, negative))
        else:
            yield negative


@lru_cache(maxsize=4096)
def _parse_spelling(spelling: str, locale: str | None) -> dict[str, Decimal]:
    """Return the value of `spelling` by the decimal symbol of each format in which it is valid."""
    if spelling.isdigit():
        return {"": Decimal(spelling)}
    values = ((item.decimal_symbol, item.parse_number(spelling)) for item in list_number_formats(locale))
    return {symbol: value for symbol, value in values if value is not None}
