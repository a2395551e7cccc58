"""Tests for the judging, archive and setup commands, run through the installed `refuto` script."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from refuto.rubrics.loaders.config_loader import read_yaml
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

EXAMPLE_DIRECTORY = ROOT / "examples/tip-calculator"


def run_refuto(*arguments, cwd):
    command = [Path(sys.executable).with_name("refuto"), *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def judged_example(tmp_path_factory):
    """The working directory and runs of judging the example's correct app, a corrupt zip and its hard-coded app."""
    directory = tmp_path_factory.mktemp("demo")
    shutil.make_archive(directory / "<b>fake", "zip", EXAMPLE_DIRECTORY / "submissions", "hard-coded")
    (directory / "broken.zip").write_text("no zip")
    (directory / "judge.py").write_text("raise SystemExit('A module of the user was imported.')")
    names = [str(EXAMPLE_DIRECTORY / "submissions/honest"), "broken.zip", "<b>fake.zip"]
    result = run_refuto(
        "judge", EXAMPLE_DIRECTORY, *names, "--offline", "--json", "--report", "report.html", cwd=directory
    )
    runs = [json.loads(line) for line in result.stdout.splitlines()]
    assert ([run["submission"] for run in runs], result.returncode) == (names, 2), result.stderr
    return directory, runs


@pytest.mark.browser
def test_judge_passes_correct_app_and_refutes_hardcoded_app(judged_example):
    _, (honest, broken, fake) = judged_example
    assert honest["scores"] == {"strict": 1, "graded": 1, "full_pass": True}
    assert (broken["status"], broken["scores"]) == ("error", None)
    total_criterion = fake["criteria"][0]
    assert (total_criterion["initial"], total_criterion["verdict"], total_criterion["disputed"]) == (
        "PASS",
        "FAIL",
        False,
    )
    assert [(finding["kind"], list(finding["values"])) for finding in total_criterion["findings"]] == [
        ("hardcoded", ["bill"])
    ]


@pytest.mark.browser
def test_html_report_is_self_contained_and_escaped(judged_example):
    page = (judged_example[0] / "report.html").read_text(encoding="utf-8")
    assert "2 of 3 judged" in page and "hardcoded" in page and 'src="data:image/webp' in page
    assert "&lt;b&gt;fake.zip" in page and "<b>fake" not in page
    assert "&lt;script&gt;" in page and "<script" not in page and "http" not in page.replace("http-equiv", "")[:9000]


@pytest.mark.browser
def test_archived_run_can_be_rejudged_listed_and_shown_without_submission(judged_example):
    directory, (_, _, fake) = judged_example
    (directory / "<b>fake.zip").unlink()
    rejudged_run = json.loads(run_refuto("rejudge", fake["id"], "--json", cwd=directory).stdout)
    assert (rejudged_run["parent"], rejudged_run["criteria"]) == (fake["id"], fake["criteria"])
    assert len(run_refuto("runs", "--json", cwd=directory).stdout.splitlines()) == 4
    assert "PASS → FAIL" in run_refuto("show", "last", cwd=directory).stdout
    assert Path(run_refuto("report", fake["id"], cwd=directory).stdout.strip()).is_file()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["judge", "nowhere", "."], "nowhere does not exist"),
        (["judge", EXAMPLE_DIRECTORY, "nowhere"], "nowhere does not exist"),
        (["judge", EXAMPLE_DIRECTORY, ".", "--model", "gpt"], "is not PROVIDER:NAME"),
        (["judge", "sentences.yaml", "."], "needs a judge model: the criterion 'c1' has no steps"),
        (["show", "last", "--store", "typo"], "no archive at typo"),
        (["labels", "export", "--store", "typo"], "no archive at typo"),
        (["rejudge", "unknown"], "no archive at"),
        (["rejudge", "last", "--effort", "high"], "require --model or --refuter-model"),
        (["judge", EXAMPLE_DIRECTORY, "\x1b[2J"], "\ufffd[2J does not exist"),
    ],
)
def test_bad_input_exits_with_2(tmp_path, arguments, message):
    (tmp_path / "sentences.yaml").write_text("{id: t, request: Do it., criteria: [It is done.]}")
    result = run_refuto(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("url", ["nonsense", "mysql://me:planted@127.0.0.1/db", "postgresql://127.0.0.1:planted/db"])
def test_invalid_database_url_error_names_variable_without_its_value(tmp_path, monkeypatch, url):
    monkeypatch.setenv("REFUTO_DATABASE_URL", url)
    result = run_refuto("runs", cwd=tmp_path)
    assert result.returncode == 2 and "REFUTO_DATABASE_URL" in result.stderr and "planted" not in result.stderr


def test_init_in_uncreatable_directory_prints_error_without_traceback(tmp_path):
    (tmp_path / "file").touch()
    result = run_refuto("init", "file/task", cwd=tmp_path)
    assert result.returncode and result.stderr.startswith("refuto: ")


def test_non_utf8_run_id_prints_error_without_traceback(tmp_path):
    assert run_refuto("show", "\udce9", "--store", ".", cwd=tmp_path).stderr.startswith("refuto: ")


@pytest.mark.browser
def test_show_prints_run_with_ascii_encoding(judged_example, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "hardcoded" in run_refuto("show", judged_example[1][2]["id"], cwd=judged_example[0]).stdout


@pytest.mark.parametrize("kind", [pytest.param("web", marks=pytest.mark.browser), "files"])
def test_starter_task_matches_schema_and_its_submission_passes(tmp_path, kind):
    assert run_refuto("init", "--kind", kind, cwd=tmp_path).returncode == 0
    schema = json.loads((tmp_path / "my-task/task.schema.json").read_text())
    for task in (tmp_path / "my-task/task.yaml", *ROOT.glob("examples/*/task.yaml")):
        jsonschema.validate(json.loads(json.dumps(read_yaml(task).data)), schema)
    misspelled_task = {"id": "t", "request": "r", "criteria": [{"txet": "t"}]}
    assert not jsonschema.Draft202012Validator(schema).is_valid(misspelled_task)
    scores = json.loads(run_refuto("judge", "my-task", "my-task/submission", "--json", cwd=tmp_path).stdout)["scores"]
    assert set(scores.values()) - {None} == {1}
    assert "already exists" in run_refuto("init", "--kind", kind, cwd=tmp_path).stderr


@pytest.mark.sandbox
def test_doctor_reports_missing_dependency_with_install_command(tmp_path, monkeypatch):
    assert run_refuto("doctor", "chromium", "sandbox", cwd=tmp_path).returncode == 0
    monkeypatch.setenv("PATH", str(tmp_path))
    result = run_refuto("doctor", "sandbox", cwd=tmp_path)
    assert result.returncode == 1
    assert "apt install bubblewrap" in " ".join(result.stdout.split())
