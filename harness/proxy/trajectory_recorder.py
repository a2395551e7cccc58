"""Builds a rollout's trajectory as it happens."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pydantic_core import from_json

from refuto.harness.proxy.api_formats import StreamedToolCall
from refuto.schema.model_call_log import Usage
from refuto.schema.trajectory import (
    FinalMetrics,
    StepMetrics,
    StepObservation,
    ToolCall,
    ToolResult,
    Trajectory,
    TrajectoryAgent,
    TrajectoryStep,
)
from refuto.utilities.text_formatting import replace_surrogates

MAX_TOOL_RESULT_CHARACTERS = 50_000
"""Characters. The rest of a tool's result is replaced by a note of its length."""


@dataclass
class AgentTurn:
    """One thing that the agent said, with the tools that it called."""

    text: str
    tool_calls: list[StreamedToolCall] = field(default_factory=list)
    reasoning: str = ""
    usage: Usage | None = None
    tool_results: dict[str, str] = field(default_factory=dict)
    """By the id of the call."""
    timestamp: datetime | None = field(default_factory=lambda: datetime.now(UTC))

    def add_tool_result(self, call_id: str, result: object) -> None:
        text = replace_surrogates(_extract_result_text(result))
        excess_length = len(text) - MAX_TOOL_RESULT_CHARACTERS
        self.tool_results[call_id] = text[:MAX_TOOL_RESULT_CHARACTERS] + (
            f"\n[{excess_length:,} more characters]" if excess_length > 0 else ""
        )

    def to_trajectory_step(self, step_id: int) -> TrajectoryStep:
        calls = list(map(_convert_tool_call, self.tool_calls))
        results = [ToolResult(source_call_id=call_id, content=text) for call_id, text in self.tool_results.items()]
        return TrajectoryStep(
            step_id=step_id,
            source="agent",
            message=replace_surrogates(self.text),
            timestamp=self.timestamp.isoformat() if self.timestamp else None,
            reasoning_content=replace_surrogates(self.reasoning) or None,
            tool_calls=calls or None,
            observation=StepObservation(results=results) if results else None,
            metrics=_convert_usage(self.usage) if self.usage else None,
        )


class TrajectoryRecorder:
    """The model's replies, in order. A tool's result shows up in a later request."""

    def __init__(self) -> None:
        self.turns: list[AgentTurn] = []
        self.usage = Usage()
        """That of the turns, and of replies that broke off."""
        self._turns_by_pending_call_id: dict[str, AgentTurn] = {}

    def add_turn(self, turn: AgentTurn) -> None:
        self.turns.append(turn)
        self._turns_by_pending_call_id |= {call.id: turn for call in turn.tool_calls}
        self.add_usage(turn.usage)

    def add_usage(self, usage: Usage | None) -> None:
        if usage:
            self.usage = Usage.sum_usages([self.usage, usage])

    def add_tool_results(self, results: Iterable[tuple[str, object]]) -> None:
        for call_id, result in dict(results).items():
            if turn := self._turns_by_pending_call_id.pop(call_id, None):
                turn.add_tool_result(call_id, result)


def build_trajectory(author: TrajectoryAgent, prompt: str, turns: Iterable[AgentTurn], usage: Usage) -> Trajectory:
    steps = [
        TrajectoryStep(step_id=1, source="user", message=prompt),
        *(turn.to_trajectory_step(step_id) for step_id, turn in enumerate(turns, 2)),
    ]
    totals = FinalMetrics(**{f"total_{name}": value for name, value in _convert_usage(usage)})
    return Trajectory(agent=author, steps=steps, final_metrics=totals)


def _convert_usage(usage: Usage) -> StepMetrics:
    return StepMetrics(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cost_usd=usage.cost_usd,
    )


def _convert_tool_call(call: StreamedToolCall) -> ToolCall:
    """ATIF wants an object for the arguments. A free-form tool's input, such as a patch, goes under `input`."""
    text = replace_surrogates(call.arguments)
    with suppress(ValueError):
        return ToolCall(
            tool_call_id=call.id, function_name=call.name, arguments=from_json(text or "{}", allow_inf_nan=False)
        )
    return ToolCall(tool_call_id=call.id, function_name=call.name, arguments={"input": text})


def _extract_result_text(result: object) -> str:
    """The text of a result. An image or another part without text is named by its type."""
    if isinstance(result, list) and all(isinstance(part, dict) for part in result):
        return "\n".join(str(part.get("text", f"[{part.get('type')}]")) for part in result)
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
