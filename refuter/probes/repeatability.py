"""Plays the steps a second time without reopening the page, where the witness claims that they can be repeated."""

import asyncio
from dataclasses import replace

from refuto.evidence.browser.trace_evidence import format_json
from refuto.grading.subject import ProbeResult
from refuto.refuter.probes.input_variation import create_variation_specs, is_counterexample
from refuto.refuter.probes.probe_session import ProbeSession
from refuto.schema.grading_scales import PARTIAL
from refuto.schema.witness import InputValues

_MAX_REPEAT_VALUE_SETS = 2
"""More than one, since the first round's result may happen to be right for the second."""


async def run_probe(session: ProbeSession) -> ProbeResult:
    if not session.witness.repeat:
        return ProbeResult()
    example, options = session.witness.example, replace(session.options, check_liveness=False)
    replay_specs = [session.create_replay_spec(example, values) for values in await _find_passing_values(session)]
    for replay_spec, recording in zip(
        replay_specs,
        await asyncio.gather(*(session.run_cached(replay_spec, options) for replay_spec in replay_specs)),
        strict=True,
    ):
        if (
            is_counterexample(recording)
            and is_counterexample(confirmation := await session.run_in_real_time(replay_spec, options))
            and (failed_step := confirmation.failed_step or confirmation.unusable_step)
            and failed_step.round_index > 0
        ):
            values = f" with {format_json(replay_spec.rounds[1])}" if replay_spec.rounds[1] else ""
            summary = (
                f"It works only once. It holds{values} on a fresh page, but in the {confirmation.failure_message}."
            )
            finding = session.create_finding("input_fragile", summary, replay_spec, confirmation, cap=PARTIAL)
            return ProbeResult([finding], ["Played a second round without reopening the page: it failed."])
    return ProbeResult(log_lines=["Played a second round without reopening the page: it held."] if replay_specs else [])


async def _find_passing_values(session: ProbeSession) -> list[InputValues]:
    """Values that hold on a fresh page, so that only the repeating can be at fault. The most changed first."""
    example, replay_specs = session.witness.example, await create_variation_specs(session)
    if not replay_specs:
        return [example]
    recordings = await asyncio.gather(*map(session.run_cached, replay_specs))
    passing_values: list[InputValues] = [
        replay_spec.rounds[0]
        for replay_spec, recording in zip(replay_specs, recordings, strict=True)
        if recording.passed_for_user
    ]
    return sorted(passing_values, key=lambda values: sum(values[name] == example[name] for name in example))[
        :_MAX_REPEAT_VALUE_SETS
    ]
