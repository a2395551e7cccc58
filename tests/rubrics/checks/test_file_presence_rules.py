"""Tests of the rules for directories."""

from tests.support.check_statuses import FAIL, PASS
from tests.support.document_builders import (
    write_file,
)


async def test_directory_rules_resolve_paths_against_root(status_getter, tmp_path):
    write_file(tmp_path / "run_outputs/a/b.txt", "x")
    assert await status_getter("directory_structure", root="run_outputs", required_files=["a/b.txt"]) == (PASS, FAIL)
    assert await status_getter("directory_structure", root="run_outputs", forbidden_paths=["a"]) == (FAIL, PASS)
    assert await status_getter("no_extra_files", root="run_outputs/", expected_files=["run_outputs/a/b.txt"]) == (
        PASS,
        FAIL,
    )
    assert await status_getter("no_extra_files", root="run_outputs", ignore_patterns=["*.tmp"]) == (FAIL, FAIL)
    assert await status_getter("file_exist", file="/outputs/a/b.txt") == (PASS, PASS)
