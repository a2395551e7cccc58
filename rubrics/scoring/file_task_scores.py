"""Calculates the scores of a file task: the checklist score P, the judge score J and the final score F."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Self

from pydantic import Field, model_validator

from refuto.schema.base_models import InputModel
from refuto.schema.grading_scales import LEVEL_SCALE
from refuto.schema.run import Scores
from refuto.schema.verdicts import CriterionResult

DECIMAL_DIGITS = 4


class ScoreWeights(InputModel):
    """The weights of P and J in F, normalized by their sum. An omitted weight is 1 minus the other."""

    checks: float = Field(ge=0)
    judge: float = Field(ge=0)

    @model_validator(mode="before")
    @classmethod
    def _fill_missing_weight(cls, data: object) -> object:
        if isinstance(data, dict) and len(data) == 1 and isinstance(share := next(iter(data.values())), int | float):
            return {"checks": 1 - share, "judge": 1 - share, **data}
        return data

    @model_validator(mode="after")
    def _validate_nonzero_sum(self) -> Self:
        if not self.checks + self.judge:
            raise ValueError("the weights cannot both be 0")
        return self


DEFAULT_WEIGHTS = ScoreWeights(checks=0.3, judge=0.7)


def calculate_checklist_score(passed: Sequence[bool], check_weights: Sequence[float] = ()) -> float | None:
    """Return P, the weighted fraction of checks that pass, or None if there are no checks.

    If `check_weights` is empty or all 0, the checks are weighted equally.
    """
    weights = check_weights if any(check_weights) else [1] * len(passed)
    return round(sum(compress(weights, passed)) / sum(weights), DECIMAL_DIGITS) if passed else None


def group_by_artifact(results: Iterable[CriterionResult]) -> dict[str, list[CriterionResult]]:
    groups = defaultdict(list)
    for result in results:
        groups[result.group or ""].append(result)
    return groups


def calculate_artifact_score(results: Sequence[CriterionResult]) -> float:
    """Return the weighted fraction of the maximum score. An unassessed criterion scores 0 and keeps its weight."""
    earned = sum(result.weight * (result.score or 0) for result in results)
    return round(earned / (LEVEL_SCALE.max_points * sum(result.weight for result in results)), DECIMAL_DIGITS)


def calculate_coverage(results: Sequence[CriterionResult]) -> float:
    """Return the fraction of the total criterion weight that was assessed."""
    assessed_weight = sum(result.weight for result in results if result.assessed)
    return round(assessed_weight / sum(result.weight for result in results), DECIMAL_DIGITS)


def calculate_task_scores(
    passed: Sequence[bool],
    results: Iterable[CriterionResult],
    weights: ScoreWeights,
    check_weights: Sequence[float] = (),
) -> Scores:
    """Return P, J and F as `checks`, `judge` and `final`. If only one of P and J exists, F equals that score."""
    artifact_scores = [calculate_artifact_score(group) for group in group_by_artifact(results).values()]
    checklist_score = calculate_checklist_score(passed, check_weights)
    judge_score = round(sum(artifact_scores) / len(artifact_scores), DECIMAL_DIGITS) if artifact_scores else None
    if checklist_score is None or judge_score is None:
        return {
            "checks": checklist_score,
            "judge": judge_score,
            "final": judge_score if checklist_score is None else checklist_score,
        }
    final_score = (weights.checks * checklist_score + weights.judge * judge_score) / (weights.checks + weights.judge)
    return {"checks": checklist_score, "judge": judge_score, "final": round(final_score, DECIMAL_DIGITS)}
