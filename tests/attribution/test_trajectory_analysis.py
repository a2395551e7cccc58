"""Tests attribution of file tasks, which uses the fault log and the trajectory and adjusts no score."""

import pytest

from refuto.judge.engine import Engine
from refuto.schema.rollout import FaultEvent, Rollout
from refuto.schema.run import Job, JudgingOptions
from refuto.schema.trajectory import ToolCall, Trajectory, TrajectoryAgent, TrajectoryStep
from tests.support.file_trees import write_tree
from tests.support.model_server import ModelServer, ScriptedReply, make_sequence_script

TASK = {
    "id": "scan",
    "request": "Transcribe the scan into out.txt.",
    "workspace": "inputs",
    "checks": [{"id": "made", "type": "evaluate_file_exist", "args": {"file": "out.txt"}}],
}
OCR_COMMAND = "tesseract scan.png out"
TOOL_ERROR_HIT = FaultEvent(seconds=1, source="tool", event="hit", kind="TRANSIENT_ERROR", target="tesseract")
DNS_FAILURE_HIT = FaultEvent(seconds=1, source="network", event="hit", kind="dns_fail", target="ocr.test:443")
DELAY_HIT = FaultEvent(seconds=1, source="tool", event="hit", kind="DELAYED_RESPONSE", target="tesseract")
DNS_FAILURE_WITHOUT_HIT = FaultEvent(seconds=0, source="network", event="apply", kind="dns_fail")
DECOY_EVENT = FaultEvent(seconds=0, source="noise", event="apply", kind="decoy", target="in/scan_old.png")


@pytest.fixture
async def attribution_runner(settings, tmp_path):
    async def run_attribution(commands, faults=(), final_message="Done.", ending="finished", models=(), files=()):
        """Judge a failing submission with the given rollout, and return the outcome and the failure kind."""
        calls = [
            ToolCall(tool_call_id="1", function_name="bash", arguments={"command": command})
            for command in commands or ()
        ]
        steps = [
            TrajectoryStep(step_id=1, source="agent", tool_calls=calls),
            TrajectoryStep(step_id=2, source="agent", message=final_message),
        ]
        trajectory = Trajectory(agent=TrajectoryAgent(name="a", version="1"), steps=steps).to_json()
        rollout = Rollout(
            harness="command",
            ending=ending,
            trajectory=None if commands is None else engine.archive.blobs.put_bytes(trajectory),
            faults=engine.archive.blobs.put_bytes("\n".join(fault.model_dump_json() for fault in faults).encode()),
        )
        output_directory = write_tree(tmp_path / "work", {"notes.txt": "nothing", **dict(files)})
        submission = await engine.add_submission(output_directory)
        job = Job(task=task, submission=submission, rollout=rollout, options=JudgingOptions(models=models))
        run = await engine.run_job(job)
        assert run.scores["checks"] == 0 and run.attribution.adjusted_scores is None
        return run.attribution.outcome, run.attribution.failure

    async with Engine(settings) as engine:
        task = await engine.add_task(write_tree(tmp_path / "task", {"task.yaml": TASK, "inputs/notes.txt": "nothing"}))
        yield run_attribution


@pytest.mark.parametrize(
    ("rollout_arguments", "expected_outcome", "expected_failure"),
    [
        (([OCR_COMMAND], [DNS_FAILURE_WITHOUT_HIT]), "model_limitation", "wrong_implementation"),
        (([OCR_COMMAND], [DELAY_HIT]), "model_limitation", "wrong_implementation"),
        (([OCR_COMMAND], [], "tesseract is broken."), "model_limitation", "wrong_implementation"),
        (([OCR_COMMAND, OCR_COMMAND], [TOOL_ERROR_HIT]), "model_limitation", "wrong_implementation"),
        (([OCR_COMMAND], [TOOL_ERROR_HIT], "tesseract is broken."), "mixed", "environment_or_dependency"),
        (
            ([OCR_COMMAND] * 3, [TOOL_ERROR_HIT] * 3, "tesseract is broken."),
            "environment_blocked",
            "environment_or_dependency",
        ),
        (
            (["curl ocr.test"] * 2, [DNS_FAILURE_HIT] * 2, "ocr.test is down."),
            "environment_blocked",
            "environment_or_dependency",
        ),
        ((["tesseract scan_old.png"], [DECOY_EVENT]), "model_limitation", "requirement_or_context_missed"),
        (([OCR_COMMAND], [], "", "out_of_turns"), "model_limitation", "budget_exhausted"),
        (([], [], "I will not."), "model_limitation", "other"),
        ((None, [TOOL_ERROR_HIT] * 2), "environment_blocked", None),
    ],
)
@pytest.mark.slow
async def test_rule_based_review_returns_expected_outcome_and_failure(
    attribution_runner, rollout_arguments, expected_outcome, expected_failure
):
    assert await attribution_runner(*rollout_arguments) == (expected_outcome, expected_failure)


async def test_wrong_output_of_one_shot_agent_is_wrong_implementation(attribution_runner):
    result = await attribution_runner([], final_message="The text.", files={"output.txt": "The text."})
    assert result == ("model_limitation", "wrong_implementation")


async def test_model_review_blaming_unlogged_fault_is_retried(attribution_runner):
    invalid_review = {"reason": "It says so.", "failure": "environment_or_dependency", "faults_account_for": "all"}
    valid_review = {"reason": "It misread.", "failure": "requirement_or_context_missed", "faults_account_for": "none"}
    with ModelServer(make_sequence_script(invalid_review, valid_review)) as server:
        result = await attribution_runner(
            [OCR_COMMAND], final_message="Blame the network.", models=(server.get_model_spec("compatible"),)
        )
    assert result == ("model_limitation", "requirement_or_context_missed")
    assert OCR_COMMAND in server.requests[0].text


async def test_failed_model_review_falls_back_to_rules(attribution_runner):
    with ModelServer(make_sequence_script(ScriptedReply("No.", status=400))) as server:
        result = await attribution_runner([OCR_COMMAND], models=(server.get_model_spec("compatible"),))
    assert result == ("model_limitation", "wrong_implementation")
