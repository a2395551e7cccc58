"""Reads what Word, PowerPoint and Excel files have in common: the zip package, charts and the theme."""

import colorsys
import io
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from refuto.evidence.documents.parsed_document import MAX_DOCUMENT_BYTES, FileLimitError
from refuto.evidence.documents.parser_workers import translate_parse_errors

Element = Any
"""An lxml element. Untyped, because python-docx and python-pptx each override `xpath`."""

DRAWING_NS = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
RELATIONSHIPS_NS = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"
MAIN_PARTS = {"docx": "word/document.xml", "pptx": "ppt/presentation.xml", "xlsx": "xl/workbook.xml"}
_MAX_MEMBERS = 50_000
_UNSUPPORTED_COMPRESSION_METHODS = {9, 93, 95, 98}
"""Deflate64, which Windows uses for large files, and the methods of 7-Zip and WinZip: Zstandard, XZ and PPMd."""


def open_package(path: Path, format_name: str) -> io.BytesIO:
    """Return the bytes of a zip file, or raise `FileLimitError` if its unpacked size or member count is too large.

    Checking the declared sizes is sufficient, because `zipfile` reads no more than a member's declared size.
    """
    data = io.BytesIO(path.read_bytes())
    with translate_parse_errors(format_name), zipfile.ZipFile(data) as package:
        members = package.infolist()
    if len(members) > _MAX_MEMBERS or sum(member.file_size for member in members) > MAX_DOCUMENT_BYTES:
        raise FileLimitError(f"it unpacks past the limit of {MAX_DOCUMENT_BYTES:,} bytes or {_MAX_MEMBERS:,} members")
    if unsupported := {member.compress_type for member in members} & _UNSUPPORTED_COMPRESSION_METHODS:
        raise FileLimitError(f"it uses the zip compression method {min(unsupported)}, which Refuto cannot unpack")
    return data


def has_member(path: Path, name: str) -> bool:
    with translate_parse_errors("zip file"), zipfile.ZipFile(open_package(path, "zip file")) as package:
        return name in package.namelist()


def parse_xml(source: bytes) -> Element:
    from lxml import etree

    return etree.fromstring(source, etree.XMLParser(resolve_entities=False))


def get_local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def join_paragraphs(element: Element) -> str:
    """Return the text below a chart's label, a text box or a cell's comment, with a space for each line break."""
    nodes = element.iter("{*}p", "{*}br", "{*}t", "{*}v")
    return "".join(" " if get_local_name(node) in ("p", "br") else node.text or "" for node in nodes).strip()


def describe_chart(source: bytes) -> list[str]:
    """Return a line with the chart's type, titles and typed labels, then a line for each data series."""
    root = parse_xml(source)

    def join_values(series: Element, *names: str) -> str:
        def join_nodes(tag: str) -> str:
            return ", ".join(node.text or "" for name in names for node in series.findall(f"{{*}}{name}//{{*}}{tag}"))

        return join_nodes("v") or join_nodes("f")  # Cached values, or else cell references.

    kinds = [
        get_local_name(plot) for plot in root.findall(".//{*}plotArea/*") if get_local_name(plot).endswith("Chart")
    ]
    titles = map(join_paragraphs, root.iter("{*}title", "{*}dLbl", "{*}trendlineLbl"))
    lines = [f"[{', '.join(kinds) or 'chart'}] {'; '.join(filter(None, titles))}".strip()]
    for series in root.iter("{*}ser"):
        columns = [join_values(series, "tx"), join_values(series, "cat", "xVal"), join_values(series, "val", "yVal")]
        lines.append(" | ".join(columns))
    return lines


@dataclass(frozen=True)
class OfficeTheme:
    """The colours and fonts that formatting may refer to by role."""

    colors: dict[str, str] = field(default_factory=dict)
    """Six hex digits by role: dk1, lt1, accent1..."""
    fonts: dict[str, str] = field(default_factory=dict)
    """Typefaces by `major-latin`, `minor-ea` and so on."""

    @classmethod
    def from_xml(cls, source: bytes | None) -> "OfficeTheme":
        if not source:
            return cls()
        root = parse_xml(source)
        slots = root.findall(f"{DRAWING_NS}themeElements/{DRAWING_NS}clrScheme/*")
        colors = {get_local_name(slot): slot[0].get("lastClr") or slot[0].get("val", "") for slot in slots if len(slot)}
        fonts = {
            f"{role}-{script}": face.get("typeface", "")
            for role in ("major", "minor")
            for script in ("latin", "ea")
            for face in root.findall(f".//{DRAWING_NS}{role}Font/{DRAWING_NS}{script}")
        }
        return cls(colors, fonts)


def transform_luminance(color: str, scale: float, offset: float) -> str:
    """Multiply the luminance of the hex `color` by `scale` and add `offset`, as Office does to tint theme colours."""
    hue, lightness, saturation = colorsys.rgb_to_hls(*(channel / 255 for channel in bytes.fromhex(color)))
    channels = colorsys.hls_to_rgb(hue, min(max(lightness * scale + offset, 0), 1), saturation)
    return bytes(round(channel * 255) for channel in channels).hex().upper()
