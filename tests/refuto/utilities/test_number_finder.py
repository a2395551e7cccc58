from decimal import Decimal

import pytest
from babel.numbers import format_decimal
from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.utilities.number_finder import NumberFinder
from refuto.utilities.number_formats import get_number_format
from refuto.utilities.text_normalization import normalize_typography

LOCALES = ["en", "de", "fr", "hi", "sv", "pt_BR", "ru", "es", "ar_EG"]


def list_values(text, locale=None, is_certain=True):
    readings = NumberFinder(normalize_typography(text), locale).iter_readings()
    return [float(reading.value) for reading in readings if reading.is_certain == is_certain]


@pytest.mark.parametrize(
    ("text", "certain_values", "uncertain_values"),
    [
        ("2.500,00 and 1,204.50", [2500, 1204.5], []),
        ("12,34,567 or 1’234.5", [1234567, 1234.5], []),
        ("2\u202f500", [2500], []),
        ("2 500 EUR", [2500], []),
        ("12 000 units", [12000], []),
        ("2 500 units", [2500], [2, 500]),
        ("North 120 340", [120340, 120, 340], []),
        ("Q1 500", [1, 500], []),
        ("2,500", [2500], []),
        ("2.500", [2.5], [2500]),
        ("2.500 €", [2500], []),
        ("2.500 at 12,5%", [2500, 12.5], []),
        ("2.500 at 12.5%", [2.5, 12.5], []),
        ("1.1 Umsatz\n2.500 bei 12,5%", [1.1, 2500, 12.5], []),
        ("1,250 kg, 3,5 kg, 4,75 kg", [1.25, 3.5, 4.75], []),
        ("02.03.2026 and 1,2,3", [2, 3, 2026, 1, 2, 3], []),
        ("see [1,2]", [1.2, 1, 2], []),
        ("net −340, pages 3–12", [-340, 3, 12], []),
        ("-$1,204.50 or (1,200)", [-1204.5, 1200], [-1200]),
        ("2.5005E+03;-1e-2;1204.75-;id 3e10", [2500.5, -0.01, -1204.75, 3, 10], []),
        ("p = .05", [0.05], []),
        ("2500¹ m² 120，340", [2500, 1, 2, 120, 340], []),
        ("١٬٢٣٤٫٥ and １２", [1234.5, 12], []),
    ],
)
def test_finder_reads_common_spellings(text, certain_values, uncertain_values):
    assert (list_values(text), list_values(text, is_certain=False)) == (certain_values, uncertain_values)


@pytest.mark.parametrize(
    ("text", "locale", "expected"),
    [("2.500", "de", [2500]), ("2.500", "en", [2.5]), ("2 500", "fr-FR", [2500]), ("2 500", "en", [2, 500])],
)
def test_locale_decides_ambiguous_spelling(text, locale, expected):
    assert (list_values(text, locale), list_values(text, locale, is_certain=False)) == (expected, [])


@pytest.mark.slow
@settings(max_examples=30)
@given(st.integers(-(10**12), 10**12), st.sampled_from(LOCALES), st.booleans())
def test_finder_reads_what_cldr_formats(cents, locale, is_locale_given):
    value = Decimal(cents) / 100
    text = normalize_typography(f"total: {format_decimal(value, locale=locale, numbering_system='default')}.")
    finder = NumberFinder(text, locale if is_locale_given else None)
    assert [reading.value for reading in finder.find_value(value)] == [value]


def test_unknown_locale_raises_value_error():
    with pytest.raises(ValueError, match="'german' is not a known locale"):
        get_number_format("german")
