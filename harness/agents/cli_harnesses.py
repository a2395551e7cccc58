"""Harnesses for the Claude Code, Codex, OpenCode and Qwen Code CLIs.

Each CLI is configured to skip approval prompts, use a single model, and disable background network requests.
"""

import json
import shlex
from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

from refuto.evidence.sandbox import SandboxResult
from refuto.harness.agents.harness_interface import (
    MODEL_PROXY_URL,
    PLACEHOLDER_API_KEY,
    SDK_ENVIRONMENT,
    AgentHarness,
    LaunchCommand,
    parse_json_events,
)
from refuto.models.response_events import JsonObject
from refuto.schema.model_spec import ModelSpec
from refuto.schema.rollout import RolloutEnding

_QWEN_SETTINGS = {
    "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False}
}


class CliHarness(AgentHarness):
    """Base class for a CLI that is installed from npm and requires a model."""

    setup_script: ClassVar[str | None] = None
    """A bash command that prepares the home directory before the CLI starts."""

    def build_launch_command(self) -> LaunchCommand:
        assert self.model and self.program
        cli_options = self.build_cli_options(self.model)
        prefix = ["bash", "-c", f'{self.setup_script} && exec "$@"', "bash"] if self.setup_script else []
        return LaunchCommand([*prefix, self.program, *cli_options.argv, *self.agent.args], cli_options.env)

    @abstractmethod
    def build_cli_options(self, model: ModelSpec) -> LaunchCommand:
        """Return the CLI's arguments, without the program name, and its environment variables."""


def _find_result_error(events: list[JsonObject]) -> str | None:
    result = next((event for event in reversed(events) if event.get("type") == "result"), None)
    if result is None:
        return "It printed no result."
    return str(result.get("result") or result.get("error") or result.get("subtype")) if result.get("is_error") else None


class ClaudeCodeHarness(CliHarness):
    """Runs Claude Code in print mode."""

    program = "claude"
    npm_package = "@anthropic-ai/claude-code"
    supported_providers = ("anthropic", "compatible")

    def build_cli_options(self, model: ModelSpec) -> LaunchCommand:
        argv = ["-p", "--output-format", "stream-json", "--verbose", "--model", model.name]
        argv += ["--permission-mode", "bypassPermissions", "--no-session-persistence"]
        env = {f"ANTHROPIC_DEFAULT_{tier}_MODEL": model.name for tier in ("HAIKU", "SONNET", "OPUS", "FABLE")}
        env |= {"ANTHROPIC_BASE_URL": MODEL_PROXY_URL, "ANTHROPIC_API_KEY": PLACEHOLDER_API_KEY}
        env |= {"CLAUDE_CODE_SUBAGENT_MODEL": model.name, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        return LaunchCommand(argv, env)

    def find_error_message(self, events: list[JsonObject]) -> str | None:
        return _find_result_error(events)


class CodexHarness(CliHarness):
    """Runs `codex exec`."""

    program = "codex"
    npm_package = "@openai/codex"
    supported_providers = ("openai", "compatible")

    def build_cli_options(self, model: ModelSpec) -> LaunchCommand:
        settings = {
            "model_provider": "refuto",
            "model_providers.refuto.name": "refuto",
            "model_providers.refuto.base_url": f"{MODEL_PROXY_URL}/v1",
            "model_providers.refuto.env_key": "OPENAI_API_KEY",
            "model_providers.refuto.wire_api": "responses",
            "analytics.enabled": False,
            "features.plugins": False,
        }
        argv = ["exec", "--json", "--ephemeral", "--skip-git-repo-check", "--model", model.name]
        argv += ["--dangerously-bypass-approvals-and-sandbox"]
        argv += [f"--config={key}={json.dumps(value)}" for key, value in settings.items()]
        return LaunchCommand(argv, {"OPENAI_API_KEY": PLACEHOLDER_API_KEY})

    def find_error_message(self, events: list[JsonObject]) -> str | None:
        end_events = [event for event in events if event.get("type") in ("turn.completed", "turn.failed")]
        if not end_events:
            return "It printed no result."
        return json.dumps(end_events[-1].get("error")) if end_events[-1]["type"] == "turn.failed" else None


class OpenCodeHarness(CliHarness):
    """Runs `opencode run`."""

    program = "opencode"
    npm_package = "opencode-ai"
    # Without rg, its search tools download one from GitHub, and fail if the agent is offline.
    required_programs = (("rg", "ripgrep"),)
    # If its config directory is writable, OpenCode downloads a plugin SDK into it, which network faults would hit.
    setup_script = "mkdir -p -m 555 ~/.config/opencode"
    uses_model_limits = True

    def build_cli_options(self, model: ModelSpec) -> LaunchCommand:
        model_id = f"{model.provider}/{model.name}"
        sdk_package = "openai-compatible" if model.provider == "compatible" else model.provider
        url = f"{MODEL_PROXY_URL}/{'v1beta' if model.provider == 'google' else 'v1'}"
        provider = {
            "npm": f"@ai-sdk/{sdk_package}",
            "options": {"baseURL": url, "apiKey": PLACEHOLDER_API_KEY},
            "models": {model.name: self._describe_model(model)},
        }
        # Permissions are set in the config, because the flag that skips approvals differs between versions.
        config = {"provider": {model.provider: provider}, "small_model": model_id, "permission": "allow"}
        env = {f"OPENCODE_DISABLE_{feature}": "1" for feature in ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS")}
        env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
        # Without --title, OpenCode uses a model call to generate one.
        return LaunchCommand(["run", "--format", "json", "--model", model_id, "--title", "task"], env)

    def _describe_model(self, model: ModelSpec) -> JsonObject:
        """Return the config of `model`. Without it, OpenCode neither compacts nor sends images for a model it lacks."""
        media_types = ["image"] if model.provider == "compatible" else ["image", "pdf"]
        input_types = ["text"] if self.model_limits.max_images == 0 else ["text", *media_types]
        config: JsonObject = {"modalities": {"input": input_types, "output": ["text"]}}
        if context_window := self.model_limits.context_window:
            # The schema requires an output limit. An eighth of the window is within those of current models.
            config["limit"] = {"context": context_window, "output": context_window // 8}
        return config

    def classify_ending(self, process_result: SandboxResult) -> tuple[RolloutEnding, str | None]:
        # OpenCode exits with status 1 after any error event, even a context overflow from which it recovered.
        events = list(parse_json_events(process_result.stdout))
        if process_result.status == 1 and any(event.get("type") == "error" for event in events):
            last_steps = [event.get("part") for event in events if event.get("type") == "step_finish"][-1:]
            if any(isinstance(step, dict) and step.get("reason") == "stop" for step in last_steps):
                process_result = replace(process_result, status=0)
        return super().classify_ending(process_result)

    def find_error_message(self, events: list[JsonObject]) -> str | None:
        end_events = [event for event in events if event.get("type") in ("step_finish", "error")]
        return json.dumps(end_events[-1].get("error")) if end_events and end_events[-1]["type"] == "error" else None


class QwenCodeHarness(CliHarness):
    """Runs Qwen Code non-interactively."""

    program = "qwen"
    npm_package = "@qwen-code/qwen-code"
    # Automatic memory makes additional model calls, to write notes in a home directory that is then discarded.
    setup_script = f"mkdir -p ~/.qwen && echo {shlex.quote(json.dumps(_QWEN_SETTINGS))} > ~/.qwen/settings.json"

    def build_cli_options(self, model: ModelSpec) -> LaunchCommand:
        auth_type = {"anthropic": "anthropic", "google": "gemini"}.get(model.provider, "openai")
        argv = ["--yolo", "--output-format", "stream-json", "--auth-type", auth_type, "--model", model.name]
        return LaunchCommand(argv, {**SDK_ENVIRONMENT, "QWEN_USAGE_STATISTICS_ENABLED": "0"})

    def find_error_message(self, events: list[JsonObject]) -> str | None:
        return _find_result_error(events)
