import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from refuto.rubrics.scoring.bootstrap_intervals import (
    Estimate,
    bootstrap_estimates,
    estimate_column_means,
    estimate_mean,
)


def test_proportion_interval_is_close_to_normal_approximation():
    estimate = estimate_mean([1.0] * 120 + [0.0] * 280)
    margin = 1.96 * (0.3 * 0.7 / 400) ** 0.5
    assert (estimate.value, estimate.n) == (0.3, 400)
    assert (estimate.low, estimate.high) == pytest.approx((0.3 - margin, 0.3 + margin), abs=0.006)


@pytest.mark.parametrize("unit_count", [25, 3000])
def test_interval_matches_scipy_bootstrap(unit_count):
    values = np.sort(np.random.default_rng(1).random(unit_count) ** 3)
    scipy_result = stats.bootstrap(
        (values,), np.mean, n_resamples=2000, method="percentile", rng=np.random.default_rng(0)
    )
    estimate = estimate_mean(list(values))
    assert (estimate.low, estimate.high) == pytest.approx(tuple(scipy_result.confidence_interval))


def test_interval_coverage_is_close_to_confidence_level():
    rng = random.Random(1)
    estimates = estimate_column_means([[rng.random() for _ in range(200)] for _ in range(60)])
    assert 180 <= sum(estimate.low <= 0.5 <= estimate.high for estimate in estimates) <= 198


def test_fewer_than_two_units_give_no_interval():
    assert estimate_mean([]) == Estimate()
    assert estimate_mean([0.25]) == Estimate(value=0.25, n=1)


def test_undefined_statistic_is_none_and_undefined_resamples_are_excluded():
    def calculate_precision(true_positives, false_positives):
        return [true_positives / (true_positives + false_positives)]

    assert bootstrap_estimates([[0, 0], [0, 0]], calculate_precision) == [Estimate(n=2)]
    assert bootstrap_estimates([[3, 1], [0, 0]], calculate_precision) == [
        Estimate(value=0.75, low=0.75, high=0.75, n=2)
    ]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=2, max_size=30))
def test_estimate_is_order_independent_and_within_data_range(values):
    estimate = estimate_mean(values)
    assert estimate == estimate_mean(values[::-1])
    assert min(values) - 1e-9 <= estimate.low <= estimate.high <= max(values) + 1e-9
