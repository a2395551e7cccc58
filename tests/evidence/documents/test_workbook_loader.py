import datetime
import random

import pytest
import xlsxwriter
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.table import Table

from refuto.evidence.documents import workbook_parser
from refuto.evidence.documents.document_reader import DocumentReader
from refuto.evidence.documents.formula_dependencies import DependencyGraph
from refuto.evidence.documents.parsed_document import FileLimitError, UnreadableFileError
from refuto.evidence.documents.parser_workers import run_in_worker, verify_file_opens
from refuto.evidence.documents.workbook_loader import load_workbook
from refuto.evidence.documents.workbook_parser import detect_formulas, parse_workbook
from tests.support.document_builders import make_workbook, replace_in_archive, save_document

ORDERS = [
    ["Item", "Qty", "Day"],
    ["Bolt", 3, datetime.date(2027, 4, 6)],
    ["Nut", 5, datetime.date(2027, 5, 1)],
    ["Bolt", "=B2-2", datetime.date(2027, 1, 9)],
]


@pytest.fixture
def load_calculated(resources, tmp_path):
    async def load_first_sheet(path):
        return load_workbook(*await DocumentReader(resources).prepare_workbook(path, tmp_path)).sheets[0]

    return load_first_sheet


def save_orders(path, *rows):
    workbook = make_workbook(*rows, Data=ORDERS)
    workbook["Data"].add_table(Table(displayName="Orders", ref="A1:C4"))
    workbook.defined_names["First"] = DefinedName("First", attr_text="Sheet!$A$1")
    workbook.defined_names["Twice"] = DefinedName("Twice", attr_text="_xlfn.LAMBDA(_xlpm.n,_xlpm.n*2)")
    workbook.active["J1"].number_format = "mmmm yyyy"
    return save_document(workbook, path)


def get_column(sheet, column):
    return [value for _, cell_column, value in sheet.iter_cells() if cell_column == column]


@pytest.mark.office
async def test_newer_functions_spills_and_their_dependents_are_calculated(load_calculated, tmp_path):
    expected_by_formula = {
        '=IFERROR(_xlfn.XLOOKUP("nut",Orders[Item],Orders[Qty]),0)': [5],
        "=UNIQUE(Data!A2:A4)": ["Bolt", "Nut"],
        '=_xlfn._xlws.FILTER(Data!B2:B4,Data!A2:A4="Bolt")': [3, 1],
        "=_xlfn.LET(_xlpm.n,First,_xlpm.n*Data!B4)": [5],
        "=C2*10": [10],
        "=SUM(C1#)": [4],
        "=Twice(First)": [10],
        '=_xlfn.XLOOKUP("Gear",Data!A:A,Data!B:B)': ["#N/A"],
        '=IFERROR(SUMM(1),"misspelled")': ["misspelled"],
        '=XLOOKUP("Nut",Data!A:A,Data!C:C)': [datetime.datetime(2027, 5, 1)],
        '=TEXTJOIN("+",TRUE,Data!B2:B4)': ["3+5+1"],
    }
    sheet = await load_calculated(save_orders(tmp_path / "a.xlsx", list(expected_by_formula)))
    actual = {formula: get_column(sheet, column) for column, formula in enumerate(expected_by_formula, 1)}
    assert actual == expected_by_formula
    assert (sheet.errors, sheet.displayed, sheet.uncalculated) == ({(1, 8)}, {(1, 10): "May 2027"}, set())


@pytest.mark.office
async def test_dynamic_array_follows_its_result_and_not_its_stored_area(load_calculated, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", [2, 2, 3])
        sheet.write_dynamic_array_formula("B1:B3", "=UNIQUE(A1:A3)")
        sheet.write_dynamic_array_formula("C1", "=A1:A3*2")
        sheet.write_column("D1", ["=SEQUENCE(2)", "occupied"])
        sheet.write_formula("E1", "=SEQUENCE(20000)")
    sheet = await load_calculated(tmp_path / "a.xlsx")
    assert [get_column(sheet, column) for column in (2, 3, 4)] == [[2, 3], [4, 4, 6], ["#SPILL!", "occupied"]]
    assert (sheet.stale_values, sheet.uncalculated) == ({}, {(1, 5)})


@pytest.mark.office
async def test_cell_that_depends_on_unknown_function_or_other_file_is_uncalculated(load_calculated, tmp_path):
    dependent = ["=IFERROR(_xlfn.NEXTYEARS(1),0)", "=IFERROR(First*2,0)", "=COUNT(B:B)", '=INDIRECT("A1")', "=A9+1"]
    dependent += ["=IFERROR([1]Rates!A1,0)", '=IFERROR(_xlfn.WEBSERVICE("x"),0)']
    independent = ["=SUM(Data!B2:B4)", '=XLOOKUP("Nut",Data!A:A,Data!B:B)']
    sheet = await load_calculated(save_orders(tmp_path / "a.xlsx", [*dependent, *independent]))
    assert sheet.uncalculated == {(1, column) for column in range(1, 8)}
    assert sheet.rows == {1: {8: 9, 9: 5}}
    assert (sheet.is_uncalculated((9, 1)), sheet.is_uncalculated((9, 8))) == (True, False)


@pytest.mark.office
async def test_stored_values_are_kept_only_where_calculation_cannot_check_them(load_calculated, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for column, formula in enumerate(["=_xlfn.NEXTYEARS(1)", "=A1+1", "=RAND()", "=C1+1", "=1+1"]):
            sheet.write_formula(0, column, formula, value=50 + column)
    sheet = await load_calculated(
        replace_in_archive(tmp_path / "a.xlsx", "xl/workbook.xml", b'fullCalcOnLoad="1"', b"")
    )
    assert (list(sheet.rows[1].values()), sheet.stale_values) == ([50, 51, 52, 53, 2], {(1, 5): 54})


@pytest.mark.office
async def test_booleans_and_numeric_texts_are_calculated_as_in_excel(load_calculated, tmp_path):
    formulas = ["=SUM(A2:A3)", '=A2&"!"', "=COUNTIF(A4:A4,2024)", "=A1*2", '=IF(A2,"",1)', "=A3>1", "=COUNT(F1)"]
    sheet = await load_calculated(save_orders(tmp_path / "a.xlsx", formulas, [True], [5], ["2024"]))
    assert list(dict(sorted(sheet.rows[1].items())).values()) == [5, "TRUE!", 1, 10, "", True, 0]


@pytest.mark.office
async def test_value_that_excel_stored_is_replaced_only_if_both_engines_agree(load_calculated, tmp_path):
    stored_values = {'=SUM("3",2)': 5, "=A1*2": 10, '=SUM("3",1)': 9, "=2*3": 7, '=_xlfn.XMATCH("a",{"a"})': 2}
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for column, (formula, value) in enumerate(stored_values.items()):
            sheet.write_formula(0, column, formula, value=value)
    sheet = await load_calculated(replace_in_archive(path, "xl/workbook.xml", b'fullCalcOnLoad="1"', b""))
    assert (sheet.rows[1], sheet.stale_values) == ({1: 5, 2: 10, 4: 6}, {(1, 4): 7})
    assert sheet.uncalculated == {(1, 3), (1, 5)}


@pytest.mark.office
async def test_results_that_libreoffice_stored_for_newer_functions_are_replaced(load_calculated, resources, tmp_path):
    path = save_orders(tmp_path / "a.xlsx", ['=IFERROR(_xlfn.XLOOKUP("Nut",Data!A2:A4,Data!B2:B4),-1)', "=A1*2"])
    _, saved_path = await DocumentReader(resources).prepare_workbook(path, tmp_path)
    sheet = await load_calculated(saved_path.rename(tmp_path / "saved.xlsx"))
    assert (sheet.rows, sheet.stale_values) == ({1: {1: 5, 2: 10}}, {})


def test_dependents_equal_transitive_closure_of_references(tmp_path):
    generator = random.Random(0)
    spans = {row: sorted(generator.choices(range(1, 200), k=2)) for row in range(1, 61)}
    spans = {row: (top, min(bottom, top + 9)) for row, (top, bottom) in spans.items()}
    workbook = make_workbook(*([f"=SUM('Sheet'!$A{top}:A${bottom})"] for top, bottom in spans.values()))
    graph = DependencyGraph(parse_workbook(save_document(workbook, tmp_path / "a.xlsx")))
    for source in spans:
        expected, previous = {source}, set()
        while expected != previous:
            previous = expected
            expected = expected | {row for row, (a, b) in spans.items() if any(a <= read <= b for read in previous)}
        assert {row for _, row, _ in graph.find_dependents([(0, source, 1)], {})} == expected


def test_workbook_past_cell_limit_is_refused_before_parsing(tmp_path, monkeypatch):
    path = save_document(make_workbook([1, "a", "=1"], Other=[[4]]), tmp_path / "a.xlsx")
    monkeypatch.setattr(workbook_parser, "MAX_CELL_COUNT", 4)
    assert detect_formulas(path)
    monkeypatch.setattr(workbook_parser, "MAX_CELL_COUNT", 3)
    with pytest.raises(FileLimitError, match="limit of 3 cells"):
        detect_formulas(path)


@pytest.mark.sandbox
@pytest.mark.parametrize("is_external", [False, True])
async def test_workbook_with_exponential_or_external_entity_is_unreadable(tmp_path, is_external):
    nested = "".join(f'<!ENTITY e{level} "{f"&e{level + 1};" * 10}">' for level in range(12)) + '<!ENTITY e12 "text">'
    entities = '<!ENTITY e0 SYSTEM "file:///etc/os-release">' if is_external else nested
    path, member = save_document(make_workbook([123]), tmp_path / "a.xlsx"), "xl/worksheets/sheet1.xml"
    replace_in_archive(path, member, b"<worksheet", f"<!DOCTYPE worksheet [{entities}]><worksheet".encode())
    replace_in_archive(path, member, b">123<", b">&e0;<")
    with pytest.raises(UnreadableFileError, match=r"amplification|entity"):
        await run_in_worker(verify_file_opens, parse_workbook, path)
