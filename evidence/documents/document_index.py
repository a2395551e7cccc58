"""Stores a document as one evidence item per chunk. A model receives a preview, and requests more with `Lookup`.

Text that is sent to a model calls a chunk a "part".
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import groupby
from typing import Literal

from refuto.evidence.documents.evidence_facts import ChunkDefectFacts, ChunkFacts, ContentsFacts
from refuto.evidence.documents.parsed_document import (
    CHUNK_CHARS,
    DocumentChunk,
    DocumentDefect,
    ParsedDocument,
    split_into_chunks,
    truncate_to_line,
)
from refuto.schema.base_models import InputModel
from refuto.schema.evidence import ClaimKind, Evidence, EvidenceStore
from refuto.utilities.sampling import sample_evenly
from refuto.utilities.text_formatting import format_count
from refuto.utilities.text_normalization import normalize_typography

_MAX_SEARCH_HITS = 40
_MAX_INCLUDED_HITS = 3
_MAX_LISTED_CHUNKS = 60


@dataclass(frozen=True)
class ContentBudget:
    """Limits on the document content in one message."""

    max_characters: int = 80_000
    max_images: int = 16
    max_audio_clips: int = 4


LOOKUP_BUDGET = ContentBudget(60_000, 8, 2)
"""The budget for the result of one `Lookup`."""


class Lookup(InputModel):
    """A request for more of a file."""

    file: str
    """The id of the file's contents evidence, which starts with `contents-`."""
    action: Literal["read", "look", "search"]
    """`read` gives the text or sound of parts, `look` their pictures, and `search` every line that holds some words."""
    query: str
    """For read and look, part numbers such as `7` or `12-15, 40`. For search, the exact words or number."""


@dataclass(frozen=True)
class IndexedDocument:
    """One document's chunks in an `EvidenceStore`."""

    evidence_store: EvidenceStore
    contents: Evidence
    """The evidence with the document's summary and its list of chunks."""

    @classmethod
    def index_document(
        cls,
        evidence_store: EvidenceStore,
        name: str,
        document: ParsedDocument,
        kind: str,
        proves: Iterable[ClaimKind] = (),
    ) -> "IndexedDocument":
        """Add the chunks of `document` to `evidence_store`.

        Args:
            name: The prefix of the evidence titles. It must be unique among the run's documents.
            kind: The evidence kind of the text chunks.
        """
        proves = tuple(proves)
        chunks = list(_expand_chunks(document.chunks))
        listing = "\n".join([document.summary, *_describe_chunks([chunk for chunk, _ in chunks])])
        contents = evidence_store.add_evidence(
            "contents", name, listing, proves=proves, facts=ContentsFacts(text_kind=kind)
        )

        def add_evidence(
            kind: str,
            number: int,
            content: bytes | str,
            media_type: str,
            images: Iterable[Evidence] = (),
            defects: tuple[DocumentDefect, ...] = (),
        ) -> Evidence:
            location = chunks[number - 1][0].location
            title = f"{name}, {location}" + ("" if location.endswith(f" {number}") else f" (part {number})")
            facts = ChunkFacts(contents_id=contents.id, chunk_number=number)
            if defects:
                facts = ChunkDefectFacts(contents_id=contents.id, chunk_number=number, defects=defects)
            return evidence_store.add_evidence(
                kind, title, content, media_type=media_type, proves=proves, images=images, facts=facts
            )

        for number, (chunk, tiles) in enumerate(chunks, 1):
            images = [add_evidence("picture", number + offset, tile, "image/jpeg") for offset, tile in enumerate(tiles)]
            if chunk.audio:
                add_evidence("sound", number, chunk.audio, "audio/mpeg")
            if text := "\n".join([chunk.text, *map(str, chunk.defects)]).strip():
                add_evidence(kind, number, text, "text/plain", images, chunk.defects)
        return cls(evidence_store, contents)

    @classmethod
    def list_by_kind(cls, evidence_store: EvidenceStore, kind: str) -> list["IndexedDocument"]:
        """Return the documents whose text chunks have the evidence kind `kind`."""
        return [
            cls(evidence_store, item)
            for item in evidence_store.filter_by_kind("contents")
            if ContentsFacts.parse(item.facts).text_kind == kind
        ]

    def list_evidence(self) -> list[Evidence]:
        chunks = self.evidence_store.list_with_facts(ChunkFacts)
        return [item for item, facts in chunks if facts.contents_id == self.contents.id]

    def iter_texts(self) -> Iterator[tuple[Evidence, str]]:
        return ((item, self.evidence_store.read_text(item)) for item in self.list_evidence() if item.is_text)

    def iter_defects(self) -> Iterator[tuple[Evidence, DocumentDefect]]:
        for item, facts in self.evidence_store.list_with_facts(ChunkDefectFacts):
            if facts.contents_id == self.contents.id:
                yield from ((item, defect) for defect in facts.defects)

    def build_preview(self, budget: ContentBudget) -> list[Evidence]:
        """Return `contents`, the text, images and audio that fit `budget`, and a note that lists the omitted chunks.

        The first and last text chunks have priority, and images are sampled evenly.
        """
        items = self.list_evidence()
        texts, images, audio_clips = _group_by_medium(items)
        selected = [
            *self._take_within_budget(_sort_by_priority(texts), budget.max_characters),
            *audio_clips[: budget.max_audio_clips],
        ]
        selected += sample_evenly(images, budget.max_images)
        return [self.contents, *self._append_omission_note(items, selected)]

    def run_lookup(self, lookup: Lookup) -> list[Evidence]:
        """Return the evidence that `lookup` requests, within `LOOKUP_BUDGET`, or a note if no chunk matches."""
        if lookup.action == "search":
            return self._search_text(lookup.query)
        ranges = [
            (int(first), int(last or first))
            for first, last in re.findall(r"(\d{1,9})(?:\s*[-–]\s*(\d{1,9}))?", lookup.query)
        ]
        requested = [
            item
            for item in self.list_evidence()
            if item.is_image == (lookup.action == "look")
            and any(first <= _get_chunk_number(item) <= last for first, last in ranges)
        ]
        if not requested:
            query = truncate_to_line(lookup.query, 80)
            return [self._add_note(f"There is nothing to {lookup.action} at the parts {query!r}.")]
        texts, images, audio_clips = _group_by_medium(requested)
        selected = [
            *self._take_within_budget(texts, LOOKUP_BUDGET.max_characters),
            *images[: LOOKUP_BUDGET.max_images],
            *audio_clips[: LOOKUP_BUDGET.max_audio_clips],
        ]
        return self._append_omission_note(requested, selected)

    def _take_within_budget(self, texts: Sequence[Evidence], remaining_characters: int) -> Iterator[Evidence]:
        for item in texts:
            remaining_characters -= len(self.evidence_store.read_text(item))
            if remaining_characters < 0:
                return
            yield item

    def _append_omission_note(self, candidates: Sequence[Evidence], selected: Sequence[Evidence]) -> list[Evidence]:
        selected_ids = {item.id for item in selected}
        omitted = _group_by_medium([item for item in candidates if item.id not in selected_ids])
        lines = [
            f"Not shown: the {medium} of parts {_format_ranges(map(_get_chunk_number, items))}."
            for medium, items in zip(("text", "pictures", "sound"), omitted, strict=True)
            if items
        ]
        notes = [self._add_note("\n".join(lines))] if lines else []
        return [item for item in candidates if item.id in selected_ids] + notes

    def _search_text(self, query: str) -> list[Evidence]:
        normalized_query = _normalize_text(query)
        hits: dict[str, list[str]] = defaultdict(list)
        for item, text in self.iter_texts():
            if normalized_query and normalized_query in _normalize_text(text):
                lines = [line for line in text.split("\n") if normalized_query in _normalize_text(line)]
                hits[item.id] = [f"{item.title}: {truncate_to_line(line, 400)}" for line in lines or ["(across lines)"]]
        lines = [line for result in hits.values() for line in result]
        hit_counts = f"{format_count(len(lines), 'line')} in {format_count(len(hits), 'part')}"
        summary = f"{hit_counts} hold {truncate_to_line(query)!r}."
        if len(lines) > _MAX_SEARCH_HITS:
            chunk_numbers = (_get_chunk_number(self.evidence_store[evidence_id]) for evidence_id in hits)
            summary += f" These are the first {_MAX_SEARCH_HITS}. The parts: {_format_ranges(chunk_numbers)}."
        result = self.evidence_store.add_evidence(
            "search", self.contents.title, "\n".join([summary, *lines[:_MAX_SEARCH_HITS]])
        )
        return [result, *(self.evidence_store[evidence_id] for evidence_id in list(hits)[:_MAX_INCLUDED_HITS])]

    def _add_note(self, text: str) -> Evidence:
        return self.evidence_store.add_evidence("note", f"{self.contents.title} ({self.contents.id})", text)


def build_previews(documents: Sequence[IndexedDocument], budget: ContentBudget) -> list[Evidence]:
    """Return previews of `documents` within one shared `budget`. Small documents' unused shares go to larger ones."""
    sizes = [_measure_content(document.evidence_store, document.list_evidence()) for document in documents]
    allocations = [
        _allocate_budget([size[medium] for size in sizes], total) for medium, total in enumerate(astuple(budget))
    ]
    return [
        item
        for document, *allocation in zip(documents, *allocations, strict=True)
        for item in document.build_preview(ContentBudget(*allocation))
    ]


def run_lookups(evidence_store: EvidenceStore, *lookups: Lookup) -> list[Evidence]:
    """Run the `lookups` of one model reply. Once the results reach twice `LOOKUP_BUDGET`, skip the rest with a note."""
    results: list[Evidence] = []
    for completed_count, lookup in enumerate(lookups):
        sizes = _measure_content(evidence_store, results)
        if any(size >= 2 * limit for size, limit in zip(sizes, astuple(LOOKUP_BUDGET), strict=True)):
            note = f"Only your first {completed_count} requests were met."
            return [*results, evidence_store.add_evidence("note", "Too much at once", note)]
        # A model may identify the document by the id of any of its chunks.
        item = next((item for item in evidence_store if item.id == lookup.file.strip()), None)
        contents_id = item and _get_contents_id(item)
        if contents_id:
            results += IndexedDocument(evidence_store, evidence_store[contents_id]).run_lookup(lookup)
        else:
            note = f"{truncate_to_line(lookup.file, 80)!r} is not a file's id."
            results.append(evidence_store.add_evidence("note", "No such file", note))
    return results


def _measure_content(evidence_store: EvidenceStore, items: Sequence[Evidence]) -> tuple[int, int, int]:
    texts, images, audio_clips = _group_by_medium(items)
    return sum(len(evidence_store.read_text(item)) for item in texts), len(images), len(audio_clips)


def _allocate_budget(sizes: Sequence[int], remaining: int) -> list[int]:
    allocations = [0] * len(sizes)
    for allocated_count, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        allocations[index] = min(sizes[index], math.ceil(remaining / (len(sizes) - allocated_count)))
        remaining -= allocations[index]
    return allocations


def _expand_chunks(chunks: Iterable[DocumentChunk]) -> Iterator[tuple[DocumentChunk, tuple[bytes, ...]]]:
    """Yield each chunk with its tiles. Extra tiles and overlong text get their own chunks, so `Lookup` can get them."""
    for chunk in chunks:
        first, *rest = split_into_chunks(chunk.text) if len(chunk.text.strip()) > 3 * CHUNK_CHARS else [chunk]
        yield replace(chunk, text=first.text), chunk.images
        for tile_number in range(2, len(chunk.images) + 1):
            yield DocumentChunk(f"{chunk.location}, tile {tile_number}"), ()
        for number, continuation in enumerate(rest, 1):
            yield DocumentChunk(f"{chunk.location}, continued {number}", continuation.text), ()


def _sort_by_priority(texts: Sequence[Evidence]) -> list[Evidence]:
    """Prioritize the first and last chunk of each sheet, member or page range, which contain headings and totals."""
    groups = [
        list(group) for _, group in groupby(texts, lambda item: re.sub(r"[\d:.-]+( \(part \d+\))?$", "", item.title))
    ]
    boundary_items = [*(group[0] for group in groups), *(group[-1] for group in groups)]
    return list({item.id: item for item in [*boundary_items, *texts]}.values())


def _get_chunk_number(item: Evidence) -> int:
    return ChunkFacts.parse(item.facts).chunk_number


def _get_contents_id(item: Evidence) -> str | None:
    """Return the id of the `contents` evidence of the document that `item` belongs to, or None."""
    if item.kind == "contents":
        return item.id
    facts = ChunkFacts.parse_if_present(item.facts)
    return facts.contents_id if facts else None


def _group_by_medium(items: Sequence[Evidence]) -> tuple[list[Evidence], list[Evidence], list[Evidence]]:
    texts, images = [item for item in items if item.is_text], [item for item in items if item.is_image]
    return texts, images, [item for item in items if item.kind == "sound"]


def _normalize_text(text: str) -> str:
    """Normalize `text` so that a search ignores case, typography, whitespace and thousands separators."""
    return "".join(normalize_typography(text).casefold().replace(",", "").split())


def _format_ranges(numbers: Iterable[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _describe_chunks(chunks: Sequence[DocumentChunk]) -> Iterator[str]:
    """Yield the numbered chunk list, with one line for consecutive chunks of the same type, such as pages."""
    groups = [
        list(group) for _, group in groupby(enumerate(chunks, 1), lambda pair: pair[1].location.rpartition(" ")[0])
    ]
    for (first_number, first_chunk), *rest in groups[:_MAX_LISTED_CHUNKS]:
        yield (
            f"Parts {first_number}-{rest[-1][0]}: {first_chunk.location} to {rest[-1][1].location}"
            if rest
            else f"Part {first_number}: {first_chunk.location}"
        )
    if len(groups) > _MAX_LISTED_CHUNKS:
        yield f"Parts {groups[_MAX_LISTED_CHUNKS][0][0]}-{len(chunks)} are not listed here."
