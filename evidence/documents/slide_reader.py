"""Reads the text of each slide of a deck: titles, grouped shapes, tables, charts, diagrams and notes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from refuto.evidence.documents.counter_formats import format_counter
from refuto.evidence.documents.ooxml_package import DRAWING_NS, Element, get_local_name, open_package
from refuto.evidence.documents.parsed_document import (
    DocumentChunk,
    DocumentDefect,
    ParsedDocument,
    UnreadableFileError,
    truncate_to_line,
)
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.pdf_reader import describe_page_count, read_pages
from refuto.evidence.documents.slide_style_resolver import SlideStyleResolver
from refuto.evidence.documents.text_blocks import TextBlock, get_graphic_reference, iter_graphic_blocks
from refuto.evidence.documents.word_style_resolver import summarize_formats

_COUNTER_FORMATS = {
    "alphaLc": "lowerLetter",
    "alphaUc": "upperLetter",
    "romanLc": "lowerRoman",
    "romanUc": "upperRoman",
    "circleNum": "decimalEnclosedCircle",
    "ea1": "chineseCounting",
}
"""The counter format by the prefix of an automatic numbering scheme, such as `alphaLcParenR`."""
_NUMBER_TEMPLATES = {"ParenBoth": "({}) ", "ParenR": "{}) ", "Period": "{}. "}
"""The punctuation by the suffix of an automatic numbering scheme."""
_MIN_IMAGE_COVERAGE = 0.5


def open_deck(path: Path) -> Any:
    import pptx

    with translate_parse_errors("PowerPoint deck"):
        return pptx.Presentation(open_package(path, "PowerPoint deck"))


def extract_slide_blocks(slide: Any) -> list[TextBlock]:
    """Return the text blocks of `slide`, then those of its layout and master, then its speaker notes."""
    with translate_parse_errors("PowerPoint deck"):
        blocks = list(_iter_blocks(slide.element.cSld, slide.part))
        blocks += _iter_template_blocks(slide)
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        return [*blocks, TextBlock(notes.text, "[NOTES] ")] if notes is not None and notes.text.strip() else blocks


def is_image_only(slide: Any, deck: Any) -> bool:
    """Return whether `slide` has no text of its own, and pictures that cover at least half of it."""
    if extract_shape_text(slide.element):
        return False
    if slide.element.find("{*}cSld/{*}bg//{*}blip") is not None:
        return True
    sizes = slide.element.findall(".//{*}pic/{*}spPr/{*}xfrm/{*}ext")
    image_area = sum(int(size.get("cx", 0)) * int(size.get("cy", 0)) for size in sizes)
    return image_area > 0 and image_area >= _MIN_IMAGE_COVERAGE * (deck.slide_width or 0) * (deck.slide_height or 0)


def read_deck(path: Path, pdf_path: Path | None) -> ParsedDocument:
    deck = open_deck(path)
    with translate_parse_errors("PowerPoint deck"):
        slides = list(deck.slides)
    pages = read_pages(pdf_path, "slide") if pdf_path and slides else []
    summary = f"A deck of {describe_page_count(len(slides), 'slide')} In the text, # marks a title and | a table row."
    if len(pages) != len(slides):
        pages = [DocumentChunk(f"slide {number}") for number in range(1, len(slides) + 1)]
        summary += " Its text can be read, but LibreOffice cannot draw its slides."
    with translate_parse_errors("PowerPoint deck"):
        chunks = [_add_slide_text(page, slide, deck) for page, slide in zip(pages, slides, strict=True)]
    # An invalid formatting value omits only the formatting summary.
    with suppress(UnreadableFileError), translate_parse_errors("PowerPoint deck"):
        chunks.append(DocumentChunk("formatting", "\n".join(summarize_formats(_iter_fonts(slides, deck), "run"))))
    return ParsedDocument(summary, tuple(chunks))


def extract_shape_text(element: Element) -> str:
    """Return the text of a shape or table cell, with one line per paragraph."""
    lines, counters = [], dict[int, tuple[str, int]]()
    for paragraph in element.iter(f"{DRAWING_NS}p"):
        nodes = paragraph.iter("{*}t", f"{DRAWING_NS}br")  # Equations have text elements in another namespace.
        if (line := "".join("\n" if get_local_name(node) == "br" else node.text or "" for node in nodes)).strip():
            lines.append(_advance_counter(paragraph, counters) + line)
    return "\n".join(lines)


def _advance_counter(paragraph: Element, counters: dict[int, tuple[str, int]]) -> str:
    """Return the automatic number of `paragraph`, if any. `counters` has each level's scheme and item count."""
    properties = paragraph.find(f"{DRAWING_NS}pPr")
    level = 0 if properties is None else int(properties.get("lvl", 0))
    numbering = paragraph.find(f"{DRAWING_NS}pPr/{DRAWING_NS}buAutoNum")
    scheme, start = ("", 1) if numbering is None else (numbering.get("type", ""), int(numbering.get("startAt", 1)))
    previous_key, item_count = counters.get(level, ("", 0))
    for deeper_level in [key for key in counters if key > level]:
        del counters[deeper_level]
    counters[level] = (f"{scheme} {start}", item_count + 1 if previous_key == f"{scheme} {start}" else 1)
    if numbering is None:
        return ""
    format_name = next((name for prefix, name in _COUNTER_FORMATS.items() if scheme.startswith(prefix)), "decimal")
    template = next((template for suffix, template in _NUMBER_TEMPLATES.items() if scheme.endswith(suffix)), "{} ")
    return template.format(format_counter(start + counters[level][1] - 1, format_name))


def _extract_cell_text(cell: Element) -> str:
    is_covered = {cell.get("hMerge"), cell.get("vMerge")} & {"1", "true"}
    return "" if is_covered else truncate_to_line(extract_shape_text(cell), 10**6)


def _is_hidden(shape: Element) -> bool:
    properties = shape.find("*/{*}cNvPr") if get_local_name(shape) in ("sp", "grpSp", "graphicFrame", "pic") else None
    return properties is not None and properties.get("hidden") in ("1", "true")


def _iter_template_blocks(slide: Any) -> Iterator[TextBlock]:
    """Yield the text that `slide` displays from its layout and master. Their placeholders are not displayed."""
    layout = slide.slide_layout
    for child, template in ((slide, layout), (layout, layout.slide_master)):
        if child.element.get("showMasterSp") in ("0", "false"):
            return
        shapes = [shape.element for shape in template.shapes if not shape.is_placeholder]
        yield from (TextBlock(block.text, "[layout] ") for block in _iter_blocks(shapes, template.part) if block.text)


def _add_slide_text(page: DocumentChunk, slide: Any, deck: Any) -> DocumentChunk:
    text = "\n".join(map(str, extract_slide_blocks(slide)))
    return replace(page, text=text, defects=(*page.defects, *_find_unrendered_content(slide, deck, page)))


def _iter_fonts(slides: list[Any], deck: Any) -> Iterator[tuple[dict[str, object], str]]:
    for number, slide in enumerate(slides, 1):
        styles = SlideStyleResolver(slide, deck)
        for shape in slide.element.iter("{*}sp"):
            for run in shape.iter(f"{DRAWING_NS}r"):
                yield styles.resolve_font(run, shape), f"slide {number}: {run.findtext(f'{DRAWING_NS}t')}"


def _iter_blocks(container: Element, part: Any) -> Iterator[TextBlock]:
    for child in container:
        name = get_local_name(child)
        if _is_hidden(child):
            continue
        if name == "sp" and (text := extract_shape_text(child)):
            roles = {placeholder.get("type") for placeholder in child.iter("{*}ph")}
            yield TextBlock(text, "# " if roles & {"title", "ctrTitle"} else "")
        elif name == "tr":
            cells = map(_extract_cell_text, child.findall("{*}tc"))
            yield TextBlock(" | ".join(cells), "| ")
        elif name == "pic":
            yield TextBlock("", "[picture]")
        elif get_graphic_reference(child):
            yield from iter_graphic_blocks(child, part)
        elif name != "Fallback":
            yield from _iter_blocks(child, part)


def _find_unrendered_content(slide: Any, deck: Any, page: DocumentChunk) -> Iterator[DocumentDefect]:
    """Yield the defects that the PDF rendering cannot show: hidden slides, hidden shapes and off-slide shapes."""
    if slide.element.get("show") in ("0", "false"):
        yield DocumentDefect("hidden", page.location, "Skipped in the slide show")
    rendered_text = "".join(page.text.split())
    for shape in slide.element.iter("{*}sp", "{*}grpSp", "{*}graphicFrame"):
        text = extract_shape_text(shape)
        if text and _is_hidden(shape):
            yield DocumentDefect("hidden", truncate_to_line(text), "In a hidden shape")
    for shape in slide.shapes if deck.slide_width else ():
        text = extract_shape_text(shape.element)
        if (
            not text
            or "".join(text.split()) in rendered_text
            or None in (shape.left, shape.top, shape.width, shape.height)
        ):
            continue
        is_off_slide = shape.left >= deck.slide_width or shape.top >= deck.slide_height
        if is_off_slide or shape.left + shape.width < 0 or shape.top + shape.height < 0:
            yield DocumentDefect("off_page", truncate_to_line(text), "Lies outside the slide")
