import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refuto.audit.citations.quote_matching import is_quote_in_source

SOURCE = "Zoë said “revenue rose to 2,500” – it’s\n  the  ﬁnal figure."


@pytest.mark.parametrize(
    "quote",
    ['"revenue rose to 2,500" - it\'s the final', "it’s the\u00a0ﬁnal", unicodedata.normalize("NFD", "Zoë said")],
)
def test_quote_matches_despite_whitespace_punctuation_and_unicode_form(quote):
    assert is_quote_in_source(quote, SOURCE)


@pytest.mark.parametrize("quote", ["rose to 2,000", "rose to 2.500", "Zoe said", "revenue … 2,500", "revenue fell"])
def test_quote_with_different_letters_or_digits_does_not_match(quote):
    assert not is_quote_in_source(quote, SOURCE)


@given(st.lists(st.text("aéñß茶1,'\"", min_size=1), min_size=1), st.sampled_from(["NFC", "NFD"]), st.data())
@pytest.mark.slow
def test_source_suffix_matches_with_any_line_wrapping(words, form, data):
    start = data.draw(st.integers(0, len(words) - 1))
    assert is_quote_in_source(unicodedata.normalize(form, "\n ".join(words[start:])), " ".join(words))
