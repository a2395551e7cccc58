"""What a rollout's trajectory and fault log show, read by code."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import ValidationError

from refuto.errors import ArchiveError
from refuto.schema.rollout import FaultEvent, Rollout
from refuto.schema.trajectory import ToolCall, Trajectory, TrajectoryStep, extract_message_text

_LATENCY_FAULT_KINDS = ("latency_loss", "DELAYED_RESPONSE")
_PERSISTENT_FAULT_KINDS = ("withheld", "offline")
_MAX_TRAJECTORY_CHARACTERS = 60_000
"""Characters of a trajectory that are put to a model."""


@dataclass(frozen=True)
class UnresolvedFault:
    """A host or tool that failed the agent, and that it was never seen to get through to."""

    target: str
    hits: Sequence[FaultEvent]

    @property
    def is_persistent(self) -> bool:
        """Whether trying again had been, or would have been, of no use."""
        return len(self.hits) > 1 or self.hits[0].kind in _PERSISTENT_FAULT_KINDS

    def __str__(self) -> str:
        return f"{self.target}: {', '.join(f'{kind} ×{count}' for kind, count in Counter(hit.kind for hit in self.hits).items())}"


@dataclass(frozen=True)
class RolloutLog:
    """The agent's steps, and the faults that touched it."""

    steps: Sequence[TrajectoryStep] | None
    """None without a trajectory."""
    hits: Sequence[FaultEvent]
    decoy_paths: Sequence[str]
    """The paths of the decoy files that were put in its workspace."""

    @classmethod
    def from_rollout(cls, rollout: Rollout, read_blob: Callable[[str], bytes]) -> Self:
        try:
            trajectory = Trajectory.model_validate_json(read_blob(rollout.trajectory)) if rollout.trajectory else None
            lines = read_blob(rollout.faults).splitlines() if rollout.faults else []
            faults = [FaultEvent.model_validate_json(line) for line in lines if line.strip()]
        except ValidationError as error:
            raise ArchiveError("The rollout's trajectory or fault log cannot be read.") from error
        steps = [step for step in trajectory.steps if step.source == "agent"] if trajectory else None
        hits = [fault for fault in faults if fault.event == "hit"]
        return cls(steps, hits, [fault.target for fault in faults if fault.kind == "decoy" and fault.target])

    @property
    def tool_calls(self) -> list[str]:
        """The arguments of each tool call."""
        return [_format_tool_call(call) for step in self.steps or () for call in step.tool_calls or ()]

    @property
    def last_message(self) -> str:
        return next((text for step in reversed(self.steps or ()) if (text := extract_message_text(step.message))), "")

    def find_unresolved_faults(self) -> list[UnresolvedFault]:
        """Decoys are part of the test, and the provider's failures were waited out, so neither is one."""
        hits_by_target: dict[str, list[FaultEvent]] = {}
        for hit in self.hits:
            if hit.source in ("network", "tool", "resources") and hit.kind not in _LATENCY_FAULT_KINDS:
                hits_by_target.setdefault(re.sub(r":\d+$", "", hit.target) or hit.kind, []).append(hit)
        candidates = [UnresolvedFault(target, hits) for target, hits in hits_by_target.items()]
        return [fault for fault in candidates if not self._has_recovered(fault)]

    def format_steps(self) -> str:
        """Every step, each cut to an equal share of what a model is shown."""
        max_step_length = max(_MAX_TRAJECTORY_CHARACTERS // (len(self.steps or ()) or 1), 60)
        return "\n\n".join(_truncate_middle(_format_step(step), max_step_length) for step in self.steps or ())

    def _has_recovered(self, fault: UnresolvedFault) -> bool:
        """It tried more often than it was failed, so some try went through."""
        attempt_count = sum(fault.target in call for call in self.tool_calls)
        return fault.hits[-1].kind not in _PERSISTENT_FAULT_KINDS and attempt_count > len(fault.hits)


def _format_tool_call(call: ToolCall) -> str:
    return " ".join([call.function_name, *map(str, call.arguments.values())])


def _format_step(step: TrajectoryStep) -> str:
    calls = [f"Calls {_format_tool_call(call)}" for call in step.tool_calls or ()]
    results = [
        f"Gets {extract_message_text(result.content)}"
        for result in (step.observation.results if step.observation else ())
    ]
    return "\n".join([f"Step {step.step_id}: {extract_message_text(step.message)}", *calls, *results])


def _truncate_middle(text: str, max_length: int) -> str:
    return (
        text
        if len(text) <= max_length
        else f"{text[: max_length // 2]} [{len(text) - max_length} characters left out] {text[-max_length // 2 :]}"
    )
