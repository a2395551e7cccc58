"""Trials in the layout of a Harbor job folder."""

import json

from tests.support.greeter_app import WORKING_HTML, write_app

TRAJECTORY = {
    "schema_version": "ATIF-v1.8",
    "agent": {"name": "codex", "version": "1"},
    "steps": [
        {"step_id": 1, "source": "user", "message": "Go."},
        {"step_id": 2, "source": "agent", "tool_calls": [{"tool_call_id": "1", "function_name": "sh"}]},
    ],
}


def write_trial(job_directory, name, exception_type=None, artifacts=(("/app", "ok"),), step=None):
    """`name` is the task's, then `__` and the trial's own part. With `step`, it is a trial of one step."""
    directory = job_directory / name
    step_directory = directory / "steps" / step if step else directory
    outcome = {
        "agent_result": {"n_input_tokens": 900, "n_output_tokens": 50, "cost_usd": 0.25},
        "exception_info": exception_type and {"exception_type": exception_type, "exception_message": "Why."},
        "agent_execution": {"started_at": "2027-01-01T10:00:00Z", "finished_at": "2027-01-01T10:01:30Z"},
    }
    result = {
        "task_name": f"acme/{name.partition('__')[0]}",
        "agent_info": {"name": "codex", "version": "1", "model_info": {"name": "gpt-x", "provider": "openai"}},
        **({"step_results": [{"step_name": step, **outcome}]} if step else outcome),
    }
    artifact_entries = [("/logs/artifacts", "empty"), *artifacts]
    manifest = [
        {"source": s, "destination": f"artifacts{s}", "type": "directory", "status": status}
        for s, status in artifact_entries
    ]
    for path in (step_directory / "artifacts/logs/artifacts", step_directory / "agent"):
        path.mkdir(parents=True)
    for source, _ in artifacts:
        write_app(step_directory / f"artifacts{source}", WORKING_HTML)
    (directory / "result.json").write_text(json.dumps(result))
    (step_directory / "artifacts/manifest.json").write_text(json.dumps(manifest))
    (step_directory / "agent/trajectory.json").write_text(json.dumps(TRAJECTORY))
    return step_directory
