import datetime

import pytest
import xlsxwriter
from openpyxl.styles import Font, PatternFill
from openpyxl.styles.colors import Color

from refuto.rubrics.checks.checklist_parser import Check
from refuto.rubrics.checks.checklist_runner import run_checks
from refuto.rubrics.checks.path_resolution import DirectoryLayout
from tests.support.check_statuses import ERROR, FAIL, PASS
from tests.support.document_builders import (
    hide_libreoffice,
    make_workbook,
    replace_in_archive,
    save_document,
)


@pytest.fixture
def assert_statuses(tmp_path, resources):
    async def assert_check_statuses(*cases):
        checks = [Check(id="it", type=check_type, path="a.xlsx", args=args) for check_type, args, _ in cases]
        results = await run_checks(checks, DirectoryLayout.from_root(tmp_path), resources)
        assert [(*case[:2], result.status) for case, result in zip(cases, results, strict=True)] == list(cases)

    return assert_check_statuses


def match_cell(column, value):
    return {"matches": [{"row": 1, "col": column, "value": value}]}


@pytest.mark.slow
async def test_cell_matches_by_value_or_by_displayed_text(assert_statuses, tmp_path):
    workbook = make_workbook([0.075, 1204.5, 10000 / 3, datetime.date(2027, 4, 6)])
    for cell, number_format in zip(workbook.active[1], ["0.0%", '"$"#,##0.00', "#,##0.00", "mmmm yyyy"], strict=True):
        cell.number_format = number_format
    save_document(workbook, tmp_path / "a.xlsx")
    save_document(make_workbook(["7.5%", 1204.5, "3,333.33", "April 2027"]), tmp_path / "texts.xlsx")
    save_document(make_workbook([0.075, 1204.5, 3333.33, "April 2027"]), tmp_path / "rounded.xlsx")
    await assert_statuses(
        ("contain", {"keywords": ["7.5%", 0.075, "$1,204.50", 3333.33, "April 2027", "2027-04-06"]}, "pass"),
        ("contain", {"keywords": ["8%"]}, "fail"),
        ("not_contain", {"keywords": ["April"]}, "fail"),
        ("excel_cell_value", match_cell(1, "7.5%"), "pass"),
        ("excel_cell_value", match_cell(1, 0.075), "pass"),
        ("excel_cell_value", match_cell(1, 7.5), "fail"),
        ("excel_cell_value", match_cell(3, 3333.33), "pass"),
        ("excel_cell_value", match_cell(3, 3333), "fail"),
        ("diff_contain_text", {"input_file": "rounded.xlsx", "output_file": "a.xlsx", "keywords": ["7.5%"]}, "pass"),
        ("exact_match", {"result_file": "a.xlsx", "expected_file": "texts.xlsx"}, "pass"),
        ("exact_match", {"result_file": "a.xlsx", "expected_file": "rounded.xlsx"}, "fail"),
    )


@pytest.mark.slow
async def test_text_cell_matches_its_plain_form_and_the_number_that_it_spells(assert_statuses, tmp_path):
    row = ["O’Neil\u00a0Cafe\u0301", "−1,204.75", "(1204.75)", "12 units", "007"]
    save_document(make_workbook(row), tmp_path / "a.xlsx")
    await assert_statuses(
        ("excel_cell_value", match_cell(1, "O'Neil Café"), "pass"),
        ("excel_cell_value", match_cell(2, -1204.75), "pass"),
        ("excel_cell_value", match_cell(3, -1204.75), "pass"),
        ("excel_cell_value", match_cell(3, 1204.75), "fail"),
        ("excel_cell_value", match_cell(4, 12), "fail"),
        ("excel_cell_value", match_cell(5, "7"), "fail"),
    )


@pytest.mark.office
async def test_guarded_formula_is_calculated_or_unscored_but_never_its_fallback(assert_statuses, tmp_path):
    row = ["a", 12, '=IFERROR(_xlfn.XLOOKUP("a",A1:A1,B1:B1),0)', "=C1*3", "=IFERROR(_xlfn.NEXTYEARS(1),0)", "=E1*3"]
    save_document(make_workbook(row), tmp_path / "a.xlsx")
    await assert_statuses(
        ("excel_cell_value", match_cell(4, 36), "pass"),
        ("excel_cell_value", match_cell(4, 0), "fail"),
        ("excel_cell_value", match_cell(6, 0), "evaluator_error"),
        ("excel_cell_value", match_cell(6, 36), "evaluator_error"),
    )


@pytest.mark.office
async def test_checks_read_workbook_that_only_libreoffice_opens(assert_statuses, tmp_path):
    path = save_document(make_workbook(["kept"]), tmp_path / "a.xlsx")
    replace_in_archive(path, "xl/styles.xml", b'family val="2"', b'family val="34"')
    await assert_statuses(
        ("excel_cell_value", match_cell(1, "kept"), "pass"),
        ("excel_sheet_exists", {"required_sheets": ["Sheet"]}, "pass"),
    )


def make_cell_matches(row, col, **fields):
    return [{"row": row, "col": col, **fields}]


@pytest.mark.office
async def test_cell_rules_compare_values_tolerances_comparators_and_formulas(status_getter, tmp_path):
    save_document(make_workbook([120, "=A1/8", "007", 2.5, "n/a"], Other=[["elsewhere"]]), tmp_path / "a.xlsx")
    for matches, statuses in [
        (make_cell_matches(1, 1, value=12), (FAIL, PASS)),
        (make_cell_matches(1, 1, value="120.0"), (PASS, FAIL)),
        (make_cell_matches(1, 1, value="elsewhere"), (FAIL, PASS)),
        (make_cell_matches(1, 1, value="elsewhere", sheet="Other"), (PASS, PASS)),
        (make_cell_matches(1, 2, value=15), (PASS, FAIL)),
        (make_cell_matches(1, 3, value="7"), (FAIL, FAIL)),
    ]:
        assert await status_getter("excel_cell_value", output_file="a.xlsx", matches=matches) == statuses
    tolerance_args = {"file": "a.xlsx", "tolerance": 0.1}
    assert await status_getter(
        "excel_cell_number_tolerance", **tolerance_args, matches=make_cell_matches(1, 4, value=2.6)
    ) == (PASS, FAIL)
    assert await status_getter(
        "excel_cell_number_tolerance", **tolerance_args, matches=make_cell_matches(1, 5, value=1)
    ) == (FAIL, ERROR)
    assert await status_getter(
        "excel_cell_number_tolerance", **tolerance_args, matches=make_cell_matches(1, 1, value=1, sheet="No")
    ) == (FAIL, ERROR)
    comparator = "lambda x: float(x) > 10"
    assert await status_getter(
        "excel_cell_comparator", file="a.xlsx", matches=make_cell_matches(1, 2, comparator=comparator)
    ) == (PASS, FAIL)
    assert await status_getter(
        "excel_cell_comparator", file="a.xlsx", matches=make_cell_matches(1, 5, comparator=comparator)
    ) == (FAIL, ERROR)
    assert await status_getter("excel_formula", file="a.xlsx", matches=make_cell_matches(1, 2, formula="=a1 / 8")) == (
        PASS,
        FAIL,
    )
    assert await status_getter("excel_formula", file="a.xlsx", matches=make_cell_matches(1, 1, formula="=120")) == (
        FAIL,
        FAIL,
    )


@pytest.mark.office
async def test_placeholder_zero_formula_values_are_recalculated(status_getter, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        workbook.add_worksheet().write_row("A1", [2, "=A1*2"])
    save_document(make_workbook([2, 4]), tmp_path / "expected.xlsx")
    assert await status_getter("exact_match", result_file="a.xlsx", expected_file="expected.xlsx") == (PASS, FAIL)


@pytest.mark.office
async def test_uncalculated_formula_or_missing_libreoffice_gives_undecided_result(check_runner, tmp_path, monkeypatch):
    save_document(make_workbook([1, "=_xlfn.NEXTYEARS(A1)"]), tmp_path / "a.xlsx")
    assert (
        await check_runner("excel_cell_value", file="a.xlsx", matches=make_cell_matches(1, 2, value=2))
    ).is_undecided
    assert (await check_runner("contain", file="a.xlsx", keywords=[2])).is_undecided
    assert (
        await check_runner("excel_cell_value", file="a.xlsx", matches=make_cell_matches(1, 1, value=2))
    ).status == FAIL
    hide_libreoffice(monkeypatch, tmp_path)
    result = await check_runner("excel_cell_value", file="a.xlsx", matches=make_cell_matches(1, 2, value=2))
    assert result.is_undecided
    assert "apt-get install" in result.detail


async def test_cell_style_resolves_theme_colors_and_column_styles(status_getter, tmp_path):
    workbook = make_workbook(["head"])
    workbook.active["A1"].fill = PatternFill("solid", fgColor=Color(theme=4))
    workbook.active.column_dimensions["C"].font = Font(bold=True)
    save_document(workbook, tmp_path / "a.xlsx")
    for matches, statuses in [
        (make_cell_matches(1, 1, fill_color_rgb="#4f81bd", font_color_rgb="000000"), (PASS, FAIL)),
        (make_cell_matches(1, 2, fill_color_rgb="000000"), (FAIL, PASS)),
        (make_cell_matches(5, 3, bold=True), (PASS, FAIL)),
        (make_cell_matches(1, 1, bold=True), (FAIL, FAIL)),
    ]:
        assert await status_getter("excel_cell_style", file="a.xlsx", matches=matches) == statuses
