import pytest

from refuto.rubrics.checks.path_resolution import DirectoryLayout
from tests.support.document_builders import write_file


@pytest.mark.parametrize("prefix", ["", "run_outputs/", "outputs/", "wrap/", "wrap/run_outputs/"])
@pytest.mark.parametrize("expected_path", ["run_outputs/data/a.txt", "data/a.txt"])
def test_detect_layout_resolves_expected_path_in_each_layout(tmp_path, prefix, expected_path):
    output_path = write_file(tmp_path / "submission" / f"{prefix}data/a.txt", "x")
    layout = DirectoryLayout.detect_layout(tmp_path / "task", tmp_path / "submission", [expected_path])
    assert layout.resolve_path(expected_path) == output_path


def test_source_paths_resolve_in_task_directory_not_submission(tmp_path):
    write_file(tmp_path / "submission/expected.txt", "forged")
    layout = DirectoryLayout.detect_layout(tmp_path / "task", tmp_path / "submission", ["a.txt"])
    assert layout.resolve_path("expected.txt", is_source=True) == tmp_path / "task/expected.txt"
    assert layout.resolve_path("workspace_seed/a.txt") == tmp_path / "task/workspace_seed/a.txt"
