"""Rules that check the text or cell values of a file."""

import difflib
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from refuto.evidence.documents.file_formats import FAMILY_BY_SUFFIX
from refuto.evidence.documents.parsed_document import UnreadableFileError
from refuto.evidence.documents.text_reader import extract_email_text
from refuto.evidence.documents.workbook_parser import format_address, format_cell_value
from refuto.evidence.file_tree import list_files
from refuto.rubrics.checks.path_resolution import ConfinedPath
from refuto.rubrics.checks.rules.calendar_rules import Username
from refuto.rubrics.checks.rules.file_check_interface import (
    CheckContext,
    CheckFailedError,
    CheckRule,
    ConclusiveStatus,
    quote_values,
)
from refuto.rubrics.checks.rules.format_validity_rule import get_doc_type
from refuto.rubrics.checks.rules.keyword_matcher import KeywordMatcher, find_absent_as_published
from refuto.rubrics.checks.rules.published_text_extraction import extract_published_text
from refuto.rubrics.checks.rules.text_extraction import ExtractedText, extract_text
from refuto.utilities.number_formats import get_number_format


def _validate_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _validate_locale(locale: str) -> str:
    get_number_format(locale)
    return locale


NumberLocale = Annotated[str, AfterValidator(_validate_locale)]
Keyword = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)]


class ContainRule(CheckRule):
    """A file contains every keyword. With `doc_type: email`, the mailbox of `username` is searched instead."""

    reads_values: ClassVar[bool] = True
    reads_page_text: ClassVar[bool] = True
    conclusive_status: ClassVar[ConclusiveStatus] = "pass"
    file: ConfinedPath | None = None
    username: Username | None = None
    keywords: list[Keyword]
    locale: NumberLocale | None = None
    """The locale of the numbers in the file. By default it is inferred."""

    @model_validator(mode="after")
    def _validate_text_source(self) -> Self:
        if not (self.username if self.doc_type == "email" else self.file):
            raise ValueError("give `file`, or `username` with the doc_type email")
        return self

    def evaluate(self, context: CheckContext) -> str:
        if absent := self._find_absent_keywords(context):
            raise CheckFailedError(f"{self._subject} lacks {quote_values(absent)}.")
        return f"{self._subject} holds {quote_values(self.keywords)}."

    def list_target_paths(self) -> list[str]:
        return [self.file] if self.file and self.doc_type != "email" else []

    def list_input_files(self, context: CheckContext) -> list[Path]:
        return super().list_input_files(context) or _list_messages(context, self.username or "")

    @property
    def _subject(self) -> str:
        return self.list_target_paths()[0] if self.list_target_paths() else f"The mail of {self.username}"

    def _find_absent_keywords(self, context: CheckContext) -> list[str]:
        kind = get_doc_type(self, self.file or "")
        target_paths = self.list_target_paths()
        text = (
            extract_text(context, target_paths[0], kind)
            if target_paths
            else _read_mailbox(context, self.username or "")
        )
        if context.published:
            return find_absent_as_published(text.content, self.keywords)
        return KeywordMatcher(text, kind, self.locale).find_absent_keywords(self.keywords, context.unread_parts)


class NotContainRule(ContainRule):
    """A file contains none of the keywords. The published evaluator fails only if it contains all of them."""

    conclusive_status: ClassVar[ConclusiveStatus] = "fail"

    def evaluate(self, context: CheckContext) -> str:
        absent = self._find_absent_keywords(context)
        present = [keyword for keyword in self.keywords if keyword not in absent]
        if not absent if context.published else present:
            raise CheckFailedError(f"{self._subject} holds {quote_values(present)}.")
        return f"{self._subject} lacks {quote_values(absent)}."


class ExactMatchRule(CheckRule):
    """`result_file` has the same text, or the same cell values, as `expected_file`."""

    reads_values: ClassVar[bool] = True
    reads_page_text: ClassVar[bool] = True
    result_file: ConfinedPath
    expected_file: ConfinedPath

    def evaluate(self, context: CheckContext) -> str:
        kind = get_doc_type(self, self.result_file)
        differences = (
            self._diff_cells(context) if FAMILY_BY_SUFFIX.get(kind) == "xlsx" else self._diff_lines(context, kind)
        )
        for location, actual, expected in differences:
            raise CheckFailedError(
                f"{self.result_file} has {quote_values([actual])} at {location}, "
                f"where {quote_values([expected])} is expected."
            )
        return f"{self.result_file} matches {self.expected_file}."

    def list_target_paths(self) -> list[str]:
        return [self.result_file]

    def list_source_paths(self) -> list[str]:
        return [self.expected_file]

    def _diff_lines(self, context: CheckContext, kind: str) -> Iterator[tuple[str, object, object]]:
        expected = _extract_lines(context, self.expected_file, kind, is_source=True)
        actual = _extract_lines(context, self.result_file, kind)
        expected_path, result_path = self.list_input_files(context)
        if context.unread_parts and expected_path.read_bytes() == result_path.read_bytes():
            context.unread_parts.clear()  # Identical files display the same, even if they are scans.
        pairs = zip_longest(actual, expected, fillvalue="(the end)")
        return ((f"line {number}", *pair) for number, pair in enumerate(pairs, 1) if pair[0] != pair[1])

    def _diff_cells(self, context: CheckContext) -> Iterator[tuple[str, object, object]]:
        expected = context.load_full_workbook(self.expected_file, is_source=True)
        actual = context.load_full_workbook(self.result_file)
        pairs = [(actual.active_sheet, expected.active_sheet)]
        if not context.published and len(expected.sheets) > 1:
            by_name = {sheet.name: sheet for sheet in actual.sheets}
            if missing := [sheet.name for sheet in expected.sheets if sheet.rows and sheet.name not in by_name]:
                raise CheckFailedError(f"{self.result_file} lacks the sheet {quote_values(missing)}.")
            pairs = [(by_name[sheet.name], sheet) for sheet in expected.sheets if sheet.name in by_name]
        for actual_sheet, expected_sheet in pairs:
            addresses = {cell[:2] for sheet in (actual_sheet, expected_sheet) for cell in sheet.iter_cells()}
            for row, column in sorted(addresses):
                values = actual_sheet.get_value(row, column), expected_sheet.get_value(row, column)
                texts = [
                    "" if value is None else unicodedata.normalize("NFC", format_cell_value(value)) for value in values
                ]
                # A text also matches a number that is displayed as that text. Two numbers must be equal.
                is_displayed_alike = any(
                    value is not None and value == sheet.displayed.get((row, column))
                    for value, sheet in zip(values, (expected_sheet, actual_sheet), strict=True)
                )
                if values[0] != values[1] and (context.published or not (texts[0] == texts[1] or is_displayed_alike)):
                    yield f"{actual_sheet.name}!{format_address(row, column)}", texts[0], texts[1]


class DiffRule(CheckRule):
    """Base class of the rules that diff `input_file` and `output_file`."""

    input_file: ConfinedPath
    output_file: ConfinedPath

    def list_target_paths(self) -> list[str]:
        return [self.output_file]

    def list_source_paths(self) -> list[str]:
        return [self.input_file]


class DiffContainsRule(DiffRule):
    """The changed lines contain every keyword, case-sensitively. A keyword may include the line's `+` or `-`."""

    reads_values: ClassVar[bool] = True
    reads_page_text: ClassVar[bool] = True
    keywords: list[Keyword]
    locale: NumberLocale | None = None

    def evaluate(self, context: CheckContext) -> str:
        kind = get_doc_type(self, self.output_file)
        if context.published and not (
            context.resolve_path(self.input_file, True).exists() and context.resolve_path(self.output_file).exists()
        ):
            raise UnreadableFileError("A file is missing, which the published evaluator takes for an error.")
        before = _extract_lines(context, self.input_file, kind, is_source=True)
        after = _extract_lines(context, self.output_file, kind)
        if before == after:
            raise CheckFailedError(f"{self.output_file} is unchanged.")
        if absent := self._find_absent_keywords(context, before, after, kind):
            raise CheckFailedError(f"The changes lack {quote_values(absent)}.")
        return f"The changes hold {quote_values(self.keywords)}."

    def _find_absent_keywords(self, context: CheckContext, before: list[str], after: list[str], kind: str) -> list[str]:
        if context.published:
            diff = "\n".join(difflib.unified_diff(before, after, n=0))
            return [keyword for keyword in self.keywords if keyword not in diff]
        changes, absent = _list_changed_lines(before, after), []
        for keyword in self.keywords:
            # Only a keyword with a prefix is sought in prefixed lines, where `-` would be read as a minus sign.
            is_prefixed = keyword.startswith(("+", "-"))
            text = "\n".join(line[1:] for line in changes) + ("\n" + "\n".join(changes) if is_prefixed else "")
            matcher = KeywordMatcher(ExtractedText(text, text), kind, self.locale, ignore_case=False)
            absent += matcher.find_absent_keywords([keyword], context.unread_parts)
        return absent


class NoUnexpectedDiffRule(DiffRule):
    """Each added or removed line matches one of the patterns."""

    reads_values: ClassVar[bool] = True
    allowed_patterns: list[Annotated[str, AfterValidator(_validate_regex)]] = Field(default_factory=list)

    def evaluate(self, context: CheckContext) -> str:
        changes = _list_changed_lines(
            self._read_lines(context, self.input_file, True), self._read_lines(context, self.output_file, False)
        )
        if context.published:  # The published evaluator treats these lines as diff headers.
            changes = [line for line in changes if not line.startswith(("+++", "---"))]
        disallowed = [
            line for line in changes if not any(re.search(pattern, line[1:]) for pattern in self.allowed_patterns)
        ]
        if disallowed:
            raise CheckFailedError(f"Changes that are not allowed: {quote_values(disallowed)}.")
        return f"All {len(changes):,} changed lines are allowed."

    def _read_lines(self, context: CheckContext, path: str, is_source: bool) -> list[str]:
        kind = get_doc_type(self, path)
        if context.published or FAMILY_BY_SUFFIX.get(kind) not in ("docx", "pptx", "xlsx", "pdf", "data"):
            kind = "txt"
        text = extract_text(context, path, kind, is_source).labelled
        return (text if context.published else text.rstrip("\n")).splitlines()


def _list_changed_lines(before: list[str], after: list[str]) -> list[str]:
    return [line for line in islice(difflib.unified_diff(before, after, n=0), 2, None) if not line.startswith("@@")]


def _extract_lines(context: CheckContext, path: str, kind: str, is_source: bool = False) -> list[str]:
    extracted = extract_text(context, path, kind, is_source)
    text = extracted.labelled if context.published else unicodedata.normalize("NFC", extracted.labelled.rstrip("\n"))
    return [*text.split("\n"), *extracted.displayed_lines]


def _list_messages(context: CheckContext, username: str) -> list[Path]:
    root = context.resolve_path("emails")
    names = sorted(entry.name for entry in root.iterdir()) if root.is_dir() else []
    similar = [name for name in names if username.lower() in name.lower()]
    mailbox_name = next((name for name in (username, username.lower(), *similar) if name in names), None)
    directory = context.resolve_path(f"emails/{mailbox_name}") if mailbox_name else None
    files = list_files(directory) if directory and directory.is_dir() else {}
    return [path for name, path in files.items() if name.endswith(".eml") and "/" not in name]


def _read_mailbox(context: CheckContext, username: str) -> ExtractedText:
    messages = _list_messages(context, username)
    text = "\n".join(
        extract_published_text(path, "txt") if context.published else extract_email_text(path) for path in messages
    )
    return ExtractedText(text, text)
