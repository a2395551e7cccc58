"""Reads Word documents as structured text, and assigns each paragraph and table row to its rendered page."""

import bisect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from refuto.evidence.documents.parsed_document import (
    DocumentChunk,
    DocumentDefect,
    ParsedDocument,
    UnreadableFileError,
    split_into_chunks,
    truncate_to_line,
)
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.pdf_reader import describe_page_count, read_pages
from refuto.evidence.documents.text_blocks import TextBlock
from refuto.evidence.documents.word_blocks import extract_word_blocks
from refuto.evidence.documents.word_document import open_printed_document
from refuto.evidence.documents.word_parser import UNKNOWN_FORMAT, WORD_NS, extract_paragraph_text
from refuto.evidence.documents.word_style_resolver import WordStyleResolver, summarize_formats
from refuto.utilities.text_formatting import format_count

_MIN_MATCH_LETTERS = 24
"""The number of letters that is sufficient to identify a block."""
_LOOKAHEAD_PAGES = 3
"""The number of following pages that are searched for a block. With more, short blocks would match the wrong page."""


def read_word_document(path: Path, pdf_path: Path | None) -> ParsedDocument:
    printed = open_printed_document(path)
    body, auxiliary_blocks = extract_word_blocks(printed)
    if pdf_path:
        pages = read_pages(pdf_path)
        chunks = [
            _add_page_text(page, blocks) for page, blocks in zip(pages, _paginate_blocks(body, pages), strict=True)
        ]
        summary = f"A Word document of {describe_page_count(len(pages))}"
    else:
        chunks = list(split_into_chunks(_add_page_text(DocumentChunk(""), body).text))
        summary = "A Word document whose text can be read, but which LibreOffice cannot lay out."
    if auxiliary_blocks:
        chunks.append(_add_page_text(DocumentChunk("headers, footers, notes and comments"), auxiliary_blocks))
    # An invalid formatting value omits only the formatting summary.
    with suppress(UnreadableFileError), translate_parse_errors("Word document"):
        chunks.append(DocumentChunk("formatting", "\n".join(_describe_formatting(printed.document))))
    legend = "In the text, # marks a heading, - a list item and | a table row."
    if printed.tracked_change_count:
        changes = format_count(printed.tracked_change_count, "tracked change")
        summary += f" It has {changes}. The text has them accepted, and the pictures show them marked up."
    return ParsedDocument(f"{summary} {legend}", tuple(chunks))


def _describe_formatting(document: Any) -> Iterator[str]:
    """Yield page sizes, margins and paragraph formats, which a rendering with substituted fonts does not show."""
    for section in document.sections[:10]:
        names = ("page_width", "page_height", "top_margin", "bottom_margin", "left_margin", "right_margin")
        yield ", ".join(f"{name} {size.cm:.2f} cm" for name in names if (size := getattr(section, name)) is not None)
    styles = WordStyleResolver(document)
    paragraphs = [
        paragraph
        for paragraph in document.element.body.findall(f"{WORD_NS}p")
        if extract_paragraph_text(paragraph).strip() and paragraph.get(UNKNOWN_FORMAT) is None
    ]
    # A paragraph is described by its longest run.
    runs = (
        max(paragraph.iter(f"{WORD_NS}r"), key=lambda run: len(extract_paragraph_text(run)), default=paragraph)
        for paragraph in paragraphs
    )
    formats = (
        styles.resolve_paragraph_format(paragraph) | styles.resolve_font(run, paragraph)
        for paragraph, run in zip(paragraphs, runs, strict=True)
    )
    yield from summarize_formats(zip(formats, map(extract_paragraph_text, paragraphs), strict=True), "paragraph")


def _add_page_text(page: DocumentChunk, blocks: Sequence[TextBlock]) -> DocumentChunk:
    hidden_text = truncate_to_line(" ".join(block.hidden_text for block in blocks))
    defects = (
        (*page.defects, DocumentDefect("hidden", hidden_text, "Formatted as hidden")) if hidden_text else page.defects
    )
    return replace(page, text="\n".join(filter(None, map(str, blocks))), defects=defects)


def _normalize_letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _paginate_blocks(blocks: Sequence[TextBlock], pages: Sequence[DocumentChunk]) -> list[list[TextBlock]]:
    matcher = _PageTextMatcher([_normalize_letters(page.text) for page in pages])
    blocks_by_page: list[list[TextBlock]] = [[] for _ in pages]
    for block in blocks:
        letters = _normalize_letters(block.text)
        page_index, matched_count = matcher.find_block(letters)
        while (
            0 < matched_count < len(letters)
            and not block.label.endswith("| ")
            and (continuation := matcher.find_continuation(letters[matched_count:]))
        ):
            head, block = _split_block(block, matched_count)
            blocks_by_page[page_index].append(head)
            letters, (page_index, matched_count) = letters[matched_count:], continuation
        blocks_by_page[page_index].append(block)
    return blocks_by_page


class _PageTextMatcher:
    """Locates consecutive blocks in the normalized text of the rendered pages.

    The rendering adds text (headers, numbering) and splits table rows, so false matches occur. Only a complete match
    of at least `_MIN_MATCH_LETTERS` advances `_trusted_offset`, from which the search for a long block restarts.
    """

    def __init__(self, pages: Sequence[str]) -> None:
        self._text = "".join(pages)
        self._page_ends = list(accumulate(map(len, pages)))
        self._nonempty_page_ends = sorted(set(self._page_ends))
        self._trusted_offset = self._offset = self._page_index = 0

    def find_block(self, letters: str) -> tuple[int, int]:
        """Return a block's page index and its matched letter count there, or (current page, 0) if it is not found."""
        is_long, limit = len(letters) >= _MIN_MATCH_LETTERS, self._get_search_limit(_LOOKAHEAD_PAGES)
        attempts = [(letters, self._trusted_offset)] if is_long else []
        for needle, search_start in [*attempts, (letters[:_MIN_MATCH_LETTERS], self._offset)] if letters else ():
            if (start := self._text.find(needle, search_start, limit)) >= 0:
                return self._advance_to(letters, start)
        return self._page_index, 0

    def find_continuation(self, remaining_letters: str) -> tuple[int, int] | None:
        """Return the result of `find_block` for the rest of a paragraph, or None unless it is on the next page."""
        prefix = remaining_letters[:_MIN_MATCH_LETTERS]
        page_end = self._page_ends[self._page_index]
        start = self._text.find(prefix, page_end, self._get_search_limit(1))
        is_on_current_page = prefix in self._text[self._offset : page_end]
        return self._advance_to(remaining_letters, start) if start >= 0 and not is_on_current_page else None

    def _advance_to(self, letters: str, start: int) -> tuple[int, int]:
        self._page_index = bisect.bisect_right(self._page_ends, start)
        matched_count = _count_matching_prefix(letters[: self._page_ends[self._page_index] - start], self._text, start)
        self._offset = start + matched_count
        if matched_count == len(letters) >= _MIN_MATCH_LETTERS:
            self._trusted_offset = self._offset
        return self._page_index, matched_count

    def _get_search_limit(self, pages_ahead: int) -> int:
        index = bisect.bisect_left(self._nonempty_page_ends, self._page_ends[self._page_index]) + pages_ahead
        return self._nonempty_page_ends[min(index, len(self._nonempty_page_ends) - 1)]


def _count_matching_prefix(letters: str, page_text: str, offset: int) -> int:
    """Return the length of the longest prefix of `letters` that occurs in `page_text` at `offset`."""
    return bisect.bisect(range(1, len(letters) + 1), False, key=lambda n: not page_text.startswith(letters[:n], offset))


def _split_block(block: TextBlock, letter_count: int) -> tuple[TextBlock, TextBlock]:
    split_index = bisect.bisect(
        range(1, len(block.text) + 1), letter_count, key=lambda n: len(_normalize_letters(block.text[:n]))
    )
    return replace(block, text=block.text[:split_index].rstrip()), TextBlock(block.text[split_index:])
