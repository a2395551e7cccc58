"""Reads what a sheet has besides its cells: comments, charts, images, tables, text boxes, headers and footers."""

import html
import re
from collections.abc import Iterator
from typing import Any

from refuto.evidence.documents.ooxml_package import join_paragraphs, parse_xml
from refuto.evidence.documents.text_blocks import UNKNOWN_VALUE, TextBlock, iter_chart_blocks

_HEADER_ELEMENT = re.compile(rb"<(?:\w+:)?(odd|even|first)(Header|Footer)\b[^<>]*>([^<]+)")
_HEADER_CODE = re.compile(r'&(?:"[^"]*"|K[0-9A-Fa-f+-]{6}|\d+|.)')
"""A font, a colour, a size, a position, a style or a field."""


def iter_sheet_objects(reader: Any, part: str, table_references: dict[str, str], depth: int = 0) -> Iterator[TextBlock]:
    """Yield the objects of the sheet in the package member `part`, and add its tables to `table_references` by name."""
    from openpyxl.packaging.relationship import get_dependents, get_rels_path

    rels_path = get_rels_path(part)  # type: ignore[no-untyped-call]
    if rels_path not in reader.valid_files or depth > 1:
        return
    for relationship in get_dependents(reader.archive, rels_path):
        kind = relationship.Type.rpartition("/")[2]
        if relationship.target not in reader.valid_files:
            continue
        if kind in ("image", "pivotTable"):
            yield TextBlock("", f"[{kind}]")
        elif kind == "chart":
            heading, *series = iter_chart_blocks(reader.archive.read(relationship.target))
            yield heading
            yield from (TextBlock("", block.text) for block in series)
        elif kind in ("comments", "drawing", "table"):
            root = parse_xml(reader.archive.read(relationship.target))
            if kind == "table":
                name, reference = root.get("displayName", ""), root.get("ref", "A1")
                table_references[name] = reference
                yield TextBlock("", f"[table {name} at {reference}]")
            for element in root.iter("{*}comment", "{*}txBody"):
                content = join_paragraphs(element)
                yield TextBlock(content, f"[comment on {element.get('ref')}] " if element.get("ref") else "[text box] ")
            yield from iter_sheet_objects(reader, relationship.target, table_references, depth + 1)


def iter_headers_and_footers(sheet_xml: bytes, settings: Any, sheet_name: str) -> Iterator[TextBlock]:
    """Yield the page headers and footers that print. openpyxl's `settings` lose the text between two font codes."""
    is_printed = {b"odd": True, b"even": settings.differentOddEven, b"first": settings.differentFirst}
    replacements = {"&": "&", "A": sheet_name, **dict.fromkeys("LCR", "\t"), **dict.fromkeys("PNDT", UNKNOWN_VALUE)}
    for pages, kind, content in _HEADER_ELEMENT.findall(sheet_xml):
        source = html.unescape(content.decode(errors="replace"))
        text = _HEADER_CODE.sub(lambda code: replacements.get(code[0][1:], ""), source).strip()
        if text and is_printed[pages]:
            yield TextBlock(text, f"[{kind.decode().lower()}] ")
