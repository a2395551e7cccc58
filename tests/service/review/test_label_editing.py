"""Tests for imports that edit labels, and for decisions on changed items, on SQLite and PostgreSQL."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from refuto.api import ReviewDecision, ReviewFilter
from refuto.archive.review_queries import load_decisions
from refuto.service.errors import ConflictError
from refuto.service.review.label_alignment import LabelKey, align_labels
from refuto.service.review.label_import_export import export_labels, import_labels
from tests.support.review_actions import create_queue, decide_criterion, make_reviewer, save_disputed_run

pytestmark = pytest.mark.slow


@pytest.fixture
def run(archive):
    """A run whose criterion `ann` graded PASS and then FAIL."""
    run = save_disputed_run(archive, "task", "P")
    for grade in ("PASS", "FAIL"):
        decide_criterion(create_queue(archive), run, "c1", "ann", grade, f"It is a {grade}.")
    return run


def export_rows(archive):
    return list(csv.DictReader(io.StringIO(export_labels(archive, "csv").decode("utf-8-sig"))))


@pytest.fixture(params=[True, False], ids=["with created_at", "without created_at"])
def import_rows(request, archive, tmp_path):
    """A function that imports rows from a workbook."""

    def import_workbook(rows):
        columns = [name for name in rows[0] if request.param or name != "created_at"]
        workbook = Workbook()
        for cells in [columns, *([row[name] for name in columns] for row in rows)]:
            workbook.active.append(cells)
        workbook.save(tmp_path / "labels.xlsx")
        return import_labels(archive, tmp_path / "labels.xlsx", "admin")

    return import_workbook


def get_decision(archive, run):
    with archive.engine.connect() as connection:
        return load_decisions(connection, run.id).get("c1")


def test_editing_note_of_older_row_keeps_decision(archive, run, import_rows):
    rows = export_rows(archive)
    rows[0]["note"] = "A corrected note."
    summary = import_rows(rows)
    assert (summary.added, summary.edited, summary.known, summary.changes) == (0, 1, 1, [])
    assert (get_decision(archive, run), export_rows(archive)) == (0, rows)


def test_importing_original_file_undoes_edit(archive, run, import_rows):
    original_rows = export_rows(archive)
    (change,) = import_rows([original_rows[0], {**original_rows[1], "label": "partial"}]).changes
    assert (change.grade_before, change.grade, get_decision(archive, run)) == ("FAIL", "PARTIAL", 0.5)
    assert [import_rows(original_rows).edited for _ in range(2)] == [1, 0]
    assert (get_decision(archive, run), export_rows(archive)) == (0, original_rows)


def test_missing_note_column_keeps_notes_and_empty_cell_clears_one(archive, run, import_rows):
    rows = export_rows(archive)
    assert import_rows([{name: value for name, value in row.items() if name != "note"} for row in rows]).known == 2
    import_rows([rows[0], {**rows[1], "note": ""}])
    assert [row["note"] for row in export_rows(archive)] == ["It is a PASS.", ""]


def test_undoing_edit_ends_disagreement_that_it_caused(archive, run, import_rows):
    decide_criterion(create_queue(archive), run, "c1", "bob", "FAIL")
    rows = export_rows(archive)
    (change,) = import_rows([*rows[:2], {**rows[2], "label": "PASS"}]).changes
    assert (change.state, change.grade) == ("contested", "FAIL")
    assert [change.state for change in import_rows(rows).changes] == ["settled"]


def test_importing_earlier_export_keeps_later_decision(archive, run, tmp_path):
    (tmp_path / "backup.csv").write_bytes(export_labels(archive, "csv"))
    decide_criterion(create_queue(archive), run, "c1", "ann", "PARTIAL")
    assert import_labels(archive, tmp_path / "backup.csv", "admin").known == 2
    assert get_decision(archive, run) == 0.5


def test_late_decision_is_rejected_with_revision_and_keeps_decision_without(archive, run):
    queue = create_queue(archive)
    (item,) = queue.list_items(ReviewFilter())
    with pytest.raises(ConflictError, match="was not saved"):
        queue.record_decision(make_reviewer("bob"), item.id, ReviewDecision(grade="PASS", revision=0))
    item = queue.record_decision(make_reviewer("bob"), item.id, ReviewDecision(grade="PASS"))
    assert (item.state, item.decision) == ("contested", 0)


@settings(derandomize=True)
@given(st.lists(st.booleans(), max_size=5), st.lists(st.booleans(), max_size=5))
def test_rows_without_times_are_all_paired_on_second_import(stored_flags, row_flags):
    stored_labels = [LabelKey(time, is_final) for time, is_final in enumerate(stored_flags, 1)]
    rows = [LabelKey(None, is_final) for is_final in row_flags]
    alignment = align_labels(rows, stored_labels)
    for index, row in enumerate(rows):
        if index not in alignment:
            alignment[index] = len(stored_labels)
            stored_labels.append(LabelKey(len(stored_labels) + 1, row.is_final))
    assert align_labels(rows, stored_labels) == alignment
    assert len(set(alignment.values())) == len(rows)
