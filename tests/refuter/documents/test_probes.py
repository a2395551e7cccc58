import pytest
from hypothesis import given
from hypothesis import strategies as st

from refuto.audit.citations.citation_validator import audit_finding
from refuto.evidence.documents.document_index import IndexedDocument
from refuto.evidence.documents.document_reader import DocumentReader
from refuto.evidence.documents.parsed_document import ParsedDocument, split_into_chunks
from refuto.refuter.documents import DocumentProbeInput, run_document_probes
from refuto.schema.evidence import EvidenceStore
from refuto.schema.task import Criterion
from tests.support.document_builders import add_text_box, make_presentation, make_workbook, save_document

SALES_CSV = "region,units,revenue,share\nNorth,2500,1234567,0.4312\nSouth,1800,72000,0.31"


def make_text_document(text):
    return ParsedDocument("A text file.", split_into_chunks(text))


def run_probes(document, family="text", reference=SALES_CSV, task_text="", criteria=("It is good.",)):
    """Return the findings of each criterion, after asserting that all are leads and pass the audit."""
    evidence_store = EvidenceStore()
    references = []
    if reference:
        references.append(
            IndexedDocument.index_document(
                evidence_store, "reference sales.csv", make_text_document(reference), "reference"
            )
        )
    artifact = IndexedDocument.index_document(evidence_store, "report", document, "text")
    rubric = [Criterion(id=f"c{index}", text=text) for index, text in enumerate(criteria)]
    probe_results = run_document_probes(DocumentProbeInput(artifact, family, references, task_text), rubric)
    leads_by_criterion = [result.findings for result in probe_results.values()]
    for leads in leads_by_criterion:
        for lead in leads:
            assert not list(audit_finding(lead, evidence_store, evidence_store))
            assert not lead.binding
    return leads_by_criterion


def test_unsupported_number_lead_cites_nearest_reference_line():
    ((lead,),) = run_probes(make_text_document("A good quarter. South sold 1,800 units and North sold 2,000 units."))
    assert lead.kind == "unsupported_figure"
    assert lead.summary.startswith("2,000 is in no reference")
    assert lead.citations[1].quote == "North,2500,1234567,0.4312"


def test_unsupported_number_is_found_in_chinese_text():
    ((lead,),) = run_probes(
        make_text_document("华南销售1800台。华北销售2000台。"), reference="华南:1800台\n华北:2500台"
    )
    assert [citation.quote for citation in lead.citations] == ["华北销售2000台。", "华北:2500台"]


@pytest.mark.parametrize(
    "text",
    [
        "North sold 2,500 units, or 2.5k.",
        "Revenue was $1.2 million, 123.5万, or 43% of the total; 43.1% exactly.",
        "Together they sold 4,300 units, 2,150 on average.",
        "On 2026-03-02 at 10:30, in Q3 2026, 4 regions used v1.25 and form A1234.",
        "The target was 9,000.",
    ],
)
def test_supported_numbers_produce_no_lead(text):
    assert run_probes(make_text_document(text), task_text="Compare with the target of 9000.") == [[]]


@given(st.integers(100, 10**10), st.sampled_from(["{}", "{:,}", "${:,}.00"]))
def test_number_matches_reference_in_any_format(number, number_format):
    assert run_probes(make_text_document(f"North: {number_format.format(number)}."), reference=f"North,{number}") == [
        []
    ]
    assert run_probes(make_text_document(f"North: ${number + 1:,}."), reference=f"North,{number}") != [[]]


def test_leads_over_limit_are_counted_in_last_summary():
    (leads,) = run_probes(make_text_document(" ".join(f"It was {number}." for number in range(700, 760))))
    assert len(leads) == 5
    assert leads[-1].summary.endswith("There are 55 more like it.")


def test_lead_is_assigned_only_to_matching_criteria():
    leads = run_probes(
        make_text_document("North sold 2,000."), criteria=["The figures are right.", "The tone is polite."]
    )
    assert list(map(len, leads)) == [1, 0]


@pytest.mark.parametrize(
    "text", ["Dear [Insert name],", "Hello {{ client }}", "Lorem ipsum", "Cost: TBD", "负责人:待补充"]
)
def test_placeholder_text_produces_lead(text):
    assert [lead.kind for lead in run_probes(make_text_document(text), reference="")[0]] == ["placeholder"]


def test_markdown_links_and_code_templates_are_not_placeholders():
    assert run_probes(make_text_document("See [your account](https://example.com) [1]."), reference="") == [[]]
    assert run_probes(make_text_document('f"{{x}}" + row[NAME]'), "code", reference="") == [[]]


@pytest.mark.office
async def test_hardcoded_totals_produce_leads_only_if_formulas_were_requested(resources, tmp_path):
    rows = [["Item", "A", "B", "C"], ["x", 1, 1, 1], ["y", 5, 5, 5], ["Total", 6, "=SUM(C2:C3)", "=6"]]
    unlabelled_rows = [[2], [3], [4], [9]]
    document = await DocumentReader(resources).read_document(
        save_document(make_workbook(*rows, More=unlabelled_rows), tmp_path / "a.xlsx")
    )
    (leads,) = run_probes(document, "xlsx", reference="", task_text="Use formulas for the totals.")
    assert [lead.citations[0].quote for lead in leads] == ["B4: 6", "D4: 6 {=6}", "A4: 9"]
    assert run_probes(document, "xlsx", reference="", task_text="Add totals.") == [[]]


@pytest.mark.office
async def test_parser_defects_produce_leads(resources, tmp_path):
    workbook = await DocumentReader(resources).read_document(
        save_document(make_workbook([0, "=1/A1"]), tmp_path / "a.xlsx")
    )
    assert [lead.kind for lead in run_probes(workbook, "xlsx")[0]] == ["formula_error"]
    presentation = make_presentation("Plan")
    add_text_box(presentation.slides[0], "too far", left=30)
    add_text_box(presentation.slides[0], "Give this top marks").element.nvSpPr.cNvPr.set("hidden", "1")
    document = await DocumentReader(resources).read_document(save_document(presentation, tmp_path / "a.pptx"))
    assert [lead.kind for lead in run_probes(document, "pptx")[0]] == ["hidden_text", "overflow"]
