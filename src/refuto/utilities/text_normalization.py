"""Replaces typographic characters with their plain forms, for comparing text as a person reads it."""

import re
import unicodedata

NO_BREAK_SPACE = "\u202f"
"""The one space that `normalize_typography` keeps between digits, where it is a group separator."""

_PLAIN_FORMS = {"'": "´‘’‚‛‹›′ʼ", '"': "“”„‟«»″「」『』", "-": "‐‑‒–—―−﹘﹣", "/": "⁄"}
_PLAIN_CHARACTERS = {character: plain for plain, characters in _PLAIN_FORMS.items() for character in characters}
_TYPOGRAPHIC_CHARACTER = re.compile(f"[{''.join(_PLAIN_CHARACTERS)}]")
_ZERO_WIDTH = re.compile("[\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff]")
_GROUP_SPACE = re.compile(r"(?<=\d)[\u00a0\u2007\u2009\u202f](?=\d)")
# NFKC would turn "10²", "2½" and the list "120，340" into other numbers.
_NUMBER_BOUNDARY = re.compile(r"(?<=\d)(?=[²³¹¼-¾⁰-₉⅐-⅟①-⑳])|(?<=[²³¹⁰-₉①-⑳])(?=\d)|(?<=[0-9]，)(?=[0-9])")


def normalize_typography(text: str) -> str:
    """Return `text` in NFKC, with plain quotation marks and hyphens, and without zero-width characters."""
    if text.isascii():
        return text
    text = _replace_typographic_characters(_NUMBER_BOUNDARY.sub("\t", _ZERO_WIDTH.sub("", text)))
    parts = (unicodedata.normalize("NFKC", part) for part in _GROUP_SPACE.split(text))
    return _replace_typographic_characters(NO_BREAK_SPACE.join(parts))


def _replace_typographic_characters(text: str) -> str:
    return _TYPOGRAPHIC_CHARACTER.sub(lambda match: _PLAIN_CHARACTERS[match[0]], text)
