"""Reads text formats: prose, data, code, markup and email."""

import email.message
import email.policy
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path

from refuto.evidence.documents.ooxml_package import Element, get_local_name, parse_xml
from refuto.evidence.documents.parsed_document import (
    FileLimitError,
    ParsedDocument,
    UnreadableFileError,
    split_into_chunks,
)
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.utilities.text_decoding import decode_text, normalize_newlines
from refuto.utilities.text_formatting import format_count

MAX_TEXT_BYTES = 200_000_000
_INLINE_TAG_NAMES = "a abbr b bdi cite code data del em font i ins kbd mark s small span strong sub sup time u var wbr"
_INLINE_TAGS = frozenset(_INLINE_TAG_NAMES.split())


def decode_text_file(path: Path) -> str:
    """Decode a file and normalize its line endings, or raise `UnreadableFileError` if it is binary."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise FileLimitError(f"it is larger than the limit of {MAX_TEXT_BYTES:,} bytes for text")
    if (text := decode_text(path.read_bytes())) is None:
        raise UnreadableFileError("it is not text")
    return normalize_newlines(text)


def looks_like_text(path: Path) -> bool:
    with path.open("rb") as file:
        return decode_text(file.read(4096)) is not None


def read_plain_text(path: Path) -> ParsedDocument:
    text = decode_text_file(path)
    summary = f"A text file of {format_count(len(text.splitlines()), 'line')}."
    if "\ufffd" in text:
        summary += " Some of it cannot be decoded, and shows as \ufffd."
    return ParsedDocument(summary, split_into_chunks(text))


def extract_html_text(source: str) -> str:
    """Return the text of the HTML `source`, without markup, comments, scripts and styles."""
    collector = _HtmlTextCollector()
    collector.feed(source)
    collector.close()
    return "\n".join(filter(None, (" ".join(line.split()) for line in "".join(collector.fragments).split("\0"))))


def open_svg(path: Path) -> Element:
    with translate_parse_errors("SVG"):
        root = parse_xml(path.read_bytes())
    if get_local_name(root) != "svg":
        raise UnreadableFileError("it is XML, but not SVG")
    return root


def extract_svg_text(path: Path) -> str:
    """Return the text that an SVG drawing displays, and its tooltips."""
    lines = []
    for element in open_svg(path).iter("{*}text", "{*}foreignObject", "{*}title"):
        for child in element.iterdescendants("{*}*"):
            if child.get("x") or get_local_name(child) in ("div", "p", "br"):  # It starts a new line.
                child.text = f" {child.text or ''}"
        lines.append(" ".join("".join(element.itertext()).split()))
    return "\n".join(filter(None, lines))


def extract_email_text(path: Path) -> str:
    """Return an email's headers, decoded text parts and attachment names."""
    with translate_parse_errors("e-mail"):
        message = email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
        return "\n".join([*(f"{name}: {value}" for name, value in message.items()), *_iter_mime_texts(message)])


def extract_mime_body(data: bytes) -> str:
    """Return the decoded text parts and attachment names of a MIME document, such as an MHTML page."""
    return "\n".join(_iter_mime_texts(email.message_from_bytes(data, policy=email.policy.default)))


def _iter_mime_texts(message: email.message.EmailMessage) -> Iterator[str]:
    for part in message.walk():
        if part.get_filename():
            yield f"[attachment] {part.get_filename()}"
        elif part.get_content_maintype() == "text":
            is_declared = part.get_content_charset()
            body = part.get_content() if is_declared else decode_text(bytes(part.get_payload(decode=True))) or ""
            yield extract_html_text(body) if part.get_content_subtype() == "html" else body


def read_email(path: Path) -> ParsedDocument:
    return ParsedDocument("An e-mail.", split_into_chunks(extract_email_text(path)))


class _HtmlTextCollector(HTMLParser):
    _IGNORED_TAGS = frozenset({"script", "style", "noscript", "template"})

    def __init__(self) -> None:
        super().__init__()
        self.fragments: list[str] = []
        self._ignored_depth = 0

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._handle_tag(tag, 1)

    def handle_endtag(self, tag: str) -> None:
        self._handle_tag(tag, -1)

    def handle_data(self, data: str) -> None:
        if not self._ignored_depth:
            self.fragments.append(data)

    def _handle_tag(self, tag: str, depth_change: int) -> None:
        if tag in self._IGNORED_TAGS:
            self._ignored_depth = max(self._ignored_depth + depth_change, 0)
        if tag not in _INLINE_TAGS:
            self.fragments.append("\0")
