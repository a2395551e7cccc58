"""The stored facts of an ask task's run and evidence."""

from typing import NamedTuple

from pydantic import Field

from refuto.schema.facts import Facts


class AttemptFacts(Facts):
    """Facts of `ask` and `answer` evidence."""

    turn_id: str = Field(alias="turn")
    needs_model: bool = Field(alias="by_model")
    """Whether a model judges the attempt. Otherwise code compares it with the annotation."""


class PotentialCredit(NamedTuple):
    """The credit that a turn earns if the ask `ask_id` is its first to pass. Stored as an array in field order."""

    ask_id: str
    ask_credit: float
    answer_id: str | None
    """The answer that must also pass for the two answer credits to count, if there is one."""
    answer_credit: float
    best_answer_credit: float


class AskRunFacts(Facts):
    """`Run.facts` of an ask task."""

    potential_credits: list[list[PotentialCredit]] | None = Field(default=None, alias="stakes")
    """For each turn, one entry per ask. None if the run judges a single attempt."""
