"""How judges compare with reference labels, before and after refutation."""

from collections.abc import Iterable, Sequence
from typing import Literal

from refuto.audit.agreement.accuracy_metrics import (
    ConfusionMatrix,
    LabelledVerdicts,
    RefutationAccuracy,
    build_confusion_matrix,
    calculate_refutation_accuracy,
    calculate_reviewer_kappa,
)
from refuto.audit.agreement.label_matching import LabelledCriterion, match_labels
from refuto.audit.agreement.reference_labels import ReferenceLabel
from refuto.audit.agreement.self_preference_bias import SelfPreference, measure_self_preference
from refuto.audit.leaderboard.run_grouping import get_judge_name, group_by
from refuto.errors import InputError
from refuto.rubrics.scoring.bootstrap_intervals import Estimate
from refuto.schema.base_models import FrozenModel
from refuto.schema.grading_scales import Verdict
from refuto.schema.model_call_log import Usage
from refuto.schema.run import Run


class AgreementCase(FrozenModel):
    """A labelled criterion, with both sides' reasons."""

    run: str
    task: str
    submission: str
    criterion: str
    text: str
    """The criterion's words."""
    label: Verdict
    note: str
    """The labeller's reason."""
    initial: Verdict
    verdict: Verdict
    rationale: str
    """The judge's reason."""
    findings: tuple[str, ...]
    """The refuter's, each as `kind: summary`."""
    effect: Literal["better", "worse", "neither"] | None
    """What lowering the verdict did to agreement on failing. None if the refuter left it."""


class RunUsage(FrozenModel):
    """What one run took."""

    run: str
    task: str
    submission: str
    usage: Usage
    """Of all roles."""
    seconds: float


class JudgeAgreement(FrozenModel):
    """One judge against the labels."""

    judge: str
    labelled: int
    """How many criteria of its runs have a label."""
    judged: int
    """How many of them have a verdict."""
    figures: RefutationAccuracy | None
    """None when a labelled criterion has no verdict, unless partial figures were asked for."""
    sampled: RefutationAccuracy | None
    """The same on the random sample of undisputed criteria alone, where the labels mark one."""
    confusion_before: ConfusionMatrix
    confusion_after: ConfusionMatrix
    changes: tuple[AgreementCase, ...]
    """Every verdict that the refuter lowered."""
    disagreements: tuple[AgreementCase, ...]
    """Every final verdict that passes where the label fails, or the reverse."""
    self_preference: tuple[SelfPreference, ...]
    runs: tuple[RunUsage, ...]


class AgreementReport(FrozenModel):
    """All that `refuto agreement` reports."""

    labels: int
    """How many were read."""
    unmatched: int
    """How many are about none of the runs."""
    unmatched_names: tuple[str, ...]
    """The runs or submissions that those name, so that a mistyped one is seen."""
    unresolved: int
    """How many criteria were left out because their reviewers are split."""
    reviewer_kappa: Estimate
    """How well reviewers agree with each other, on the criteria that several labelled."""
    judges: tuple[JudgeAgreement, ...]


def measure_agreement(
    labels: Sequence[ReferenceLabel], runs: Iterable[Run], allow_partial: bool = False
) -> AgreementReport:
    """Measure each judge among the runs against the labels."""
    matching = match_labels(labels, list(runs))
    if len(matching.unmatched_labels) == len(labels):
        raise InputError("None of the labels is about one of these runs. Check the store, and each label's names.")
    criteria_by_judge = group_by(matching.criteria, lambda criterion: get_judge_name(criterion.run))
    unmatched_names = (
        label.run or " ".join(filter(None, [label.task, label.submission])) for label in matching.unmatched_labels
    )
    return AgreementReport(
        labels=len(labels),
        unmatched=len(matching.unmatched_labels),
        unmatched_names=tuple(dict.fromkeys(unmatched_names)),
        unresolved=matching.unresolved_count,
        reviewer_kappa=calculate_reviewer_kappa(matching.reviewer_verdicts),
        judges=tuple(
            _measure_judge(judge, criteria_by_judge[judge], allow_partial) for judge in sorted(criteria_by_judge)
        ),
    )


def _measure_judge(judge: str, criteria: Sequence[LabelledCriterion], allow_partial: bool) -> JudgeAgreement:
    judged_pairs = [(criterion, case) for criterion in criteria if (case := _build_case(criterion))]
    cases = [case for _, case in judged_pairs]
    is_reportable = allow_partial or len(cases) == len(criteria)
    runs = {criterion.run.id: criterion.run for criterion in criteria}.values()
    return JudgeAgreement(
        judge=judge,
        labelled=len(criteria),
        judged=len(cases),
        figures=calculate_refutation_accuracy(list(map(_get_labelled_verdicts, cases))) if is_reportable else None,
        sampled=calculate_refutation_accuracy(
            [_get_labelled_verdicts(case) for criterion, case in judged_pairs if criterion.is_sampled]
        )
        if is_reportable
        else None,
        confusion_before=build_confusion_matrix([(case.label, case.initial) for case in cases]),
        confusion_after=build_confusion_matrix([(case.label, case.verdict) for case in cases]),
        changes=tuple(case for case in cases if case.effect),
        disagreements=tuple(case for case in cases if (case.label == "PASS") != (case.verdict == "PASS")),
        self_preference=tuple(measure_self_preference(criteria)) if is_reportable else (),
        runs=tuple(map(_summarize_run_usage, runs)),
    )


def _get_labelled_verdicts(case: AgreementCase) -> LabelledVerdicts:
    return case.run, case.label, case.initial, case.verdict


def _build_case(criterion: LabelledCriterion) -> AgreementCase | None:
    result = criterion.result
    if not (result and result.initial and result.verdict):
        return None
    return AgreementCase(
        run=criterion.run.id,
        task=criterion.run.task,
        submission=criterion.run.submission,
        criterion=result.id,
        text=result.text,
        label=criterion.label,
        note=criterion.note,
        initial=result.initial,
        verdict=result.verdict,
        rationale=result.rulings[0].rationale if result.rulings else "",
        findings=tuple(f"{finding.kind}: {finding.summary}" for finding in result.findings),
        effect=_classify_refutation_effect(criterion.label, result.initial, result.verdict),
    )


def _classify_refutation_effect(
    label: Verdict, initial: Verdict, final: Verdict
) -> Literal["better", "worse", "neither"] | None:
    if initial == final:
        return None
    if initial != "PASS":
        return "neither"
    return "worse" if label == "PASS" else "better"


def _summarize_run_usage(run: Run) -> RunUsage:
    usage = Usage.sum_usages(run.usage.values())
    return RunUsage(run=run.id, task=run.task, submission=run.submission, usage=usage, seconds=run.seconds)
