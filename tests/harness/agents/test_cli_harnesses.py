"""Tests of the CLI harnesses, using final events recorded from the real CLIs. See also test_real_clis.py."""

import json

import pytest

from refuto.errors import MissingToolError
from refuto.evidence.sandbox import SandboxResult
from refuto.harness.agents import HARNESS_CLASSES
from refuto.harness.matrix_config import AgentConfig
from refuto.models.model_limits import ModelLimits
from refuto.schema.model_spec import ModelSpec
from refuto.schema.rollout import RolloutBudget
from tests.support.file_trees import write_tree
from tests.support.rollout_runner import execute_rollout

FINAL_EVENTS = {
    "claude-code": (
        {"type": "result", "subtype": "success", "is_error": False, "result": "Done.", "num_turns": 2},
        {"type": "result", "subtype": "success", "is_error": True, "result": "Prompt is too long"},
    ),
    "codex": (
        {"type": "turn.completed", "usage": {"input_tokens": 2000, "cached_input_tokens": 800, "output_tokens": 100}},
        {"type": "turn.failed", "error": {"message": "prompt is too long"}},
    ),
    "opencode": (
        {"type": "step_finish", "part": {"reason": "stop", "type": "step-finish", "cost": 0}},
        {"type": "error", "error": {"name": "ContextOverflowError", "data": {"message": "prompt is too long"}}},
    ),
    "qwen-code": (
        {"type": "result", "subtype": "success", "is_error": False, "result": "Done."},
        {"type": "result", "is_error": True, "error": {"message": "[API Error: 400 prompt is too long]"}},
    ),
}


@pytest.mark.parametrize("name", FINAL_EVENTS)
def test_ending_depends_on_exit_status_and_final_event(name):
    def classify_ending(status, event):
        stdout = f'A warning\n{{"type": "new_kind"}}\n{{broken\n{json.dumps(event)}\n'
        harness = HARNESS_CLASSES[name](AgentConfig(harness=name), None, RolloutBudget())
        return harness.classify_ending(SandboxResult(status, stdout, ""))

    success_event, failure_event = FINAL_EVENTS[name]
    assert classify_ending(0, success_event) == ("finished", None)
    assert classify_ending(1, success_event)[0] == "crashed"
    assert classify_ending(0, failure_event)[0] == "crashed" and "is too long" in classify_ending(0, failure_event)[1]


def test_opencode_that_recovers_from_context_overflow_ends_as_finished():
    def classify_ending(*events, status=1):
        harness = HARNESS_CLASSES["opencode"](AgentConfig(harness="opencode"), None, RolloutBudget())
        return harness.classify_ending(SandboxResult(status, "\n".join(map(json.dumps, events)), ""))[0]

    stop_event, overflow_event = FINAL_EVENTS["opencode"]
    assert classify_ending(overflow_event, stop_event) == "finished"
    assert classify_ending(overflow_event, stop_event, overflow_event) == "crashed"
    assert classify_ending(overflow_event, {"type": "step_finish", "part": {"reason": "tool-calls"}}) == "crashed"
    assert classify_ending(overflow_event, stop_event, status=139) == "crashed"


@pytest.mark.parametrize(
    ("limits", "expected_limit", "expected_input_types"),
    [
        (ModelLimits(None, None), None, ["text", "image", "pdf"]),
        (ModelLimits(128_000, 0), {"context": 128_000, "output": 16_000}, ["text"]),
    ],
)
def test_opencode_config_has_model_limits_and_modalities(limits, expected_limit, expected_input_types):
    model = ModelSpec.from_string("openai:new")
    harness = HARNESS_CLASSES["opencode"](AgentConfig(harness="opencode"), model, RolloutBudget(), limits)
    config = json.loads(harness.build_launch_command().env["OPENCODE_CONFIG_CONTENT"])["provider"]["openai"]["models"]
    assert (config["new"].get("limit"), config["new"]["modalities"]["input"]) == (expected_limit, expected_input_types)


async def test_opencode_without_ripgrep_raises_missing_tool_error(tmp_path, monkeypatch):
    (write_tree(tmp_path / "programs", {"opencode": ""}) / "opencode").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "programs"))
    models = [{"model": "compatible:small", "base_url": "http://127.0.0.1:9"}]
    with pytest.raises(MissingToolError, match="apt install ripgrep"):
        await execute_rollout(tmp_path, {"harness": "opencode"}, models=models)


@pytest.mark.sandbox
@pytest.mark.parametrize("name", FINAL_EVENTS)
async def test_cli_failure_before_first_model_reply_ends_as_error(tmp_path, name):
    program = tmp_path / "programs" / HARNESS_CLASSES[name].program
    write_tree(
        program.parent,
        {program.name: '#!/bin/sh\n[ "$1" = --version ] && echo cli 1.2.3 || { echo "$@" >&2; exit 2; }'},
    )
    program.chmod(0o755)
    program.with_name("rg").symlink_to(program)
    agent = {"harness": name, "path": ["programs"], "args": ["--unknown"]}
    result = await execute_rollout(
        tmp_path, agent, models=[{"model": "compatible:small", "base_url": "http://127.0.0.1:9"}]
    )
    assert (result.rollout.harness, result.rollout.version, result.rollout.ending) == (name, "1.2.3", "error")
    assert "small" in result.rollout.detail and result.rollout.detail.endswith("--unknown")
