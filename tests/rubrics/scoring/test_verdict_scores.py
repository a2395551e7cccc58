import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.rubrics.scoring.verdict_scores import calculate_verdict_scores


def test_partial_verdict_scores_half_in_graded_and_zero_in_strict():
    scores = calculate_verdict_scores(["PASS", "PASS", "PARTIAL", "FAIL", "FAIL"])
    assert scores == {"strict": 0.4, "graded": 0.5, "full_pass": False}


@pytest.mark.parametrize("verdicts", [[], ["PASS", None], ["pass"]])
def test_missing_or_invalid_verdict_raises_value_error(verdicts):
    with pytest.raises(ValueError, match="a verdict for each"):
        calculate_verdict_scores(verdicts)


@settings(derandomize=True)
@given(st.lists(st.sampled_from(["PASS", "PARTIAL", "FAIL"]), min_size=1))
def test_scores_increase_from_full_pass_to_strict_to_graded(verdicts):
    scores = calculate_verdict_scores(verdicts)
    assert 0 <= scores["full_pass"] <= scores["strict"] <= scores["graded"] <= 1
    assert scores["full_pass"] is (scores["graded"] == 1)
