"""Tests that checks read what a file displays, and stay undecided about what they cannot read."""

import io
import zipfile

import pytest
import xlsxwriter
from pptx.oxml import parse_xml
from pptx.util import Inches
from pypdf import PdfWriter
from pypdf.annotations import FreeText
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, NumberObject, RectangleObject, TextStringObject

from tests.support.document_builders import (
    add_text_box,
    make_image_bytes,
    make_pdf_bytes,
    make_pdf_text_stream,
    make_presentation,
    make_word_document,
    make_workbook,
    save_document,
    write_file,
)
from tests.support.word_xml import append_merged_part, make_document, make_field, make_paragraph, make_run

pytestmark = pytest.mark.slow

FULL_PAGE_IMAGE = "q 595 0 0 842 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI Q\n"


@pytest.fixture
def get_status(check_runner):
    async def get_check_status(check_type, **args):
        return (await check_runner(check_type, **args)).status

    return get_check_status


@pytest.fixture
def search_file(get_status):
    """Return a function that maps each keyword to True, False, or None if both text checks are unsupported."""

    async def search_keywords(path, *keywords):
        results = {("pass", "fail"): True, ("fail", "pass"): False, ("unsupported", "unsupported"): None}
        return [
            results[
                tuple([await get_status(name, file=path.name, keywords=[word]) for name in ("contain", "not_contain")])
            ]
            for word in keywords
        ]

    return search_keywords


def write_form(path, fields):
    """Write a PDF with a widget, which has no stored appearance, for each (y, field type, value, flags)."""
    writer = PdfWriter(
        io.BytesIO(make_pdf_bytes(make_pdf_text_stream("Applicant:") + make_pdf_text_stream("End", y=99)))
    )
    references = []
    for y, field_type, value, flags in fields:
        entries = {
            "/Subtype": NameObject("/Widget"),
            "/FT": NameObject(field_type),
            "/T": TextStringObject(f"field{y}"),
            "/V": TextStringObject(value),
            "/DA": TextStringObject("/Helv 12 Tf 0 g"),
            "/F": NumberObject(flags),
            "/Rect": RectangleObject((150, y - 5, 400, y + 15)),
        }
        widget = writer.add_annotation(0, DictionaryObject({NameObject(key): item for key, item in entries.items()}))
        references.append(widget.indirect_reference)
    writer.add_annotation(0, FreeText(text="Checked by hand", rect=(150, 300, 400, 330)))
    writer.root_object[NameObject("/AcroForm")] = DictionaryObject({NameObject("/Fields"): ArrayObject(references)})
    writer.write(path)
    return path


async def test_pdf_form_fields_are_text_beside_their_labels(search_file, tmp_path):
    path = write_form(
        tmp_path / "a.pdf", [(700, "/Tx", "Larkfield", 4), (600, "/Tx", "TBD", 4), (500, "/Tx", "secret", 2)]
    )
    assert await search_file(path, "Applicant: Larkfield", "TBD", "secret") == [True, True, False]


@pytest.mark.parametrize(
    ("second_page", "expected"),
    [
        (FULL_PAGE_IMAGE, None),
        (FULL_PAGE_IMAGE + make_pdf_text_stream("Scanned on floor 2", y=20), None),
        ("".join(f"{x} 700 m {x} 710 l {x + 2} 705 l f " for x in range(60, 500, 4)), None),
        (FULL_PAGE_IMAGE + make_pdf_text_stream("Recognized text", before="3 Tr"), False),
        ("72 700 m 500 700 l S", False),
    ],
    ids=["scan", "stamped scan", "outlines", "scan with OCR layer", "blank page"],
)
async def test_keyword_missing_from_pdf_is_undecided_if_a_page_is_unreadable(
    search_file, tmp_path, second_page, expected
):
    path = write_file(tmp_path / "a.pdf", make_pdf_bytes(make_pdf_text_stream("Invoice"), second_page))
    assert await search_file(path, "Invoice", "DRAFT") == [True, expected]


async def test_exact_match_of_scans_passes_only_for_identical_files(get_status, tmp_path):
    for name, level in (("a", "80"), ("b", "80"), ("c", "20")):
        write_file(tmp_path / f"{name}.pdf", make_pdf_bytes(FULL_PAGE_IMAGE.replace("80>", f"{level}>")))
    assert await get_status("exact_match", result_file="a.pdf", expected_file="b.pdf") == "pass"
    assert await get_status("exact_match", result_file="a.pdf", expected_file="c.pdf") == "unsupported"


async def test_pdf_table_cells_are_not_joined_into_one_number(search_file, tmp_path):
    row = make_pdf_text_stream("3") + make_pdf_text_stream("250 EUR", x=100)
    path = write_file(tmp_path / "a.pdf", make_pdf_bytes(row + make_pdf_text_stream("Total 2 500 EUR", y=600)))
    assert await search_file(path, 250, 3250, 2500, 500) == [True, False, True, False]


async def test_office_files_with_only_pictures_are_undecided(search_file, tmp_path):
    document, deck = make_word_document(), make_presentation("")
    document.add_picture(io.BytesIO(make_image_bytes()))
    deck.slides[0].shapes.add_picture(io.BytesIO(make_image_bytes()), 0, 0, deck.slide_width, deck.slide_height)
    assert await search_file(save_document(document, tmp_path / "a.docx"), "DRAFT") == [None]
    assert await search_file(save_document(deck, tmp_path / "a.pptx"), "DRAFT") == [None]


async def test_uncalculated_page_count_leaves_only_its_keyword_undecided(search_file, tmp_path):
    document = make_document(make_paragraph("Page ", make_field("PAGE"), " of ", make_field("NUMPAGES")))
    path = save_document(document, tmp_path / "a.docx")
    assert await search_file(path, "Page 1", "Page 1 of 3", 3, "DRAFT") == [True, None, False, False]


async def test_format_checks_read_printed_paragraphs(get_status, tmp_path):
    heading = make_paragraph(
        f"<w:ins>{make_run('Owner’s plan', '<w:b/>')}</w:ins>", properties='<w:jc w:val="center"/>'
    )
    document = make_document(
        make_paragraph("<w:del><w:r><w:delText>old</w:delText></w:r></w:del>", properties="<w:rPr><w:del/></w:rPr>"),
        f"<w:sdt><w:sdtContent>{heading}</w:sdtContent></w:sdt>",
        make_paragraph("Close the gate", properties='<w:pStyle w:val="ListNumber"/>'),
    )
    save_document(document, tmp_path / "a.docx")
    matches = [{"paragraph_number": 1, "alignment": "center"}, {"text": "1. Close", "left_indent_pt": 18}]
    assert await get_status("docx_paragraph_format", file="a.docx", matches=matches) == "pass"
    matches = [{"run_text": "Owner's", "bold": True}, {"paragraph_index": 0, "run_index": 0, "bold": True}]
    assert await get_status("docx_font_style", file="a.docx", matches=matches) == "pass"
    append_merged_part(document, "a.html", "text/html", b"<b>Merged</b>")
    save_document(document, tmp_path / "a.docx")
    assert (
        await get_status("docx_font_style", file="a.docx", matches=[{"text": "Merged", "bold": True}]) == "unsupported"
    )


async def test_slide_text_has_numbers_and_layout_text_but_no_hidden_shapes(search_file, tmp_path):
    deck = make_presentation("Plan")
    slide = deck.slides[0]
    numbering = '<buAutoNum xmlns="http://schemas.openxmlformats.org/drawingml/2006/main" type="alphaLcParenR"/>'
    for paragraph in add_text_box(slide, "Dig\nSow").text_frame.paragraphs:
        paragraph._p.get_or_add_pPr().append(parse_xml(numbering))
    add_text_box(slide, "secret").element.nvSpPr.cNvPr.set("hidden", "1")
    slide.slide_layout.element.cSld.spTree.append(add_text_box(slide, "Confidential").element)
    slide.shapes.add_picture(io.BytesIO(make_image_bytes()), 0, 0, Inches(1))
    path = save_document(deck, tmp_path / "a.pptx")
    assert await search_file(path, "b) Sow", "Confidential", "secret", "Click to edit") == [True, True, False, False]


async def test_zip_members_are_read_in_their_own_format_and_encoding(search_file, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("notes.txt", "TODO".encode("utf-16"))
        archive.writestr("sales.csv", "client,units,price\nCafé Müller,12,5\n".encode("cp1252"))
        archive.writestr("logo.png", make_image_bytes())
        archive.write(save_document(make_word_document("in Word"), tmp_path / "a.docx"), "a.docx")
        archive.write(save_document(make_workbook(["in a cell"]), tmp_path / "a.xlsx"), "a.xlsx")
    assert await search_file(path, "TODO", "Café Müller", 12, "in Word", "in a cell") == [True] * 5
    assert await search_file(path, 12.5) == [False]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("scan.pdf", make_pdf_bytes(FULL_PAGE_IMAGE))
    assert await search_file(path, 12.5) == [None]


async def test_svg_identifiers_and_styles_are_not_text(search_file, tmp_path):
    svg = '<svg xmlns="http://www.w3.org/2000/svg"><style>.total{}</style>'
    svg += '<text id="draft">Net <tspan>sales</tspan></text></svg>'
    assert await search_file(write_file(tmp_path / "a.svg", svg), "Net sales", "draft", "total") == [True, False, False]


@pytest.mark.browser
async def test_web_page_text_is_what_the_browser_displays_or_can_reveal(search_file, tmp_path):
    static_page = write_file(tmp_path / "a.html", "<style>.x{display:none}</style><p>Shown</p><p class=x>stuffed</p>")
    assert await search_file(static_page, "Shown", "stuffed") == [True, False]
    page = "<p id=p></p><button>Tab</button><p hidden>Second tab</p><script>p.append(6 * 7)</script>"
    assert await search_file(write_file(tmp_path / "b.html", page), 42, "Second tab", "append") == [True, True, False]


async def test_decomposed_accent_is_no_difference(get_status, tmp_path):
    write_file(tmp_path / "a.txt", "Cafe\u0301")
    write_file(tmp_path / "b.txt", "Café")
    assert await get_status("exact_match", result_file="a.txt", expected_file="b.txt") == "pass"


async def test_missing_final_newline_is_no_difference(get_status, tmp_path):
    write_file(tmp_path / "a.txt", "one\ntwo")
    write_file(tmp_path / "b.txt", "one\r\ntwo\r\n")
    assert await get_status("exact_match", result_file="a.txt", expected_file="b.txt") == "pass"
    assert await get_status("diff_contain_text", input_file="a.txt", output_file="b.txt", keywords=[]) == "fail"


async def test_diff_keywords_match_whole_numbers_in_added_and_removed_lines(get_status, tmp_path):
    write_file(tmp_path / "a.txt", "100\n")
    write_file(tmp_path / "b.txt", "It’s 2.500,00\n")
    files = {"input_file": "a.txt", "output_file": "b.txt"}
    assert await get_status("diff_contain_text", **files, keywords=[100, "-100", "+It's 2500"]) == "pass"
    assert await get_status("diff_contain_text", **files, keywords=[500]) == "fail"


@pytest.mark.parametrize(("name", "expected"), [("a.csv", "pass"), ("a.html", "pass"), ("a.json", "fail")])
async def test_legacy_encoding_is_valid_unless_format_requires_unicode(get_status, tmp_path, name, expected):
    write_file(tmp_path / name, '"Café Müller"'.encode("cp1252"))
    assert await get_status("file_format_valid", file=name) == expected


async def test_parenthesized_amount_in_pdf_column_is_negative(search_file, tmp_path):
    stream = make_pdf_text_stream("Net") + make_pdf_text_stream(r"\(1,204.75\)", x=300)
    stream += make_pdf_text_stream(r"North \(340\)", y=500)
    path = write_file(tmp_path / "a.pdf", make_pdf_bytes(stream))
    assert await search_file(path, -1204.75, 1204.75, 340) == [True, False, True]


async def test_workbook_text_includes_objects_headers_and_footers(search_file, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        sheet, chart = workbook.add_worksheet("Totals"), workbook.add_chart({"type": "column"})
        sheet.write("A1", 5)
        sheet.write_comment("A1", "Ask Ana")
        sheet.insert_textbox("C1", "Not\nfinal")
        sheet.set_header('&L&"Arial,Bold"DRAFT &"Arial,Regular"R&&D&R&A')
        labels = {"value": True, "custom": [{"value": "Peak"}]}
        chart.add_series({"values": "=Totals!$A$1:$A$1", "data_labels": labels})
        chart.set_title({"name": "Units sold"})
        sheet.insert_chart("C9", chart)
    keywords = ["Ask Ana", "Not final", "DRAFT R&D", "Totals", "Units sold", "Peak"]
    assert await search_file(path, *keywords, "Arial", "barChart") == [*[True] * len(keywords), False, False]


@pytest.mark.browser
@pytest.mark.parametrize(("own_script", "expected"), [("<script>render()</script>", "evaluator_error"), ("", "fail")])
async def test_text_that_a_blocked_script_may_write_is_undecided(get_status, tmp_path, own_script, expected):
    write_file(tmp_path / "a.html", f'<p>Shown</p><script src="https://cdn.test/ui.js"></script>{own_script}')
    statuses = [await get_status("contain", file="a.html", keywords=[word]) for word in ("Shown", "Total")]
    assert statuses == ["pass", expected]
