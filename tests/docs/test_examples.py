"""Runs the examples of every page. `example_runner.py` defines which blocks run and how output is compared.

A page that needs a model, a service or a variable has a module `setup_<page>.py` in this directory:

    @contextmanager
    def set_up_page(runner):
        with ModelServer(script) as server:
            runner.replacements["http://127.0.0.1:8080/v1"] = server.get_base_url()
            runner.environment["REFUTO_REPLY_CACHE"] = "false"
            yield
"""

import shutil
from contextlib import closing, nullcontext
from importlib import import_module
from pathlib import Path

import pytest

from tests.docs.example_runner import ExampleRunner
from tests.docs.markdown_pages import PAGE_PATHS, REPOSITORY_ROOT, get_page_name

MARKERS_BY_PAGE = {
    "annotation": ["service"],
    "askstream": ["slow"],
    "batches": ["slow"],
    "costs": ["slow"],
    "deployment": ["browser", "service"],
    "development": ["slow"],
    "figures": ["slow"],
    "files": ["office", "sandbox"],
    "integrations": ["browser", "service"],
    "isolation": ["browser", "sandbox"],
    "python": ["browser", "service"],
    "review": ["browser", "service"],
    "rollouts": ["browser", "sandbox"],
    "rubrics": ["office", "sandbox"],
    "service": ["browser", "service"],
    "setup": ["browser", "sandbox"],
    "transcripts": ["browser", "sandbox"],
}
"""A page that is not listed has the marker `browser`."""


def create_page_parameter(page_path):
    page_name = get_page_name(page_path)
    markers = [getattr(pytest.mark, name) for name in MARKERS_BY_PAGE.get(page_name, ["browser"])]
    return pytest.param(page_path, id=page_name, marks=markers)


def load_page_setup(page_name, runner):
    if not Path(__file__).with_name(f"setup_{page_name}.py").exists():
        return nullcontext()
    return import_module(f"tests.docs.setup_{page_name}").set_up_page(runner)


@pytest.mark.parametrize("page_path", [create_page_parameter(page_path) for page_path in PAGE_PATHS])
def test_page_examples_produce_documented_output(page_path, tmp_path):
    directory = tmp_path / "project"
    shutil.copytree(REPOSITORY_ROOT / "examples", directory / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    runner = ExampleRunner(directory, state_directory=tmp_path)
    with load_page_setup(get_page_name(page_path), runner), closing(runner):
        runner.run_page(page_path.read_text())
    if runner.failures:
        pytest.fail("\n".join(runner.failures), pytrace=False)
