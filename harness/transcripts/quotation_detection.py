"""Finds the identifiers, figures and passages that a user's later messages took from the agent's work."""

import re
from collections.abc import Iterable

from refuto.harness.transcripts.duplicate_index import split_words

PASSAGE_WORD_COUNT = 8
_TOKEN_PATTERN = re.compile(r"#?[A-Za-z0-9_]+(?:[.,-][A-Za-z0-9_]+)*")
_IDENTIFIER_PATTERN = re.compile(r"[a-z][A-Z]|[A-Za-z0-9]_|[A-Za-z]-?\d|\d[A-Za-z]|^#|[A-Za-z]{2}\.[A-Za-z]{2}")
_MIN_IDENTIFIER_LENGTH = 6
_COMMON_TERM_PATTERN = re.compile(
    r"[\d.,]+-?[a-z]{1,10}|(?:19|20)\d\d|(?:local|session)Storage|(?:Java|Type)Script|index\.html|README\.md|#(?:0+|f+)",
    re.IGNORECASE,
)
"""Quantities with units, years and standard names, which a user writes without having read them."""


def find_quotations(message: str, agent_texts: Iterable[str], known_texts: Iterable[str]) -> set[str]:
    """Return the distinctive terms of `message` that are in one of `agent_texts`, and in none of `known_texts`."""
    terms = extract_terms(message)
    quotations = {term for text in agent_texts for term in terms & extract_terms(text)}
    for text in known_texts:
        if quotations:
            quotations -= extract_terms(text)
    return quotations


def extract_terms(text: str) -> set[str]:
    """Return the terms of `text` that are unlikely to recur by chance, in a normal form."""
    words = split_words(text)
    passages = zip(*(words[offset:] for offset in range(PASSAGE_WORD_COUNT)), strict=False)
    terms = {" ".join(passage) for passage in passages}
    for token in set(_TOKEN_PATTERN.findall(text)):
        terms.update(part.replace(",", "").lower() for part in _split_token(token) if _is_distinctive(part))
    return terms


def _split_token(token: str) -> list[str]:
    """Return a number as it is. Return anything else with its parts, such as `cart.getTotal` with `getTotal`."""
    if re.fullmatch(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?", token):
        return [token]
    fields = token.split(",")
    return [*fields, *(part for field in fields if not field[:1].isdigit() for part in re.split(r"[.#]", field))]


def _is_distinctive(token: str) -> bool:
    if _COMMON_TERM_PATTERN.fullmatch(token):
        return False
    if re.fullmatch(r"[\d.,]+", token):
        return len(re.sub(r"\D", "", token).strip("0")) >= 4
    return len(token) >= _MIN_IDENTIFIER_LENGTH and bool(_IDENTIFIER_PATTERN.search(token))
