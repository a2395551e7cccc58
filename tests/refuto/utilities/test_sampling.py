from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from refuto.utilities.sampling import sample_evenly


@given(st.integers(0, 5000), st.integers(0, 200))
def test_sample_is_ordered_evenly_spaced_and_includes_endpoints(item_count, max_count):
    sample = sample_evenly(range(item_count), max_count)
    assert len(sample) == min(item_count, max_count)
    if sample:
        assert sample[0] == 0
    if len(sample) > 1:
        gaps = [second - first for first, second in pairwise(sample)]
        assert sample[-1] == item_count - 1
        assert min(gaps) >= 1
        assert max(gaps) - min(gaps) <= 1


def test_sample_rounds_halfway_indices_to_even():
    assert sample_evenly("abcdef", 3) == ["a", "c", "f"]
    assert sample_evenly("abcd", 3) == ["a", "c", "d"]
