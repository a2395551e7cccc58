"""Replaces the fields in a Word part with their results.

Word prints a field's stored result. Libraries store none, so the common fields are calculated here.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from refuto.evidence.documents.counter_formats import format_counter
from refuto.evidence.documents.ooxml_package import Element, get_local_name
from refuto.evidence.documents.text_blocks import UNKNOWN_VALUE
from refuto.evidence.documents.word_parser import WORD_NS, create_text_run, find_value, is_enabled

_FIELD_TAGS = [f"{WORD_NS}{name}" for name in ("fldChar", "fldSimple", "instrText", "t")]
_UNKNOWN_FIELDS = {"NUMPAGES", "SECTIONPAGES", "PAGEREF", "DATE", "TIME"}
_PROPERTY_FIELDS = {"TITLE", "SUBJECT", "AUTHOR", "KEYWORDS", "COMMENTS"}
_FORMAT_SWITCHES = {
    "ROMAN": "upperRoman",
    "roman": "lowerRoman",
    "ALPHABETIC": "upperLetter",
    "alphabetic": "lowerLetter",
}


@dataclass
class _Field:
    start: Element
    instruction: str = ""
    result: str = ""
    is_in_result: bool = False
    instruction_texts: list[Element] = field(default_factory=list)
    """The results of fields that are nested in the instruction. They are not printed."""


def resolve_fields(root: Element, document: Any) -> None:
    """Leave only the printed result of each field below `root`."""
    from lxml import etree

    sequences: Counter[str] = Counter()
    references: list[tuple[str, Element]] = []
    for item, end in _list_fields(root):
        for text in item.instruction_texts:
            text.text = ""
        name, argument, *_ = [*item.instruction.replace('"', " ").split(), "", ""]
        result = _calculate_result(name.upper(), argument, item, sequences, document)
        if item.result or not (result or name.upper() == "REF"):
            continue
        if end is item.start:
            text = create_text_run(end, result)
        else:
            end.addprevious(text := end.makeelement(f"{WORD_NS}t"))
            text.text = result
        references += [(argument, text)] if name.upper() == "REF" else []
    bookmarks = _extract_bookmark_texts(root) if references else {}
    for bookmark_name, text in references:
        text.text = bookmarks.get(bookmark_name, "")
    etree.strip_tags(root, f"{WORD_NS}fldSimple")


def _list_fields(root: Element) -> list[tuple[_Field, Element]]:
    """Return each complete field with its last element."""
    open_fields: list[_Field] = []
    fields = []
    for element in root.iter(*_FIELD_TAGS):
        kind = element.get(f"{WORD_NS}fldCharType") or get_local_name(element)
        if kind == "fldSimple":
            result = "".join(text.text or "" for text in element.iter(f"{WORD_NS}t"))
            fields.append((_Field(element, element.get(f"{WORD_NS}instr", ""), result), element))
        elif kind == "begin":
            open_fields.append(_Field(element))
        elif not open_fields:
            continue
        elif kind == "instrText":
            open_fields[-1].instruction += element.text or ""
        elif kind == "separate":
            open_fields[-1].is_in_result = True
        elif kind == "end":
            fields.append((open_fields.pop(), element))
        else:
            for item in open_fields:
                if item.is_in_result:
                    item.result = item.result or element.text or ""
                else:
                    item.instruction_texts.append(element)
    return fields


def _calculate_result(name: str, argument: str, item: _Field, sequences: Counter[str], document: Any) -> str:
    switch = re.search(rf"\\\*\s*({'|'.join(_FORMAT_SWITCHES)})", item.instruction)
    format_name = _FORMAT_SWITCHES[switch[1]] if switch else "decimal"
    if name == "SEQ":
        restart = re.search(r"\\r\s*(\d{1,9})", item.instruction)
        sequences[argument] = int(restart[1]) if restart else sequences[argument] + ("\\c" not in item.instruction)
        return "" if "\\h" in item.instruction else format_counter(sequences[argument], format_name)
    if name == "PAGE":  # A header or footer is read once, as on the first page.
        return format_counter(1, format_name)
    if (property_name := argument.upper() if name == "DOCPROPERTY" else name) in _PROPERTY_FIELDS:
        return str(getattr(document.core_properties, property_name.lower()))
    if name == "MACROBUTTON":
        return item.instruction.partition(argument)[2].strip() if argument else ""
    if (checkbox := item.start.find(f"{WORD_NS}ffData/{WORD_NS}checkBox")) is not None:
        states = [*checkbox.findall(f"{WORD_NS}checked"), checkbox.find(f"{WORD_NS}default")]
        return "☒" if is_enabled(states[0]) else "☐"
    if (dropdown := item.start.find(f"{WORD_NS}ffData/{WORD_NS}ddList")) is not None:
        index = int(find_value(dropdown, "result") or find_value(dropdown, "default", "0"))
        entries = dropdown.findall(f"{WORD_NS}listEntry")[index : index + 1]
        return "".join(entry.get(f"{WORD_NS}val", "") for entry in entries)
    return UNKNOWN_VALUE if name in _UNKNOWN_FIELDS else ""


def _extract_bookmark_texts(root: Element) -> dict[str, str]:
    open_names: dict[str, str] = {}
    texts: dict[str, str] = defaultdict(str)
    for element in root.iter(f"{WORD_NS}bookmarkStart", f"{WORD_NS}bookmarkEnd", f"{WORD_NS}t"):
        if get_local_name(element) == "bookmarkStart":
            open_names[element.get(f"{WORD_NS}id")] = element.get(f"{WORD_NS}name")
        elif get_local_name(element) == "bookmarkEnd":
            open_names.pop(element.get(f"{WORD_NS}id"), None)
        else:
            for name in open_names.values():
                texts[name] += element.text or ""
    return texts
