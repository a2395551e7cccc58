"""Extracts the paragraphs and table rows of a printed Word document, in reading order."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from refuto.evidence.documents.ooxml_package import Element, get_local_name
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.text_blocks import TextBlock, get_graphic_reference, iter_graphic_blocks
from refuto.evidence.documents.word_document import PrintedDocument
from refuto.evidence.documents.word_parser import HIDDEN_TEXT, LIST_MARKER, WORD_NS, extract_paragraph_text, find_value

IMAGE_LABEL = "[picture]"


def extract_word_blocks(printed: PrintedDocument) -> tuple[list[TextBlock], list[TextBlock]]:
    """Return the body's blocks in reading order, and the blocks of the headers, footers, notes and comments."""
    with translate_parse_errors("Word document"):
        document = printed.document
        style_names = {
            style.get(f"{WORD_NS}styleId"): find_value(style, "name").lower()
            for style in document.styles.element.iter(f"{WORD_NS}style")
        }
        auxiliary_blocks = (
            replace(block, label=f"[{story.kind}] ")
            for story in printed.stories
            for block in _WordBlockReader(story.part, style_names).iter_blocks(story.root)
            if block.text or block.hidden_text
        )
        body_blocks = _WordBlockReader(document.part, style_names).iter_blocks(document.element.body)
        return list(body_blocks), list(dict.fromkeys(auxiliary_blocks))


class _WordBlockReader:
    def __init__(self, part: Any, style_names: dict[str, str]) -> None:
        self._part, self._style_names = part, style_names

    def iter_blocks(self, container: Element) -> Iterator[TextBlock]:
        for child in container:
            if child.tag == f"{WORD_NS}p":
                if (text := extract_paragraph_text(child)).strip():
                    yield TextBlock(text, self._get_label(child), child.get(HIDDEN_TEXT, ""))
                elif child.get(HIDDEN_TEXT):
                    yield TextBlock("", "", child.get(HIDDEN_TEXT))
                yield from self._iter_embedded_blocks(child)
            elif child.tag == f"{WORD_NS}tr":
                yield self._read_row(child)
            else:
                yield from self.iter_blocks(child)

    def _read_row(self, row: Element) -> TextBlock:
        cells = [[] if _continues_merge(cell) else list(self.iter_blocks(cell)) for cell in row.findall(f"{WORD_NS}tc")]
        blocks = [block for cell in cells for block in cell]
        text = " | ".join(" ".join(block.text for block in cell if block.text) for cell in cells)
        label = f"{IMAGE_LABEL} | " if any(block.label == IMAGE_LABEL for block in blocks) else "| "
        return TextBlock(text, label, " ".join(filter(None, (block.hidden_text for block in blocks))))

    def _get_label(self, paragraph: Element) -> str:
        name = self._style_names.get(find_value(paragraph, "pPr/pStyle"), "")
        if name.startswith("heading ") and name[-1].isdigit():
            return "#" * int(name[-1]) + " "
        if name == "title":
            return "[title] "
        return "- " if paragraph.get(LIST_MARKER) == "" else ""

    def _iter_embedded_blocks(self, element: Element) -> Iterator[TextBlock]:
        for child in element:
            name = get_local_name(child)
            if name == "txbxContent":
                yield from (replace(block, label="[text box] ") for block in self.iter_blocks(child))
            elif name in ("pic", "imagedata"):
                yield TextBlock("", IMAGE_LABEL)
            elif name == "textpath" and child.get("string"):  # WordArt, which is also how a watermark is stored.
                yield TextBlock(child.get("string"), "[text box] ")
            elif get_graphic_reference(child):
                yield from iter_graphic_blocks(child, self._part)
            elif name not in ("pPr", "rPr"):
                yield from self._iter_embedded_blocks(child)


def _continues_merge(cell: Element) -> bool:
    """Return whether `cell` is covered by the merged cell above it, so that its own content is not displayed."""
    merge = cell.find(f"{WORD_NS}tcPr/{WORD_NS}vMerge")
    return merge is not None and merge.get(f"{WORD_NS}val") != "restart"
