"""Rewrites a Word document to what it prints. Text checks, formatting checks and the judge all read the result."""

import tempfile
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from refuto.evidence.documents.ooxml_package import RELATIONSHIPS_NS, Element, parse_xml
from refuto.evidence.documents.parsed_document import FileLimitError
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.text_blocks import get_graphic_reference
from refuto.evidence.documents.text_reader import extract_html_text, extract_mime_body
from refuto.evidence.documents.word_fields import resolve_fields
from refuto.evidence.documents.word_numbering import ListCounters
from refuto.evidence.documents.word_parser import (
    HIDDEN_TEXT,
    LIST_MARKER,
    UNKNOWN_FORMAT,
    WORD_NS,
    create_text_run,
    extract_paragraph_text,
    find_related_part,
    is_enabled,
    open_with_merged_parts,
)
from refuto.evidence.documents.word_revisions import accept_tracked_changes, unwrap_content_controls
from refuto.evidence.documents.word_style_resolver import WordStyleResolver
from refuto.utilities.text_decoding import decode_text

_MAX_MERGE_DEPTH = 8


@dataclass(frozen=True)
class DocumentStory:
    """A flow of text outside the body."""

    kind: str
    """`header`, `footer`, `footnote`, `endnote` or `comment`."""
    root: Element
    part: Any


@dataclass
class PrintedDocument:
    """A Word document whose XML contains only printed content. It must not be saved."""

    document: Any
    """The python-docx document."""
    stories: list[DocumentStory] = field(default_factory=list)
    tracked_change_count: int = 0


def open_printed_document(path: Path, merge_depth: int = 0) -> PrintedDocument:
    """Open a document, and resolve its tracked changes, content controls, fields, numbering and merged-in parts."""
    if merge_depth > _MAX_MERGE_DEPTH:
        raise FileLimitError(f"its merged-in documents are nested more than {_MAX_MERGE_DEPTH} deep")
    printed = PrintedDocument(document := open_with_merged_parts(path))
    with translate_parse_errors("Word document"):
        styles = WordStyleResolver(document)
        _rewrite_part(document.element.body, printed, styles)
        stories = [*_iter_header_stories(document), *_iter_note_stories(document)]
        printed.stories += stories
        for story in stories:
            _rewrite_part(story.root, printed, styles)
            _merge_chunks(story.root, story.part, printed, merge_depth)
        _merge_chunks(document.element.body, document.part, printed, merge_depth)
    return printed


def _rewrite_part(root: Element, printed: PrintedDocument, styles: WordStyleResolver) -> None:
    unwrap_content_controls(root, printed.document)
    printed.tracked_change_count += accept_tracked_changes(root)
    resolve_fields(root, printed.document)
    counters, may_hide_text = ListCounters(), styles.may_hide_text(root)
    for paragraph in list(root.iter(f"{WORD_NS}p")):
        if may_hide_text:
            _remove_hidden_runs(paragraph, styles)
        is_hidden = paragraph.get(HIDDEN_TEXT) and not extract_paragraph_text(paragraph)
        if not is_hidden and (list_item := styles.find_list_item(paragraph)):
            paragraph.set(LIST_MARKER, counters.advance_counter(list_item))


def _remove_hidden_runs(paragraph: Element, styles: WordStyleResolver) -> None:
    runs = [run for run in paragraph.iter(f"{WORD_NS}r") if next(run.iterancestors(f"{WORD_NS}p")) is paragraph]
    if hidden_runs := [run for run in runs if styles.is_hidden(run, paragraph)]:
        paragraph.set(HIDDEN_TEXT, "".join(map(extract_paragraph_text, hidden_runs)))
    for run in hidden_runs:
        run.getparent().remove(run)


def _iter_header_stories(document: Any) -> Iterator[DocumentStory]:
    """Yield the headers and footers that some section displays. A section inherits those that it does not define."""
    has_even_pages = is_enabled(document.settings.element.find(f"{WORD_NS}evenAndOddHeaders"))
    current_ids: dict[tuple[str, str], str] = {}
    displayed_kinds: dict[str, str] = {}
    for section in document.element.body.iter(f"{WORD_NS}sectPr"):
        for kind in ("header", "footer"):
            for reference in section.findall(f"{WORD_NS}{kind}Reference"):
                current_ids[kind, reference.get(f"{WORD_NS}type")] = reference.get(f"{RELATIONSHIPS_NS}id")
        is_displayed = {"first": is_enabled(section.find(f"{WORD_NS}titlePg")), "even": has_even_pages}
        displayed_kinds |= {key: kind for (kind, pages), key in current_ids.items() if is_displayed.get(pages, True)}
    for relationship_id, kind in displayed_kinds.items():
        if relationship := document.part.rels.get(relationship_id):
            yield DocumentStory(kind, parse_xml(relationship.target_part.blob), relationship.target_part)


def _iter_note_stories(document: Any) -> Iterator[DocumentStory]:
    """Yield the footnotes, endnotes and comments that the body refers to."""
    for kind in ("footnote", "endnote", "comment"):
        note_ids = {item.get(f"{WORD_NS}id") for item in document.element.body.iter(f"{WORD_NS}{kind}Reference")}
        if note_ids and (part := find_related_part(document.part, f"{kind}s")):
            root = parse_xml(part.blob)
            root[:] = [note for note in root if note.get(f"{WORD_NS}id") in note_ids]
            yield DocumentStory(kind, root, part)


def _merge_chunks(root: Element, part: Any, printed: PrintedDocument, merge_depth: int) -> None:
    """Replace each `altChunk` below `root` with the content of the part that it refers to."""
    for chunk in list(root.iter(f"{WORD_NS}altChunk")):
        source = part.rels[chunk.get(f"{RELATIONSHIPS_NS}id")].target_part
        if source.blob.startswith(b"PK\x03\x04"):
            elements = _import_document(source.blob, part, printed, merge_depth)
        else:
            elements = []
            for line in filter(str.strip, _extract_chunk_text(source).splitlines()):
                elements.append(paragraph := chunk.makeelement(f"{WORD_NS}p", {UNKNOWN_FORMAT: ""}))
                create_text_run(paragraph, "".join(filter(lambda character: character >= " ", line.expandtabs(1))))
        for element in elements:
            chunk.addprevious(element)
        chunk.getparent().remove(chunk)


def _import_document(blob: bytes, part: Any, printed: PrintedDocument, merge_depth: int) -> list[Element]:
    """Return the body of a merged-in document. As in Word, a style that both documents define is the outer one's."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(blob)
        merged = open_printed_document(Path(file.name), merge_depth + 1)
    printed.stories += [story for story in merged.stories if story.kind not in ("header", "footer")]
    printed.tracked_change_count += merged.tracked_change_count
    styles, body = printed.document.styles.element, merged.document.element.body
    style_ids = {style.get(f"{WORD_NS}styleId") for style in styles}
    styles.extend(
        deepcopy(style) for style in merged.document.styles.element if style.get(f"{WORD_NS}styleId") not in style_ids
    )
    for graphic in body.iter("{*}chart", "{*}relIds"):
        if relationship := merged.document.part.rels.get(graphic.get(attribute := get_graphic_reference(graphic))):
            graphic.set(attribute, part.relate_to(relationship.target_part, relationship.reltype))
    return [element for element in body if element.tag != f"{WORD_NS}sectPr"]


def _extract_chunk_text(source: Any) -> str:
    if source.content_type in ("message/rfc822", "multipart/related"):
        return extract_mime_body(source.blob)
    text = decode_text(source.blob) or ""
    if text.startswith("{\\rtf"):
        from striprtf.striprtf import rtf_to_text

        return str(rtf_to_text(text, errors="replace"))
    return text if source.content_type == "text/plain" else extract_html_text(text)
