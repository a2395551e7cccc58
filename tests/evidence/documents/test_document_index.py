import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refuto.evidence.documents.document_index import ContentBudget, IndexedDocument, Lookup, build_previews, run_lookups
from refuto.evidence.documents.parsed_document import DocumentChunk, ParsedDocument
from refuto.schema.evidence import EvidenceStore


def make_document(pages, evidence_store=None, name="a.pdf"):
    chunks = [
        DocumentChunk(f"page {number}", text, (f"picture {name} {number}".encode(),))
        for number, text in enumerate(pages, 1)
    ]
    return IndexedDocument.index_document(
        evidence_store or EvidenceStore(), name, ParsedDocument("A PDF.", tuple(chunks)), "text", ["static"]
    )


def run_lookup(document, action, query):
    return run_lookups(document.evidence_store, Lookup(file=document.contents.id, action=action, query=query))


def test_page_text_evidence_references_its_image():
    document = make_document(["one", "two"])
    text = document.evidence_store.filter_by_kind("text")[1]
    assert (text.title, text.proves) == ("a.pdf, page 2", ("static",))
    assert document.evidence_store.read_bytes(document.evidence_store[text.pictures[0]]) == b"picture a.pdf 2"


def test_preview_of_long_document_has_first_and_last_chunks_and_omission_note():
    document = make_document([f"{number:03} " + "x" * 996 for number in range(300)])
    preview = document.build_preview(ContentBudget(max_characters=5000, max_images=2))
    assert [item.facts["part"] for item in preview if item.kind == "text"] == [1, 2, 3, 4, 300]
    assert (
        document.evidence_store.read_text(preview[-1])
        == "Not shown: the text of parts 5-299.\nNot shown: the pictures of parts 2-299."
    )


def test_lookup_supports_read_look_and_search():
    document = make_document(["nothing", "Revenue was 1,250,000\nand more", "nothing"])
    assert [item.title for item in run_lookup(document, "read", "pages 2–3")] == ["a.pdf, page 2", "a.pdf, page 3"]
    assert [item.kind for item in run_lookup(document, "look", "1")] == ["picture"]
    hits, page = run_lookup(document, "search", "WAS 1250000")
    assert "a.pdf, page 2: Revenue was 1,250,000" in document.evidence_store.read_text(hits)
    assert (hits.proves, page.title) == ((), "a.pdf, page 2")


def test_lookup_of_missing_chunk_or_file_returns_note():
    document = make_document(["one"])
    assert [item.kind for item in run_lookup(document, "read", "9")] == ["note"]
    results = run_lookups(document.evidence_store, Lookup(file="x", action="read", query="1"))
    assert [item.title for item in results] == ["No such file"]


def test_run_lookups_stops_at_size_limit_with_note():
    document = make_document(["x"] * 200)
    results = run_lookups(
        document.evidence_store,
        *(Lookup(file=document.contents.id, action="look", query=str(number)) for number in range(1, 200)),
    )
    assert sum(item.is_image for item in results) == 16
    assert results[-1].title == "Too much at once"


def test_extra_tiles_and_overlong_text_are_available_to_lookups():
    page = DocumentChunk("page 1", "word " * 30_000 + "THE END", tuple(bytes([number]) for number in range(12)))
    document = IndexedDocument.index_document(EvidenceStore(), "a.pdf", ParsedDocument("A PDF.", (page,)), "text")
    assert document.evidence_store.read_bytes(run_lookup(document, "look", "12")[0]) == bytes([11])
    assert document.evidence_store.read_text(run_lookup(document, "search", "the end")[1]).endswith("THE END")


@given(st.lists(st.lists(st.integers(1, 3000), max_size=6), min_size=1, max_size=4), st.integers(0, 9000))
@pytest.mark.slow
def test_previews_fit_budget_and_include_or_list_every_chunk(page_sizes_by_file, max_characters):
    evidence_store = EvidenceStore()
    documents = [
        make_document(["x" * size for size in sizes], evidence_store, f"{number}.pdf")
        for number, sizes in enumerate(page_sizes_by_file)
    ]
    preview = build_previews(documents, ContentBudget(max_characters, max_images=3))
    texts = [evidence_store.read_text(item) for item in preview if item.kind == "text"]
    notes = "\n".join(evidence_store.read_text(item) for item in preview if item.kind == "note")
    spans = [span for line in re.findall("text of parts (.*)", notes) for span in re.findall(r"(\d+)(?:-(\d+))?", line)]
    assert sum(map(len, texts)) <= max_characters
    assert sum(item.is_image for item in preview) <= 3
    assert len(texts) + sum(int(last or first) - int(first) + 1 for first, last in spans) == sum(
        map(len, page_sizes_by_file)
    )
