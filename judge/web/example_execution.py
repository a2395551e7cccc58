"""Executes a witness with its example values, for the judge's ruling.

The first execution uses virtual time. A failure counts only if it recurs in real time.
"""

import asyncio
from dataclasses import replace

from refuto.evidence.browser.runtime.execution_types import ExecutionOptions, ReplaySpec, WitnessRecording
from refuto.evidence.browser.witness_runner import (
    STRICT_VISIBILITY_OPTIONS,
    ExampleResult,
    WitnessRunner,
    get_rerun_count,
)


async def run_example(runner: WitnessRunner, *, by_model: bool, capture_coverage: bool) -> ExampleResult:
    """Execute the example of `runner.witness`, repeating it until a failure is confirmed or contradicted.

    Args:
        runner: Executes the witness, and caches the executions for the probes.
        by_model: Whether a model wrote the witness. If so, accessibility snapshots are captured for the model, and a
            confirmed failure is not retried with other seeds.
        capture_coverage: Whether to record which scripts ran.
    """
    options = replace(
        STRICT_VISIBILITY_OPTIONS,
        check_liveness=True,
        capture_screenshots=True,
        capture_aria_snapshot=by_model,
        capture_coverage=capture_coverage,
    )
    replay_spec = runner.create_replay_spec(runner.witness.example)
    conflicting_execution: tuple[ReplaySpec, WitnessRecording] | None = None
    needs_real_time = False
    recording = first_recording = await runner.execute(replay_spec, options)
    if first_recording.failure_message:
        recording = await runner.reproduce(replay_spec, options)
        if _get_outcome(recording) != _get_outcome(first_recording):
            third_recording = await runner.reproduce(replay_spec, options)
            # If both real-time executions agree, virtual time changes this app's behavior.
            needs_real_time = _get_outcome(recording) == _get_outcome(third_recording)
            if not needs_real_time:
                worse_recording, recording = sorted((recording, third_recording), key=_rank_recording)
                conflicting_execution = (replay_spec, worse_recording) if recording.passed_for_user else None
        elif not by_model and (passing_execution := await _find_passing_seed(runner, recording, options)):
            conflicting_execution = (replay_spec, recording)
            replay_spec, recording = passing_execution
    # A visibility or liveness failure of the example would recur in every rerun and mask other failures.
    rerun_options = ExecutionOptions(
        real_time=needs_real_time,
        visibility_mode="script" if recording.unusable_step else "glance",
        check_liveness=recording.liveness_failure is None,
    )
    return ExampleResult(runner, replay_spec, recording, conflicting_execution, rerun_options)


async def _find_passing_seed(
    runner: WitnessRunner, failed_recording: WitnessRecording, options: ExecutionOptions
) -> tuple[ReplaySpec, WitnessRecording] | None:
    """Execute the example with other seeds, and return the first execution that has no failure."""
    failure = failed_recording.failed_step
    if not failed_recording.used_random and (failure is None or failure.fault == "fate"):
        return None
    seeds = range(1, get_rerun_count(failed_recording) + 1)
    replay_specs = [runner.create_replay_spec(runner.witness.example, seed=seed) for seed in seeds]
    options = replace(options, capture_coverage=False)
    recordings = await asyncio.gather(*(runner.execute(replay_spec, options) for replay_spec in replay_specs))
    executions = zip(replay_specs, recordings, strict=True)
    return next(((spec, recording) for spec, recording in executions if not recording.failure_message), None)


def _get_outcome(recording: WitnessRecording) -> object:
    """Return a value that is equal for recordings that fail at the same steps and agree on liveness."""
    failed_steps = (recording.failed_step, recording.unusable_step)
    return [step_result and step_result.label for step_result in failed_steps], recording.liveness_failure is None


def _rank_recording(recording: WitnessRecording) -> tuple[bool, bool]:
    """Return a sort key that puts the worse outcome first."""
    return recording.passed_for_user, recording.passed
