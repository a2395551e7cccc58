"""Tests of a single rollout in the real sandbox: the agent's inputs, its ending and its stored output."""

import json

import pytest

from refuto.errors import InputError, MissingToolError
from tests.support.file_trees import write_tree
from tests.support.rollout_runner import execute_rollout, write_web_task

pytestmark = pytest.mark.sandbox

PACKAGE_FILES = {
    "task.yaml": "task_id: notes\nagent: {timeout_sec: 77}\nenvironment: {cpus: 1, allow_internet: false}",
    "instruction.md": "Copy the notes to `/outputs/notes.txt`.",
    "workspace_seed/notes.txt": "Tea at four.",
    "web_reference/ref_01.md": "SECRET reference",
    "evaluator/checks.yaml": {"checks": [{"id": "SECRET", "type": "file_exists", "path": "run_outputs/notes.txt"}]},
    "network_faults.yaml": "startup_faults: [{kind: dns_fail, duration_seconds: 8}]",
    "tool_faults.yaml": {"tools": {"cp": {"faults": [{"kind": "BUSY", "max_injections": 1}]}}},
}
SEARCH_COMMAND = "grep -rs SECRE[T] /workspace /attachments /outputs /logs /refuto /home /tmp /etc"


async def test_agent_receives_request_history_attachments_and_workspace(tmp_path):
    history = [{"role": "user", "content": "Keep it plain."}]
    write_web_task(
        tmp_path / "task",
        {"art/mock.txt": "A sketch."},
        attachments=["art/mock.txt"],
        history=history,
        start="npm start",
    )
    result = await execute_rollout(tmp_path, "cat; cat /attachments/art/mock.txt index.html")
    for expected_text in (
        "Change the heading.",
        "Keep it plain.",
        "/attachments/art/mock.txt",
        "npm start",
        "A sketch.",
        "<h1>Old",
    ):
        assert expected_text in result.last_message
    assert result.last_message.startswith(result.trajectory.steps[0].message)


async def test_agent_cannot_read_criteria_uploads_or_host_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("OPERATORS_TOKEN", "SECRET")
    monkeypatch.setenv("REFUTO_REDACT_SECRETS", "false")  # Redaction would conceal a leak to the agent.
    steps = [{"upload": {"label": "File", "name": "a.txt", "path": "upload.txt"}}, {"expect": {"text": "SECRET"}}]
    write_web_task(tmp_path / "task", {"upload.txt": "SECRET"}, criteria=[{"text": "SECRET", "steps": steps}])
    result = await execute_rollout(
        tmp_path, f"cat; env; {SEARCH_COMMAND}; ls {tmp_path}/task {tmp_path}/store || echo unseen; ls -A ~"
    )
    assert "SECRET" not in result.last_message and result.last_message.endswith("unseen\n")


@pytest.mark.parametrize("agent_fields", [{"folder": "."}, {"mounts": ["task/task.yaml"]}, {"path": ["store"]}])
async def test_mount_overlapping_task_or_store_raises_input_error(tmp_path, agent_fields):
    (tmp_path / "store").mkdir()
    with pytest.raises(InputError, match="exposes the judging data"):
        await execute_rollout(tmp_path, {"command": "true", **agent_fields})


async def test_timeout_keeps_partial_output_and_leaves_task_unchanged(tmp_path):
    result = await execute_rollout(
        tmp_path, "echo begun > index.html; trap '' TERM; sleep 600 & wait", budget={"seconds": 3}
    )
    assert (result.rollout.ending, result.rollout.is_budget_exhausted) == ("out_of_time", True)
    assert (result.output_directory / "index.html").read_text() == "begun\n"
    assert "Old" in (tmp_path / "task/baseline/index.html").read_text()


async def test_nonzero_exit_ends_as_crashed_and_missing_command_as_error(tmp_path):
    crashed = await execute_rollout(tmp_path, "echo Out of ideas >&2; exit 3")
    assert (crashed.rollout.ending, crashed.files) == ("crashed", ["index.html"])
    assert "Out of ideas" in crashed.rollout.detail
    assert (await execute_rollout(tmp_path, "no-such-agent")).rollout.ending == "error"
    withheld = await execute_rollout(tmp_path, "rev index.html", conditions=[{"name": "bare", "withhold": ["rev"]}])
    assert withheld.rollout.ending == "crashed"


@pytest.mark.parametrize(
    "command", ["echo New > index.html", "rm index.html; touch a", "mkdir src; echo 1 > src/a.js", "rm index.html"]
)
async def test_missing_tool_after_file_change_ends_as_crashed_and_keeps_output(tmp_path, command):
    result = await execute_rollout(tmp_path, f"{command}; no-such-formatter")
    finished = await execute_rollout(tmp_path, command)
    assert (result.rollout.ending, result.files) == ("crashed", finished.files)


@pytest.mark.parametrize(
    ("command", "expected_ending"),
    [
        ("python3 /agent/mian.py", "error"),
        ("echo Starting; python3 main.py", "error"),
        ("cd /agnet && python3 main.py", "error"),
        ("python3 -m mian", "error"),
        ("node /agent/mian.js", "error"),
        ("sh /agent/mian.sh", "error"),
        ("perl /agent/mian.pl", "error"),
        ("/agent/main.py", "error"),
        ("python3 /agent/main.py", "crashed"),
    ],
)
async def test_mistyped_command_ends_as_error_and_agent_exception_as_crashed(tmp_path, command, expected_ending):
    write_tree(tmp_path / "agent", {"main.py": "open('absent.csv')"})
    result = await execute_rollout(tmp_path, {"command": command, "folder": "agent"})
    assert result.rollout.ending == expected_ending, result.rollout.detail


async def test_output_excludes_external_symlinks_fifos_and_node_modules(tmp_path):
    command = f"ln -s {tmp_path}/task/task.yaml out; ln -s index.html in; mkfifo pipe"
    command += "; mkdir node_modules; touch node_modules/a"
    assert (await execute_rollout(tmp_path, command)).files == ["in", "index.html"]


async def test_task_without_baseline_starts_with_empty_workspace(tmp_path):
    write_web_task(tmp_path / "task", baseline=None)
    result = await execute_rollout(tmp_path, "ls -A")
    assert (result.rollout.ending, result.last_message, result.files) == ("finished", "", [])


async def test_package_task_stores_outputs_and_overwrites_agent_written_logs(tmp_path):
    write_tree(tmp_path / "task", PACKAGE_FILES)
    overwrite_logs = "mkdir /logs/agent_status.json; echo forged > /logs/tool_faults.jsonl"
    command = f"{SEARCH_COMMAND}; nproc; cp notes.txt /outputs || cp notes.txt /outputs; {overwrite_logs}"
    result = await execute_rollout(tmp_path, command)
    logs = {path.name: path.read_text() for path in (result.output_directory / "run_logs").iterdir()}
    assert (result.last_message, result.rollout.budget.seconds, result.rollout.condition) == ("1\n", 77, "as-published")
    assert (result.output_directory / "run_outputs/notes.txt").read_text() == "Tea at four."
    assert logs["tool_faults.jsonl"].startswith('{"tool": "cp", "fault_injected": true, "kind": "BUSY", "argv": [')
    assert '{"event": "apply", "kind": "dns_fail"' in logs["network_faults.jsonl"]
    assert json.loads(logs["agent_status.json"])["agent_finished"] is True


async def test_missing_or_failing_cli_raises_missing_tool_error(tmp_path, monkeypatch):
    models = [{"model": "compatible:x", "base_url": "http://127.0.0.1:9"}]
    write_tree(tmp_path / "programs", {"qwen": "#!/bin/sh\necho Needs Node 22 >&2; exit 1"})
    (tmp_path / "programs/qwen").chmod(0o755)
    with pytest.raises(MissingToolError, match="Needs Node 22"):
        await execute_rollout(tmp_path, {"harness": "qwen-code", "path": ["programs"]}, models=models)
    monkeypatch.setenv("PATH", str(tmp_path / "programs"))
    with pytest.raises(MissingToolError, match="npm install -g @openai/codex"):
        await execute_rollout(tmp_path, {"harness": "codex"}, models=models)
