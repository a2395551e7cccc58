import pytest
from openpyxl import Workbook

from refuto.audit.agreement.reference_labels import read_labels
from refuto.errors import TaskError

CSV = "task,criterion,label,note,final\n0001,c1,PASS,,\n0001,c2,FAIL,总计 is wrong,true\n"
JSONL = (
    '{"task": "0001", "criterion": "c1", "label": "PASS", "note": null, "item": 7}\n'
    '{"task": "0001", "criterion": "c2", "label": false, "note": "总计 is wrong", "final": true}\n'
)
CONTENT_BY_FILE_NAME = {
    "clean.csv": CSV.encode(),
    "excel.CSV": ("Labels;;\r\n\r\n" + CSV.replace(",", ";").replace("\n", "\r\n") + ";;;;\r\n").encode("utf-8-sig"),
    "unicode.txt": CSV.replace(",", "\t").encode("utf-16"),
    "typed.csv": CSV.replace("label", " Verdict").replace("PASS", " pass ").replace("true", "TRUE").encode(),
    "clean.jsonl": JSONL.encode(),
    "windows.JSONL": (JSONL + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "array.json": f"[{','.join(JSONL.splitlines())}]".encode(),
}


@pytest.mark.parametrize("name", CONTENT_BY_FILE_NAME)
def test_read_labels_gives_same_result_for_each_format_and_encoding(tmp_path, name):
    (tmp_path / name).write_bytes(CONTENT_BY_FILE_NAME[name])
    label_fields = [
        (label.task, label.criterion, label.label, label.note, label.final) for label in read_labels(tmp_path / name)
    ]
    assert label_fields == [("0001", "c1", "PASS", "", False), ("0001", "c2", "FAIL", "总计 is wrong", True)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task,criterion,label\nt,c1,PASS\nt,c2,maybe\n", r"labels.csv:3: label: 'maybe' is not PASS"),
        ("task,criterion,label\nt,c1,\n", r"labels.csv:2: label: this is required"),
        ("criterion,label\nc1,PASS\n", "needs `task` or `run`"),
        ("task,criterion,label\n", "contains no labels"),
        ("task,criterion,label,verdict\nt,c1,,PASS\n", "both `label` and `verdict`"),
    ],
)
def test_invalid_labels_file_raises_descriptive_error(tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text + ("t,c2,FAIL,PASS\n" if "verdict" in text else ""))
    with pytest.raises(TaskError, match=message):
        read_labels(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    "later_notes",
    [("ok", "ok"), ('"quoted, with a comma"', "ok"), ("ok", 'too narrow at 5"'), ("x" * 100_000, "x" * 100_000)],
    ids=["end of file", "later quoted cell", "second stray quote", "field size limit"],
)
def test_unclosed_quote_is_rejected_with_its_line(tmp_path, later_notes):
    notes = ['"Total is fixed', *later_notes]
    rows = "".join(f"tip,c{index},PASS,{note}\n" for index, note in enumerate(notes))
    (tmp_path / "labels.csv").write_text(f"task,criterion,label,note\n{rows}")
    with pytest.raises(TaskError, match=r"labels\.csv:2: a quote in this row is not closed"):
        read_labels(tmp_path / "labels.csv")


def test_multiline_note_with_separators_is_one_label(tmp_path):
    note = "Tried these:\n10, 20, 30, 40\nAll PASS."
    (tmp_path / "labels.csv").write_text(f'task,criterion,label,note\ntip,c1,PASS,"{note}"\ntip,c2,FAIL,\n')
    assert [label.note for label in read_labels(tmp_path / "labels.csv")] == [note, ""]


def write_workbook(path, **rows_by_sheet):
    workbook = Workbook()
    for title, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


SHEET_ROWS = [["Review of March"], [], [None, "Task", "Criterion", "Label", "Final"], [None, "tip", 7, 3.0, True], []]


def test_workbook_with_title_row_and_typed_cells_is_read(tmp_path):
    (label,) = read_labels(write_workbook(tmp_path / "labels.XLSX", notes=[["Instructions"]], labels=SHEET_ROWS))
    assert (label.task, label.criterion, label.label, label.final) == ("tip", "7", "3", True)
    assert label.location.endswith("labels.XLSX:4")


def test_workbook_with_two_tables_or_invalid_content_is_rejected(tmp_path):
    with pytest.raises(TaskError, match="sheets 'first', 'second'"):
        read_labels(write_workbook(tmp_path / "labels.xlsx", first=SHEET_ROWS, second=SHEET_ROWS))
    (tmp_path / "labels.xlsx").write_text("task,criterion,label")
    with pytest.raises(TaskError, match="cannot be read as an Excel workbook"):
        read_labels(tmp_path / "labels.xlsx")
