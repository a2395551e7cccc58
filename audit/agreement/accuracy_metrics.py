"""How well verdicts find the labelled failures. PARTIAL counts as failing.

Criteria of one submission rise and fall together, so intervals resample whole submissions.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import permutations
from typing import Any

from refuto.audit.leaderboard.run_grouping import group_by
from refuto.rubrics.scoring.bootstrap_intervals import Estimate, bootstrap_estimates
from refuto.schema.base_models import FrozenModel
from refuto.schema.grading_scales import Verdict

VERDICT_ORDER: tuple[Verdict, ...] = ("PASS", "PARTIAL", "FAIL")

ConfusionMatrix = dict[Verdict, dict[Verdict, int]]
"""Counts by label, then by verdict."""

LabelledVerdicts = tuple[str, Verdict, Verdict, Verdict]
"""A run's id, and for one of its criteria the label, the judge's verdict and the final verdict."""


class AccuracyMetrics(FrozenModel):
    """Agreement on whether criteria fail."""

    precision: Estimate
    """The share of failing verdicts that the labels confirm."""
    recall: Estimate
    """The share of labelled failures that were found."""
    f1: Estimate
    """The harmonic mean of the two."""
    accuracy: Estimate
    """The share of criteria on which both say failing, or both say passing."""
    kappa: Estimate
    """Cohen's kappa: that share, corrected for chance."""


class RefutationAccuracy(FrozenModel):
    """Accuracy before and after refutation."""

    criteria: int
    """How many labelled criteria it rests on."""
    before: AccuracyMetrics
    after: AccuracyMetrics
    change: AccuracyMetrics
    """After less before, paired by submission."""


def calculate_refutation_accuracy(labelled_verdicts: Sequence[LabelledVerdicts]) -> RefutationAccuracy | None:
    rows = [
        _count_binary_outcomes([(label, initial) for _, label, initial, _ in run_verdicts])
        + _count_binary_outcomes([(label, final) for _, label, _, final in run_verdicts])
        for run_verdicts in group_by(labelled_verdicts, lambda verdicts: verdicts[0]).values()
    ]
    if not rows:
        return None

    def calculate_statistics(*totals: Any) -> list[Any]:
        before, after = _calculate_metrics(*totals[:4]), _calculate_metrics(*totals[4:])
        return [*before, *after, *(new - old for old, new in zip(before, after, strict=True))]

    estimates = iter(bootstrap_estimates(rows, calculate_statistics))
    before, after, change = (
        AccuracyMetrics(**{name: next(estimates) for name in AccuracyMetrics.model_fields}) for _ in range(3)
    )
    return RefutationAccuracy(criteria=len(labelled_verdicts), before=before, after=after, change=change)


def build_confusion_matrix(pairs: Sequence[tuple[Verdict, Verdict]]) -> ConfusionMatrix:
    counts = Counter(pairs)
    return {label: {verdict: counts[label, verdict] for verdict in VERDICT_ORDER} for label in VERDICT_ORDER}


def calculate_reviewer_kappa(reviewer_verdicts: Sequence[Sequence[Verdict]]) -> Estimate:
    """Kappa between reviewers, each pair taken both ways since neither is the reference."""
    rows = [_count_binary_outcomes(list(permutations(verdicts, 2))) for verdicts in reviewer_verdicts]
    return bootstrap_estimates(rows, lambda *totals: _calculate_metrics(*totals)[-1:])[0] if rows else Estimate()


def _count_binary_outcomes(pairs: Sequence[tuple[Verdict, Verdict]]) -> list[int]:
    counts = Counter((label != "PASS", verdict != "PASS") for label, verdict in pairs)
    return [counts[True, True], counts[False, True], counts[True, False], counts[False, False]]


def _calculate_metrics(
    true_positives: Any, false_positives: Any, false_negatives: Any, true_negatives: Any
) -> list[Any]:
    """The fields of Accuracy, in order."""
    predicted_positives, actual_positives = true_positives + false_positives, true_positives + false_negatives
    return [
        true_positives / predicted_positives,
        true_positives / actual_positives,
        2 * true_positives / (predicted_positives + actual_positives),
        (true_positives + true_negatives) / (predicted_positives + false_negatives + true_negatives),
        2
        * (true_positives * true_negatives - false_negatives * false_positives)
        / (
            predicted_positives * (false_positives + true_negatives)
            + actual_positives * (false_negatives + true_negatives)
        ),
    ]
