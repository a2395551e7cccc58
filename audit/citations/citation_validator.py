"""The auditor: code, not opinion. It checks that what a ruling or finding cites is there and can back it."""

from collections.abc import Container, Iterable

from refuto.audit.citations.quote_matching import is_quote_in_source
from refuto.models.prompt_templates import render_prompt
from refuto.schema.base_models import compute_sha256
from refuto.schema.evidence import EvidenceStore
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.verdicts import CODE_AUTHOR, Citation, Finding, Ruling

Violations = dict[str, list[str]]
"""What the auditor objects to, by criterion id."""

_REQUIRED_EVIDENCE_BY_CLAIM = {
    "static": "the submission's own source or content",
    "visual": "a successful rendering",
    "interactive": "recorded actions that changed the state",
}


def audit_ruling(ruling: Ruling, evidence_store: EvidenceStore, shown_ids: Container[str]) -> list[str]:
    """The violations of a ruling whose author saw the evidence in `shown`."""
    violations = _audit_citations(ruling.citations, evidence_store, shown_ids)
    # What code executed is the evidence, and a model that abstains claims nothing.
    if violations or ruling.author == CODE_AUTHOR or ruling.score is None:
        return violations
    if not ruling.citations:
        return ["The ruling cites no evidence."]
    if ruling.score and not any(
        ruling.claim in evidence_store[citation.evidence].proves for citation in ruling.citations
    ):
        return [
            f"Credit for a {ruling.claim} claim needs {_REQUIRED_EVIDENCE_BY_CLAIM[ruling.claim]}, and none is cited."
        ]
    return []


def audit_finding(finding: Finding, evidence_store: EvidenceStore, shown_ids: Container[str]) -> list[str]:
    if not finding.citations and finding.author != CODE_AUTHOR:
        return [f"The {finding.kind} finding cites no evidence."]
    return _audit_citations(finding.citations, evidence_store, shown_ids)


def is_ruling_supported(ruling: Ruling, evidence_store: EvidenceStore) -> bool:
    """False for a model's ruling that rests only on evidence which proves nothing, such as its own failed actions."""
    if ruling.author == CODE_AUTHOR or ruling.score is None:
        return True
    return any(
        evidence_store[citation.evidence].proves for citation in ruling.citations if citation.evidence in evidence_store
    )


def render_violations_prompt(violations: Violations, call_log: ModelCallLog) -> str:
    """The violations, as they are put to their author."""
    rendered_prompt = render_prompt("audit", "objections", violations=violations)
    call_log.prompt_versions[rendered_prompt.name] = rendered_prompt.version
    return rendered_prompt.text


def _audit_citations(
    citations: Iterable[Citation], evidence_store: EvidenceStore, shown_ids: Container[str]
) -> list[str]:
    return [violation for citation in citations if (violation := _audit_citation(citation, evidence_store, shown_ids))]


def _audit_citation(citation: Citation, evidence_store: EvidenceStore, shown_ids: Container[str]) -> str | None:
    if citation.evidence not in evidence_store:
        return f"No evidence has the id {citation.evidence!r}."
    evidence = evidence_store[citation.evidence]
    if evidence.id not in shown_ids:
        return f"{evidence.id} is cited but was not looked at."
    if compute_sha256(evidence_store.read_bytes(evidence)) != evidence.sha256:
        return f"The content of {evidence.id} does not match its hash."
    if citation.quote and not is_quote_in_source(citation.quote, evidence_store.get_quotable_text(evidence)):
        hint = "" if evidence.is_text else " Leave the quote empty for an image or a sound."
        return f"{evidence.id} does not hold the quote {citation.quote!r}.{hint}"
    return None
