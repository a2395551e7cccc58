"""Tests of the keyword and diff rules."""

from email.message import EmailMessage

import pyarrow
import pytest
from pyarrow import parquet

from refuto.evidence.documents.libreoffice_converter import get_converter_pool
from tests.support.check_statuses import ERROR, FAIL, PASS
from tests.support.document_builders import (
    add_text_box,
    make_presentation,
    make_word_document,
    make_workbook,
    save_document,
    write_database,
    write_file,
)


@pytest.mark.parametrize(
    ("text", "keyword", "statuses"),
    [
        ("We sold 120.", 12, (FAIL, PASS)),
        ("We sold 12.5", 12, (FAIL, PASS)),
        ("We sold 1,120", 120, (FAIL, PASS)),
        ("We sold 12.", 12, (PASS, PASS)),
        ("共1,250,000.00元", 1250000, (PASS, PASS)),
        ("1250000", "1,250,000", (PASS, FAIL)),
        ("On 2026.03.02", 2026, (PASS, PASS)),
        ("pages 3-12", -12, (FAIL, PASS)),
        ("a loss of -12", -12, (PASS, PASS)),
        ("up 112%", "12%", (FAIL, PASS)),
        ("Cafe\u0301\u00a0au lait", "CAFÉ AU LAIT", (PASS, FAIL)),
    ],
)
async def test_contain_matches_whole_numbers_and_normalized_text(status_getter, tmp_path, text, keyword, statuses):
    write_file(tmp_path / "a.txt", text)
    assert await status_getter("contain", file="a.txt", keywords=[keyword]) == statuses


async def test_contain_respects_csv_separators_and_cell_labels(status_getter, tmp_path):
    write_file(tmp_path / "a.csv", 'id,qty,price\n12,345,"1,500"\n')
    assert await status_getter("contain", file="a.csv", keywords=[12, 345, 1500]) == (PASS, PASS)
    assert await status_getter("contain", file="a.csv", keywords=[12345]) == (FAIL, PASS)
    save_document(make_workbook(["a", "b"]), tmp_path / "a.xlsx")
    assert await status_getter("contain", file="a.xlsx", keywords=[2]) == (FAIL, PASS)
    assert await status_getter("contain", file="a.xlsx", keywords=["(1, 2): b"]) == (PASS, PASS)


@pytest.mark.slow
async def test_content_rules_read_parquet_and_sqlite(check_runner, tmp_path):
    parquet.write_table(pyarrow.table({"region": ["North"], "units": [2500]}), tmp_path / "a.parquet")
    write_database(tmp_path / "a.db", "CREATE TABLE t(region, units); INSERT INTO t VALUES ('North', 2500);")
    for name in ("a.parquet", "a.db"):
        assert (await check_runner("file_format_valid", file=name)).status == PASS
        assert (await check_runner("contain", file=name, keywords=["units", "north", "2,500"])).status == PASS
        assert (await check_runner("contain", file=name, keywords=[250])).status == FAIL


async def test_not_contain_fails_on_any_keyword_or_unreadable_file(check_runner, status_getter, tmp_path):
    write_file(tmp_path / "a.txt", "DRAFT")
    result = await check_runner("not_contain", file="a.txt", keywords=["TODO", "draft"])
    assert (result.passed, result.differs, result.detail) == (False, True, "a.txt holds 'draft'.")
    write_file(tmp_path / "a.docx", "corrupt")
    assert await status_getter("not_contain", file="a.docx", keywords=["TODO"]) == (FAIL, ERROR)


@pytest.mark.office
async def test_contain_finds_text_in_groups_nested_tables_email_and_legacy_formats(status_getter, resources, tmp_path):
    slides = make_presentation("Title")
    add_text_box(slides.slides[0].shapes.add_group_shape(), "grouped")
    save_document(slides, tmp_path / "a.pptx")
    assert await status_getter("contain", file="a.pptx", keywords=["grouped"]) == (PASS, FAIL)
    document = make_word_document()
    document.add_table(1, 1).cell(0, 0).add_table(1, 1).cell(0, 0).text = "nested"
    await (await get_converter_pool(resources)).convert_file(
        save_document(document, tmp_path / "a.docx"), "writer", tmp_path / "a.doc"
    )
    assert await status_getter("contain", file="a.docx", keywords=["nested"]) == (PASS, FAIL)
    assert await status_getter("contain", file="a.doc", keywords=["nested"]) == (PASS, ERROR)
    message = EmailMessage()
    message.set_content("明天见", cte="base64")
    write_file(tmp_path / "emails/ana.lee/1.eml", bytes(message))
    assert await status_getter("contain", doc_type="email", username="Ana", keywords=["明天见"]) == (PASS, FAIL)


async def test_diff_rules_compare_changed_lines_and_report_missing_files(status_getter, tmp_path):
    write_file(tmp_path / "before.txt", "limit: 100\n-- signed\n")
    write_file(tmp_path / "after.txt", "limit: 250\r\n")
    files = {"input_file": "before.txt", "output_file": "after.txt"}
    assert await status_getter("diff_contain_text", **files, keywords=["+limit: 250"]) == (PASS, PASS)
    assert await status_getter("diff_contain_text", **files, keywords=["limit: 25"]) == (FAIL, PASS)
    assert await status_getter("no_unexpected_diff", **files, allowed_patterns=["^limit"]) == (FAIL, PASS)
    assert await status_getter("diff_contain_text", **files | {"output_file": "none.txt"}, keywords=[]) == (FAIL, ERROR)
    assert await status_getter("exact_match", result_file="after.txt", expected_file="none.txt") == (ERROR, FAIL)
