"""Selects the evidence for a prompt within a budget. Omitted evidence is listed by id, for the model to request."""

from collections.abc import Iterable, Sequence

from refuto.evidence.browser.evidence_facts import TraceFacts
from refuto.evidence.documents.document_index import ContentBudget, IndexedDocument, build_previews
from refuto.grading.subject import GraderRole
from refuto.schema.evidence import Evidence, EvidenceStore

INITIAL_BUDGET = ContentBudget(max_characters=300_000, max_images=16)
RESPONSE_BUDGET = ContentBudget(max_characters=160_000, max_images=16)
ATTACHMENT_BUDGET = ContentBudget(max_characters=60_000, max_images=12)


def select_initial_evidence(
    evidence_store: EvidenceStore, criterion_ids: Sequence[str], role: GraderRole
) -> list[Evidence]:
    """Return the evidence for the first message of a conversation, in order of priority."""
    all_traces = evidence_store.list_with_facts(TraceFacts)
    traces = [item for item, facts in all_traces if item.criterion in criterion_ids and not facts.is_probe]
    observations = [
        item
        for item in evidence_store.filter_by_kind("observation")
        if item.criterion in criterion_ids and role == "refuter"
    ]
    pages = evidence_store.filter_by_kind("page")
    tiles = [[evidence_store[image_id] for image_id in page.pictures] for page in pages]
    candidates = [
        *evidence_store.filter_by_kind("index", "build"),
        *(item for page, page_tiles in zip(pages, tiles, strict=True) for item in (page, *page_tiles[:1])),
        *(item for trace in traces for item in (trace, *get_look_screenshots(evidence_store, trace))),
        *observations,
        *evidence_store.filter_by_kind("diff"),
        *evidence_store.filter_by_kind("source"),
        *(item for item in evidence_store.filter_by_kind("log") if item.criterion is None),
        *(tile for page_tiles in tiles for tile in page_tiles[1:]),
    ]
    return [
        *build_previews(IndexedDocument.list_by_kind(evidence_store, "attachment"), ATTACHMENT_BUDGET),
        *_select_within_budget(evidence_store, candidates, INITIAL_BUDGET),
    ]


def select_required_evidence(
    evidence_store: EvidenceStore, initial_evidence: Sequence[Evidence], role: GraderRole
) -> list[Evidence]:
    """Return the items of `initial_evidence` that a model with a small context window must still be shown."""
    required = [item for item in initial_evidence if item.kind in ("index", "build")]
    if role == "refuter":  # It is also shown everything that the rulings and the leads cite.
        return required
    traces = [item for item in initial_evidence if TraceFacts.parse_if_present(item.facts)]
    screenshots = [image for trace in traces for image in get_look_screenshots(evidence_store, trace)]
    entry_page = [item for item in initial_evidence if item.kind == "page"][:1]
    return [*required, *entry_page, *traces, *(image for image in screenshots if image in initial_evidence)]


def select_response_evidence(evidence_store: EvidenceStore, results: Iterable[Evidence]) -> list[Evidence]:
    """Return the `results` of one reply's requests that fit in `RESPONSE_BUDGET`."""
    return _select_within_budget(evidence_store, results, RESPONSE_BUDGET)


def get_look_screenshots(evidence_store: EvidenceStore, trace: Evidence) -> list[Evidence]:
    """Return the screenshots that the `look` steps of `trace` captured."""
    return [evidence_store[image_id] for image_id in TraceFacts.parse(trace.facts).look_screenshot_ids]


def _select_within_budget(
    evidence_store: EvidenceStore, candidates: Iterable[Evidence], budget: ContentBudget
) -> list[Evidence]:
    """Return the `candidates` that fit in `budget`, followed by a note that lists any others."""
    remaining_characters, remaining_images = budget.max_characters, budget.max_images
    selected, omitted_lines = [], []
    for item in {item.id: item for item in candidates}.values():
        size = len(evidence_store.read_bytes(item)) if item.is_text else 0
        if size <= remaining_characters and item.is_image <= remaining_images:
            remaining_characters, remaining_images = remaining_characters - size, remaining_images - item.is_image
            selected.append(item)
        else:
            omitted_lines.append(f"{item.id}: {item.title}")
    if omitted_lines:
        title = "Not shown, for lack of room. Read any by its id"
        selected.append(evidence_store.add_evidence("note", title, "\n".join(omitted_lines)))
    return selected
