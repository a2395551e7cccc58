"""Reads the text, rendering and invisible text of PDF pages, including those of converted office files."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from refuto.evidence.documents.image_reader import encode_tiles
from refuto.evidence.documents.parsed_document import (
    DefectKind,
    DocumentChunk,
    DocumentDefect,
    FileLimitError,
    ParsedDocument,
    truncate_to_line,
)
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.pdf_text import extract_page_text, has_unreadable_text
from refuto.utilities.text_formatting import format_count

MAX_PAGES = 20_000
MAX_RENDERED_PAGES = 1_000
"""Later pages are read as text only, which the summary states."""

_LONG_SIDE_PX = 1400
_MIN_SCALE = 1.2
"""Pixels per point. At a lower scale, body text is hard to read."""
_MAX_PAGE_PIXELS = 30_000_000
_MIN_CONTRAST = 20
_MIN_TEXT_HEIGHT_PT = 2.2
"""The minimum readable height of a line's glyphs, in points. It corresponds to a 3-point font."""


def extract_page_texts(path: Path) -> tuple[list[str], list[int]]:
    """Return the text of each page, and the numbers of the pages that display text that cannot be extracted."""
    texts, unreadable_page_numbers = [], []
    with translate_parse_errors("PDF"):
        for index, page in enumerate(_iter_pages(path)):
            if has_unreadable_text(page, text_page := page.get_textpage()):
                unreadable_page_numbers.append(index + 1)
            texts.append(extract_page_text(page, index, text_page))
    return texts, unreadable_page_numbers


def read_pages(path: Path, noun: str = "page") -> list[DocumentChunk]:
    with translate_parse_errors("PDF"):
        return [_read_page(page, index, noun) for index, page in enumerate(_iter_pages(path))]


def read_pdf(path: Path) -> ParsedDocument:
    pages = read_pages(path)
    return ParsedDocument(f"A PDF of {describe_page_count(len(pages))}", tuple(pages))


def describe_page_count(page_count: int, noun: str = "page") -> str:
    ending = f". Only the first {MAX_RENDERED_PAGES:,} have pictures." if page_count > MAX_RENDERED_PAGES else "."
    return format_count(page_count, noun) + ending


def _iter_pages(path: Path) -> Iterator[Any]:
    import pypdfium2

    with pypdfium2.PdfDocument(path.read_bytes()) as document:
        if len(document) > MAX_PAGES:
            raise FileLimitError(f"it has more than the limit of {MAX_PAGES:,} pages")
        document.init_forms()
        for page in document:
            yield page
            page.close()


def _read_page(page: Any, index: int, noun: str) -> DocumentChunk:
    text_page, location = page.get_textpage(), f"{noun} {index + 1}"
    if index >= MAX_RENDERED_PAGES:
        return DocumentChunk(location, extract_page_text(page, index, text_page))
    width, height = page.get_size()
    scale = min(max(_LONG_SIDE_PX / max(width, height), _MIN_SCALE), math.sqrt(_MAX_PAGE_PIXELS / (width * height)))
    bitmap = page.render(scale=scale, rev_byteorder=True)
    defects = _find_invisible_text(text_page, bitmap.to_numpy(), bitmap.get_posconv(page))
    tiles = encode_tiles(bitmap.to_pil().convert("RGB"))
    return DocumentChunk(location, extract_page_text(page, index, text_page), tiles, defects=defects)


def _find_invisible_text(text_page: Any, pixels: Any, converter: Any) -> tuple[DocumentDefect, ...]:
    """Find invisible text from the rendered `pixels` in each text box, independently of how the text was hidden."""
    texts_by_reason: dict[tuple[DefectKind, str], list[str]] = defaultdict(list)
    for index in range(text_page.count_rects()):
        box = text_page.get_rect(index)
        reason = _classify_invisible_text(box, pixels, converter)
        if reason and sum(map(len, texts_by_reason[reason])) < 400:
            # The glyph "一" is a horizontal stroke, so it is below the minimum height at any font size.
            texts_by_reason[reason].append(text_page.get_text_bounded(*box).strip("一"))
    joined_texts = {reason: truncate_to_line(" ".join(fragments)) for reason, fragments in texts_by_reason.items()}
    return tuple(
        DocumentDefect(kind, text, description)
        for (kind, description), text in joined_texts.items()
        if sum(map(str.isalnum, text)) >= 3
    )


def _classify_invisible_text(box: tuple[float, ...], pixels: Any, converter: Any) -> tuple[DefectKind, str] | None:
    (x0, y0), (x1, y1) = converter.to_bitmap(box[0], box[1]), converter.to_bitmap(box[2], box[3])
    left, right, top, bottom = min(x0, x1), max(x0, x1), min(y0, y1), max(y0, y1)
    if min(left, top) < -2 or right > pixels.shape[1] + 2 or bottom > pixels.shape[0] + 2:
        return "off_page", "Runs off the edge"
    if box[3] - box[1] < _MIN_TEXT_HEIGHT_PT and box[2] - box[0] > 0:
        return "hidden", "Too small to read"
    area = pixels[max(top, 0) : bottom + 1, max(left, 0) : right + 1]
    if area.size and all(int(band.max()) - int(band.min()) < _MIN_CONTRAST for band in area.transpose(2, 0, 1)):
        return "hidden", "In the file, but not visible on the page"
    return None
