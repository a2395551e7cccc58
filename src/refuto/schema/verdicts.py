"""Rulings, findings, and what they add up to for one criterion."""

from typing import Literal

from pydantic import JsonValue

from refuto.schema.base_models import FrozenModel
from refuto.schema.evidence import ClaimKind
from refuto.schema.grading_scales import Verdict

CODE_AUTHOR = "code"
"""The author of a ruling or finding that came from execution, with no model."""

DisputeReason = Literal["overturned", "disagreement", "vacuous", "flaky", "injection", "unsupported", "audit"]
"""Why a person should look at a criterion."""

PipelineStage = Literal["collect", "judge", "probe", "refute", "audit"]


class Citation(FrozenModel):
    """A pointer to evidence."""

    evidence: str
    """The evidence's id."""
    quote: str = ""
    """Words copied from it. Empty for an image, or to cite the whole."""


class Ruling(FrozenModel):
    """One judge's, or one sample's, grade for one criterion."""

    criterion: str
    """The criterion's id."""
    score: float | None
    """Points on the subject's scale, or None for `cannot_assess`."""
    rationale: str
    """Why."""
    citations: tuple[Citation, ...] = ()
    """The evidence that it rests on."""
    claim: ClaimKind = "static"
    """The kind of claim that the criterion was taken to make."""
    author: str = CODE_AUTHOR
    """The model, or `code`."""
    sample: int = 0
    """Which of that model's samples this is."""


class Finding(FrozenModel):
    """Something that speaks against the credit given."""

    kind: str
    """One of the subject's kinds of finding."""
    summary: str
    """What is wrong, in a sentence or two."""
    cap: float | None = None
    """The most points that the criterion can keep if this stands. None lowers nothing."""
    values: dict[str, JsonValue] | None = None
    """The counterexample, if there is one."""
    citations: tuple[Citation, ...] = ()
    """The evidence that shows it."""
    binding: bool = True
    """Whether it stands by itself. If not, it is a lead, and stands only once the refuter model upholds it."""
    dispute: DisputeReason | None = None
    """The dispute that it opens for as long as it stands."""
    replay: dict[str, JsonValue] | None = None
    """What the subject needs to reproduce it."""
    author: str = CODE_AUTHOR
    """The model, or `code`."""
    upheld: bool | None = None
    """What the refuter model made of it. None when no model weighed it."""
    reason: str = ""
    """The refuter model's reason for upholding or dismissing it."""

    @property
    def is_effective(self) -> bool:
        return self.binding if self.upheld is None else self.upheld


class CriterionResult(FrozenModel):
    """What became of one criterion."""

    id: str
    """The criterion's id."""
    text: str
    """The criterion's words."""
    weight: float = 1.0
    """Its share among the criteria of its group."""
    group: str | None = None
    """The artifact or video that it is about."""
    initial: Verdict | None = None
    """The judge's verdict."""
    verdict: Verdict | None = None
    """The final verdict. None when the judging failed."""
    initial_score: float | None = None
    """The judge's points on the subject's scale."""
    score: float | None = None
    """The final points. None when the judging failed."""
    assessed: bool = True
    """False when most samples could not assess it. It then earns 0 and keeps its weight."""
    disputed: bool = False
    """Whether a person should look at it."""
    disputes: tuple[DisputeReason, ...] = ()
    """Why."""
    blocked: bool = False
    """It fell short while something that the submission asked for was blocked or unreachable."""
    findings: tuple[Finding, ...] = ()
    """The findings that stand."""
    leads: tuple[Finding, ...] = ()
    """What probes raised and the refuter model dismissed, or no model weighed."""
    rulings: tuple[Ruling, ...] = ()
    """Every judge's and sample's ruling, the one nearest the median first."""
    refutation: tuple[str, ...] = ()
    """What the probes tried, a line each, whether or not they found anything."""
    argument: str = ""
    """The refuter model's account of what it checked."""
    violations: tuple[str, ...] = ()
    """What the auditor objected to and its author did not mend."""
    error: str | None = None
    """Why the judging failed."""
    error_code: str | None = None
    """The stable code of `error`. None in records that were written before codes existed."""
    failed_stage: PipelineStage | None = None
    """Where it failed."""
