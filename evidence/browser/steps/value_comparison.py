"""Compares what an element shows with what a step expects."""

import math
import re
from contextlib import suppress

from PIL import ImageColor

from refuto.evidence.browser.steps.element_locator import ElementMatch
from refuto.schema.witness import InputValue, normalize_number
from refuto.schema.witness_steps import ExpectStep, ReadTarget

# A hyphen is a minus sign unless it joins two things. A currency sign may stand between it and the digits.
_SIGN_PATTERN = r"(?P<sign>(?<![\w%)])[-−–][$€£¥₹]?)?"
_NUMBER_FORMATS = (
    (re.compile(_SIGN_PATTERN + r"(?P<digits>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"), {44: None}),
    (
        re.compile(_SIGN_PATTERN + r"(?P<digits>(?:\d{1,3}(?:[. ]\d{3})+|\d+),\d{1,2}(?![\d,.]\d|\d))"),
        {46: None, 32: None, 44: 46},
    ),
)


def parse_numbers(text: str) -> list[tuple[float, str]]:
    """The numbers in a text, with their digits: first as English writes them, then with a decimal comma."""
    return [
        (float(match["digits"].translate(table)) * (-1 if match["sign"] else 1), match["digits"])
        for pattern, table in _NUMBER_FORMATS
        for match in pattern.finditer(text)
    ]


def read_value(match: ElementMatch, reading: ReadTarget) -> InputValue | None:
    """What `read` or `style` selects, or None where there is no number."""
    if reading.style:
        return match.style
    if reading.read == "number":
        return next(
            (normalize_number(number) for number, _ in parse_numbers(match.texts[0]) if math.isfinite(number)), None
        )
    return match.values[0] if reading.read == "value" else match.texts[0]


def is_equal(actual: InputValue | None, expected: str, reading: ReadTarget) -> bool:
    with suppress(ValueError):
        if isinstance(actual, int | float):
            return math.isclose(actual, float(expected))
        if reading.style and actual:
            return ImageColor.getrgb(actual) == ImageColor.getrgb(expected)
    return actual is not None and collapse_whitespace(str(actual)) == collapse_whitespace(expected)


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def describe_mismatch(match: ElementMatch, expect: ExpectStep) -> str | None:
    """What the element has in place of what is expected, or None if it is as expected."""
    if expect.contains is not None and not any(
        collapse_whitespace(expect.contains) in collapse_whitespace(text) for text in match.texts
    ):
        return f"its text is {match.texts[0][:200]!r}"
    if expect.value is not None and not _has_value(match, expect.value):
        return f"its value is {match.values[0][:200]!r}"
    if expect.near is not None and not _find_near_number(match, expect):
        return f"it shows {_get_source_text(match, expect)[:200]!r}"
    for state in ("checked", "disabled", "invalid"):
        if (expected := getattr(expect, state)) is not None and bool(getattr(match, state)) != expected:
            return f"it is {'not ' if expected else ''}{state}"
    if expect.read != "count" and (expect.equals is not None or expect.differs is not None):
        actual = read_value(match, expect)
        candidates = [actual, *(match.texts if expect.read in (None, "text") and not expect.style else [])]
        if not matches_comparison(candidates, expect):
            return f"its {expect.style or expect.read or 'text'} is {str(actual)[:200]!r}"
    return None


def matches_comparison(values: list[InputValue | None], expect: ExpectStep) -> bool:
    """Whether `equals` and `not` hold of something that can be read in these ways."""
    if expect.equals is not None and not any(is_equal(actual, expect.equals, expect) for actual in values):
        return False
    return expect.differs is None or not any(
        actual is None or is_equal(actual, expect.differs, expect) for actual in values
    )


def get_required_texts(match: ElementMatch, expect: ExpectStep) -> list[str]:
    """What a person must be able to read in the element, for the expectation to be met."""
    texts = [expect.text, expect.has_text, expect.contains, expect.value if match.is_control else None]
    if not expect.style and expect.read != "count":
        texts.append(_find_near_number(match, expect) if expect.near is not None else None)
        if expect.equals is not None:
            texts.append(parse_numbers(match.texts[0])[0][1] if expect.read == "number" else expect.equals)
    return list(dict.fromkeys(text for text in texts if text and text.strip()))


def _has_value(match: ElementMatch, expected: str) -> bool:
    if match.kind in ("number", "range"):
        with suppress(ValueError):
            return float(match.values[0]) == float(expected)
    return expected in match.values


def _get_source_text(match: ElementMatch, expect: ExpectStep) -> str:
    return (match.style or "") if expect.style else match.values[0] if expect.read == "value" else match.texts[0]


def _find_near_number(match: ElementMatch, expect: ExpectStep) -> str | None:
    """The digits of a number in the element that is close enough."""
    expected, tolerance = float(expect.near or 0), float(expect.tolerance or 0)
    sources = [_get_source_text(match, expect), *([] if expect.style or expect.read == "value" else match.texts[1:2])]
    near_digits = (
        digits
        for text in sources
        for number, digits in parse_numbers(text)
        if _is_within_tolerance(number, expected, tolerance)
    )
    return next(near_digits, None)


def _is_within_tolerance(number: float, expected: float, tolerance: float) -> bool:
    return abs(number - expected) <= tolerance + 1e-9 * max(1, abs(expected))
