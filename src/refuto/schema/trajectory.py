"""An agent's trajectory in ATIF, the Agent Trajectory Interchange Format. Fields not named here are ignored."""

from typing import Literal

from pydantic import Field, JsonValue

from refuto.schema.base_models import FrozenModel


class ContentPart(FrozenModel):
    """A piece of a message."""

    type: str
    """text, image or audio."""
    text: str | None = None
    source: dict[str, JsonValue] | None = None
    """The `media_type` and `path` of an image or a sound."""


MessageContent = str | list[ContentPart]


def extract_message_text(content: MessageContent | None) -> str:
    """The words of a message or a result."""
    return content if isinstance(content, str) else "\n".join(part.text for part in content or () if part.text)


class ToolCall(FrozenModel):
    """A tool that the agent asked to run."""

    tool_call_id: str
    function_name: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)


class ToolResult(FrozenModel):
    """What a tool gave back."""

    source_call_id: str | None = None
    """A call of the same step."""
    content: MessageContent | None = None


class StepObservation(FrozenModel):
    """What the environment answered to a step."""

    results: list[ToolResult]


class StepMetrics(FrozenModel):
    """The tokens and cost of one step."""

    prompt_tokens: int | None = None
    """All input, cached tokens included."""
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None


class FinalMetrics(FrozenModel):
    """The tokens and cost of all steps."""

    total_prompt_tokens: int | None = None
    total_completion_tokens: int | None = None
    total_cached_tokens: int | None = None
    total_cost_usd: float | None = None


class TrajectoryStep(FrozenModel):
    """One message, with the tools that it called and their results."""

    step_id: int
    """Counts from 1, with no gaps."""
    source: Literal["system", "user", "agent"]
    message: MessageContent = ""
    timestamp: str | None = None
    """In ISO 8601."""
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    observation: StepObservation | None = None
    metrics: StepMetrics | None = None


class TrajectoryAgent(FrozenModel):
    """The agent that made a trajectory."""

    name: str
    version: str
    model_name: str | None = None


class Trajectory(FrozenModel):
    """Everything that an agent said and did."""

    schema_version: str = "ATIF-v1.8"
    session_id: str | None = None
    agent: TrajectoryAgent
    steps: list[TrajectoryStep]
    final_metrics: FinalMetrics | None = None

    def to_json(self) -> bytes:
        """The file that other ATIF readers take."""
        return self.model_dump_json(exclude_none=True).encode()
