"""What an item's labels add up to."""

from collections.abc import Sequence
from typing import NamedTuple

from refuto.schema.review import ReviewState


class ReviewerVote(NamedTuple):
    """What counts of a label."""

    reviewer: str
    points: float
    is_final: bool = False


def compute_consensus(votes: Sequence[ReviewerVote], required_count: int) -> tuple[ReviewState, float | None]:
    """An item's state and decision. The last adjudication decides; short of one, each reviewer's last vote counts."""
    if adjudications := [vote for vote in votes if vote.is_final]:
        return "settled", adjudications[-1].points
    points_by_reviewer = {vote.reviewer: vote.points for vote in votes}
    if len(points_by_reviewer) < required_count:
        return "open", None
    return ("settled", votes[-1].points) if len(set(points_by_reviewer.values())) == 1 else ("contested", None)
