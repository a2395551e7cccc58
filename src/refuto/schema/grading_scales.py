"""The scales that criteria are graded on."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["FAIL", "PARTIAL", "PASS"]

CANNOT_ASSESS = "cannot_assess"


@dataclass(frozen=True)
class GradingScale:
    """Named grades and the points that each is worth."""

    points: Mapping[str, float]
    """Each grade's points, lowest first."""
    partial_threshold: float
    """The fewest points that are more than a FAIL."""
    median_function: Callable[[Sequence[float]], float] = statistics.median_low
    """How several samples' points become one."""
    disagreement_threshold: float = 0.5
    """Samples this many points apart are in dispute."""
    abstains: bool = False
    """Whether a model may answer `cannot_assess`."""

    @property
    def max_points(self) -> float:
        return max(self.points.values())

    def get_verdict(self, score: float) -> Verdict:
        return "PASS" if score == self.max_points else "PARTIAL" if score >= self.partial_threshold else "FAIL"

    def calculate_median(self, samples: Sequence[float | None]) -> float | None:
        """The samples' median, or None when most of them could not assess the criterion."""
        scores = [sample for sample in samples if sample is not None]
        return self.median_function(scores) if scores and 2 * len(scores) >= len(samples) else None

    def has_disagreement(self, samples: Sequence[float | None]) -> bool:
        scores = [sample for sample in samples if sample is not None]
        return bool(scores) and max(scores) - min(scores) >= self.disagreement_threshold


FAIL, PARTIAL, PASS = 0.0, 0.5, 1.0

VERDICT_SCALE = GradingScale({"FAIL": FAIL, "PARTIAL": PARTIAL, "PASS": PASS}, partial_threshold=PARTIAL)
BINARY_SCALE = GradingScale({"FAIL": FAIL, "PASS": PASS}, partial_threshold=PASS)
LEVEL_SCALE = GradingScale(
    {str(n): float(n) for n in range(5)},
    partial_threshold=2,
    median_function=statistics.median,
    disagreement_threshold=2,
    abstains=True,
)
