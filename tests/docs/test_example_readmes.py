"""Runs the commands in the examples' README files, which are not among the manual's pages."""

import shutil
from contextlib import closing

import pytest

from tests.docs.example_runner import ExampleRunner
from tests.docs.markdown_pages import REPOSITORY_ROOT


@pytest.mark.parametrize(
    "example_path",
    [
        pytest.param("examples/askstream", marks=pytest.mark.slow),
        pytest.param("examples/transcripts", marks=[pytest.mark.browser, pytest.mark.sandbox]),
    ],
)
def test_readme_command_produces_documented_output(tmp_path, example_path):
    directory = tmp_path / "project"
    shutil.copytree(REPOSITORY_ROOT / example_path, directory / example_path)
    with closing(ExampleRunner(directory, state_directory=tmp_path)) as runner:
        runner.run_page((directory / example_path / "README.md").read_text())
    assert runner.failures == []
