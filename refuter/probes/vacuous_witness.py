"""Plays the witness on the baseline, and with its input left out. If it holds there too, it proves nothing."""

import asyncio
from dataclasses import replace

from refuto.evidence.browser.runtime.execution_types import ReplaySpec
from refuto.evidence.browser.witness_runner import STRICT_VISIBILITY_OPTIONS
from refuto.grading.subject import ProbeResult
from refuto.refuter.probes.probe_session import ProbeSession
from refuto.schema.witness_steps import INPUT_STEP_KINDS


async def run_probe(session: ProbeSession) -> ProbeResult:
    # What a `look` claims is for a model to see, so a witness with one would hold anywhere.
    if session.preserve or any(step.look for step in session.witness.steps):
        return ProbeResult()
    controls = {
        "on the baseline": session.runner.create_baseline_spec(),
        "with its input steps left out": _create_spec_without_input(session),
    }
    results = await asyncio.gather(
        *(
            _run_control(session, control_name, replay_spec)
            for control_name, replay_spec in controls.items()
            if replay_spec
        )
    )
    return ProbeResult(
        [finding for result in results for finding in result.findings], [result.log_lines[0] for result in results]
    )


def _create_spec_without_input(session: ProbeSession) -> ReplaySpec | None:
    steps = [step for step in session.witness.steps if step.kind not in INPUT_STEP_KINDS]
    if not session.witness.has_input or not steps:
        return None
    return session.replay_spec.model_copy(update={"witness": session.witness.model_copy(update={"steps": steps})})


async def _run_control(session: ProbeSession, control_name: str, replay_spec: ReplaySpec) -> ProbeResult:
    if (await session.run_cached(replay_spec, STRICT_VISIBILITY_OPTIONS)).passed_for_user and (
        confirmation := await session.run_cached(
            replay_spec, replace(STRICT_VISIBILITY_OPTIONS, capture_screenshots=True)
        )
    ).passed_for_user:
        finding = session.create_finding(
            "vacuous",
            f"The witness proves nothing: it also holds {control_name}.",
            replay_spec,
            confirmation,
            dispute="vacuous",
        )
        return ProbeResult([finding], [f"Played the witness {control_name}: it held there too."])
    return ProbeResult(log_lines=[f"Played the witness {control_name}: it failed, as it should."])
