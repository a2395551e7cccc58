"""Agent harnesses, which build an agent's launch command and classify how its process ended."""

from refuto.harness.agents.cli_harnesses import ClaudeCodeHarness, CodexHarness, OpenCodeHarness, QwenCodeHarness
from refuto.harness.agents.custom_harnesses import ShellCommandHarness, StepProtocolHarness
from refuto.harness.agents.harness_interface import AgentHarness
from refuto.harness.matrix_config import HarnessName

HARNESS_CLASSES: dict[HarnessName, type[AgentHarness]] = {
    "claude-code": ClaudeCodeHarness,
    "codex": CodexHarness,
    "opencode": OpenCodeHarness,
    "qwen-code": QwenCodeHarness,
    "command": ShellCommandHarness,
    "steps": StepProtocolHarness,
}
