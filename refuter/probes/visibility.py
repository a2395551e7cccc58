"""Holds the example to what a person can see and use. The run itself measured that, from pixels and hit tests."""

from refuto.grading.subject import ProbeResult
from refuto.refuter.probes.probe_session import ProbeSession
from refuto.schema.grading_scales import FAIL


async def run_probe(session: ProbeSession) -> ProbeResult:
    if (step_result := session.example_recording.unusable_step) is None:
        return ProbeResult(log_lines=["Checked the pixels of every control and result: a person can see them."])
    summary = f"A script passes, but at {step_result.label} {step_result.usability_failure}."
    finding = session.create_finding("unreachable", summary, session.replay_spec, session.example_recording, cap=FAIL)
    return ProbeResult([finding], ["Checked the pixels of every control and result: a person cannot see one."])
