"""The base class of agent harnesses, and the model proxy settings that agents receive."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar, get_args

from refuto.evidence.sandbox import SandboxResult
from refuto.harness.matrix_config import AgentConfig
from refuto.harness.proxy.trajectory_recorder import AgentTurn
from refuto.models.model_limits import ModelLimits
from refuto.models.response_events import JsonObject
from refuto.schema.model_spec import ModelApi, ModelSpec, Provider
from refuto.schema.rollout import RolloutBudget, RolloutEnding

MODEL_PROXY_PORT = 18401
MODEL_PROXY_URL = f"http://127.0.0.1:{MODEL_PROXY_PORT}"
"""The model proxy's URL inside the sandbox."""
PLACEHOLDER_API_KEY = "not-a-key"
"""API clients require a key to start. The model proxy replaces this value with the real key."""
SDK_ENVIRONMENT = {
    "ANTHROPIC_BASE_URL": MODEL_PROXY_URL,
    "OPENAI_BASE_URL": f"{MODEL_PROXY_URL}/v1",
    "GOOGLE_GEMINI_BASE_URL": MODEL_PROXY_URL,
    **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), PLACEHOLDER_API_KEY),
}
"""Environment variables that point each provider's SDK at the model proxy."""


@dataclass(frozen=True)
class LaunchCommand:
    """The command that starts an agent. The prompt is passed on stdin, which has no length limit."""

    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)


class AgentHarness(ABC):
    """Launches one agent with one model, and interprets the agent's output."""

    program: ClassVar[str | None] = None
    """The name of the CLI executable on PATH. None for user-defined agents."""
    npm_package: ClassVar[str | None] = None
    """The npm package that provides `program`."""
    required_programs: ClassVar[tuple[tuple[str, str], ...]] = ()
    """The name and the system package of each other program that `program` runs."""
    supported_providers: ClassVar[tuple[Provider, ...]] = get_args(ModelApi)
    """The providers whose API the agent can call."""
    uses_model_limits: ClassVar[bool] = False
    """Whether the launch command depends on `model_limits`."""

    def __init__(
        self,
        agent: AgentConfig,
        model: ModelSpec | None,
        budget: RolloutBudget,
        model_limits: ModelLimits | None = None,
    ) -> None:
        self.agent, self.model, self.budget = agent, model, budget
        self.model_limits = model_limits or ModelLimits(None, None)

    @abstractmethod
    def build_launch_command(self) -> LaunchCommand: ...

    def classify_ending(self, process_result: SandboxResult) -> tuple[RolloutEnding, str | None]:
        """Return the ending of an agent process that exited by itself, and the error detail if it crashed."""
        error_message = self.find_error_message(list(parse_json_events(process_result.stdout)))
        if process_result.status == 0 and error_message is None:
            return "finished", None
        detail = f"Exit status {process_result.status}. {error_message or ''}\n{process_result.stderr[-1000:]}"
        return "crashed", detail.strip()

    def find_error_message(self, events: list[JsonObject]) -> str | None:
        """Return the error reported in the agent's stdout `events`. Some CLIs exit with status 0 after a failure."""
        return None

    def extract_turns(self, process_result: SandboxResult, proxy_turns: list[AgentTurn]) -> list[AgentTurn]:
        """Return the agent's turns. By default these are `proxy_turns`, which the model proxy recorded."""
        return proxy_turns


def parse_json_events(stdout: str) -> Iterator[JsonObject]:
    """Yield each line of `stdout` that is a valid JSON object."""
    for line in stdout.split("\n"):
        if line.startswith("{"):
            with suppress(ValueError, RecursionError):
                yield json.loads(line)
