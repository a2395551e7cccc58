"""Defines the interface and input of document probes, and the helpers that they share."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from refuto.evidence.documents.chunk_kinds import classify_chunk
from refuto.evidence.documents.document_index import IndexedDocument
from refuto.schema.evidence import Evidence
from refuto.schema.verdicts import Citation, Finding

MAX_LEADS = 5
"""The limit per probe. The last lead's summary states how many were omitted."""

_SENTENCE_BREAK_PATTERN = re.compile(r"\n|(?<=[.!?;])\s+|(?<=[。！？；])")

EvidenceQuote = tuple[Evidence, str]


@dataclass(frozen=True)
class DocumentProbeInput:
    """An artifact, and the references and task text to compare it with."""

    artifact: IndexedDocument
    file_family: str | None
    """The file format family, such as "docx", "xlsx" or "text". None for a directory."""
    references: Sequence[IndexedDocument]
    task_text: str
    """The request, the conversation history and the criteria, concatenated."""


@dataclass(frozen=True)
class DocumentProbe:
    """A deterministic check that produces leads for an artifact."""

    description: str
    criterion_pattern: str
    """A regular expression that matches the text of the criteria that the leads are relevant to."""
    run: Callable[[DocumentProbeInput], list[Finding] | None]
    """Returns the leads, or None if the probe does not apply to the artifact."""


def is_prose(probe_input: DocumentProbeInput, item: Evidence) -> bool:
    """Return whether the chunk `item` is text for readers, as opposed to code, markup or Refuto's own summary."""
    return probe_input.file_family != "code" and classify_chunk(item) in ("content", "sheet_overview")


def split_sentences(text: str) -> Iterator[str]:
    return filter(None, map(str.strip, _SENTENCE_BREAK_PATTERN.split(text)))


def create_lead(kind: str, summary: str, *quotes: EvidenceQuote) -> Finding:
    citations = tuple(Citation(evidence=item.id, quote=quote) for item, quote in quotes)
    return Finding(kind=kind, summary=summary, citations=citations, binding=False)


def truncate_leads(leads: Sequence[Finding], total_count: int | None = None) -> list[Finding]:
    """Return the first `MAX_LEADS` leads, with the number omitted appended to the last summary.

    `total_count` is the number of occurrences, if `leads` is already a subset of them.
    """
    first_leads = list(leads[:MAX_LEADS])
    if omitted_count := (total_count or len(leads)) - len(first_leads):
        first_leads[-1] = first_leads[-1].model_copy(
            update={"summary": f"{first_leads[-1].summary} There are {omitted_count:,} more like it."}
        )
    return first_leads
