"""Plays the example again with other random numbers: a witness that passes only sometimes is disputed."""

import asyncio

from refuto.evidence.browser.runtime.execution_types import ReplaySpec, WitnessRecording
from refuto.evidence.browser.witness_runner import get_rerun_count
from refuto.grading.subject import ProbeResult
from refuto.refuter.probes.probe_session import ProbeSession
from refuto.schema.verdicts import Finding


async def run_probe(session: ProbeSession) -> ProbeResult:
    if session.conflicting_run:
        return ProbeResult(
            [create_flaky_finding(session, *session.conflicting_run)],
            ["The example passed in some runs and not in others."],
        )
    # Each set of other values has random numbers of its own, and a model's many witnesses are not worth more runs.
    if session.witness.given or session.is_model_authored:
        return ProbeResult()
    seeds = range(
        session.replay_spec.seed + 1, session.replay_spec.seed + 1 + get_rerun_count(session.example_recording)
    )
    finding = await _find_failing_seed(session, *seeds)
    outcome = "it passed only sometimes" if finding else "it passed each time"
    return ProbeResult([finding] if finding else [], [f"Played the example {len(seeds)} more times: {outcome}."])


async def detect_flaky_counterexample(session: ProbeSession, counterexample: ReplaySpec, seed: int) -> Finding | None:
    """A dispute, if it is chance and not the values that makes a counterexample fail. It first failed with `seed`."""
    if session.is_model_authored:
        return None
    seeds = [seed, *range(1, get_rerun_count(session.example_recording) - 1)]
    if finding := await _find_failing_seed(session, *seeds):
        return finding
    replay_specs = [counterexample.model_copy(update={"seed": seed}) for seed in seeds[1:]]
    if any(recording.passed_for_user for recording in await asyncio.gather(*map(session.run_cached, replay_specs))):
        return create_flaky_finding(session, counterexample, await session.run_in_real_time(counterexample))
    return None


def create_flaky_finding(session: ProbeSession, replay_spec: ReplaySpec, failed_recording: WitnessRecording) -> Finding:
    summary = f"The same steps with the same values pass only sometimes. In one run, {failed_recording.failure_message or 'they failed'}."
    return session.create_finding("flaky", summary, replay_spec, failed_recording, dispute="flaky")


async def _find_failing_seed(session: ProbeSession, *seeds: int) -> Finding | None:
    replay_specs = [session.create_replay_spec(session.witness.example, seed=seed) for seed in seeds]
    for replay_spec, recording in zip(
        replay_specs, await asyncio.gather(*map(session.run_cached, replay_specs)), strict=True
    ):
        if (
            not recording.passed_for_user
            and not (confirmation := await session.run_in_real_time(replay_spec)).passed_for_user
        ):
            return create_flaky_finding(session, replay_spec, confirmation)
    return None
