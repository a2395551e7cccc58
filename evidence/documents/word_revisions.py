"""Accepts the tracked changes in a Word part, and replaces its content controls with their content."""

import re
from typing import Any

from refuto.evidence.documents.ooxml_package import Element, get_local_name, parse_xml
from refuto.evidence.documents.word_parser import WORD_NS, find_related_part

_COMPATIBILITY_NS = "{http://schemas.openxmlformats.org/markup-compatibility/2006}"
_DELETIONS = [f"{WORD_NS}{name}" for name in ("del", "moveFrom", "cellDel")]
_INSERTIONS = [f"{WORD_NS}{name}" for name in ("ins", "moveTo")]
_PROPERTY_CHANGES = [f"{WORD_NS}{name}PrChange" for name in ("r", "p", "sect", "tbl", "tr", "tc")]
_WRAPPERS = [f"{WORD_NS}{name}" for name in ("sdt", "sdtContent", "smartTag", "customXml")]
_WRAPPER_PROPERTIES = [f"{WORD_NS}{name}Pr" for name in ("sdt", "sdtEnd", "smartTag", "customXml")]
_CORE_PROPERTIES_ID = "{6C3C8BC8-F283-45AE-878A-BAB7291924A1}"
_LOCATION_PATH = re.compile(r"(?:/@?[\w.:-]+(?:\[\d+\])?)+")


def accept_tracked_changes(root: Element) -> int:
    """Accept the changes below `root`, and return their number."""
    from lxml import etree

    change_count = sum(1 for _ in root.iter(*_DELETIONS, *_INSERTIONS, *_PROPERTY_CHANGES))
    etree.strip_elements(root, *_PROPERTY_CHANGES)
    etree.strip_tags(root, *_INSERTIONS)
    joined_paragraphs = []
    for deletion in list(root.iter(*_DELETIONS)):
        parent = deletion.getparent()
        if get_local_name(parent) == "rPr" and get_local_name(parent.getparent()) == "pPr":
            joined_paragraphs.append(parent.getparent().getparent())
        removed = parent.getparent() if get_local_name(parent) in ("trPr", "tcPr") else deletion
        if removed.getparent() is not None:
            removed.getparent().remove(removed)
    for paragraph in reversed(joined_paragraphs):
        _join_with_next_paragraph(paragraph)
    return change_count


def unwrap_content_controls(root: Element, document: Any) -> None:
    """Replace content controls, smart tags and alternate content with what they display."""
    from lxml import etree

    if bindings := list(root.iter(f"{WORD_NS}dataBinding")):
        data_stores = _load_data_stores(document)
        for binding in bindings:
            _apply_data_binding(binding, data_stores)
    etree.strip_elements(root, *_WRAPPER_PROPERTIES, f"{_COMPATIBILITY_NS}Fallback")
    etree.strip_tags(root, *_WRAPPERS, f"{_COMPATIBILITY_NS}AlternateContent", f"{_COMPATIBILITY_NS}Choice")


def _join_with_next_paragraph(paragraph: Element) -> None:
    """Apply the deletion of the mark of `paragraph`. The joined paragraph has the format of the remaining mark."""
    following = next(paragraph.itersiblings(f"{WORD_NS}p", f"{WORD_NS}tbl"), None)
    content = [child for child in paragraph if child.tag != f"{WORD_NS}pPr"]
    if following is not None and following.tag == f"{WORD_NS}p":
        index = int(following.find(f"{WORD_NS}pPr") is not None)
        following[index:index] = content
    if paragraph.getparent() is not None and paragraph.find(f".//{WORD_NS}r") is None:
        paragraph.getparent().remove(paragraph)


def _load_data_stores(document: Any) -> dict[str, Element]:
    """Return the XML documents that controls can be bound to, by their upper-case item id."""
    core_properties = find_related_part(document.part.package, "core-properties")
    data_stores = {_CORE_PROPERTIES_ID: parse_xml(core_properties.blob)} if core_properties else {}
    for relationship in document.part.rels.values():
        is_data_store = relationship.reltype.endswith("/customXml") and not relationship.is_external
        if is_data_store and (properties := find_related_part(relationship.target_part, "customXmlProps")):
            for item_id in parse_xml(properties.blob).values()[:1]:
                data_stores[item_id.upper()] = parse_xml(relationship.target_part.blob)
    return data_stores


def _apply_data_binding(binding: Element, data_stores: dict[str, Element]) -> None:
    """Replace the stored text of a plain text control with its bound value, as Word does on opening the file."""
    from lxml import etree

    properties, location = binding.getparent(), binding.get(f"{WORD_NS}xpath", "")
    data_store = data_stores.get(binding.get(f"{WORD_NS}storeItemID", "").upper())
    if data_store is None or properties.find(f"{WORD_NS}text") is None or not _LOCATION_PATH.fullmatch(location):
        return
    namespaces = dict(re.findall(r"""xmlns:(\w+)=['"]([^'"]+)""", binding.get(f"{WORD_NS}prefixMappings", "")))
    try:
        value = data_store.xpath(f"string({location})", namespaces=namespaces)
    except etree.XPathError:
        return
    for index, text in enumerate(properties.getparent().iter(f"{WORD_NS}t") if value else ()):
        text.text = "" if index else value
