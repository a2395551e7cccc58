"""Classifies a document's chunks by the location in their title.

Record format 1 stores a chunk's location only in `Evidence.title`, and a rejudged run has only the stored evidence.
The kind is therefore derived from the title here, and callers branch on the kind.
"""

import re
from typing import Literal

from refuto.schema.evidence import Evidence

ChunkKind = Literal["content", "markup_source", "formatting_summary", "file_list", "sheet_overview"]

_LOCATION_PATTERNS: dict[ChunkKind, str] = {
    "markup_source": r"source lines [\d-]+",
    "formatting_summary": r"formatting(?:, continued \d+)?",
    "file_list": r"list of files [\d-]+",
    "sheet_overview": r"overview",
}


def classify_chunk(chunk: Evidence) -> ChunkKind:
    """Return what `chunk` contains: the document's own content, its markup, or text that Refuto generated about it."""
    for kind, pattern in _LOCATION_PATTERNS.items():
        if re.search(rf"{pattern} \(part \d+\)$", chunk.title):
            return kind
    return "content"
