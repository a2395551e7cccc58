"""Plays the example by hand: a script can paste where no key is taken, and fill a file input that nothing opens."""

import asyncio
from dataclasses import replace

from refuto.evidence.browser.runtime.execution_types import InputShortcut, StepResult, WitnessRecording
from refuto.grading.subject import ProbeResult
from refuto.refuter.probes.probe_session import ProbeSession
from refuto.schema.grading_scales import FAIL, PARTIAL


async def run_probe(session: ProbeSession) -> ProbeResult:
    if session.example_recording.failure_message:
        return ProbeResult()
    shortcuts = sorted(
        {step_result.shortcut for step_result in session.example_recording.step_results if step_result.shortcut}
    )
    results = await asyncio.gather(*(_run_with_manual_input(session, shortcut) for shortcut in shortcuts))
    return ProbeResult(
        [finding for result in results for finding in result.findings], [result.log_lines[0] for result in results]
    )


async def _run_with_manual_input(session: ProbeSession, shortcut: InputShortcut) -> ProbeResult:
    replay_spec = session.replay_spec.model_copy(update={"by_hand": shortcut})
    options = replace(session.options, visibility_mode="script", check_liveness=False)
    if _find_failed_step(recording := await session.run_cached(replay_spec, options)):
        recording = await session.run_in_real_time(replay_spec, options)
    if (failed_step := _find_failed_step(recording)) is None:
        return ProbeResult(log_lines=[f"Did the {shortcut} by hand: it showed no fault."])
    if shortcut == "typing":
        failed_step = (
            await session.run_in_real_time(replay_spec, replace(options, try_other_keys=True))
        ).unusable_step or failed_step
    if failed_step.usability_failure:
        summary = f"A script passes, but at {failed_step.label} {failed_step.usability_failure}."
        finding = session.create_finding("unreachable", summary, replay_spec, recording, cap=FAIL)
    else:
        summary = f"A script passes. By hand, at {failed_step.label}: {failed_step.warning}. It then fails at {recording.failure_message}."
        kind, cap = ("input_fragile", PARTIAL) if shortcut == "typing" else ("unreachable", FAIL)
        finding = session.create_finding(kind, summary, replay_spec, recording, cap=cap, is_lead=True)
    return ProbeResult(
        [finding], [f"Did the {shortcut} by hand: {failed_step.usability_failure or failed_step.warning}."]
    )


def _find_failed_step(recording: WitnessRecording) -> StepResult | None:
    """The step at which doing it by hand made a run fail. An app that handles the keys itself still passes."""
    return (
        None
        if recording.passed
        else next((step_result for step_result in recording.step_results if step_result.warning), None)
    )
