import json
import zipfile

import pytest

from refuto.audit.agreement.reference_labels import read_labels
from refuto.errors import TaskError
from refuto.rubrics.benchmarks.webtestbench.dataset_importer import import_dataset
from refuto.rubrics.suite_loader import find_submissions, read_suite


def make_app_record(number, first_criterion="Adding: a note {{ shows }} it."):
    checklist = [
        {"id": 1, "content": first_criterion, "class": "functionality", "pass": True},
        {"id": 5, "content": "yes", "class": "constraint", "pass": False, "bug": "SECRET defect"},
    ]
    return {"index": f"WebTestBench_{number}", "instruction": "Notes.\n请", "category": "Tool", "checklist": checklist}


@pytest.fixture
def dataset_directory(tmp_path):
    directory = tmp_path / "source"
    (directory / "web_applications_zip").mkdir(parents=True)
    (directory / "WebTestBench.jsonl").write_text(
        "".join(json.dumps(make_app_record(n)) + "\n" for n in ("0001", "0002", "0010"))
    )
    for number in ("0001", "0010"):
        with zipfile.ZipFile(directory / "web_applications_zip" / f"WebTestBench_{number}.zip", "w") as archive:
            archive.writestr("app/index.html", "<p>Notes")
    return directory


def test_import_writes_suite_with_labels_only_in_labels_file(dataset_directory, tmp_path):
    output_directory = tmp_path / "out"
    import_dataset(dataset_directory, output_directory, ["1", "WebTestBench_0010"])
    members = read_suite(output_directory / "tasks")
    assert [path.name for path in find_submissions(members, output_directory / "submissions")] == [
        "WebTestBench_0001.zip",
        "WebTestBench_0010.zip",
    ]
    task = members[0].task
    assert (task.request, task.tags) == ("Notes.\n请", ["Tool"])
    assert [(criterion.id, criterion.text) for criterion in task.criteria] == [
        ("c1", "Adding: a note {{ shows }} it."),
        ("c2", "yes"),
    ]
    task_text = "".join(path.read_text() for path in (output_directory / "tasks").rglob("*.*"))
    assert "SECRET" not in task_text
    assert "pass" not in task_text
    assert [
        (label.criterion, label.label, label.note) for label in read_labels(output_directory / "labels.jsonl")[:2]
    ] == [
        ("c1", "PASS", ""),
        ("c2", "FAIL", "SECRET defect"),
    ]


@pytest.mark.parametrize(("app_names", "message"), [([], "no zip for WebTestBench_0002"), (["0003"], "no app 0003")])
def test_failed_import_writes_nothing(dataset_directory, tmp_path, app_names, message):
    with pytest.raises(TaskError, match=message):
        import_dataset(dataset_directory, tmp_path / "out", app_names)
    assert not (tmp_path / "out").exists()


def test_import_rejects_nonempty_output_directory(dataset_directory):
    with pytest.raises(TaskError, match="not an empty directory"):
        import_dataset(dataset_directory, dataset_directory, ["1"])


def test_import_prefers_original_checklists_and_rejects_ambiguous_files(dataset_directory, tmp_path):
    (dataset_directory / "other.jsonl").write_text(json.dumps(make_app_record("0001", "Other.")))
    with pytest.raises(TaskError, match="several checklist files"):
        import_dataset(dataset_directory, tmp_path / "out", ["1"])
    (dataset_directory / "WebTestBench_original.jsonl").write_text(json.dumps(make_app_record("0001", "Original.")))
    import_dataset(dataset_directory, tmp_path / "out", ["1"])
    assert read_suite(tmp_path / "out" / "tasks")[0].task.criteria[0].text == "Original."


def test_import_rejects_index_containing_path_separators(dataset_directory, tmp_path):
    (dataset_directory / "WebTestBench.jsonl").write_text(json.dumps(make_app_record("0001/../../x")))
    with pytest.raises(TaskError, match=r"jsonl:1: index"):
        import_dataset(dataset_directory, tmp_path / "out")
