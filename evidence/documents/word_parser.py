"""Opens a Word package, and reads the elements that every stage of the Word reader uses."""

from pathlib import Path
from string import ascii_letters
from typing import Any

from refuto.evidence.documents.ooxml_package import Element, get_local_name, open_package
from refuto.evidence.documents.parser_workers import translate_parse_errors

WORD_NS = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"

# Attributes in which `open_printed_document` records what it has resolved for a paragraph.
LIST_MARKER = "refuto-list-marker"
"""The printed number with its trailing space, or an empty string for a bullet."""
HIDDEN_TEXT = "refuto-hidden-text"
UNKNOWN_FORMAT = "refuto-unknown-format"
"""Present if the paragraph was merged in from another format, of which only the text is read."""

_CHARACTER_BY_TAG = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_SKIPPED_TAGS = {"pPr", "rPr", "txbxContent", "drawing", "pict"}
_SYMBOL_FONTS = {
    "Symbol": dict(zip(map(ord, ascii_letters), "αβχδεφγηιϕκλμνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ", strict=True))
    | dict(zip(b"\x2d\xa3\xac\xae\xb0\xb1\xb3\xb4\xb7\xb8\xb9\xbb", "−≤←→°±≥×•÷≠≈", strict=True)),
    "Wingdings": dict(zip(b"\x6f\xa8\xe0\xfb\xfc\xfd\xfe", "☐☐→✗✓☒☑", strict=True)),
}


def open_word_document(path: Path) -> Any:
    """Return the document exactly as python-docx opens it."""
    import docx

    with translate_parse_errors("Word document"):
        return docx.Document(open_package(path, "Word document"))


def open_with_merged_parts(path: Path) -> Any:
    """Return the document, leaving its `altChunk` parts unparsed: python-docx takes a merged-in package for XML."""
    from docx.opc.constants import RELATIONSHIP_TYPE
    from docx.opc.package import Unmarshaller
    from docx.opc.part import Part, PartFactory
    from docx.opc.pkgreader import PackageReader
    from docx.package import Package

    def create_part(name: Any, content_type: str, relationship_type: str, blob: bytes, package: Any) -> Any:
        if relationship_type == RELATIONSHIP_TYPE.A_F_CHUNK:
            return Part(name, content_type, blob, package)
        return PartFactory(name, content_type, relationship_type, blob, package)

    with translate_parse_errors("Word document"):
        package = Package()
        reader = PackageReader.from_file(open_package(path, "Word document"))  # type: ignore[no-untyped-call]
        Unmarshaller.unmarshal(reader, package, create_part)  # type: ignore[no-untyped-call]
        return package.main_document_part.document


def find_related_part(part: Any, relationship_name: str) -> Any:
    """Return the first part that `part` relates to with a type that ends in `relationship_name`, or None."""
    relationships = (item for item in part.rels.values() if not item.is_external)
    return next((item.target_part for item in relationships if item.reltype.endswith(f"/{relationship_name}")), None)


def find_value(element: Element, path: str, default: str = "") -> str:
    """Return the `val` attribute at `path`, such as `pPr/pStyle`, below `element`."""
    child = element.find("/".join(WORD_NS + name for name in path.split("/")))
    return default if child is None else str(child.get(f"{WORD_NS}val", default))


def is_enabled(flag: Element | None) -> bool:
    return flag is not None and flag.get(f"{WORD_NS}val", "1") not in ("0", "false", "off")


def create_text_run(parent: Element, text: str) -> Element:
    """Append a run with `text` to `parent`, and return its text element."""
    parent.append(run := parent.makeelement(f"{WORD_NS}r"))
    run.append(text_element := parent.makeelement(f"{WORD_NS}t"))
    text_element.text = text
    return text_element


def extract_paragraph_text(element: Element) -> str:
    """Return the text of a paragraph, with its list number, or of a run. It must be in a `PrintedDocument`."""
    fragments = [element.get(LIST_MARKER, "")]
    for child in element:
        name = get_local_name(child)
        if name == "t":
            fragments.append(child.text or "")
        elif name in ("sym", "symEx"):
            fragments.append(_get_symbol(child))
        elif name not in _SKIPPED_TAGS:
            fragments.append(_CHARACTER_BY_TAG.get(name) or extract_paragraph_text(child))
    return "".join(fragments)


def _get_symbol(symbol: Element) -> str:
    attributes = {name.rpartition("}")[2]: value for name, value in symbol.items()}
    code = int(attributes.get("char", "20"), 16)
    return _SYMBOL_FONTS.get(attributes.get("font", ""), {}).get(code & 0xFF, chr(code))
