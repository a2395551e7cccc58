import pytest

from refuto.errors import TaskError
from refuto.rubrics.suite_loader import read_suite
from tests.support.codesign_cases import write_case


def test_case_loads_as_task_with_all_queries_and_assets(tmp_path):
    attachment_names = ["project/a.png", "b.png", "gone.png", "rubric.json", "../../outside.png"]
    queries = [
        {"text": "First.", "attachments": attachment_names},
        {"text": "Second.", "attachments": None, "other": 1},
    ]
    case_directory = write_case(tmp_path, "12345678", [" Same. ", " Same. "], queries)
    for name in ("a.png", "b.png", "_annotations/marked.png", "_attachments/.DS_Store", "../../../outside.png"):
        (case_directory / "project" / name).parent.mkdir(exist_ok=True)
        (case_directory / "project" / name).write_bytes(b"x")
    (member,) = read_suite(tmp_path)
    assert (member.task.id, member.task.request) == ("12345678", "First.\n\nSecond.")
    assert member.task.list_paths() == ["project/a.png", "project/b.png", "project/_annotations/marked.png", "project"]
    assert [criterion.id for criterion in member.task.criteria] == ["c1", "c2"]
    assert (member.case.criteria, member.case.missing_attachments) == ([" Same. ", " Same. "], attachment_names[2:])
    assert read_suite(tmp_path / "cases") == [member]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"total_points": 2}, "total_points"),
        ({"total_points": True}, "total_points"),
        ({"case_id": "b"}, "directory's name"),
        ({"criteria": [" "]}, "criteria"),
        ({"queries": []}, "user_queries"),
    ],
)
def test_malformed_case_raises_descriptive_error(tmp_path, overrides, message):
    write_case(tmp_path, "a", **{"criteria": ["It works."], **overrides})
    with pytest.raises(TaskError, match=message):
        read_suite(tmp_path)


def test_case_without_rubric_raises_error_naming_required_dataset(tmp_path):
    (write_case(tmp_path, "a", ["It works."]) / "rubric.json").unlink()
    with pytest.raises(TaskError, match="eval_withrubric"):
        read_suite(tmp_path)
