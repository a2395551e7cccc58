"""The schema of DuMateBench's tool_faults.yaml, and the injector for failing, delayed and withheld tools."""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from random import Random
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from refuto.harness.conditions.fault_log import FaultLog
from refuto.schema.base_models import FrozenModel, InputModel
from refuto.utilities.text_formatting import replace_surrogates

ToolName = Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*$")]


class ToolCallEffect(FrozenModel):
    """The instructions for one tool call, sent as JSON to `tool_fault_wrapper` in the sandbox."""

    wait: float = 0
    """Seconds to sleep before any other effect."""
    stderr: str = ""
    exit_code: int | None = None
    """If set, the wrapper exits with this code and does not run the real tool."""
    strip: Sequence[str] = ()
    """Fields to remove from the .ics and .eml files that the tool writes."""


class ToolFault(InputModel):
    """One failure mode of a tool."""

    kind: str
    """DELAYED_RESPONSE, NONDETERMINISTIC_TIMEOUT, OUTPUT_FIELD_MISSING, or any other name for a plain failure."""
    probability: float = Field(default=1, ge=0, le=1)
    max_injections: int | None = Field(default=None, ge=0)
    """The maximum number of injections. None means unlimited, or zero with `draw: published`."""
    exit_code: int = Field(default=1, ge=0, le=255)
    stderr: str = ""
    delay_seconds: float = Field(default=0, ge=0)
    min_timeout_seconds: float = Field(default=0, ge=0)
    max_timeout_seconds: float = Field(default=0, ge=0)
    fields: list[str] = Field(default_factory=list)
    """For OUTPUT_FIELD_MISSING: the fields to remove."""

    def create_effect(self, rng: Random) -> ToolCallEffect:
        match self.kind.upper():
            case "DELAYED_RESPONSE":
                return ToolCallEffect(wait=self.delay_seconds)
            case "NONDETERMINISTIC_TIMEOUT":
                wait_seconds = rng.uniform(self.min_timeout_seconds, self.max_timeout_seconds)
                return ToolCallEffect(wait=wait_seconds, stderr=self.stderr, exit_code=124)
            case "OUTPUT_FIELD_MISSING":
                return ToolCallEffect(stderr=self.stderr, strip=self.fields)
        return ToolCallEffect(stderr=self.stderr, exit_code=self.exit_code)


class FaultyToolConfig(InputModel):
    """The faults of one tool. A call gets the first fault that is below `max_injections` and passes its draw."""

    faults: list[ToolFault] = Field(default_factory=list)


class ToolFaultConfig(InputModel):
    """The faults of all tools, and how they are sampled."""

    enabled: bool = True
    seed: int = 42
    draw: Literal["each_call", "published"] = "each_call"
    """`published` matches DuMateBench, which reseeds only after an injection: a draw that fails once always fails."""
    tools: dict[ToolName, FaultyToolConfig] = Field(default_factory=dict)


class ToolFaultInjector:
    """Selects the effect of each call to a wrapped tool. It runs outside the sandbox."""

    def __init__(self, config: ToolFaultConfig, withheld_tools: Sequence[str], seed: int, fault_log: FaultLog) -> None:
        self.faulty_tools = config.tools if config.enabled else {}
        self.withheld_tools = withheld_tools
        self._seed = config.seed + seed
        self.uses_published_seeds = config.draw == "published"
        self._fault_log = fault_log
        self._call_counts: Counter[str] = Counter()
        self._injection_counts: Counter[tuple[str, int]] = Counter()

    def select_effect(self, tool: str, argv: Sequence[str]) -> ToolCallEffect:
        if tool in self.withheld_tools:
            self._fault_log.record_fault("tool", "hit", "withheld", tool, argv=argv)
            return ToolCallEffect(stderr=f"{tool}: command not found", exit_code=127)
        faults = self.faulty_tools[tool].faults
        self._call_counts[tool] += 1
        for index, fault in enumerate(faults):
            injection_count = self._injection_counts[tool, index]
            published_seed = self._seed + sum(map(ord, f"{tool}:{fault.kind}:{injection_count}"))
            per_call_seed = f"{self._seed}/{tool}/{index}/{self._call_counts[tool]}"
            rng = Random(published_seed if self.uses_published_seeds else per_call_seed)
            if fault.max_injections is None:
                can_inject = not self.uses_published_seeds
            else:
                can_inject = injection_count < fault.max_injections
            if can_inject and rng.random() <= fault.probability:
                self._injection_counts[tool, index] += 1
                self._fault_log.record_fault("tool", "hit", fault.kind, tool, argv=argv)
                return fault.create_effect(rng)
        self._fault_log.record_fault("tool", "skip", "none", tool, argv=argv)
        return ToolCallEffect()

    async def handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Read a wrapper's JSON line `[tool, *argv]`, and reply with a `ToolCallEffect`."""
        with closing(writer), suppress(ValueError, KeyError, TypeError, ConnectionError):
            tool, *argv = (replace_surrogates(str(argument)) for argument in json.loads(await reader.readline()))
            writer.write(self.select_effect(tool, argv).model_dump_json().encode())
            await writer.drain()
