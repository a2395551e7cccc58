"""Replaces personal details that have a recognizable format, and passwords that are stated in prose."""

import ipaddress
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ahocorasick_rs import AhoCorasick, MatchKind

from refuto.evidence.secrets.secret_detector import has_digit_and_letter
from refuto.evidence.secrets.surrogate_values import create_surrogate
from refuto.utilities.text_formatting import replace_surrogates

_PLACEHOLDER_ADDRESS_PATTERN = re.compile(r"(?i)git@|(?:you|your\w*|user|name|email|test|admin|info)@example\.")
_FILE_SUFFIX_PATTERN = re.compile(r"(?i)\.(?:png|jpe?g|gif|webp|avif|svg|js|mjs|css|json|html|patch)$")
_INTERNATIONAL_PHONE = r"\+[1-9](?:[ -]?\(?\d{1,5}+\)?){2,7}"
_LABELLED_PHONE = (
    r"(?:(?i:\b(?:phone|tel|telephone|mobile|cell|whatsapp|call))\b[^\d\n+(]{1,20}|(?:电话|手机)\D{0,4})"
    r"(\(?\d(?:[ ().-]{0,2}\d){8,12})"
)
_TECHNICAL_TERM_PATTERN = re.compile(r"(?i)(?:sha|md|base|utf|aes|argon|pbkdf|oauth|[hr]s|uuidv?)-?\d|[\d-]+[a-z]+$")
_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d|\d\d-\d\d-\d{4}")
_WORD_CHARACTER_PATTERN = re.compile("[A-Za-z0-9_]")
_IMPERSONAL_USER_NAMES = frozenset({"user", "node", "app", "runner", "ubuntu", "Shared", "Public"})


def _count_digits(value: str) -> int:
    return sum(map(str.isdigit, value))


def _is_email_address(value: str) -> bool:
    return not (_PLACEHOLDER_ADDRESS_PATTERN.match(value) or _FILE_SUFFIX_PATTERN.search(value))


def _create_email_surrogate(value: str, number: int) -> str:
    """Keep the kind of letter case, which a task about cleaning data depends on."""
    local_part = value.partition("@")[0]
    name = "PERSON" if local_part.isupper() else "person" if local_part == local_part.lower() else "Person"
    return f"{name}{number}@example.com"


def _is_card_number(value: str) -> bool:
    digits = [int(character) for character in reversed(value) if character.isdigit()]
    checksum = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    # Numbers such as 4242 4242 4242 4242 are the test cards that payment forms are written for.
    return checksum % 10 == 0 and len(set(digits)) > 3


def _is_iban(value: str) -> bool:
    """The check digits are ignored, because a mistyped number is still private."""
    return _count_digits(value) >= 12 and _count_digits(value) > len(value) / 2


def _is_public_address(value: str) -> bool:
    try:
        return ipaddress.ip_address(value).is_global and _count_digits(value) > 6
    except ValueError:
        return False


def _is_password(value: str) -> bool:
    return has_digit_and_letter(value.encode(errors="replace")) and not _TECHNICAL_TERM_PATTERN.match(value)


def _replace_digits(value: str, number: int, kept_length: int = 0) -> str:
    """Return `value` with its digits after the first `kept_length` characters replaced by `number`, padded with 5s."""
    digit_count = _count_digits(value[kept_length:])
    digits = iter(f"{number:04}".rjust(digit_count, "5")[-digit_count:])
    return value[:kept_length] + re.sub(r"\d", lambda _: next(digits), value[kept_length:])


@dataclass(frozen=True)
class _DetailRule:
    """One format. If `pattern` has a group, only the group is replaced."""

    kind: str
    pattern: str
    is_detail: Callable[[str], bool]
    create_surrogate: Callable[[str, int], str]
    """Called with the value and its number among the values of this kind."""
    needs_context: bool = False
    """Whether values are detected only in prose, because the pattern also matches source code."""


def _create_phone_rule(pattern: str, needs_context: bool = False) -> _DetailRule:
    def is_phone_number(value: str) -> bool:
        is_surrogate_or_date = re.match(r"(?:\+\d)?\W*5\W*5\W*5\W*5", value) or _DATE_PATTERN.match(value)
        return 9 <= _count_digits(value) <= 15 and not is_surrogate_or_date

    return _DetailRule(
        "phone number",
        rf"{pattern}(?!\w|[.-]\d)",
        is_phone_number,
        lambda value, number: _replace_digits(value, number, 2 * value.startswith("+")),
        needs_context,
    )


_RULES = (
    _DetailRule(
        "email address",
        r"(?:(?<=\\[nrt])|(?<![\w.%+\\-]))[A-Za-z0-9][\w.%+-]{0,63}+@(?:[A-Za-z0-9-]{1,63}+\.){1,6}[A-Za-z]{2,24}\b",
        _is_email_address,
        _create_email_surrogate,
    ),
    _DetailRule(
        "bank account",
        r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b",
        _is_iban,
        lambda value, number: _replace_digits(value, number, 2),
    ),
    _DetailRule(
        "card number",
        r"(?<![\w.-])(?:[3-6]\d{3}(?:[ -]?\d{4}){3}|3\d{3}[ -]?\d{6}[ -]?\d{5})(?!\w|\.\d)",
        _is_card_number,
        _replace_digits,
    ),
    _DetailRule("national id", r"(?<![\w.-])\d{3}-\d\d-\d{4}(?![\w-])", lambda _: True, _replace_digits),
    _DetailRule(
        "national id",
        r"(?:\b(?:DNI|NIE|NIF|CPF|SSN|NINO|IBAN)|(?i:\b(?:passport|licen[cs]e|tax id|account|aadhaar))|身份证号?)"
        r"(?i: (?:no\.?|number))?(?: is| es|[:：#])? ?([A-Z]{0,3}\d[\d.-]{4,30}[\dA-Z])(?![A-Za-z0-9])",
        lambda value: not _DATE_PATTERN.match(value),
        _replace_digits,
        needs_context=True,
    ),
    _DetailRule(
        "access code",
        r"(?:\bPIN|(?i:\b(?:(?:pad)?lock|door|gate|alarm|safe|access|entry|security) code|passcode))"
        r"(?: is|:)? (\d{4,8})\b",
        lambda _: True,
        _replace_digits,
        needs_context=True,
    ),
    # In source code, a sign followed by digits is an addition unless it is in a string or an element.
    _create_phone_rule(rf"""(?:(?<=["'>:,])|(?<![\w)\]+])(?=\+\d{{1,3}}[ (-])){_INTERNATIONAL_PHONE}"""),
    _create_phone_rule(r"(?<![\w.+-])(?:\(\d{3}\) ?|\d{3}-)\d{3}-\d{4}"),
    _create_phone_rule(_LABELLED_PHONE),
    _create_phone_rule(_LABELLED_PHONE, needs_context=True),
    _create_phone_rule(rf"(?<![\w+]){_INTERNATIONAL_PHONE}", needs_context=True),
    _create_phone_rule(r"(?<![\w.,-])\(?0\d{1,4}\)?(?:[ -]\d{2,7}){1,4}", needs_context=True),
    _create_phone_rule(r"(?<![\w.])\d{3}\.\d{3}\.\d{4}", needs_context=True),
    _DetailRule(
        "IP address",
        r"(?<![\w.-])\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)",
        _is_public_address,
        lambda _, number: f"203.0.113.{number % 255}",
        needs_context=True,
    ),
    _DetailRule(
        "user name",
        r"(?:(?<![\w.])/Users/|[A-Za-z]:\\{1,2}Users\\{1,2})([\w.-]+)",
        lambda value: value not in _IMPERSONAL_USER_NAMES,
        lambda *_: "user",
    ),
    _DetailRule(
        "user name",
        r"(?<![\w.])/home/[\w.-]+(?=/)",
        lambda value: value.removeprefix("/home/") not in _IMPERSONAL_USER_NAMES,
        lambda *_: "/home/user",
        needs_context=True,
    ),
    _DetailRule(
        "password",
        r"""(?i:\b(?:password|passphrase|passcode|token|secret|api key|key(?=(?: is|:)? \S{12}))"""
        r"""(?: (?:for|to|of)(?: [\w.@-]+){1,4}?)?(?: is| was|:)? )"""
        r"""["'`]?([^\s"'`]{5,200}[^\s"'`.,;)])""",
        _is_password,
        lambda value, _: create_surrogate(value.encode()).decode(errors="replace"),
        needs_context=True,
    ),
)


class PersonalDetailRedactor:
    """Redacts the texts of one conversation. Equal values get equal surrogates, and others get different ones."""

    def __init__(self, prose: Iterable[str]) -> None:
        """Create a redactor.

        Args:
            prose: The messages and documents. A value that its context there identifies is also replaced elsewhere.
        """
        self.counts = Counter[str]()
        """The number of different values, by kind."""
        self._numbers: dict[tuple[str, str], int] = {}
        self._rules_by_value = {
            value: rule
            for text in prose
            for rule in _RULES
            if rule.needs_context
            for value in re.findall(rule.pattern, text)
            if rule.is_detail(value)
        }
        self._value_matcher = AhoCorasick(list(self._rules_by_value), matchkind=MatchKind.LeftmostLongest)

    def redact_text(self, text: str) -> str:
        for rule in (rule for rule in _RULES if not rule.needs_context):
            spans = (match.span(match.re.groups) for match in re.finditer(rule.pattern, text))
            text = self._replace_spans(text, [(rule, start, end) for start, end in spans])
        # The matcher rejects surrogate code points. Each is replaced by one character, so the indices stay valid.
        matches = [
            (self._rules_by_value[text[start:end]], start, end)
            for _, start, end in self._value_matcher.find_matches_as_indexes(replace_surrogates(text))
            if text[start:end] in self._rules_by_value
            and not _WORD_CHARACTER_PATTERN.search(text[start - 1 : start] + text[end : end + 1])
        ]
        return self._replace_spans(text, matches)

    def _replace_spans(self, text: str, matches: list[tuple[_DetailRule, int, int]]) -> str:
        parts, position = [], 0
        for rule, start, end in matches:
            if rule.is_detail(value := text[start:end]):
                parts += [text[position:start], rule.create_surrogate(value, self._get_number(rule.kind, value))]
                position = end
        return "".join([*parts, text[position:]])

    def _get_number(self, kind: str, value: str) -> int:
        key = (kind, re.sub(r"\D", "", value)[-9:] if kind == "phone number" else value.lower())
        if key not in self._numbers:
            self.counts[kind] += 1
            self._numbers[key] = self.counts[kind]
        return self._numbers[key]
