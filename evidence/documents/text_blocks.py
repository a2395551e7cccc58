"""The units of displayed text that the Word and slide readers share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from refuto.evidence.documents.ooxml_package import (
    DRAWING_NS,
    RELATIONSHIPS_NS,
    Element,
    describe_chart,
    get_local_name,
    parse_xml,
)

UNKNOWN_VALUE = "\ufffc"
"""Stands for the result of a field that only the page layout or the current date determines."""


@dataclass(frozen=True, slots=True)
class TextBlock:
    """A paragraph or a table row."""

    text: str
    """The displayed text, which checks search."""
    label: str = ""
    """A prefix that tells the judge the block's type: `## `, `- `, `| ` or `[footer] `."""
    hidden_text: str = ""
    """Text in the block that is formatted as hidden, and so is not in `text`."""

    def __str__(self) -> str:
        return self.label + self.text.replace(UNKNOWN_VALUE, "[calculated field]")


def get_graphic_reference(element: Element) -> str | None:
    """Return the attribute with the relationship id, if `element` refers to a chart or a SmartArt diagram."""
    return {"chart": f"{RELATIONSHIPS_NS}id", "relIds": f"{RELATIONSHIPS_NS}dm"}.get(get_local_name(element))


def iter_chart_blocks(source: bytes) -> Iterator[TextBlock]:
    """Yield the titles of the chart whose XML is `source`, then each of its data series."""
    heading, *series = describe_chart(source)
    chart_type, _, titles = heading.partition("]")
    yield TextBlock(titles.strip(), f"{chart_type}] " if titles else f"{chart_type}]")
    yield from map(TextBlock, series)


def iter_graphic_blocks(element: Element, part: Any) -> Iterator[TextBlock]:
    """Yield the text of the chart or diagram that `element`, in the package part `part`, refers to."""
    relationship = part.rels.get(element.get(get_graphic_reference(element)))
    if relationship is None:
        return
    if get_local_name(element) == "chart":
        yield from iter_chart_blocks(relationship.target_part.blob)
    else:
        paragraphs = parse_xml(relationship.target_part.blob).iter(f"{DRAWING_NS}p")
        lines = ("".join(paragraph.itertext(f"{DRAWING_NS}t", with_tail=False)) for paragraph in paragraphs)
        yield TextBlock("\n".join(line for line in lines if line.strip()), "[diagram] ")
