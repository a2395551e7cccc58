"""Builds and formats the scorecard of a set of finished turns."""

from collections.abc import Sequence

from refuto.rubrics.benchmarks.askstream.annotations import AskMode
from refuto.rubrics.benchmarks.askstream.ask_f1_metric import (
    AskSummary,
    Decay,
    calculate_credit,
    get_error_type,
    group_by_subtask,
    group_by_video,
    summarize_turns,
)
from refuto.rubrics.benchmarks.askstream.turn_state_machine import ANSWER_UNRECORDED, UNJUDGED, TurnState
from refuto.schema.base_models import FrozenModel

METRIC_LABELS = {"s_ask": "S_ask", "s_ans": "S_ans", "ask_f1": "Ask-F1"}


class TurnScore(FrozenModel):
    """The outcome and scores of one turn."""

    turn_id: str
    video_id: str
    terminal_reason: str
    error_type: str | None
    """One of the six error types, `other`, or None if the model made no known error."""
    ask_time_s: float | None
    """The time of the last ask inside the ask window."""
    reveal_at_s: float | None
    answer_time_s: float | None
    ask_window: tuple[float, float]
    answer_window: tuple[float, float]
    ask_correct: bool | None
    """None for an unjudged turn, as are `answer_correct`, `ask_score` and `answer_score`."""
    answer_correct: bool | None
    ask_score: float | None
    """The turn's term in the sum for S_ask."""
    answer_score: float | None
    """The turn's term in the sum for S_ans."""


class Scorecard(FrozenModel):
    """The metrics overall, by subtask, by video and by turn."""

    mode: AskMode
    decay: Decay
    overall: AskSummary
    per_task: dict[str, AskSummary]
    per_video: dict[str, AskSummary]
    turns: list[TurnScore]


def build_scorecard(turn_states: Sequence[TurnState], decay: Decay = "linear") -> Scorecard:
    """Build the scorecard of `turn_states`, which must not be empty."""
    return Scorecard(
        mode=turn_states[0].rules.mode,
        decay=decay,
        overall=summarize_turns(turn_states, decay),
        per_task={code: summarize_turns(states, decay) for code, states in group_by_subtask(turn_states).items()},
        per_video={
            video_id: summarize_turns(states, decay, intervals=False)
            for video_id, states in group_by_video(turn_states).items()
        },
        turns=[_score_turn(state, decay) for state in turn_states],
    )


def format_metric(summary: FrozenModel, metric: str) -> str:
    """Format the field `metric` of `summary` as a number or as its lower and upper bounds."""
    value, upper = getattr(summary, metric), getattr(summary, f"{metric}_upper", None)
    if value is None:
        return "–"
    return f"{value:.3f}" if upper in (None, value) else f"{value:.3f} to {upper:.3f}"


def format_interval(summary: AskSummary, metric: str) -> str:
    """Format the confidence interval of `metric`. For a metric given as bounds, the interval covers both."""
    if metric not in summary.intervals:
        return ""
    interval = summary.intervals[metric]
    upper_interval = summary.intervals.get(f"{metric}_upper", interval)
    return f"[{interval[0]:.2f}, {upper_interval[1]:.2f}]"


def list_caveats(scorecard: Scorecard) -> list[str]:
    """Return the notes needed to interpret the scorecard's metrics."""
    overall, notes = scorecard.overall, []
    if overall.judged_count < overall.event_count:
        notes.append(f"{overall.judged_count} of {overall.event_count} turns judged, so there is no overall score.")
    if unrecorded_count := overall.terminal_reason_counts.get(ANSWER_UNRECORDED):
        notes.append(
            f"Newly accepted asks with no recorded answer: {unrecorded_count}. S_ans and Ask-F1 are given as bounds."
        )
    if overall.intervals:
        notes.append("Brackets hold 95% intervals, from resampling whole videos.")
    if scorecard.decay != "linear":
        notes.append(f"The {scorecard.decay} decay is Refuto's own definition, not the benchmark's.")
    return notes


def _score_turn(state: TurnState, decay: Decay) -> TurnScore:
    turn_credit, is_judged = calculate_credit(state, decay), state.reason != UNJUDGED
    return TurnScore(
        turn_id=state.turn.turn_id,
        video_id=state.video.video_id,
        terminal_reason=str(state.reason),
        error_type=get_error_type(str(state.reason)),
        ask_time_s=state.asks[-1].t if state.asks else None,
        reveal_at_s=state.reveal_at,
        answer_time_s=state.answered_at,
        ask_window=state.ask_window,
        answer_window=state.answer_window,
        ask_correct=bool(state.correct_ask) if is_judged else None,
        answer_correct=bool(state.answer and state.answer.correct) if is_judged else None,
        ask_score=turn_credit.ask if is_judged else None,
        answer_score=turn_credit.answer if is_judged else None,
    )
