"""Extracts the text of a file for the content rules."""

import json
import tempfile
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from refuto.errors import ContentUnavailableError
from refuto.evidence.documents import pdf_reader, slide_reader, text_reader
from refuto.evidence.documents.data_table_reader import DataFile, parse_data_file
from refuto.evidence.documents.file_formats import FAMILY_BY_SUFFIX, OOXML_SUFFIXES, get_suffix
from refuto.evidence.documents.ooxml_package import open_package
from refuto.evidence.documents.parsed_document import FileLimitError, UnreadableFileError
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.word_blocks import IMAGE_LABEL, extract_word_blocks
from refuto.evidence.documents.word_document import open_printed_document
from refuto.evidence.documents.workbook_loader import load_workbook
from refuto.evidence.documents.workbook_parser import ParsedWorkbook, format_cell_value
from refuto.rubrics.checks.rules.file_check_interface import (
    CheckContext,
    UnsupportedFormatError,
    describe_uncalculated_cell,
    describe_unsupported_format,
    quote_values,
)
from refuto.rubrics.checks.rules.published_text_extraction import extract_published_text, format_published_cells

LabelledLine = tuple[str, str]
"""A prefix that the published evaluator adds, such as `(2, 3): `, and the line's content."""

_IMAGE_HINT = "Refuto reads no text from pictures. Use a criterion, which a model judges from the rendering."


@dataclass(frozen=True)
class ExtractedText:
    """The text of a file, without and with the published evaluator's labels."""

    content: str
    labelled: str
    """`content` with labels. Used only for diffs and for keywords that contain a label, to avoid false matches."""
    unread_parts: tuple[ContentUnavailableError, ...] = ()
    """An error, with the remedy, for each part of the file whose text is missing from `content`."""
    members: tuple[tuple[str, str], ...] = ()
    """For an archive, `content` divided into (format, text) pairs."""
    displayed_lines: tuple[str, ...] = ()
    """For a workbook, a labelled line for each cell whose displayed text differs from its value."""


def extract_text(context: CheckContext, path: str, kind: str, is_source: bool = False) -> ExtractedText:
    """Return the text of `path` in the format `kind`, using the published extraction if `context.published`."""
    if context.published:
        if kind == "xlsx":
            text = format_published_cells(context.load_workbook(path, is_source))
        else:
            text = context.open_file(path, extract_published_text, kind, is_source=is_source)
        return ExtractedText(text, text)
    if FAMILY_BY_SUFFIX.get(kind) == "xlsx":
        extracted = _extract_workbook_text(context.load_workbook(path, is_source))
    elif FAMILY_BY_SUFFIX.get(kind) == "html" and (page := context.get_page_text(path, is_source)):
        message = "its script {} could not be loaded, and may write text. `refuto judge` loads from public CDNs."
        errors = (ContentUnavailableError(message.format(quote_values([url]))) for url in page.blocked_scripts)
        extracted = ExtractedText(page.text, page.text, tuple(errors))
    else:
        extracted = context.open_file(path, _read_file_text, kind, is_source=is_source)
    context.unread_parts.extend(_list_unread_parts(extracted, path))
    return extracted


def _list_unread_parts(text: ExtractedText, path: str) -> list[ContentUnavailableError]:
    """Return the errors of `text`, with `path` before each message."""
    return [type(error)(f"{path}: {error}") for error in text.unread_parts]


def _join_lines(lines: Iterable[LabelledLine], unsupported_messages: Iterable[str] = ()) -> ExtractedText:
    line_list = list(lines)
    return ExtractedText(
        "\n".join(content for _, content in line_list),
        "\n".join(label + content for label, content in line_list),
        tuple(map(UnsupportedFormatError, unsupported_messages)),
    )


def _extract_workbook_text(workbook: ParsedWorkbook) -> ExtractedText:
    """Return every cell's value. If a number format changes any, `content` lists the cells again as displayed.

    Only `content` has the text of objects, such as text boxes and page headers, so diffs compare only cells.
    """
    cells = [(sheet, *cell) for sheet in workbook.sheets for cell in sheet.iter_cells()]
    text = _join_lines((f"({row}, {column}): ", format_cell_value(value)) for _, row, column, value in cells)
    changed_lines = tuple(
        f"({row}, {column}): {displayed}"
        for sheet in workbook.sheets
        for (row, column), displayed in sorted(sheet.displayed.items())
    )
    if changed_lines:
        lines = (sheet.displayed.get((row, column)) or format_cell_value(value) for sheet, row, column, value in cells)
        text = replace(text, content="\n".join([text.content, "", *lines]), displayed_lines=changed_lines)
    if object_texts := [text for sheet in workbook.sheets for text in sheet.object_texts]:
        text = replace(text, content="\n".join([text.content, "", *object_texts]))
    messages = [
        describe_cell(sheet, min(addresses))
        for sheet in workbook.sheets
        for describe_cell, addresses in (
            (describe_uncalculated_cell, sheet.uncalculated),
            (describe_unsupported_format, sheet.unsupported_formats.keys()),
        )
        if addresses
    ]
    return replace(text, unread_parts=tuple(map(ContentUnavailableError, messages)))


def _read_file_text(path: Path, kind: str) -> ExtractedText:
    if FAMILY_BY_SUFFIX.get(kind) == "data":
        return _extract_data_text(parse_data_file(path, kind))
    with translate_parse_errors(f"{kind} file"):
        if extract_format := _EXTRACTORS.get(kind) or _EXTRACTORS.get(FAMILY_BY_SUFFIX.get(kind, "")):
            return extract_format(path)
        return _join_lines([("", _extract_plain_text(path, kind))])


def _extract_data_text(data_file: DataFile) -> ExtractedText:
    text = "\n".join(line for table in data_file.tables for line in (table.name, table.header, *table.lines))
    return ExtractedText(text, text, tuple(map(ContentUnavailableError, data_file.describe_unread_rows())))


def _extract_word_text(path: Path) -> ExtractedText:
    body, auxiliary_blocks = extract_word_blocks(open_printed_document(path))
    has_image = any(block.label.startswith(IMAGE_LABEL) for block in body)
    is_image_only = has_image and not any(block.text.strip(" |") for block in body)
    lines = (("", block.text) for block in (*body, *auxiliary_blocks) if block.text)
    return _join_lines(lines, [f"its body has only pictures. {_IMAGE_HINT}"] if is_image_only else [])


def _extract_deck_text(path: Path) -> ExtractedText:
    deck, lines, messages = slide_reader.open_deck(path), [], []
    for number, slide in enumerate(deck.slides, 1):
        blocks = [block for block in slide_reader.extract_slide_blocks(slide) if block.text]
        lines += [(f"[SLIDE {number}]", "")]
        lines += [(block.label if block.label == "[NOTES] " else "", block.text) for block in blocks]
        if slide_reader.is_image_only(slide, deck):
            messages.append(f"slide {number} has only pictures. {_IMAGE_HINT}")
    return _join_lines(lines, messages)


def _extract_pdf_text(path: Path) -> ExtractedText:
    texts, page_numbers = pdf_reader.extract_page_texts(path)
    messages = (f"page {number} is a scan, or has no readable text layer. {_IMAGE_HINT}" for number in page_numbers)
    return _join_lines((("", text) for text in texts), messages)


def _extract_zip_text(path: Path) -> ExtractedText:
    members, unread_parts = [], []
    with zipfile.ZipFile(open_package(path, "zip file")) as archive, tempfile.NamedTemporaryFile() as file:
        for member in (member for member in archive.infolist() if not member.is_dir()):
            members.append(("txt", member.filename))
            Path(file.name).write_bytes(archive.read(member))
            text = _extract_member_text(Path(file.name), kind := get_suffix(member.filename))
            is_markup = FAMILY_BY_SUFFIX.get(kind) in ("html", "svg")
            members += [("xml" if is_markup else kind, text.content)] if text.content else []
            unread_parts += _list_unread_parts(text, member.filename)
    content = "\n".join(text for _, text in members)
    return ExtractedText(content, content, tuple(unread_parts), members=tuple(members))


def _extract_member_text(path: Path, kind: str) -> ExtractedText:
    """Return the text of an archive's member. Media and corrupt files display none, and markup is read as source."""
    family = FAMILY_BY_SUFFIX.get(kind)
    try:
        if family == "archive" or (family in OOXML_SUFFIXES and kind not in OOXML_SUFFIXES):
            return _join_lines([], [f"Refuto reads no {kind} files inside an archive."])
        if family == "xlsx":
            return _extract_workbook_text(load_workbook(path))
        return _read_file_text(path, "txt" if family in ("text", "html", "svg") else kind)
    except FileLimitError:
        raise
    except (UnreadableFileError, UnsupportedFormatError):
        return _join_lines([])


def _extract_plain_text(path: Path, kind: str) -> str:
    match kind, FAMILY_BY_SUFFIX.get(kind):
        case "json", _:
            data = json.loads(text_reader.decode_text_file(path))
            return json.dumps(data, ensure_ascii=False, sort_keys=True, indent=2)
        case "ics", _:
            unfolded = text_reader.decode_text_file(path).replace("\n ", "").replace("\n\t", "")
            return unfolded.replace("\\,", ",").replace("\\;", ";")
        case _, "html":
            return text_reader.extract_html_text(text_reader.decode_text_file(path))
        case _, "svg":
            return text_reader.extract_svg_text(path)
        case _, "mail":
            return text_reader.extract_email_text(path)
        case _, family if family in ("text", "code") or (family is None and text_reader.looks_like_text(path)):
            return text_reader.decode_text_file(path)
    raise UnsupportedFormatError(f"Refuto reads no text from {kind or 'such'} files.")


_EXTRACTORS = {
    "docx": _extract_word_text,
    "pptx": _extract_deck_text,
    "pdf": _extract_pdf_text,
    "zip": _extract_zip_text,
}
