"""Expands a matrix into rollout specs, and reports configuration errors before any rollout incurs cost."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from pydantic_core import to_json

from refuto.archive.blob_store import BlobStore
from refuto.errors import InputError
from refuto.harness.agents import HARNESS_CLASSES
from refuto.harness.agents.harness_interface import AgentHarness
from refuto.harness.conditions.decoy_files import NOISE_PROFILES
from refuto.harness.conditions.environment_condition import EnvironmentCondition, get_default_condition
from refuto.harness.matrix_config import AgentConfig, AgentModelConfig, MatrixConfig
from refuto.harness.proxy.upstream_provider import UpstreamProvider
from refuto.harness.rollouts import agent_installation
from refuto.harness.rollouts.agent_installation import AgentInstallation
from refuto.harness.rollouts.agent_task import AgentTask, load_agent_tasks
from refuto.models.model_limits import resolve_model_limits
from refuto.models.settings import ModelSettings
from refuto.schema.base_models import compute_sha256
from refuto.schema.rollout import RolloutBudget


@dataclass(frozen=True)
class RolloutSpec:
    """One combination of task, agent, model, condition and attempt number."""

    matrix: MatrixConfig
    agent_task: AgentTask
    input_tree_hash: str
    """The tree hash of `agent_task.input_paths`."""
    installation: AgentInstallation
    model: AgentModelConfig | None
    condition: EnvironmentCondition
    attempt_number: int
    """Starts at 1."""

    @property
    def seed(self) -> int:
        """The fault and decoy seed. It does not depend on the agent or model, so all get the same faults."""
        return self.matrix.seed * 100 + self.attempt_number - 1

    @property
    def allows_internet(self) -> bool:
        return self.matrix.internet and self.agent_task.config.environment.allow_internet

    @property
    def budget(self) -> RolloutBudget:
        """The matrix's budget, with the task's `timeout_sec` as `seconds` unless the matrix sets that field."""
        budget, task_timeout = self.matrix.budget, self.agent_task.config.agent.timeout_sec
        if task_timeout and "seconds" not in budget.model_fields_set:
            return budget.model_copy(update={"seconds": task_timeout})
        return budget

    @property
    def harness(self) -> AgentHarness:
        agent, limits = self.installation.agent, None
        harness_class = HARNESS_CLASSES[agent.harness]
        if self.model and harness_class.uses_model_limits:
            upstream = UpstreamProvider.from_model_config(self.model)
            limits = resolve_model_limits(upstream.spec, upstream.endpoint, upstream.settings)
        return harness_class(agent, self.model.spec if self.model else None, self.budget, limits)

    @property
    def labels(self) -> dict[str, str]:
        labels = {
            "agent": self.installation.agent.label,
            "model": self.model.label if self.model else "",
            "condition": self.condition.name,
            "attempt": str(self.attempt_number) if self.matrix.attempts > 1 else "",
        }
        return {key: value for key, value in labels.items() if value}

    @property
    def name(self) -> str:
        return " / ".join(self.labels.values())[:200]

    @cached_property
    def key(self) -> str:
        """A hash of the rollout's inputs. It excludes the rubric, so a changed rubric reuses the stored rollout."""
        if mounted_inputs := self.installation.mounted_inputs:
            return compute_sha256(self.key_without_mounted_inputs + mounted_inputs.content_hash)[:32]
        return self.key_without_mounted_inputs

    @cached_property
    def key_without_mounted_inputs(self) -> str:
        """The key under which release 0.1.0, which did not hash mounted files, stored the rollout."""
        agent_task = self.agent_task
        task_fields = agent_task.task.id, agent_task.prompt, agent_task.config, self.input_tree_hash
        agent_fields = self.installation.agent.model_dump(exclude={"models"}), self.installation.version, self.model
        environment_fields = self.condition, self.seed, self.budget, self.allows_internet, self.matrix.allow_hosts
        fields: list[object] = [task_fields, agent_fields, environment_fields]
        if self.condition.noise in ("medium", "high"):  # Release 0.1.0 created other decoys at these levels.
            fields.append(NOISE_PROFILES[self.condition.noise])
        if self.model and HARNESS_CLASSES[self.installation.agent.harness].uses_model_limits:
            settings, model_name = ModelSettings(), self.model.spec.name
            configured_limits = {"window": settings.model_context_windows, "images": settings.model_max_images}
            fields += [(name, limits[model_name]) for name, limits in configured_limits.items() if model_name in limits]
        return compute_sha256(to_json(fields))[:32]


@dataclass(frozen=True)
class MatrixPlan:
    """The rollouts of one matrix."""

    rollout_specs: list[RolloutSpec]
    skip_messages: list[str]
    """One message per agent and model pair that is skipped because the agent does not support the model's API."""


async def plan_matrix(matrix: MatrixConfig, blobs: BlobStore, store_directory: Path) -> MatrixPlan:
    tasks = load_agent_tasks(matrix.tasks)
    private_directories = [store_directory, *(task.directory for task in tasks)]
    skip_messages: list[str] = []
    agent_model_pairs = []
    for agent in matrix.agents:
        if models := list(_iter_supported_models(agent, matrix, skip_messages)):
            installation = await agent_installation.find_installation(agent, private_directories)
            agent_model_pairs += [(installation, model) for model in models]
    if not agent_model_pairs:
        raise InputError(" ".join(["There is nothing to run.", *skip_messages]))
    base_conditions = matrix.conditions or [get_default_condition(task.directory for task in tasks)]
    specs = []
    for task in tasks:
        input_tree_hash = await asyncio.to_thread(blobs.put_tree, task.directory, task.input_paths)
        conditions = [condition.apply_task_faults(task.directory) for condition in base_conditions]
        for condition, attempt_number, (installation, model) in product(
            conditions, range(1, matrix.attempts + 1), agent_model_pairs
        ):
            specs.append(RolloutSpec(matrix, task, input_tree_hash, installation, model, condition, attempt_number))
    return MatrixPlan(specs, skip_messages)


def _iter_supported_models(
    agent: AgentConfig, matrix: MatrixConfig, skip_messages: list[str]
) -> Iterator[AgentModelConfig | None]:
    harness_class = HARNESS_CLASSES[agent.harness]
    models = matrix.models if agent.models is None else agent.models
    if not models and harness_class.program:
        raise InputError(f"{agent.label} needs a model. Give `models` (--agent-model).")
    if not models:
        yield None
    for model in models:
        if model.spec.provider not in harness_class.supported_providers:
            skip_messages.append(f"{agent.label} is not run with {model.label}: it does not support that model's API.")
            continue
        UpstreamProvider.from_model_config(model).validate_configuration(matrix.budget)
        yield model
