"""The record of how an agent produced a submission, and the log of what its environment did to it."""

from typing import Literal

from pydantic import Field, JsonValue

from refuto.schema.base_models import FrozenModel, InputModel
from refuto.schema.model_call_log import Usage

RolloutEnding = Literal[
    "finished", "crashed", "out_of_time", "out_of_turns", "out_of_money", "out_of_resources", "error"
]
"""How a rollout ended. What exists is judged after all but `error`, which is a failure of ours or of the provider."""


class RolloutBudget(InputModel):
    """What an agent may spend on one task."""

    seconds: float = Field(default=1800, gt=0)
    """Wall time, less any spent waiting out the provider's failures."""
    turns: int = Field(default=200, ge=1)
    """Replies from the model, or steps of the step protocol."""
    cost_usd: float | None = Field(default=None, gt=0)
    """No call is made once this much is spent."""


class FaultEvent(FrozenModel):
    """One line of a fault log."""

    seconds: float
    """Since the rollout began."""
    source: Literal["network", "tool", "resources", "noise", "provider"]
    event: Literal["selected", "skip", "apply", "clear", "hit"]
    """Only a `hit` touched something that the agent did. The rest say what was set up."""
    kind: str
    """Such as dns_fail, latency_loss, block_ip, offline, withheld or decoy; or a tool fault's own name."""
    target: str = ""
    """The host, tool or file. May hold the agent's text."""
    details: dict[str, JsonValue] = Field(default_factory=dict)
    """The fault's parameters, or a tool's arguments."""


class Rollout(FrozenModel):
    """One agent's attempt at one task. `Job.rollout` holds it."""

    harness: str
    """claude-code, codex, opencode, qwen-code, command or steps; or the name that an imported job gives."""
    version: str | None = None
    """The harness's own version, or a hash of a command's files."""
    model: str | None = None
    """As PROVIDER:NAME."""
    condition: str = "clean"
    seed: int = 0
    """What the condition drew from."""
    budget: RolloutBudget | None = None
    ending: RolloutEnding = "finished"
    detail: str | None = None
    """Why it crashed or failed. May hold the agent's text."""
    turns: int = 0
    tool_calls: int = 0
    usage: Usage = Field(default_factory=Usage)
    """The agent's tokens and cost, as counted outside the sandbox."""
    seconds: float = 0.0
    trajectory: str | None = None
    """The hash of its ATIF JSON, which `refuto.trajectory.Trajectory` reads."""
    faults: str | None = None
    """The hash of its fault log: one `Fault` as JSON on each line."""

    @property
    def is_budget_exhausted(self) -> bool:
        """Whether a budget stopped the agent."""
        return self.ending.startswith("out_of_")
