"""Ask-F1: how timely the correct asks were, and how timely the correct answers that followed."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from refuto.rubrics.benchmarks.askstream.annotations import SUBTASKS
from refuto.rubrics.benchmarks.askstream.turn_state_machine import (
    ANSWER_UNRECORDED,
    UNJUDGED,
    ScoringWindow,
    TurnState,
    has_reached,
)
from refuto.rubrics.scoring.bootstrap_intervals import bootstrap_estimates
from refuto.schema.base_models import FrozenModel

Decay = Literal["linear", "logarithmic", "exponential"]

DECAY_FUNCTIONS: Mapping[Decay, Callable[[float], float]] = {
    "linear": lambda x: 1 - x,
    "logarithmic": lambda x: math.log2(2 - x),
    "exponential": lambda x: (math.exp(-3 * x) - math.exp(-3)) / (1 - math.exp(-3)),
}
"""Credit by the share of the window that has passed. Linear is the benchmark's; the others are Refuto's definitions."""

ERROR_TYPES = {
    "early_ask": "E-ASK",
    "wrong_ask": "W-ASK",
    "missed_ask": "M-ASK",
    "premature_answer": "E-ANS",
    "wrong_answer": "W-ANS",
    "missed_answer": "M-ANS",
    "late_ask_no_answer_tick": "M-ANS",
}
_NON_ERROR_REASONS = ("correct_answer", ANSWER_UNRECORDED, UNJUDGED)


class TurnCredit(NamedTuple):
    """A turn's terms in the sums, or several turns' totals."""

    turns: float = 1
    correct_asks: float = 0
    ask: float = 0.0
    answer: float = 0.0
    best_answer: float = 0.0
    """More than `answer` only where the answer went unrecorded: a correct one at the first possible tick."""


class AskScores(FrozenModel):
    """The three figures, as fractions. All are None with no turns, and while any turn is unjudged."""

    s_ask: float | None = None
    s_ans: float | None = None
    """A lower bound, if some answers went unrecorded."""
    ask_f1: float | None = None
    """A lower bound, if some answers went unrecorded."""
    s_ans_upper: float | None = None
    ask_f1_upper: float | None = None


class AskSummary(AskScores):
    """The figures of a pool of turns."""

    intervals: dict[str, tuple[float, float]]
    """95% intervals from resampling whole videos. Empty with one video."""
    event_count: int
    judged_count: int
    correct_ask_count: int
    correct_answer_count: int
    answered_after_correct_ask_count: int
    terminal_reason_counts: dict[str, int]
    error_rates: dict[str, float]
    """Each failing reason's share of all turns."""
    error_types: dict[str, int]
    """Turns by the six error types, and `other`."""
    waiting_compliance: float | None
    """The share of waits among outputs that came before the ask window."""
    early_ask_rate: float | None
    """The share of early asks among Type I turns with a waiting window."""


def calculate_timeliness(t: float, window: ScoringWindow, decay: Decay) -> float:
    start, end = window
    if end <= start or not has_reached(t, start) or has_reached(t, end):
        return 0.0
    return DECAY_FUNCTIONS[decay]((max(t, start) - start) / (end - start))


def get_error_type(reason: str) -> str | None:
    return None if reason in _NON_ERROR_REASONS else ERROR_TYPES.get(reason, "other")


def calculate_credit(turn_state: TurnState, decay: Decay) -> TurnCredit:
    if not (ask := turn_state.correct_ask):
        return TurnCredit()
    answer_credit = best_credit = (
        calculate_timeliness(turn_state.answer.t, turn_state.answer_window, decay)
        if turn_state.answer and turn_state.answer.correct
        else 0.0
    )
    if turn_state.reason == ANSWER_UNRECORDED:
        first_tick = turn_state.rules.get_tick_index(turn_state.answer_window.start) * turn_state.rules.tick_seconds
        best_credit = calculate_timeliness(first_tick, turn_state.answer_window, decay)
    return TurnCredit(1, 1, calculate_timeliness(ask.t, turn_state.ask_window, decay), answer_credit, best_credit)


def calculate_ask_f1(s_ask: Any, s_ans: Any) -> Any:
    """The harmonic mean, of numbers or of arrays. It is 0 where both are."""
    return 2 * _compute_ratio(s_ask * s_ans, s_ask + s_ans)


def aggregate_credits(credits: Sequence[TurnCredit]) -> AskScores:
    """Pool turns. Ask-F1 values are never averaged."""
    return (
        AskScores(**dict(zip(AskScores.model_fields, _compute_metrics(*_sum_credits(credits)), strict=True)))
        if credits
        else AskScores()
    )


def summarize_turns(turn_states: Sequence[TurnState], decay: Decay = "linear", *, intervals: bool = True) -> AskSummary:
    reasons = Counter(str(state.reason) for state in turn_states)
    errors = {reason: count for reason, count in sorted(reasons.items()) if reason not in _NON_ERROR_REASONS}
    type_counts = Counter(get_error_type(reason) for reason in reasons.elements())
    scored = [] if reasons[UNJUDGED] else turn_states
    correctly_asked = [state for state in turn_states if state.correct_ask]
    type_one_states = [state for state in turn_states if state.turn.waiting and not state.turn.answering]
    waiting_output_count = sum(state.waiting_output_count for state in turn_states)
    return AskSummary(
        **aggregate_credits([calculate_credit(state, decay) for state in scored]).model_dump(),
        intervals=_compute_intervals(scored, decay) if intervals and scored else {},
        event_count=len(turn_states),
        judged_count=len(turn_states) - reasons[UNJUDGED],
        correct_ask_count=len(correctly_asked),
        correct_answer_count=sum(bool(state.answer and state.answer.correct) for state in correctly_asked),
        answered_after_correct_ask_count=sum(state.answered_at is not None for state in correctly_asked),
        terminal_reason_counts=dict(sorted(reasons.items())),
        error_rates={reason: count / len(turn_states) for reason, count in errors.items()},
        error_types={name: type_counts[name] for name in [*ERROR_TYPES.values(), "other"]},
        waiting_compliance=sum(state.waiting_wait_count for state in turn_states) / waiting_output_count
        if waiting_output_count
        else None,
        early_ask_rate=sum(state.reason == "early_ask" for state in type_one_states) / len(type_one_states)
        if type_one_states
        else None,
    )


def group_by_subtask(turn_states: Iterable[TurnState]) -> dict[str, list[TurnState]]:
    groups = _group_turns(turn_states, lambda state: str(state.video.subtask))
    return {code: groups[code] for code in SUBTASKS if code in groups}


def group_by_video(turn_states: Iterable[TurnState]) -> dict[str, list[TurnState]]:
    return _group_turns(turn_states, lambda state: state.video.video_id)


def _group_turns(turn_states: Iterable[TurnState], key: Callable[[TurnState], str]) -> dict[str, list[TurnState]]:
    groups = defaultdict(list)
    for state in turn_states:
        groups[key(state)].append(state)
    return dict(groups)


def _compute_intervals(turn_states: Sequence[TurnState], decay: Decay) -> dict[str, tuple[float, float]]:
    """The turns of one video are not independent, so videos are what is resampled."""
    rows = [
        _sum_credits([calculate_credit(state, decay) for state in turns])
        for turns in group_by_video(turn_states).values()
    ]
    estimates = zip(AskScores.model_fields, bootstrap_estimates(rows, _compute_metrics), strict=True)
    return {
        name: (estimate.low, estimate.high)
        for name, estimate in estimates
        if estimate.low is not None and estimate.high is not None
    }


def _sum_credits(credits: Sequence[TurnCredit]) -> TurnCredit:
    return TurnCredit(*map(math.fsum, zip(*credits, strict=True)))


def _compute_metrics(turns: Any, correct_asks: Any, ask: Any, answer: Any, best_answer: Any) -> list[Any]:
    s_ask, s_ans, s_ans_upper = (
        ask / turns,
        _compute_ratio(answer, correct_asks),
        _compute_ratio(best_answer, correct_asks),
    )
    return [s_ask, s_ans, calculate_ask_f1(s_ask, s_ans), s_ans_upper, calculate_ask_f1(s_ask, s_ans_upper)]


def _compute_ratio(numerator: Any, denominator: Any) -> Any:
    """`part / whole`, with 0/0 as 0."""
    return numerator / (denominator + (denominator == 0))
