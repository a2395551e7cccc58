"""The immutable state of one criterion in the pipeline, and its conversion to and from a `CriterionResult`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from refuto.audit.citations.citation_validator import is_ruling_supported
from refuto.errors import AUDIT_FAILED, EVIDENCE_MISSING
from refuto.grading.subject import ProbeResult, Subject
from refuto.schema.error_info import ErrorInfo
from refuto.schema.grading_scales import GradingScale
from refuto.schema.task import Criterion
from refuto.schema.verdicts import CODE_AUTHOR, CriterionResult, DisputeReason, Finding, PipelineStage, Ruling
from refuto.utilities.text_formatting import replace_surrogates


@dataclass(frozen=True)
class CriterionState:
    """The rulings, findings and error that the stages have recorded for one criterion."""

    criterion: Criterion
    scale: GradingScale
    rulings: tuple[Ruling, ...] = ()
    injection_findings: tuple[Finding, ...] = ()
    """Prompt injections that the judges reported."""
    probe_result: ProbeResult | None = None
    """None if the probes have not run."""
    refuter_findings: tuple[Finding, ...] | None = None
    """The probe findings as reviewed by the refuter model, then its own. None if the model was not called."""
    refuter_argument: str = ""
    violations: tuple[str, ...] = ()
    error: ErrorInfo | None = None
    failed_stage: PipelineStage | None = None

    @property
    def median_score(self) -> float | None:
        return self.scale.calculate_median([ruling.score for ruling in self.rulings])

    @property
    def representative_ruling(self) -> Ruling:
        """The ruling whose score is nearest to the median. The higher score wins a tie."""
        median = self.median_score
        if median is None:
            return min(self.rulings, key=lambda ruling: ruling.score is not None)
        scored_rulings = [ruling for ruling in self.rulings if ruling.score is not None]
        return min(scored_rulings, key=lambda ruling: (abs((ruling.score or 0) - median), -(ruling.score or 0)))

    @property
    def probe_findings(self) -> Sequence[Finding]:
        return self.probe_result.findings if self.probe_result else ()

    @property
    def credit(self) -> float:
        """The median score, capped by the binding probe findings."""
        return _cap_score(self.median_score or 0, [finding for finding in self.probe_findings if finding.binding])

    @property
    def needs_probing(self) -> bool:
        return self.probe_result is None and bool(self.credit)

    def record_error(self, stage: PipelineStage, error: ErrorInfo) -> Self:
        """Return a copy that failed at `stage`. An earlier error takes precedence."""
        return self if self.error else replace(self, error=error, failed_stage=stage)

    def record_violations(self, violations: Sequence[str]) -> Self:
        """Return a copy that failed the audit with `violations`, or `self` if there are none."""
        if not violations:
            return self
        error = ErrorInfo(AUDIT_FAILED, replace_surrogates(f"The audit failed: {violations[0]}"))
        return replace(self, violations=(*self.violations, *violations)).record_error("audit", error)

    def build_result(self, subject: Subject[Any]) -> CriterionResult:
        """Build the result: the median score capped by the effective findings, and the disputes."""
        reviewed_findings = self.probe_findings if self.refuter_findings is None else self.refuter_findings
        all_findings = [*reviewed_findings, *self.injection_findings[:1]]
        findings = [finding for finding in all_findings if finding.is_effective]
        initial_score = (self.median_score or 0) if self.rulings and self.failed_stage != "judge" else None
        score = None if initial_score is None or self.error else _cap_score(initial_score, findings)
        disputes = self._find_disputes(subject, findings, score)
        has_lost_points = score is not None and score < self.scale.max_points
        return CriterionResult(
            **self.criterion.model_dump(include={"id", "text", "weight", "group"}),
            initial=None if initial_score is None else self.scale.get_verdict(initial_score),
            verdict=None if score is None else self.scale.get_verdict(score),
            initial_score=initial_score,
            score=score,
            assessed=score is None or self.median_score is not None,
            disputed=bool(disputes),
            disputes=disputes,
            blocked=has_lost_points and subject.has_blocked_requests(self.criterion.id),
            findings=tuple(findings),
            leads=tuple(finding for finding in all_findings if not finding.is_effective),
            rulings=self._sort_rulings(),
            refutation=tuple(self.probe_result.log_lines) if self.probe_result else (),
            argument=self.refuter_argument,
            violations=self.violations,
            error=self.error.message if self.error else None,
            error_code=self.error.code if self.error else None,
            failed_stage=self.failed_stage,
        )

    def _sort_rulings(self) -> tuple[Ruling, ...]:
        """Return the rulings with the representative one first."""
        representative = self.representative_ruling if self.rulings else None
        return tuple(sorted(self.rulings, key=lambda ruling: ruling is not representative))

    def _find_disputes(
        self, subject: Subject[Any], findings: Sequence[Finding], score: float | None
    ) -> tuple[DisputeReason, ...]:
        if score is None:
            return ("audit",) if self.violations else ()
        disputes = [finding.dispute for finding in findings if finding.dispute]
        if score == 0:
            # A vacuous witness only puts credit in doubt, and a score of 0 has none.
            disputes = [dispute for dispute in disputes if dispute != "vacuous"]
        if score < self.credit:
            disputes.append("overturned")
        if self.scale.has_disagreement([ruling.score for ruling in self.rulings]):
            disputes.append("disagreement")
        if not is_ruling_supported(self.representative_ruling, subject.evidence_store):
            disputes.append("unsupported")
        return tuple(dict.fromkeys(disputes))


def restore_criterion_state(result: CriterionResult, criterion: Criterion, scale: GradingScale) -> CriterionState:
    """Restore the rulings and findings that code produced in a parent run, and discard all model output."""
    code_findings = [
        finding.model_copy(update={"upheld": None, "reason": ""})
        for finding in (*result.findings, *result.leads)
        if finding.author == CODE_AUTHOR
    ]
    state = CriterionState(
        criterion,
        scale,
        rulings=tuple(ruling for ruling in result.rulings if ruling.author == CODE_AUTHOR),
        probe_result=ProbeResult(code_findings, result.refutation) if code_findings or result.refutation else None,
    )
    if result.failed_stage == "collect":
        return state.record_error("collect", ErrorInfo(result.error_code or EVIDENCE_MISSING, result.error or ""))
    return state


def _cap_score(score: float, findings: Sequence[Finding]) -> float:
    return min([score, *(finding.cap for finding in findings if finding.cap is not None)])
