"""Attacks on a passing witness that need no model, a module each. `docs/probes.md` has their verdicts."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from refuto.evidence.submission_diff import FileChange
from refuto.grading.subject import ProbeResult
from refuto.refuter.probes import (
    flakiness,
    input_variation,
    liveness,
    manual_input,
    repeatability,
    runtime_observations,
    state_persistence,
    vacuous_witness,
    visibility,
)
from refuto.refuter.probes.probe_session import ProbeSession

_PROBE_MODULES = (
    visibility,
    manual_input,
    liveness,
    input_variation,
    repeatability,
    vacuous_witness,
    flakiness,
    state_persistence,
)


async def run_probes(session: ProbeSession, submission_directory: Path, changes: Sequence[FileChange]) -> ProbeResult:
    """Run them all at once, on an experiment whose example has passed."""
    results: list[ProbeResult] = await asyncio.gather(
        *(module.run_probe(session) for module in _PROBE_MODULES),
        runtime_observations.run_probe(session, submission_directory, changes),
    )
    findings = {(finding.kind, finding.summary): finding for result in results for finding in result.findings}
    return ProbeResult(list(findings.values()), [line for result in results for line in result.log_lines])
