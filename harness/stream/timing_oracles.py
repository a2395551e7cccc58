"""Decides at which tick a timing oracle tells the model to act."""

from refuto.harness.stream.rollout_config import StreamRolloutConfig
from refuto.rubrics.benchmarks.askstream.turn_state_machine import TurnState


def get_oracle_tick(turn_state: TurnState, config: StreamRolloutConfig) -> int | None:
    """Return the tick at which the turn's next action is prompted, or None if `config` has no oracle for it.

    That is the first tick of the annotated window, because the event is not yet visible during the start tolerance.
    It is earlier only if the turn could not be completed from that tick.
    """
    turn, get_tick = turn_state.turn, config.get_tick_index
    last_answer_tick = get_tick(turn_state.answer_window.end) - 1
    if turn_state.reveal_at is not None:
        oracle, window = "when-to-answer", turn_state.answer_window
        annotated_start_s, last_tick = turn.last_window.start_s, last_answer_tick
    else:
        oracle, window = "when-to-ask", turn_state.ask_window
        annotated_start_s, last_tick = turn.asking.start_s, min(get_tick(window.end), last_answer_tick) - 1
        if config.mode == "open-ended" and turn.waiting and (turn.open_waiting or turn_state.video.subtask == "ICM"):
            annotated_start_s = turn.waiting.end_s  # This mode moves the end of `waiting`, but not `asking`.
    if oracle not in config.oracles:
        return None
    return max(get_tick(window.start), min(get_tick(annotated_start_s), last_tick))
