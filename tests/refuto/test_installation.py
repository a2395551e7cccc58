"""Installation from a wheel, an sdist and a git URL, beside user modules that have our subpackages' names."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.file_trees import write_tree

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
USER_CODE = "raise SystemExit('A user module was imported.')"
USER_MODULES = dict.fromkeys(["service/__init__.py", "judge.py", "evidence/__init__.py", "audit.py"], USER_CODE)


def run_command(*arguments, **options):
    process = subprocess.run(arguments, capture_output=True, text=True, check=False, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def list_files(directory):
    """Return the relative paths of the files under `directory`, following symbolic links and skipping bytecode."""
    return {
        Path(parent, name).relative_to(directory)
        for parent, _, names in os.walk(directory, followlinks=True)
        for name in names
        if not name.endswith(".pyc")
    }


def build_requirement(source_kind, directory):
    """Return what to pass to `pip install` for the working tree as a `wheel`, an `sdist` or a `git` URL."""
    if source_kind == "git":
        git = ["git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        directory.mkdir()
        run_command(*git, "init")
        run_command(*git, f"--work-tree={ROOT}", "add", "--all")
        run_command(*git, "commit", "--no-gpg-sign", "--message=Snapshot")
        return f"git+{directory.as_uri()}"
    run_command(sys.executable, "-m", "hatchling", "build", "--target", source_kind, "-d", directory, cwd=ROOT)
    (distribution,) = directory.iterdir()
    return distribution


@pytest.fixture(scope="module", params=["wheel", "sdist", "git"])
def site_directory(request, tmp_path_factory):
    """A directory that holds only Refuto. Its dependencies come from the interpreter that runs the tests."""
    directory = tmp_path_factory.mktemp(request.param)
    requirement = build_requirement(request.param, directory / "source")
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    run_command(sys.executable, "-m", "pip", "install", *options, "--target", directory / "site", requirement)
    return directory / "site"


def test_installs_one_package_with_every_source_file(site_directory):
    assert {path.name for path in site_directory.iterdir() if path.suffix != ".dist-info"} == {"bin", "refuto"}
    assert list_files(site_directory / "refuto") == list_files(ROOT / "src/refuto")


@pytest.mark.browser
def test_judge_command_works_beside_user_modules_with_subpackage_names(site_directory, tmp_path):
    write_tree(tmp_path, USER_MODULES)
    search_path = os.pathsep.join([str(tmp_path), str(site_directory)])
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": search_path, "REFUTO_STORE": str(tmp_path / "db")}}
    location = run_command(sys.executable, "-c", "import refuto; print(refuto.__file__)", **options)
    assert Path(location.strip()).is_relative_to(site_directory)

    command = site_directory / "bin/refuto"
    run_command(command, "init", "task", **options)
    run = json.loads(run_command(command, "judge", "task", "task/submission", "--offline", "--json", **options))
    assert {criterion["verdict"] for criterion in run["criteria"]} == {"PASS"}
