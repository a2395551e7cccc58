"""Leaves and returns, and reloads. Whether the result had to survive that is for the refuter model to say."""

import asyncio
from dataclasses import replace
from itertools import takewhile

from refuto.evidence.browser.runtime.execution_types import WitnessRecording
from refuto.evidence.browser.trace_evidence import format_json
from refuto.grading.subject import ProbeResult
from refuto.refuter.probes.probe_session import ProbeSession
from refuto.schema.grading_scales import PARTIAL
from refuto.schema.witness import Step
from refuto.schema.witness_steps import EXPECTATION_STEP_KINDS, PointerStep
from refuto.utilities.template_sandbox import is_template

TOAST_DURATION_MS = 6000


async def run_probe(session: ProbeSession) -> ProbeResult:
    final_expectations = list(
        takewhile(lambda step: step.kind in EXPECTATION_STEP_KINDS, reversed(session.witness.steps))
    )[::-1]
    assertions = [
        step
        for step in final_expectations
        if (step.expect or step.expect_absent) and not _is_toast_expectation(session, step)
    ]
    if not assertions or not session.witness.has_input or session.example_recording.failure_message:
        return ProbeResult()
    round_trips = _build_round_trips(session, final_expectations).items()
    probe_results = await asyncio.gather(
        *(_run_round_trip(session, name, round_trip, assertions) for name, round_trip in round_trips)
    )
    return ProbeResult(
        [finding for result in probe_results for finding in result.findings],
        [result.log_lines[0] for result in probe_results],
    )


def _is_toast_expectation(session: ProbeSession, step: Step) -> bool:
    """Whether the step found a text that had gone by the end of the example's run."""
    text, snapshot = step.expect and step.expect.text, session.example_recording.final_snapshot
    return bool(
        text and snapshot and not is_template(text) and text.casefold() not in " ".join(snapshot.lines).casefold()
    )


def _build_round_trips(session: ProbeSession, final_expectations: list[Step]) -> dict[str, list[Step]]:
    round_trips = (
        {} if session.witness.steps[-len(final_expectations) - 1].reload else {"a reload": [Step(reload=True)]}
    )
    if (snapshot := session.example_recording.final_snapshot) is None:
        return round_trips
    link = next((link for link in snapshot.links if link.shown and not _is_logout_link(link.href)), None)
    if link:
        link_click = PointerStep(css=f"a[href={format_json(link.href)}]:visible", nth=0)
        round_trips["leaving and returning"] = [Step(click=link_click), Step(wait=300), Step(back=True)]
    elif len(snapshot.tabs) == 2 and not any(map(is_template, snapshot.tabs)):
        tabs = [PointerStep(role="tab", name=name, nth=0) for name in reversed(snapshot.tabs)]
        round_trips["leaving and returning"] = [Step(click=tab) for tab in tabs]
    return round_trips


def _is_logout_link(href: str) -> bool:
    """Signing out is meant to lose things."""
    return is_template(href) or any(word in href.lower().replace("-", "") for word in ("logout", "signout"))


async def _run_round_trip(
    session: ProbeSession, name: str, round_trip: list[Step], assertions: list[Step]
) -> ProbeResult:
    """The results are checked once more just before the detour, so that a toast is not taken for lost state."""
    leading_steps = [*session.witness.steps, Step(wait=TOAST_DURATION_MS), *assertions, *round_trip]
    witness = session.witness.model_copy(update={"steps": [*leading_steps, *assertions], "repeat": False})
    replay_spec, options = (
        session.replay_spec.model_copy(update={"witness": witness}),
        replace(session.options, check_liveness=False),
    )

    def detect_state_loss(candidate: WitnessRecording) -> str | None:
        """A toast that has faded is still there for a script, so what a person sees counts on both sides."""
        failures = [
            step_result.detail if step_result.fault else step_result.usability_failure
            for step_result in candidate.step_results
        ]
        return_index = 1 + len(session.runner.environment.submission.setup) + len(leading_steps)
        return None if any(failures[:return_index]) else next(filter(None, failures[return_index:]), None)

    recording = await session.run_cached(replay_spec, replace(options, capture_screenshots=session.is_model_authored))
    if detect_state_loss(recording) and session.environment.has_refuter_model:
        recording = await session.run_cached(replay_spec, replace(options, capture_screenshots=True))
    if (loss_message := detect_state_loss(recording)) is None:
        outcome = (
            "the result was still there"
            if recording.passed_for_user
            else "the result does not last long enough to tell"
        )
        return ProbeResult(log_lines=[f"Tried {name}: {outcome}."])
    summary = f"The result is gone after {name}: {loss_message}. That is a fault only if it was to be kept."
    finding = session.create_finding("state_lost", summary, replay_spec, recording, cap=PARTIAL, is_lead=True)
    return ProbeResult([finding], [f"Tried {name}: the result was gone."])
