import asyncio
import io
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import xlsxwriter
from docx.shared import Pt, RGBColor
from openpyxl.styles import Font, PatternFill
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.util import Inches

from refuto.evidence.documents.libreoffice_converter import get_converter_pool
from refuto.evidence.documents.parsed_document import UnreadableFileError
from refuto.evidence.documents.workbook_reader import parse_formatted_cells
from tests.support.document_builders import (
    add_text_box,
    make_presentation,
    make_word_document,
    make_workbook,
    replace_in_archive,
    save_document,
    write_file,
)

pytestmark = pytest.mark.office

SHEET_MEMBER = "xl/worksheets/sheet1.xml"


def join_text(parsed):
    return "\n".join(chunk.text for chunk in parsed.chunks)


def list_defects(parsed):
    return [(defect.kind, defect.words) for chunk in parsed.chunks for defect in chunk.defects]


async def test_word_blocks_keep_structure_and_rendered_page(read_document, tmp_path):
    document = make_word_document("Opening words.")
    document.add_page_break()
    document.add_heading("Budget", 2)
    document.add_paragraph("First point", style="List Bullet")
    cells = document.add_table(1, 2).rows[0].cells
    cells[0].text, cells[1].text = "Total", "九十万"
    document.sections[0].footer.paragraphs[0].text = "Internal"
    first, second, auxiliary, formatting = (await read_document(save_document(document, tmp_path / "a.docx"))).chunks
    assert (first.location, first.text) == ("page 1", "Opening words.")
    assert (second.location, second.text) == ("page 2", "## Budget\n- First point\n| Total | 九十万")
    assert Image.open(io.BytesIO(second.images[0])).height == 1400
    assert auxiliary.text == "[footer] Internal"
    assert "style_name Heading 2" in formatting.text


async def test_multi_page_paragraph_is_split_at_page_breaks(read_document, resources, tmp_path):
    words = [f"word{index}x" for index in range(1500)]
    path = save_document(make_word_document("Same line.", " ".join(words), "Same line."), tmp_path / "a.docx")
    pages = [chunk for chunk in (await read_document(path)).chunks if chunk.images]
    await (await get_converter_pool(resources)).convert_file(path, "writer", tmp_path / "a.pdf")
    assert len(pages) > 2
    assert [page.text.split() for page in pages] == [
        page.text.split() for page in (await read_document(tmp_path / "a.pdf")).chunks
    ]


async def test_similar_rows_split_across_pages_do_not_misplace_later_rows(read_document, resources, tmp_path):
    document = make_word_document()
    table = document.add_table(0, 3)
    for index in range(150):
        texts = ["North", "long wrapped words in a cell " * 2, f"K{index}K"]
        for cell, text in zip(table.add_row().cells, texts, strict=True):
            cell.text = text
    path = save_document(document, tmp_path / "a.docx")
    await (await get_converter_pool(resources)).convert_file(path, "writer", tmp_path / "a.pdf")
    docx_page_by_key, pdf_page_by_key = [
        {
            key: index
            for index, chunk in enumerate((await read_document(tmp_path / name)).chunks)
            for key in re.findall(r"K\d+K", chunk.text)
        }
        for name in ("a.docx", "a.pdf")
    ]
    misplaced_keys = [
        key for key in pdf_page_by_key if docx_page_by_key[key] not in (pdf_page_by_key[key], pdf_page_by_key[key] + 1)
    ]
    assert (len(pdf_page_by_key), misplaced_keys) == (150, [])
    # At most one row per page is split across a page break.
    assert sum(docx_page_by_key[key] != pdf_page_by_key[key] for key in pdf_page_by_key) <= max(
        pdf_page_by_key.values()
    )


async def test_invisible_word_text_is_reported_as_hidden(read_document, tmp_path):
    document = make_word_document("Plain to see.")
    document.add_paragraph().add_run("white words").font.color.rgb = RGBColor(255, 255, 255)
    document.add_paragraph().add_run("tiny words").font.size = Pt(1)
    document.add_paragraph().add_run("vanished words").font.hidden = True
    defects = list_defects(await read_document(save_document(document, tmp_path / "a.docx")))
    assert defects == [("hidden", "white words"), ("hidden", "tiny words"), ("hidden", "vanished words")]


async def test_deck_includes_groups_charts_notes_and_hidden_slides(read_document, tmp_path):
    presentation = make_presentation("One", "Two")
    first, second = presentation.slides
    add_text_box(first.shapes.add_group_shape(), "grouped")
    chart_data = CategoryChartData()
    chart_data.categories = ["North", "South"]
    chart_data.add_series("Units", [25, 18])
    first.shapes.add_chart(XL_CHART_TYPE.PIE, Inches(5), Inches(3), Inches(4), Inches(3), chart_data)
    first.notes_slide.notes_text_frame.text = "say this"
    second.element.set("show", "0")
    parsed = await read_document(save_document(presentation, tmp_path / "a.pptx"))
    assert parsed.chunks[0].text == "# One\ngrouped\n[pieChart]\nUnits | North, South | 25, 18\n[NOTES] say this"
    assert [len(chunk.images) for chunk in parsed.chunks[:2]] == [1, 1]
    assert list_defects(parsed) == [("hidden", "slide 2")]


async def test_only_text_outside_slide_is_reported_as_off_page(read_document, tmp_path):
    presentation = make_presentation("Fits", "Overflows", "Parked")
    add_text_box(presentation.slides[0], "Short and on the slide")
    add_text_box(presentation.slides[1], "\n".join(f"line {index}" for index in range(30)), top=5)
    add_text_box(presentation.slides[2], "far away", left=30)
    fits, overflows, off_slide, _ = (await read_document(save_document(presentation, tmp_path / "a.pptx"))).chunks
    assert fits.defects == ()
    assert {defect.kind for defect in overflows.defects} == {"off_page"}
    assert [(defect.kind, defect.words) for defect in off_slide.defects] == [("off_page", "far away")]


async def test_workbook_includes_formulas_calculated_values_and_images(read_document, tmp_path):
    workbook = make_workbook(
        ["Bolt", 120], ["Nut", 80], ["Total", "=SUM(B1:B2)"], Rates=[["=Sheet!B3/0", "200 {=SUM(A1)}"]]
    )
    workbook["Rates"].sheet_state = "hidden"
    parsed = await read_document(save_document(workbook, tmp_path / "a.xlsx"))
    assert "A3: Total | B3: 200 {=SUM(B1:B2)}" in parsed.chunks[1].text
    assert [cell.formula for cell in parse_formatted_cells(parsed.chunks[3].text)] == ["=Sheet!B3/0", ""]
    assert parsed.chunks[1].images
    assert list_defects(parsed) == [("hidden", "Rates"), ("formula_error", "A1: #DIV/0!")]


async def test_cell_with_font_color_equal_to_fill_is_reported_as_hidden(read_document, tmp_path):
    workbook = make_workbook(["Heading", "whisper"])
    workbook.active["A1"].font = workbook.active["B1"].font = Font(color="FFFFFF")
    workbook.active["A1"].fill = PatternFill("solid", fgColor="1F4E78")
    assert list_defects(await read_document(save_document(workbook, tmp_path / "a.xlsx"))) == [
        ("hidden", "B1: whisper")
    ]


async def test_workbook_rejected_by_openpyxl_is_read_through_libreoffice(read_document, tmp_path):
    path = save_document(make_workbook(["kept"]), tmp_path / "a.xlsx")
    path = replace_in_archive(path, "xl/styles.xml", b'family val="2"', b'family val="34"')
    assert "A1: kept" in join_text(await read_document(path))


async def test_package_with_malformed_xml_raises_unreadable_file_error(read_document, tmp_path):
    path = save_document(make_word_document("x"), tmp_path / "a.docx")
    path = replace_in_archive(path, "word/document.xml", b"<w:body>", b"<w:bo")
    with pytest.raises(UnreadableFileError):
        await read_document(path)


async def test_stale_stored_value_is_replaced_and_reported(read_document, tmp_path):
    path = replace_in_archive(
        save_document(make_workbook([2, "=A1*2"]), tmp_path / "a.xlsx"), SHEET_MEMBER, b"<v></v>", b"<v>500</v>"
    )
    parsed = await read_document(replace_in_archive(path, "xl/workbook.xml", b'fullCalcOnLoad="1"', b""))
    assert "B1: 4 {=A1*2}" in join_text(parsed)
    assert list_defects(parsed) == [("stale_value", "B1 stores 500 and calculates to 4")]


async def test_placeholder_zeros_and_array_formulas_are_calculated_without_defects(read_document, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", [2, 3])
        sheet.write_array_formula("B1:B2", "{=A1:A2*2}")
    parsed = await read_document(tmp_path / "a.xlsx")
    assert "B1: 4 {=A1:A2*2}\nA2: 3 | B2: 6 {=(part of an array formula)}" in join_text(parsed)
    assert list_defects(parsed) == []


async def test_unsupported_function_is_not_reported_as_formula_error(read_document, tmp_path):
    unsupported = await read_document(
        save_document(make_workbook([1, '=IFERROR(_xlfn.NEXTYEARS(A1),"none")']), tmp_path / "a.xlsx")
    )
    assert "B1: (not calculated" in join_text(unsupported)
    assert list_defects(unsupported) == []
    misspelled = await read_document(save_document(make_workbook([1, "=SUMM(A1)"]), tmp_path / "b.xlsx"))
    assert list_defects(misspelled) == [("formula_error", "B1: #NAME?")]


async def test_newer_functions_are_calculated_and_drawn(read_document, tmp_path):
    def make_priced_workbook(*rows):
        workbook = make_workbook(*rows)
        workbook.active["C1"].number_format = '"$"0.00'
        return workbook

    formulas = [["a", 7, '=_xlfn.XLOOKUP("a",A1:A1,B1:B1)', "=C1+1", "=SEQUENCE(2)"]]
    parsed = await read_document(save_document(make_priced_workbook(*formulas), tmp_path / "a.xlsx"))
    cells = parse_formatted_cells(parsed.chunks[1].text)
    assert [cell.value for cell in cells] == ["a", "7", "7", "8", "1", "2"]
    assert cells[2].source_text == 'C1: 7 [displayed: $7.00] {=_xlfn.XLOOKUP("a",A1:A1,B1:B1)}'
    assert list_defects(parsed) == []
    constants = make_priced_workbook(["a", 7, 7, 8, 1], [None, None, None, None, 2])
    expected = await read_document(save_document(constants, tmp_path / "b.xlsx"))
    assert parsed.chunks[1].images == expected.chunks[1].images != ()


async def test_cell_outside_declared_dimension_is_read(read_document, tmp_path):
    workbook = make_workbook(["first"])
    workbook.active["XFD1048576"] = "last"
    path = replace_in_archive(save_document(workbook, tmp_path / "a.xlsx"), SHEET_MEMBER, b"A1:XFD1048576", b"A1:A1")
    assert "XFD1048576: last" in join_text(await read_document(path))


@pytest.mark.parametrize(
    ("make_document", "program", "source_suffix", "target_suffix"),
    [
        (make_word_document, "writer", "docx", "doc"),
        (make_presentation, "impress", "pptx", "odp"),
        (lambda text: make_workbook([text]), "calc", "xlsx", "xls"),
    ],
)
async def test_legacy_and_opendocument_formats_are_read(
    read_document, resources, tmp_path, make_document, program, source_suffix, target_suffix
):
    source = save_document(make_document("Vintage"), tmp_path / f"a.{source_suffix}")
    await (await get_converter_pool(resources)).convert_file(source, program, tmp_path / f"b.{target_suffix}")
    assert "Vintage" in join_text(await read_document(tmp_path / f"b.{target_suffix}"))


async def test_external_links_in_workbook_are_not_followed(read_document, tmp_path):
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

    secret_path = write_file(tmp_path / "secret.csv", "hunter2")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        formulas = [
            f'=_xlfn.WEBSERVICE("http://127.0.0.1:{server.server_port}/")',
            f"='{secret_path.as_uri()}'#$secret.A1",
        ]
        parsed = await read_document(save_document(make_workbook(formulas), tmp_path / "a.xlsx"))
        server.shutdown()
    assert not requested_paths
    assert "hunter2" not in join_text(parsed)


async def test_concurrent_conversions_return_their_own_pages(read_document, tmp_path):
    paths = [save_document(make_presentation(*["Slide"] * count), tmp_path / f"{count}.pptx") for count in range(1, 5)]
    parsed_documents = await asyncio.gather(*map(read_document, paths))
    assert [sum(len(chunk.images) for chunk in parsed.chunks) for parsed in parsed_documents] == [1, 2, 3, 4]


async def test_every_office_sample_yields_chunks(read_document, shared_directory):
    paths = [
        path for path in (shared_directory / "data/office-samples").glob("*/*") if not path.name.startswith("LICEN")
    ]
    parsed_documents = await asyncio.gather(*map(read_document, paths))
    assert len(parsed_documents) == 213
    assert [
        path.name
        for path, parsed in zip(paths, parsed_documents, strict=True)
        if not parsed.chunks or "cannot" in parsed.summary
    ] == []
