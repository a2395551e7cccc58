"""Checks whether a quote occurs in its source text."""

from functools import lru_cache

from refuto.utilities.text_normalization import normalize_typography


def is_quote_in_source(quote: str, source: str) -> bool:
    """Return whether `quote` occurs in `source`.

    Whitespace, quotation marks, dashes and Unicode normalization form may differ. Letters, letter case and digits must
    match.
    """
    return quote in source or _normalize_text(quote) in _normalize_text(source)


@lru_cache(maxsize=64)
def _normalize_text(text: str) -> str:
    # Remove whitespace both before and after NFKC, because some characters normalize to a space and an accent.
    compact_text = "".join(normalize_typography("".join(text.split())).split())
    return compact_text.replace('"', "'").replace("`", "'")
