"""Formats the counter of a numbered list. The format names are those of Word's `numFmt`."""

from functools import cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any

_ALPHABETS = {
    "lowerLetter": ascii_lowercase,
    "upperLetter": ascii_uppercase,
    "russianLower": "абвгдежзиклмнопрстуфхцчшщыэюя",
    "russianUpper": "АБВГДЕЖЗИКЛМНОПРСТУФХЦЧШЩЫЭЮЯ",
}
"""After the last letter, these continue with `aa`, `bb` and so on."""
_SYMBOLS = {
    "decimalEnclosedCircle": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
    "decimalEnclosedCircleChinese": "①②③④⑤⑥⑦⑧⑨⑩",
    "decimalEnclosedParen": "⑴⑵⑶⑷⑸⑹⑺⑻⑼⑽⑾⑿⒀⒁⒂⒃⒄⒅⒆⒇",
    "decimalEnclosedFullstop": "⒈⒉⒊⒋⒌⒍⒎⒏⒐⒑⒒⒓⒔⒕⒖⒗⒘⒙⒚⒛",
    "ideographTraditional": "甲乙丙丁戊己庚辛壬癸",
    "ideographZodiac": "子丑寅卯辰巳午未申酉戌亥",
    "ganada": "가나다라마바사아자차카타파하",
    "aiueoFullWidth": "アイウエオカキクケコサシスセソタチツテトナニヌネノ",
}
"""After the last symbol, these continue with decimal numbers."""
_CLDR_RULESETS = {
    "cardinalText": ("en", "spellout-numbering"),
    "ordinalText": ("en", "spellout-ordinal"),
    "chineseCounting": ("zh", "spellout-numbering"),
    "chineseCountingThousand": ("zh", "spellout-numbering"),
    "taiwaneseCounting": ("zh", "spellout-numbering"),
    "taiwaneseCountingThousand": ("zh", "spellout-numbering"),
    "chineseLegalSimplified": ("zh", "spellout-cardinal-financial"),
    "japaneseCounting": ("ja", "spellout-numbering"),
    "koreanCounting": ("ko", "spellout-cardinal-sinokorean"),
}
_ROMAN_DIGITS = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_MAX_SPELLED_VALUE = 3999


def format_counter(value: int, format_name: str) -> str:
    """Return `value` in the format `format_name`, or as a decimal number if that format cannot express it."""
    if format_name == "none":
        return ""
    if format_name == "decimalZero":
        return f"{value:02}"
    if not 0 < value <= _MAX_SPELLED_VALUE:
        return str(value)
    if alphabet := _ALPHABETS.get(format_name):
        return alphabet[(value - 1) % len(alphabet)] * ((value - 1) // len(alphabet) + 1)
    if format_name in ("upperRoman", "lowerRoman"):
        return _format_roman(value) if format_name == "upperRoman" else _format_roman(value).lower()
    if format_name == "ordinal":
        return str(value) + ("th" if value % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(value % 10, "th"))
    if format_name in _CLDR_RULESETS:
        language, ruleset = _CLDR_RULESETS[format_name]
        return str(_load_spelling_rules(language).format_number(value, ruleset_names=[ruleset]).text).capitalize()
    return _SYMBOLS.get(format_name, "")[value - 1 : value] or str(value)


def _format_roman(value: int) -> str:
    digit_letters = zip(f"{value % 1000:03}", ("CDM", "XLC", "IVX"), strict=True)
    digits = (_ROMAN_DIGITS[int(digit)].translate(str.maketrans("IVX", letters)) for digit, letters in digit_letters)
    return "M" * (value // 1000) + "".join(digits)


@cache
def _load_spelling_rules(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language)
