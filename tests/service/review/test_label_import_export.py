"""Tests for importing and exporting review labels."""

import json

import pytest

from refuto.archive import Archive
from refuto.archive.review_queries import iter_labels, load_decisions, load_reviewed_scores
from refuto.errors import InputError
from refuto.service.review.label_import_export import export_labels, import_labels
from refuto.settings import Settings
from tests.support.run_factory import make_run

RUN = make_run("task", "PFE")
LABELS = [
    {"criterion": "c2", "label": "PASS", "reviewer": "a", "note": '=HYPERLINK("x"), 中文\nand a second line'},
    {"criterion": "c2", "label": "FAIL", "reviewer": "a"},
    {"criterion": "c2", "label": "PARTIAL", "reviewer": "a"},
    {"criterion": "c2", "label": "FAIL", "reviewer": "a"},
    {"criterion": "c3", "label": "PASS", "reviewer": "a"},
    {"criterion": "c3", "label": "FAIL", "reviewer": "b"},
    {"criterion": "c3", "label": "PASS", "reviewer": "c", "final": True},
    {"criterion": "c1", "label": "PASS", "reviewer": "b", "sampled": True},
]


@pytest.fixture(autouse=True)
def disabled_review_sampling(monkeypatch):
    monkeypatch.setattr("refuto.archive.review_queries.get_review_reasons", lambda *_: [])


def create_archive(directory):
    archive = Archive(Settings(store=directory))
    archive.save_run(RUN)
    return archive


def write_labels(path, labels):
    path.write_text("".join(f"{json.dumps({'run': RUN.id, **label})}\n" for label in labels))
    return path


def read_review_state(archive):
    with archive.engine.connect() as connection:
        labels = [label.model_dump(exclude={"created_at"}) for label in iter_labels(connection)]
        return labels, load_decisions(connection, RUN.id), load_reviewed_scores(connection, [RUN.id])


@pytest.mark.parametrize("file_format", ["jsonl", "csv"])
def test_labels_round_trip_between_archives(tmp_path, file_format):
    source, destination = create_archive(tmp_path / "source"), create_archive(tmp_path / "copy")
    import_labels(source, write_labels(tmp_path / "given.jsonl", LABELS), "importer")
    exported = tmp_path / f"exported.{file_format}"
    exported.write_bytes(export_labels(source, file_format))
    assert [import_labels(destination, exported, "importer").added for _ in range(2)] == [len(LABELS), 0]
    assert read_review_state(destination) == read_review_state(source)
    _, decisions, scores = read_review_state(destination)
    assert (decisions, scores[RUN.id]["strict"]) == ({"c1": 1, "c2": 0, "c3": 1}, pytest.approx(2 / 3))


def test_csv_export_escapes_formula_in_note(tmp_path):
    archive = create_archive(tmp_path)
    import_labels(archive, write_labels(tmp_path / "given.jsonl", LABELS[:1]), "importer")
    assert b"\"'=HYPERLINK" in export_labels(archive, "csv")


@pytest.mark.parametrize(
    ("invalid_fields", "expected_message"),
    [
        ({"criterion": "c9"}, "no criterion 'c9'"),
        ({"label": "3"}, "not a grade"),
        ({"run": "nowhere"}, "no run 'nowhere'"),
        ({"run": None, "task": "task"}, "needs `run`"),
        ({"note": "x" * 5000}, "4000 characters"),
    ],
)
def test_invalid_label_reports_its_line_and_imports_nothing(tmp_path, invalid_fields, expected_message):
    archive = create_archive(tmp_path)
    with pytest.raises(InputError, match=rf"given\.jsonl:2: .*{expected_message}"):
        import_labels(
            archive, write_labels(tmp_path / "given.jsonl", [LABELS[0], {**LABELS[1], **invalid_fields}]), "importer"
        )
    assert read_review_state(archive) == ([], {}, {})
