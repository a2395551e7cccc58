"""Tests of the step protocol harness and its driver."""

import json

import pytest

from tests.support.file_trees import write_tree
from tests.support.rollout_runner import execute_rollout

pytestmark = pytest.mark.sandbox

ADAPTER_SOURCE = """
import json, sys
state = json.load(sys.stdin)
json.dump(state, open("state.json", "w"))
print(json.load(open("/agent/actions.json"))[state["step"] - 1])
"""


async def run_adapter(directory, *actions, **fields):
    adapter_output = [action if isinstance(action, str) else json.dumps(action) for action in actions]
    write_tree(directory / "agent", {"adapter.py": ADAPTER_SOURCE, "actions.json": adapter_output})
    return await execute_rollout(
        directory, {"harness": "steps", "folder": "agent", "command": "python3 /agent/adapter.py"}, **fields
    )


async def test_adapter_receives_observations_in_published_format(tmp_path):
    first_action = {"command": "pwd; echo oops >&2; sleep 600 & exit 3", "reason": "Look."}
    result = await run_adapter(tmp_path, first_action, {"command": "seq 9999"}, {"finish": True, "reason": "Done."})
    state = json.loads((result.output_directory / "state.json").read_text())
    assert (state["schema_version"], state["step"], state["max_steps"]) == ("0.1", 3, 200)
    assert state["instruction"].endswith("Change the heading.") and "finish" in state["system_prompt"]
    observation = state["history"][0]["observation"]
    assert (state["history"][0]["action"], observation["returncode"]) == (first_action, 3)
    assert observation["output"] == "/workspace\n\nSTDERR:\noops\n" and len(state["last_observation"]["output"]) == 6000
    assert (result.rollout.ending, result.rollout.turns, result.rollout.tool_calls) == ("finished", 3, 2)
    assert result.last_message == "Done."
    step = result.trajectory.steps[1]
    assert step.tool_calls[0].arguments == {"command": first_action["command"]}
    assert "oops" in step.observation.results[0].content


async def test_turn_budget_limits_step_count(tmp_path):
    result = await run_adapter(tmp_path, *[{"command": "echo >> count"}] * 5, budget={"turns": 2})
    assert (result.rollout.ending, (result.output_directory / "count").read_text()) == ("out_of_turns", "\n\n")


@pytest.mark.parametrize("adapter_output", ["not JSON", "[]", '{"reason": "Hmm."}'])
async def test_invalid_action_ends_as_crashed_and_keeps_output(tmp_path, adapter_output):
    result = await run_adapter(tmp_path, {"command": "touch begun"}, adapter_output)
    assert result.rollout.ending == "crashed" and "step 2" in result.rollout.detail and "begun" in result.files


async def test_missing_adapter_ends_as_error(tmp_path):
    result = await execute_rollout(tmp_path, {"harness": "steps", "command": "no-such-adapter"})
    assert result.rollout.ending == "error" and "no-such-adapter" in result.rollout.detail


async def test_mistyped_adapter_path_ends_as_error(tmp_path):
    result = await execute_rollout(tmp_path, {"harness": "steps", "command": "python3 /agent/adaptor.py"})
    assert result.rollout.ending == "error" and "adaptor.py" in result.rollout.detail
