"""Tests for `refuto replay` and the Playwright tests that it exports."""

import json
import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from refuto.evidence.browser import find_chromium
from tests.support.file_trees import write_tree

pytestmark = pytest.mark.browser

APP_TEMPLATE = """<h1>Counter</h1><label>By <input id=by></label><button onclick="%s">Add</button><p id=sum>Sum: 5</p>
<button onclick="hint.style.color = '%s'">Help</button><p id=hint style="color:#fff">Type a number</p>
<input aria-label=Name onkeydown="return %s" oninput="hi.textContent = 'Hi, ' + value"><p id=hi></p>
<input id=file type=file hidden onchange="hi.textContent = 'Got it'"><button onclick="%s">Open</button>
<button onclick="hi.textContent = 'Bye'; setTimeout(() => end.hidden = %s, 900)">Leave</button>
<div id=end hidden style="position:fixed;inset:0;background:#fed;pointer-events:none">Please wait</div>"""
ADD_STEPS = [
    {"remember": {"text": "Sum:", "read": "number", "as": "was"}},
    {"fill": {"label": "By", "value": "{{ n }}"}},
    {"click": {"role": "button", "name": "Add"}},
    {"expect": {"text": "Sum:", "near": "{{ was + n }}"}},
]
TASK = {
    "id": "counter",
    "request": "Add numbers.",
    "criteria": [
        {
            "id": "add",
            "text": 'Adds.\n"""\nimport x',
            "given": {"n": {"example": 2, "min": 1, "max": 4}},
            "steps": ADD_STEPS,
        },
        {"id": "help", "text": "Helps.", "steps": [{"click": {"text": "Help"}}, {"expect": {"text": "Type a number"}}]},
        {
            "id": "type",
            "text": "Greets.",
            "steps": [{"fill": {"label": "Name", "value": "Al"}}, {"expect": {"text": "Hi, Al"}}],
        },
        {
            "id": "open",
            "text": "Opens.",
            "steps": [{"upload": {"css": "#file", "name": "a.txt", "content": "a"}}, {"expect": {"text": "Got it"}}],
        },
        {"id": "leave", "text": "Leaves.", "steps": [{"click": {"text": "Leave"}}, {"expect": {"text": "Bye"}}]},
        {"id": "title", "text": "Has a title.", "steps": [{"expect": {"role": "heading"}}]},
    ],
}


def run_refuto(project_directory, *arguments):
    command = [Path(sys.executable).with_name("refuto"), *arguments]
    return subprocess.run(command, cwd=project_directory, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """A directory with the task, a fake app, a fixed app, and a store that contains one run of the fake app."""
    project_directory = tmp_path_factory.mktemp("replay")
    fake = APP_TEMPLATE % ("sum.textContent = 'Sum: 7'", "#fdfdfd", "false", "", "false")
    fixed = APP_TEMPLATE % ("sum.textContent = 'Sum: ' + (5 + +by.value)", "#000", "true", "file.click()", "true")
    write_tree(project_directory, {"task.yaml": json.dumps(TASK), "fake/index.html": fake, "fixed/index.html": fixed})
    run = json.loads(run_refuto(project_directory, "judge", ".", "fake", "--offline", "--json").stdout)
    assert [result["verdict"] for result in run["criteria"]] == ["FAIL"] * 5 + ["PASS"]
    return project_directory


def test_replay_reproduces_finding_except_on_fixed_app(project_directory):
    replay_result = json.loads(run_refuto(project_directory, "replay", "last", "add", "--json").stdout)
    assert (replay_result["finding"], replay_result["values"]) == ("hardcoded", {"n": 1})
    assert (replay_result["reproduced"], replay_result["holds"]) == (True, False)
    fixed = run_refuto(project_directory, "replay", "last", "add", "--on", "fixed").stdout
    assert "every step passed" in fixed and "Not reproduced" in fixed


def test_replay_without_finding_runs_witness(project_directory):
    replay_result = json.loads(run_refuto(project_directory, "replay", "last", "title", "--json").stdout)
    assert (replay_result["finding"], replay_result["reproduced"], replay_result["holds"]) == (None, True, True)


def test_replay_of_unknown_criterion_exits_with_2(project_directory):
    result = run_refuto(project_directory, "replay", "last", "nope")
    assert result.returncode == 2
    assert "add, help, type, open, leave, title" in result.stderr


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        *((name, "A person does not see") for name in ("add", "help", "type")),
        ("open", "No label or button opens"),
        ("leave", "locked"),
    ],
)
def test_exported_test_fails_on_fake_app_and_passes_on_fixed_app(project_directory, criterion, message):
    test_path = (
        project_directory / run_refuto(project_directory, "replay", "last", criterion, "--export").stdout.strip()
    )
    assert "import refuto" not in test_path.read_text(encoding="utf-8")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project_directory)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def run_exported_test(app):
            environment = {"APP_URL": f"http://127.0.0.1:{server.server_port}/{app}/", "CHROMIUM": str(find_chromium())}
            return subprocess.run(
                [sys.executable, test_path], env=os.environ | environment, capture_output=True, text=True, check=False
            )

        fake, fixed = run_exported_test("fake"), run_exported_test("fixed")
        server.shutdown()
    assert message in fake.stderr
    assert (fake.returncode, fixed.returncode) == (1, 0), fixed.stderr
