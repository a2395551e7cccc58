"""Probes of delivered files. They raise leads, and the refuter model says what each is worth to a criterion."""

import re
from collections.abc import Mapping, Sequence

from refuto.grading.subject import ProbeResult
from refuto.refuter.documents import hardcoded_totals, leftover_placeholders, parser_defects, unsupported_numbers
from refuto.refuter.documents.probe_interface import DocumentProbe, DocumentProbeInput
from refuto.schema.task import Criterion
from refuto.schema.verdicts import Finding

PROBES = (unsupported_numbers.PROBE, hardcoded_totals.PROBE, leftover_placeholders.PROBE, *parser_defects.PROBES)


def run_document_probes(probe_input: DocumentProbeInput, criteria: Sequence[Criterion]) -> Mapping[str, ProbeResult]:
    """Run every probe that applies to an artifact, and say for each of its criteria what came of it.

    A lead goes to the criteria whose words touch on it, or to all of them if none does.
    """
    leads: dict[str, list[Finding]] = {criterion.id: [] for criterion in criteria}
    log_lines = []
    for probe in PROBES:
        if (findings := probe.run(probe_input)) is None:
            continue
        log_lines.append(f"{probe.description}: {f'{len(findings)} raised' if findings else 'none found'}.")
        relevant_criteria = [
            criterion
            for criterion in criteria
            if re.search(probe.criterion_pattern, get_criterion_text(criterion), re.I)
        ]
        for criterion in relevant_criteria or criteria:
            leads[criterion.id] += findings
    return {criterion_id: ProbeResult(findings, log_lines) for criterion_id, findings in leads.items()}


def get_criterion_text(criterion: Criterion) -> str:
    return " ".join([criterion.id, criterion.text, criterion.levels.get("4", "")])


__all__ = ["DocumentProbe", "DocumentProbeInput", "get_criterion_text", "run_document_probes"]
