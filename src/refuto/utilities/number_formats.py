"""Parses one unsigned number in the spelling of a locale. The symbols and group sizes are CLDR's, through Babel."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, cached_property

from refuto.utilities.text_normalization import normalize_typography

_COMMON_LOCALES = ("en", "en_IN", "de", "de_CH", "fr", "xh", "ar_EG")
"""One locale for each common spelling: 1,234.5, 1,23,456.7, 1.234,5, 1'234.5, 1 234,5, 1 234.5 and ١٬٢٣٤٫٥."""


@dataclass(frozen=True)
class NumberFormat:
    """A locale's symbols, in the form that `normalize_typography` gives them, and its digit group sizes."""

    group_symbol: str
    decimal_symbol: str
    last_group_size: int
    other_group_size: int

    def parse_number(self, spelling: str) -> Decimal | None:
        """Return the value of `spelling`, or None if it is not a number in this format."""
        if not self._pattern.fullmatch(spelling):
            return None
        return Decimal(spelling.replace(self.group_symbol, "").replace(self.decimal_symbol, "."))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        group, size = re.escape(self.group_symbol), self.other_group_size
        grouped = rf"(?!0)\d{{1,{size}}}(?:{group}\d{{{size}}})*{group}\d{{{self.last_group_size}}}"
        return re.compile(rf"(?:\d+|{grouped}|(?=\.))(?:{re.escape(self.decimal_symbol)}\d+)?")


@cache
def get_number_format(locale: str) -> NumberFormat:
    """Return the format of a locale such as `de` or `fr-CH`.

    Raises:
        ValueError: CLDR has no such locale.
    """
    from babel import Locale, UnknownLocaleError

    try:
        data = Locale.parse(locale.replace("-", "_"))
    except (UnknownLocaleError, ValueError):
        raise ValueError(f"{locale!r} is not a known locale, such as en, de or fr-CH") from None
    symbols = data.number_symbols[data.default_numbering_system]
    group, decimal = (normalize_typography(f"0{symbols[name]}0")[1:-1] for name in ("group", "decimal"))
    return NumberFormat(group, decimal, *data.decimal_formats[None].grouping)


@cache
def list_number_formats(locale: str | None = None) -> tuple[NumberFormat, ...]:
    """Return the format of `locale`, or the common formats if it is None."""
    return tuple(map(get_number_format, [locale] if locale else _COMMON_LOCALES))


@cache
def list_currency_codes() -> frozenset[str]:
    from babel.numbers import list_currencies

    return frozenset(list_currencies())
