"""Holds the app to staying alive after the result. The example's run watched it for that."""

from refuto.grading.subject import ProbeResult
from refuto.refuter.probes.probe_session import ProbeSession
from refuto.schema.grading_scales import FAIL


async def run_probe(session: ProbeSession) -> ProbeResult:
    if (liveness_failure := session.example_recording.liveness_failure) is None:
        return ProbeResult(log_lines=["Watched the app after the last step: it stayed alive and usable."])
    summary = f"After the last step the app {liveness_failure.summary}."
    finding = session.create_finding(
        "stub",
        summary,
        session.replay_spec,
        session.example_recording,
        cap=FAIL,
        is_lead=not liveness_failure.is_certain,
    )
    return ProbeResult([finding], [f"Watched the app after the last step: it {liveness_failure.summary}."])
