import shutil

import pytest

from refuto.errors import SubmissionError, TaskError
from refuto.rubrics.suite_loader import find_submissions, read_suite
from tests.support.greeter_app import write_task


@pytest.fixture
def suite_directory(tmp_path):
    for name in ("a", "group/b.v2", "group/c", "group/d", ".hidden/e"):
        write_task(tmp_path / "tasks" / name)
    (tmp_path / "tasks/group/c").rename(tmp_path / "tasks/group/third")
    return tmp_path / "tasks"


def test_read_suite_finds_nested_tasks_and_filters_by_id(suite_directory):
    assert [member.task.id for member in read_suite(suite_directory)] == ["a", "b.v2", "d", "c"]
    assert [member.task.id for member in read_suite(suite_directory, ["c"])] == ["c"]
    with pytest.raises(TaskError, match=r"Did you mean 'b\.v2'"):
        read_suite(suite_directory, ["b.v3"])


def test_read_suite_rejects_duplicate_task_ids(suite_directory):
    shutil.copytree(suite_directory / "a", suite_directory / "copy")
    with pytest.raises(TaskError, match="the same id"):
        read_suite(suite_directory)


def test_find_submissions_matches_task_id_or_directory_name(suite_directory, tmp_path):
    for name in ("A.ZIP", "b.v2.tar.gz", "third.html"):
        (tmp_path / name).touch()
    submissions = find_submissions(read_suite(suite_directory), tmp_path)
    assert [path and path.name for path in submissions] == ["A.ZIP", "b.v2.tar.gz", None, "third.html"]
    (tmp_path / "a").mkdir()
    with pytest.raises(SubmissionError, match="Keep one"):
        find_submissions(read_suite(suite_directory), tmp_path)


def test_find_submissions_without_any_match_raises_error(suite_directory, tmp_path):
    with pytest.raises(SubmissionError, match="is named for a task, such as 'a'"):
        find_submissions(read_suite(suite_directory), tmp_path)
