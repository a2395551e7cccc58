"""Harnesses for user-defined agents: a shell command, or an adapter for DuMateBench's step protocol."""

import json
from dataclasses import replace

from refuto.evidence.sandbox import SandboxResult
from refuto.harness.agents.harness_interface import SDK_ENVIRONMENT, AgentHarness, LaunchCommand, parse_json_events
from refuto.harness.proxy.api_formats import StreamedToolCall
from refuto.harness.proxy.trajectory_recorder import AgentTurn
from refuto.harness.sandbox_scripts import build_script_command
from refuto.models.prompt_templates import render_prompt
from refuto.schema.rollout import RolloutEnding


class ShellCommandHarness(AgentHarness):
    """Runs a bash command that reads the prompt from stdin and edits the workspace."""

    def build_launch_command(self) -> LaunchCommand:
        env = {"REFUTO_MODEL": self.model.name, "REFUTO_PROVIDER": self.model.provider} if self.model else {}
        return LaunchCommand(["bash", "-c", str(self.agent.command)], env and env | SDK_ENVIRONMENT)


class StepProtocolHarness(ShellCommandHarness):
    """Runs an adapter under `step_protocol_driver`, which requests one shell command per step."""

    def build_launch_command(self) -> LaunchCommand:
        adapter_command = super().build_launch_command()
        driver_argv = [
            *build_script_command("step_protocol_driver"),
            str(self.budget.turns),
            render_prompt("harness", "steps").text,
        ]
        return replace(adapter_command, argv=[*driver_argv, *adapter_command.argv])

    def classify_ending(self, process_result: SandboxResult) -> tuple[RolloutEnding, str | None]:
        if any(event.get("type") == "out_of_turns" for event in parse_json_events(process_result.stdout)):
            return "out_of_turns", None
        return super().classify_ending(process_result)

    def extract_turns(self, process_result: SandboxResult, proxy_turns: list[AgentTurn]) -> list[AgentTurn]:
        turns: list[AgentTurn] = []
        for event in parse_json_events(process_result.stdout):
            if event.get("type") == "action":
                call = StreamedToolCall(f"step-{len(turns) + 1}", "bash", json.dumps({"command": event.get("command")}))
                tool_calls = [call] if event.get("command") else []
                turns.append(AgentTurn(str(event.get("reason")), tool_calls, timestamp=None))
            elif event.get("type") == "observation" and turns and turns[-1].tool_calls:
                result = f"Exit status {event.get('returncode')}.\n{event.get('output')}"
                turns[-1].add_tool_result(turns[-1].tool_calls[0].id, result)
        return turns
