import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refuto.rubrics.checks.rules.keyword_matcher import KeywordMatcher
from refuto.rubrics.checks.rules.text_extraction import ExtractedText


def search_keyword(text, keyword, kind="txt", locale=None):
    """Return whether `keyword` is in `text`, or None if that is undecided."""
    doubts = []
    is_found = KeywordMatcher(ExtractedText(text, text), kind, locale).contains_keyword(keyword, doubts)
    return None if doubts else is_found


@pytest.mark.parametrize(
    ("text", "keyword"),
    [
        ("the owner’s “manual”", 'owner\'s "manual"'),
        ("the owner's manual", "owner’s"),
        ("year‑end, 2024–2025", "year-end, 2024-2025"),
        ("PUMP-77/\u200bB hy\u00adphen", "PUMP-77/B hyphen"),
        ("net −340", "-340"),
        ("利润-340", "-340"),
        ("Umsatz: 2.500,00 EUR", "2500 EUR"),
        ("Umsatz: 2500 EUR", "2.500,00"),
        ("up 12,5\u00a0%", "12.5%"),
        ("costs $ 1,204.50.", "$1204.5"),
        ("from 1.000,5 to 2.000,5", "from 1000.5 to 2000.5"),
        ("call 555 123 4567", "555 123 4567"),
        ("on 2026-03-02.", "2026-03-02"),
        ("agent 007", "007"),
        ("host 192.168.100.200", "192.168.100.200"),
        ("Python 3.11.7", "python 3.11"),
        ("2. Close the gate", "2. close the gate"),
        ("3\t250 EUR", "250"),
        ("on March 5,2026", "2026"),
        ("€1.859 a litre", "1.859"),
    ],
)
def test_keyword_matches_plain_form_and_other_number_spellings(text, keyword):
    assert search_keyword(text, keyword) is True


@pytest.mark.parametrize(
    ("text", "keyword"),
    [
        ("2\u202f500 EUR", "500"),
        ("2 500 EUR", "500 EUR"),
        ("12,5", "12"),
        ("up 12,5%", "5%"),
        ("$500,000", "$500"),
        ("total 12.5", "total 12"),
        ("net −340", "340"),
        ("3-12%", "-12%"),
        ("p = .5", "5"),
        ("10² cells", "102"),
        ("2,500", "2.5"),
        ("12. Close the gate", "2. Close the gate"),
        ("version 1.10", "version 1.1"),
        ("on 2026-03-021", "2026-03-02"),
        ("agent 7", "007"),
        ("1.2.3", "1.2"),
        ("2\n500", "2500"),
    ],
)
def test_number_is_not_found_inside_another(text, keyword):
    assert search_keyword(text, keyword) is False


@pytest.mark.parametrize(
    ("text", "keyword", "locale", "expected"),
    [("2.500 Stück", "2500", "de", True), ("2 500 units", "500", "fr", False)],
)
def test_ambiguous_number_is_undecided_without_locale(text, keyword, locale, expected):
    assert (search_keyword(text, keyword), search_keyword(text, keyword, locale=locale)) == (None, expected)


@pytest.mark.parametrize(
    ("text", "kind", "present", "absent"),
    [
        ("Region;Revenue\nNorth;12,5\n", "csv", "12.5", "12"),
        ("Sales, by region\nRegion;Revenue\nNorth;12,5\nSouth;3,25\n", "csv", "3.25", "25"),
        ("Region,Units,Price\nNorth,12,5\n", "csv", "North,12", "12.5"),
        ('a,b\n"12,5","say ""hi"""\n', "csv", 'say "hi"', "12"),
        ("3.142\n12,5", "xlsx", "12.5", "12"),
        ("point = (12,5)", "py", "12", "12.5"),
    ],
)
def test_comma_is_read_by_file_format(text, kind, present, absent):
    assert (search_keyword(text, present, kind), search_keyword(text, absent, kind)) == (True, False)


@given(st.integers(0, 10**9), st.integers(0, 10**9), st.sampled_from(["{}", "{:,}", "${:,.2f}", "({}).", "第{}号"]))
def test_keyword_matcher_finds_number_only_if_equal(number, other_number, template):
    matcher = KeywordMatcher(ExtractedText(template.format(number), ""), "txt")
    assert matcher.contains_keyword(str(number))
    assert matcher.contains_keyword(str(other_number)) == (other_number == number)
    assert not matcher.contains_keyword(str(number * 10 + 1))


@pytest.mark.parametrize(
    ("text", "kind", "is_positive", "is_negative"),
    [
        ("(1204.75)", "txt", False, True),
        ('Net,"(1,204.75)",3', "csv", False, True),
        ("Net;(1.204,75 €)\nTax;3,5", "csv", False, True),
        ("Net | ($1,204.75) | 3", "docx", False, True),
        ("Net income: (1,204.75) in Q3", "txt", False, True),
        ("Net income $ (1,204.75)", "pdf", False, True),
        ("North ($1,204.75) led.", "txt", True, None),
        ("total =\n(1204.75)", "py", True, False),
    ],
)
def test_parenthesized_number_is_negative_as_an_amount_and_positive_in_prose(text, kind, is_positive, is_negative):
    assert [search_keyword(text, keyword, kind) for keyword in ("1204.75", "-1204.75")] == [is_positive, is_negative]


@pytest.mark.parametrize(
    ("text", "keyword", "expected"),
    [
        ("Net\t(1,204.75)", "net (1204.75)", True),
        ("Report\n(2024)", "2024", True),
        ("Phone: (555) 123-4567", "555", True),
        ("Units | (12)", "12", None),
        ("Units | (12)", "(12)", True),
    ],
)
def test_parentheses_can_be_literal(text, keyword, expected):
    assert search_keyword(text, keyword) is expected


@pytest.mark.parametrize(
    ("text", "kind"),
    [(json.dumps({"name": 'Café "R&D" 😀'}), "jsonl"), ("<a>Caf&#233; &quot;R&amp;D&quot; &#x1F600;</a>", "xml")],
)
def test_keyword_matches_escaped_text(text, kind):
    assert search_keyword(text, 'café "R&D" 😀', kind) is True
