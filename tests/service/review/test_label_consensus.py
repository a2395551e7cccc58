"""Tests for label consensus and for the selection of criteria to review."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refuto.archive.review_queries import get_review_reasons
from refuto.schema.verdicts import CriterionResult
from refuto.service.review.label_consensus import ReviewerVote, compute_consensus

VOTE_LISTS = st.lists(st.builds(ReviewerVote, st.sampled_from("abc"), st.sampled_from([0, 0.5, 1]), st.just(False)))


@pytest.mark.parametrize(
    ("votes", "required_count", "expected"),
    [
        ([ReviewerVote("a", 0)], 1, ("settled", 0)),
        ([ReviewerVote("a", 0), ReviewerVote("a", 1)], 1, ("settled", 1)),
        ([ReviewerVote("a", 0), ReviewerVote("b", 1)], 1, ("contested", None)),
        ([ReviewerVote("a", 1), ReviewerVote("a", 1)], 2, ("open", None)),
        ([ReviewerVote("a", 1), ReviewerVote("b", 1)], 2, ("settled", 1)),
        ([ReviewerVote("a", 1), ReviewerVote("b", 1), ReviewerVote("c", 0)], 3, ("contested", None)),
    ],
)
def test_consensus_uses_last_vote_of_each_reviewer(votes, required_count, expected):
    assert compute_consensus(votes, required_count) == expected


@given(VOTE_LISTS, VOTE_LISTS, st.integers(1, 3))
def test_adjudication_overrides_all_other_votes(earlier_votes, later_votes, required_count):
    votes = [*earlier_votes, ReviewerVote("d", 0.5, is_final=True), *later_votes]
    assert compute_consensus(votes, required_count) == ("settled", 0.5)


@pytest.mark.parametrize("verdict", ["PASS", "FAIL"])
def test_sampling_rate_is_independent_of_verdict(verdict):
    result = CriterionResult(id="c1", text="It works.", verdict=verdict)
    sampled_count = sum(get_review_reasons(f"run{n}", result, 0.1) == ["sample"] for n in range(5000))
    assert sampled_count == pytest.approx(500, abs=60)


def test_unjudged_criterion_is_queued_only_for_audit_dispute():
    unjudged = CriterionResult(id="c1", text="It works.")
    assert get_review_reasons("run", unjudged, 1) == []
    assert get_review_reasons("run", unjudged.model_copy(update={"disputes": ("audit",)}), 0) == ["audit"]
