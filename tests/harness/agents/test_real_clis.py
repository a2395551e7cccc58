"""Runs each real CLI against a scripted model, and judges the edited app. To run these tests:

npm install --prefix DIR @anthropic-ai/claude-code @openai/codex opencode-ai @qwen-code/qwen-code
REFUTO_TEST_AGENT_PATH=DIR/node_modules/.bin pytest tests/harness/agents/test_real_clis.py

OpenCode needs ripgrep.
Qwen Code needs Node.js 22. If PATH has an older version, append `:` and a newer version's directory to the variable.
"""

import json
import os

import pytest
from PIL import Image

from refuto.harness.rollouts.judging_backends import LocalJudgingBackend
from refuto.harness.rollouts.matrix_planning import plan_matrix
from refuto.harness.rollouts.matrix_runner import run_matrix
from refuto.judge.engine import Engine
from refuto.schema.run import JudgingOptions
from refuto.schema.trajectory import Trajectory
from tests.support.agent_model_server import INPUT_TOKENS, OUTPUT_TOKENS, AgentModelServer, AgentReply
from tests.support.model_server import FAKE_API_KEYS, ScriptedReply
from tests.support.rollout_runner import execute_rollout, make_matrix, write_web_task

AGENT_PATH = os.environ.get("REFUTO_TEST_AGENT_PATH")
pytestmark = [
    pytest.mark.skipif(not AGENT_PATH, reason="REFUTO_TEST_AGENT_PATH is not set"),
    pytest.mark.sandbox,
    pytest.mark.browser,
]

EDIT_COMMAND = "sed -i s/Old/New/ index.html && echo edited-$((6 * 7))"
ARGUMENTS_BY_SHELL_TOOL = {
    "exec": f"text(await tools.exec_command({json.dumps({'cmd': EDIT_COMMAND})}))",
    "exec_command": {"cmd": EDIT_COMMAND},
    "Bash": {"command": EDIT_COMMAND},
    "bash": {"command": EDIT_COMMAND, "description": "Edit the heading"},
    "run_shell_command": {"command": EDIT_COMMAND, "is_background": False},
}
CLAUDE = "anthropic:claude-sonnet-5-6"
GPT = "openai:gpt-6.2-sol"
GEMINI = "google:gemini-3.8-flash"
LOCAL = "compatible:x"
AGENT_MODEL_PAIRS = [("claude-code", CLAUDE), ("claude-code", LOCAL), ("codex", GPT), ("codex", LOCAL)]
AGENT_MODEL_PAIRS += [(agent, model) for agent in ("opencode", "qwen-code") for model in (CLAUDE, GPT, GEMINI, LOCAL)]


def create_reply(call):
    if "edited-42" in call.text:
        return AgentReply("Done.")
    return next(
        AgentReply("Editing.", tool, arguments)
        for tool, arguments in ARGUMENTS_BY_SHELL_TOOL.items()
        if f'"name": "{tool}"' in call.text
    )


@pytest.mark.parametrize(("agent", "model_name"), AGENT_MODEL_PAIRS)
async def test_real_cli_edits_app_and_passes_judging(tmp_path, settings, monkeypatch, agent, model_name):
    for variable, key in FAKE_API_KEYS.items():
        monkeypatch.setenv(variable, key)
    write_web_task(tmp_path / "task")
    with AgentModelServer(create_reply) as model:
        agents = [{"harness": agent, "path": AGENT_PATH.split(os.pathsep)}]
        matrix = make_matrix(
            tmp_path, agents=agents, models=[model.get_matrix_entry(model_name)], budget={"seconds": 120, "turns": 5}
        )
        async with Engine(settings) as engine:
            blobs = engine.archive.blobs
            plan = await plan_matrix(matrix, blobs, settings.store)
            [run] = await run_matrix(plan, engine, LocalJudgingBackend(engine, JudgingOptions(offline=True)))
    rollout = run.job.rollout
    assert (run.error, rollout.ending, rollout.turns, rollout.tool_calls) == (None, "finished", 2, 1)
    assert run.scores["strict"] == 1 and rollout.version[0].isdigit()
    assert (rollout.usage.input_tokens, rollout.usage.output_tokens) == (2 * INPUT_TOKENS, 2 * OUTPUT_TOKENS)
    assert "Change the heading." in model.calls[0].text and blobs.get_bytes(rollout.faults) == b""
    steps = Trajectory.model_validate_json(blobs.get_bytes(rollout.trajectory)).steps
    assert "edited-42" in steps[1].observation.results[0].content and steps[2].message == "Done."


async def run_opencode(directory, script):
    """Return OpenCode's rollout, and the model calls that it made."""
    with AgentModelServer(script) as model:
        agent = {"harness": "opencode", "path": AGENT_PATH.split(os.pathsep)}
        result = await execute_rollout(directory, agent, models=[model.get_matrix_entry(LOCAL)], budget={"turns": 8})
    return result, model.calls


async def test_opencode_searches_offline_and_recovers_from_context_overflow(tmp_path):
    replies = iter(
        [
            AgentReply("Searching.", "grep", {"pattern": "Old"}),
            ScriptedReply("This model's maximum context length is 4096 tokens.", status=400),
        ]
    )
    result, calls = await run_opencode(tmp_path, lambda _: next(replies, AgentReply("Done.")))
    assert "<h1>Old" in calls[1].text
    assert (result.rollout.ending, len(calls), result.faults) == ("finished", 4, [])


async def test_opencode_sends_images_and_uses_configured_context_window(tmp_path, monkeypatch):
    monkeypatch.setenv("REFUTO_MODEL_CONTEXT_WINDOWS", '{"x": 40000}')
    Image.new("RGB", (8, 8)).save(write_web_task(tmp_path / "task") / "baseline/mock.png")
    replies = iter([AgentReply("Reading.", "read", {"filePath": "/workspace/mock.png"})])
    _, calls = await run_opencode(tmp_path, lambda _: next(replies, AgentReply("Done.")))
    assert calls[0].body["max_tokens"] == 5000 and "data:image/png" in calls[1].text
