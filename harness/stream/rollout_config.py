"""The configuration of an AskStream rollout, and the ablation arms."""

from typing import Literal, get_args

from pydantic import Field

from refuto.rubrics.benchmarks.askstream.turn_state_machine import ProtocolRules

MemoryKind = Literal["hierarchical", "sliding", "uniform"]
Oracle = Literal["when-to-ask", "what-to-ask", "when-to-answer"]
ORACLES: tuple[Oracle, ...] = get_args(Oracle)


class StreamRolloutConfig(ProtocolRules):
    """The protocol rules, plus the memory, history and oracles available to the model under test."""

    memory: MemoryKind = "hierarchical"
    """`hierarchical`: recent frames and summaries. `sliding`: recent frames only. `uniform`: an even sample."""
    frame_count: int | None = Field(default=None, ge=1)
    """The number of stream frames in a prompt with `sliding` or `uniform` memory. None is `RECENT_FRAME_COUNT`."""
    keep_history: bool = False
    """Whether the questions, actions and replies of earlier turns stay in the model's context."""
    oracles: tuple[Oracle, ...] = ()
    sample: int = 0
    """The sample index. Rollouts with different indices do not share cached replies."""


ABLATION_ARMS: dict[str, dict[str, object]] = {
    "baseline": {},
    **{f"budget-{budget}": {"ask_budget": budget} for budget in (2, 4, 8, 16)},
    "history": {"keep_history": True},
    "when-to-ask": {"oracles": ("when-to-ask",)},
    "what-to-ask": {"oracles": ("what-to-ask",)},
    "when-to-answer": {"oracles": ("when-to-answer",)},
    "when-and-what": {"oracles": ("what-to-ask", "when-to-ask")},
    "all-oracles": {"oracles": ("what-to-ask", "when-to-answer", "when-to-ask")},
    "sliding": {"memory": "sliding"},
    "uniform": {"memory": "uniform"},
    **{f"uniform-{count}": {"memory": "uniform", "frame_count": count} for count in (64, 128)},
}
"""Each arm's overrides of the baseline configuration."""
