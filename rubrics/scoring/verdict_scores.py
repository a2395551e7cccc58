"""Strict, graded and full-pass scores. Fractions stay exact until they are reported, as Co-Design Bench requires."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from refuto.schema.grading_scales import Verdict
from refuto.schema.run import Scores


@dataclass(frozen=True)
class VerdictCounts:
    """How many of one task's criteria got each verdict."""

    passed: int
    partial: int
    failed: int

    @classmethod
    def from_verdicts(cls, verdicts: Sequence[Verdict]) -> Self:
        counts = cls(verdicts.count("PASS"), verdicts.count("PARTIAL"), verdicts.count("FAIL"))
        if not verdicts or counts.criterion_count != len(verdicts):
            raise ValueError("A score needs at least one criterion, and a verdict for each.")
        return counts

    @property
    def criterion_count(self) -> int:
        return self.passed + self.partial + self.failed

    @property
    def strict(self) -> Fraction:
        return Fraction(self.passed, self.criterion_count)

    @property
    def graded(self) -> Fraction:
        return Fraction(2 * self.passed + self.partial, 2 * self.criterion_count)

    @property
    def full_pass(self) -> bool:
        return self.passed == self.criterion_count


def calculate_verdict_scores(verdicts: Sequence[Verdict]) -> Scores:
    """One task's scores, as fractions of 1."""
    counts = VerdictCounts.from_verdicts(verdicts)
    return {"strict": float(counts.strict), "graded": float(counts.graded), "full_pass": counts.full_pass}
