"""Placeholders that were left in."""

import re

from refuto.evidence.documents.parsed_document import truncate_to_line
from refuto.refuter.documents.probe_interface import (
    DocumentProbe,
    DocumentProbeInput,
    create_lead,
    is_prose,
    split_sentences,
    truncate_leads,
)
from refuto.schema.verdicts import Finding

_GENERAL_PATTERN = r"\b(?:TODO|TBD|TBC|FIXME|X{3,})\b|(?i:lorem ipsum)|待补充|待填写|待完善|此处(?:填写|插入|添加)"
_PROSE_PATTERN = (
    r"\{\{[^{}]{1,60}\}\}|\$\{\w{1,40}\}|\[[A-Z][A-Z_ ]{3,30}\](?<!\[NOTES\])(?!\()"
    r"|单击此处|[【\[]请?(?:填写|插入|输入)"
    r"|(?i:[\[<](?:insert|enter|add|your|placeholder|company|client|name|date)\b[^\]>]{0,60}[\]>](?!\()"
    r"|click to (?:add|edit)|\b(?:text|title|name|content) (?:goes )?here\b)"
)


def find_placeholders(probe_input: DocumentProbeInput) -> list[Finding]:
    leads = []
    for item, text in probe_input.artifact.iter_texts():
        pattern = re.compile(
            f"{_GENERAL_PATTERN}|{_PROSE_PATTERN}"
            if probe_input.file_family and is_prose(probe_input, item)
            else _GENERAL_PATTERN
        )
        for sentence in split_sentences(text) if pattern.search(text) else ():
            if match := pattern.search(sentence):
                summary = f"{match[0]!r} looks like a placeholder. {item.title} says “{truncate_to_line(sentence)}”"
                leads.append(create_lead("placeholder", summary, (item, sentence)))
    return truncate_leads(leads)


PROBE = DocumentProbe(
    "Leftover placeholders",
    r"placeholder|complete|finish|ready|polish|professional|draft|template|完整|完成|占位|专业|模板",
    find_placeholders,
)
