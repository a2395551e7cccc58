"""Predicts the model calls of a rollout, for a cost estimate."""

from collections import Counter
from collections.abc import Iterator

from refuto.harness.stream.frame_memory import MAX_BLOCKS, SUMMARIES_PER_BLOCK
from refuto.harness.stream.rollout_config import StreamRolloutConfig
from refuto.harness.stream.timing_oracles import get_oracle_tick
from refuto.models.cost_estimate import PlannedCalls
from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedVideo
from refuto.rubrics.benchmarks.askstream.stream_selection import RECENT_FRAME_COUNT
from refuto.rubrics.benchmarks.askstream.turn_state_machine import TurnScheduler

# Assumed token counts. They differ between providers.
_FRAME_TOKENS = 400
_INSTRUCTION_TOKENS = 500
_NOTE_TOKENS = 250
_ACTION_TOKENS = 20


def plan_agent_calls(video: AnnotatedVideo, config: StreamRolloutConfig) -> Iterator[PlannedCalls]:
    """Yield the calls to a model under test that keeps every turn of `video` active until its last window ends."""
    ticks = list(_iter_consulted_ticks(video, config))
    has_summaries = config.memory == "hierarchical"

    def estimate_input_tokens(tick: int) -> int:
        block_count, summary_count = divmod(tick // RECENT_FRAME_COUNT, SUMMARIES_PER_BLOCK)
        note_count = min(block_count, MAX_BLOCKS) + summary_count if has_summaries else 0
        frame_count = min(tick + 1, config.frame_count or RECENT_FRAME_COUNT)
        return _INSTRUCTION_TOKENS + frame_count * _FRAME_TOKENS + note_count * _NOTE_TOKENS

    for input_tokens, call_count in Counter(map(estimate_input_tokens, ticks)).items():
        yield PlannedCalls(call_count, input_tokens, _ACTION_TOKENS)
    if has_summaries and ticks:
        summary_count = ticks[-1] // RECENT_FRAME_COUNT
        yield PlannedCalls(summary_count, RECENT_FRAME_COUNT * _FRAME_TOKENS, _NOTE_TOKENS)
        yield PlannedCalls(summary_count // SUMMARIES_PER_BLOCK, SUMMARIES_PER_BLOCK * _NOTE_TOKENS, _NOTE_TOKENS)


def _iter_consulted_ticks(video: AnnotatedVideo, config: StreamRolloutConfig) -> Iterator[int]:
    for state in TurnScheduler(video, config).turn_states:
        start_tick = get_oracle_tick(state, config) or config.get_tick_index(state.turn.start_s)
        yield from range(start_tick, config.get_tick_index(max(state.ask_window.end, state.answer_window.end)))
