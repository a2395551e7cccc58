"""Seeded bootstrap intervals. The same data gives the same interval, in whatever order it comes."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from refuto.schema.base_models import FrozenModel

CONFIDENCE = 0.95
RESAMPLE_COUNT = 2000
_MAX_BATCH_CELLS = 2_000_000

Rows = Sequence[Sequence[float]]
"""One row of numbers for each independent unit: a task, an app, a video."""


class Estimate(FrozenModel):
    """A figure and its 95% percentile-bootstrap interval."""

    value: float | None = None
    """None where the data does not define it, such as the precision of no predictions."""
    low: float | None = None
    """None with fewer than two units."""
    high: float | None = None
    """None with fewer than two units."""
    n: int = 0
    """How many units it rests on."""


def estimate_mean(values: Sequence[float]) -> Estimate:
    """The mean of one value per unit."""
    return estimate_column_means([[value] for value in values])[0] if values else Estimate()


def estimate_column_means(rows: Rows) -> list[Estimate]:
    """The mean of each column, from one resampling of at least one row."""
    return bootstrap_estimates(rows, lambda *totals: [total / len(rows) for total in totals])


def bootstrap_estimates(rows: Rows, statistics: Callable[..., Sequence[Any]]) -> list[Estimate]:
    """Estimate figures that are functions of the column totals, by resampling whole rows (at least one).

    `statistics` gets each column's total as a NumPy value and returns the figures, as in
    `lambda hits, misses: [hits / (hits + misses)]`. Resamples in which a figure is 0/0 are left out of its interval.
    """
    import numpy as np

    table = np.array(sorted(map(tuple, rows)), dtype=float)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        values = np.array(statistics(*(np.float64(math.fsum(column)) for column in table.T)))
        bounds = _compute_bounds(table, statistics) if len(table) > 1 else np.full((2, len(values)), np.nan)
    return [
        Estimate(value=_to_finite(value), low=_to_finite(low), high=_to_finite(high), n=len(table))
        for value, low, high in zip(values, *bounds, strict=True)
    ]


def _compute_bounds(table: Any, statistics: Callable[..., Sequence[Any]]) -> Any:
    """As `scipy.stats.bootstrap`, which takes a second to import and gives NaN once one resample is undefined."""
    import numpy as np

    unit_count, rng = len(table), np.random.default_rng(0)
    totals = []
    for batch in np.array_split(np.arange(RESAMPLE_COUNT), 1 + RESAMPLE_COUNT * unit_count // _MAX_BATCH_CELLS):
        indices = rng.integers(unit_count, size=(len(batch), unit_count))
        totals.append([column[indices].sum(axis=1) for column in table.T])
    resampled = np.array(statistics(*np.hstack(totals)))
    return np.nanquantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=1)


def _to_finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None
