import pytest

from refuto.errors import TaskError
from refuto.rubrics.task_loader import load_task
from refuto.rubrics.tasks.file_task import FileTask
from tests.support.document_builders import write_file


def load_native_task(directory, text):
    write_file(directory / "task.yaml", f"id: t\nrequest: Do it.\n{text}")
    return load_task(directory)[0]


def test_file_task_round_trips_through_json(tmp_path):
    write_file(tmp_path / "expected.txt", "x")
    task = load_native_task(
        tmp_path,
        "checks: [{type: exact_match, args: {result_file: a.txt, expected_file: expected.txt}}]\n"
        "weights: {checks: 0.3, judge: 0.3}\n"
        "artifacts: [{path: a.txt, criteria: [Is short., {id: tone, text: T, levels: [a, b, c, d, e]}]},"
        " {path: 'out\\b.txt', criteria: [Is long.]}]",
    )
    assert [criterion.id for criterion in task.build_rubric()] == ["a.txt:c1", "tone", "out/b.txt:c1"]
    assert task.list_paths() == ["expected.txt"]
    assert FileTask.model_validate_json(task.model_dump_json(exclude_defaults=True)) == task


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("checks:\n  - {type: contain, path: a, args: {keyword: [x]}}", r"task.yaml:4.*Did you mean 'keywords'"),
        ("checks: [{type: file_exist, path: ../a}]", "stays inside"),
        (
            "checks: [{type: no_unexpected_diff, args: {input_file: a, output_file: b, allowed_patterns: ['(']}}]",
            "regular",
        ),
        (
            "checks: [{type: files_unchanged, args: {matches: [{file: a, reference_file: gone}]}}]",
            "gone does not exist",
        ),
        ("checks: ../checks.yaml", "outside the task directory"),
        ("artifacts: [{path: a, criteria: [{text: T, levels: {0: a, 4: b}}]}]", "five levels"),
        ("artifacts: [{path: a, criteria: [{text: T, weight: 0}]}]", "greater than 0"),
        ("artifacts: [a, a]", "given twice"),
        ("artifacts: [a]\nrefrences: [b]", "Did you mean 'references'"),
    ],
)
def test_invalid_file_task_raises_descriptive_error(tmp_path, text, message):
    with pytest.raises(TaskError, match=message):
        load_native_task(tmp_path, text)
