"""The items of the human review queue, reviewers' labels, and appeals."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from refuto.schema.base_models import FrozenModel

ReviewState = Literal["open", "contested", "settled"]
"""An item is contested when its reviewers disagree or its decision is appealed. An adjudicator then settles it."""
AppealOutcome = Literal["raised", "lowered", "mixed", "unchanged"]


class ReviewItem(FrozenModel):
    """One criterion of one submission in the review queue. It contains no reviewer's grade until it is settled."""

    id: int
    run: str
    task: str
    submission: str
    criterion: str
    """The criterion's id."""
    text: str
    """The criterion's text."""
    reasons: list[str]
    """The criterion's disputes, or `sample`, `appeal` or `import`."""
    appeal: str | None = None
    """The note of the latest appeal, if the item was appealed."""
    state: ReviewState
    reviews: int
    """The number of reviewers who must agree."""
    decision: float | None = None
    """The points that the reviewers decided on."""
    leased_to: str | None = None
    """The name of the reviewer who holds the lease."""
    assignees: list[str] = Field(default_factory=list)
    """The names of the reviewers to whom the item is assigned."""
    revision: int = 0
    """Increases when the state or the decision changes, and with each appeal."""


class ReviewLabel(FrozenModel):
    """One reviewer's grade for one criterion."""

    run: str
    task: str
    submission: str
    criterion: str
    """The criterion's id."""
    label: str
    """The grade: PASS, PARTIAL or FAIL, or 0 to 4 for files."""
    reviewer: str
    note: str = ""
    final: bool = False
    """Whether the label is an adjudication, which overrides the other labels."""
    sampled: bool = False
    """Whether the criterion was randomly sampled from the undisputed criteria."""
    created_at: datetime


class Appeal(FrozenModel):
    """A request for human review of a submission, and its result."""

    id: int
    run: str
    """The id of the run that was appealed."""
    appellant: str | None
    note: str
    created_at: datetime
    state: Literal["pending", "decided"]
    """`decided` once every appealed criterion is settled."""
    outcome: AppealOutcome | None = None
    """How the points of the appealed criteria changed. None while pending, or if they had no points before."""
    criteria: list[str] | None = None
    """The ids of the appealed criteria. None if the caller may not see them."""
