"""Tries other values from `given`: a result that is right only for the example is hard-coded."""

import asyncio

from refuto.evidence.browser.runtime.execution_types import ExecutionOptions, ReplaySpec, WitnessRecording
from refuto.evidence.browser.trace_evidence import format_json
from refuto.grading.subject import ProbeResult
from refuto.refuter.probes import flakiness
from refuto.refuter.probes.counterexample_shrinking import calculate_complexity, shrink_counterexample
from refuto.refuter.probes.input_generator import generate_value_sets
from refuto.refuter.probes.probe_session import ProbeSession
from refuto.schema.grading_scales import FAIL, PARTIAL
from refuto.schema.verdicts import Finding
from refuto.schema.witness import InputValues, Step, Witness

_BASELINE_LOAD_SPEC = ReplaySpec(witness=Witness(steps=[Step(wait=0)]), rounds=[{}], on_baseline=True)


async def run_probe(session: ProbeSession) -> ProbeResult:
    replay_specs = await create_variation_specs(session)
    if not replay_specs:
        return ProbeResult()
    recordings = await asyncio.gather(*map(session.run_cached, replay_specs))
    finding = await _confirm_counterexample(session, replay_specs, recordings)
    if finding is None and any(map(is_counterexample, recordings)):
        # Hurrying misled, or it is down to chance.
        recordings = await asyncio.gather(
            *(
                _retry_failure_in_real_time(session, replay_spec, recording)
                for replay_spec, recording in zip(replay_specs, recordings, strict=True)
            )
        )
        finding = await _confirm_counterexample(session, replay_specs, recordings)
        if finding is None and (failures := _list_failures(session, replay_specs, recordings)):
            finding = flakiness.create_flaky_finding(session, *failures[0])
    log_line = f"Tried {len(replay_specs)} other sets of values: it held for {sum(recording.passed_for_user for recording in recordings)}."
    return ProbeResult([finding] if finding else [], [log_line])


async def create_variation_specs(session: ProbeSession) -> list[ReplaySpec]:
    """A run for each other set of values, each with random numbers of its own."""
    if not session.witness.given:
        return []
    value_sets = generate_value_sets(
        session.witness, f"{session.environment.seed}/{session.criterion_id}", await _get_baseline_text(session)
    )
    return [session.create_replay_spec(values, seed=100 + index) for index, values in enumerate(value_sets)]


def is_counterexample(recording: WitnessRecording) -> bool:
    """A value that makes a target match twice, or a template fail, shows only that the witness does not cover it."""
    return not recording.passed_for_user and not (
        recording.failed_step and recording.failed_step.fault in ("ambiguous", "witness")
    )


async def _get_baseline_text(session: ProbeSession) -> str:
    baseline = session.runner.environment.baseline
    if baseline is None or not any(_is_text_input(session, name) for name in session.witness.given):
        return ""
    recording = await session.run_cached(_BASELINE_LOAD_SPEC, ExecutionOptions(check_liveness=True))
    return "\n".join(recording.final_snapshot.lines) if recording.final_snapshot else ""


def _is_text_input(session: ProbeSession, name: str) -> bool:
    return isinstance((domain := session.witness.given[name]).example, str) and not domain.options


async def _retry_failure_in_real_time(
    session: ProbeSession, replay_spec: ReplaySpec, recording: WitnessRecording
) -> WitnessRecording:
    return await session.run_in_real_time(replay_spec) if is_counterexample(recording) else recording


def _list_failures(
    session: ProbeSession, replay_specs: list[ReplaySpec], recordings: list[WitnessRecording]
) -> list[tuple[ReplaySpec, WitnessRecording]]:
    """The simplest first, after any in which the app itself collapsed."""
    failures = [
        (replay_spec, recording)
        for replay_spec, recording in zip(replay_specs, recordings, strict=True)
        if is_counterexample(recording)
    ]
    return sorted(
        failures,
        key=lambda pair: (not pair[1].liveness_failure, calculate_complexity(session.witness, pair[0].rounds[0])),
    )


async def _confirm_counterexample(
    session: ProbeSession, replay_specs: list[ReplaySpec], recordings: list[WitnessRecording]
) -> Finding | None:
    """The finding, if the simplest failure happens again with the random numbers that the example passed with."""
    if not (failures := _list_failures(session, replay_specs, recordings)):
        return None
    first_spec, first_recording = failures[0]

    async def fails_at_same_step(values: InputValues) -> bool:
        recording = await session.run_cached(session.create_replay_spec(values))
        return is_counterexample(recording) and _get_failed_step_label(recording) == _get_failed_step_label(
            first_recording
        )

    values: InputValues = first_spec.rounds[0]
    if not session.is_model_authored and not (
        first_recording.failed_step and first_recording.failed_step.fault == "fate"
    ):
        values = await shrink_counterexample(
            session.witness, values, await _get_baseline_text(session), fails_at_same_step
        )
    replay_spec = session.create_replay_spec(values)
    confirmation, flaky_finding = await asyncio.gather(
        session.run_in_real_time(replay_spec),
        flakiness.detect_flaky_counterexample(session, replay_spec, first_spec.seed),
    )
    if not is_counterexample(confirmation):
        return None
    if flaky_finding:
        return flaky_finding
    pass_count = sum(recording.passed_for_user for recording in recordings)
    summary = f"It holds for the example and {pass_count} of {pass_count + len(failures)} other sets of values. "
    summary += f"With {format_json(values)}, {confirmation.failure_message}."
    if confirmation.liveness_failure:
        return session.create_finding("stub", summary, replay_spec, confirmation, cap=FAIL)
    if 4 * pass_count <= pass_count + len(failures):
        return session.create_finding("hardcoded", summary, replay_spec, confirmation, cap=FAIL)
    return session.create_finding("input_fragile", summary, replay_spec, confirmation, cap=PARTIAL)


def _get_failed_step_label(recording: WitnessRecording) -> str | None:
    return step_result.label if (step_result := recording.failed_step or recording.unusable_step) else None
