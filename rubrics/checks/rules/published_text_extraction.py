"""Reproduces the published evaluator's text extraction for each format, including its defects."""

import html
import json
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from refuto.evidence.documents.ooxml_package import open_package, parse_xml
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.slide_reader import open_deck
from refuto.evidence.documents.word_parser import open_word_document
from refuto.evidence.documents.workbook_parser import ParsedWorkbook
from refuto.rubrics.checks.rules.file_check_interface import UnsupportedFormatError

_RAW_TEXT_SUFFIXES = "txt ics md csv tsv yaml yml py js ts java xml ini cfg log"
_ZIP_TEXT_SUFFIXES = (".txt", ".md", ".json", ".csv", ".yaml", ".yml", ".py", ".js", ".java")
_MAX_MEMBER_BYTES = 1_000_000


def extract_published_text(path: Path, kind: str) -> str:
    if kind not in _READERS:
        raise UnsupportedFormatError(f"The published evaluator reads no text from {kind} files.")
    with translate_parse_errors(f"{kind} file"):
        return "\n".join(_READERS[kind](path))


def format_published_cells(workbook: ParsedWorkbook) -> str:
    """Return a `(row, column): value` line for each cell of each sheet, as the published evaluator does."""
    lines = (f"({row}, {column}): {value}" for sheet in workbook.sheets for row, column, value in sheet.iter_cells())
    return "\n".join(lines) + "\n"


def _read_raw(path: Path) -> Iterator[str]:
    yield path.read_text("utf-8", "ignore")


def _read_json(path: Path) -> Iterator[str]:
    yield json.dumps(json.loads(path.read_text("utf-8")), ensure_ascii=False, sort_keys=True, indent=2)


def _read_html(path: Path) -> Iterator[str]:
    markup = re.compile(r"<(script|style|noscript)\b[^>]*>.*?</\1\s*>|<[^>]+>", re.IGNORECASE | re.DOTALL)
    yield " ".join(html.unescape(markup.sub(" ", next(_read_raw(path)))).split())


def _read_svg(path: Path) -> Iterator[str]:
    for element in parse_xml(path.read_bytes()).iter("{*}*"):
        labels = map(element.get, ("id", "title", "aria-label", "desc"))
        yield from filter(None, [(element.text or "").strip(), *labels])


def _read_zip(path: Path) -> Iterator[str]:
    with zipfile.ZipFile(open_package(path, "zip file")) as archive:
        for member in (member for member in archive.infolist() if not member.is_dir()):
            yield member.filename
            if member.file_size <= _MAX_MEMBER_BYTES and member.filename.lower().endswith(_ZIP_TEXT_SUFFIXES):
                yield archive.read(member).decode(errors="ignore")


def _format_table_rows(table: Any) -> Iterator[str]:
    return (" | ".join(cell.text for cell in row.cells) for row in table.rows)


def _read_word(path: Path) -> Iterator[str]:
    def iter_paragraph_texts(container: Any) -> Iterator[str]:
        return filter(None, (paragraph.text for paragraph in container.paragraphs))

    document = open_word_document(path)
    yield from iter_paragraph_texts(document)
    yield from (row for table in document.tables for row in _format_table_rows(table))
    yield from (
        line
        for section in document.sections
        for margin_part in (section.header, section.footer)
        for line in iter_paragraph_texts(margin_part)
    )


def _read_deck(path: Path) -> Iterator[str]:
    for number, slide in enumerate(open_deck(path).slides, 1):
        yield f"[SLIDE {number}]"
        for shape in slide.shapes:
            if shape.has_text_frame and shape.text_frame.text:
                yield shape.text_frame.text
            if getattr(shape, "has_table", False):
                yield from _format_table_rows(shape.table)
        if slide.has_notes_slide and (notes := getattr(slide.notes_slide.notes_text_frame, "text", "")):
            yield f"[NOTES] {notes}"


def _read_pdf(path: Path) -> Iterator[str]:
    import pypdf

    return (page.extract_text() for page in pypdf.PdfReader(path).pages)


_READERS: dict[str, Callable[[Path], Iterator[str]]] = {
    **dict.fromkeys(_RAW_TEXT_SUFFIXES.split(), _read_raw),
    "json": _read_json,
    "html": _read_html,
    "htm": _read_html,
    "svg": _read_svg,
    "zip": _read_zip,
    "pdf": _read_pdf,
    "doc": _read_word,
    "docx": _read_word,
    "ppt": _read_deck,
    "pptx": _read_deck,
}
