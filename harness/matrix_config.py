"""The matrix file: which agents try which tasks, with which models, under which conditions."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, StringConstraints, field_validator, model_validator

from refuto.errors import InputError, TaskError
from refuto.harness.conditions.environment_condition import (
    FAULT_FILES,
    EnvironmentCondition,
    load_builtin_conditions,
    read_fault_file,
)
from refuto.rubrics.loaders.config_loader import ConfigDocument, suggest_close_match
from refuto.schema.base_models import InputModel
from refuto.schema.model_spec import ModelSpec
from refuto.schema.rollout import RolloutBudget
from refuto.schema.task import Name

HarnessName = Literal["claude-code", "codex", "opencode", "qwen-code", "command", "steps"]
EnvironmentVariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_]\w*$")]


class AgentModelConfig(InputModel):
    """A model that agents work with."""

    model: Name
    """As PROVIDER:NAME."""
    name: Name | None = None
    """Labels the runs. By default, `model`."""
    base_url: Annotated[str, StringConstraints(pattern=r"^https?://\S+$")] | None = None
    """The endpoint, if not the provider's own."""
    key_env: EnvironmentVariableName | None = None
    """The environment variable that holds the key, if not the provider's usual one."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: object) -> object:
        return {"model": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _validate_model_spec(self) -> Self:
        if self.model.startswith("compatible:") and not self.base_url:
            raise ValueError(f"{self.model} needs `base_url` (--agent-base-url), the address of its server.")
        try:
            self.spec  # noqa: B018
        except InputError as error:
            raise ValueError(error) from None
        return self

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec.from_string(self.model, self.base_url)

    @property
    def label(self) -> str:
        return self.name or self.model


class AgentConfig(InputModel):
    """A harness, and how to start it."""

    harness: HarnessName = "command"
    name: Name | None = None
    """Labels the runs. By default, `harness`."""
    command: str | None = None
    """A line of bash: the agent itself, or with `harness: steps` its adapter."""
    folder: Path | None = None
    """The agent's own files, which it sees read-only as /agent."""
    args: list[str] = Field(default_factory=list)
    """More arguments for one of the four CLIs."""
    env: dict[EnvironmentVariableName, str] = Field(default_factory=dict)
    """More of its environment. The agent can read these: give it no secret."""
    path: list[Path] = Field(default_factory=list)
    """Folders of programs, put first on its PATH."""
    mounts: list[Path] = Field(default_factory=list)
    """More files and folders that it sees, read-only and at their own paths."""
    models: list[AgentModelConfig] | None = None
    """In place of the matrix's. Empty for an agent that needs no model."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: object) -> object:
        return {"harness": data} if isinstance(data, str) else data

    @field_validator("harness", mode="before")
    @classmethod
    def _validate_harness_name(cls, name: object) -> str:
        return _validate_choice(str(name), list(get_args(HarnessName)))

    @model_validator(mode="after")
    def _validate_command(self) -> Self:
        requires_command = self.harness in ("command", "steps")
        if requires_command != bool(self.command):
            raise ValueError(f"the harness {self.harness} {'needs a' if requires_command else 'takes no'} `command`.")
        if requires_command and self.args:
            raise ValueError("put the arguments in `command`.")
        return self

    @property
    def label(self) -> str:
        return self.name or self.harness


class MatrixConfig(InputModel):
    """Tasks × agents × models × conditions."""

    tasks: list[Path] = Field(min_length=1)
    """Tasks, or folders of tasks."""
    agents: list[AgentConfig] = Field(min_length=1)
    models: list[AgentModelConfig] = Field(default_factory=list)
    conditions: list[EnvironmentCondition] = Field(default_factory=list)
    """By default `clean`, or `as-published` where tasks bring fault files."""
    budget: RolloutBudget = Field(default_factory=RolloutBudget)
    attempts: int = Field(default=1, ge=1, le=100)
    """Rollouts of each combination."""
    seed: int = 0
    """Added to the conditions' seeds. Another seed also means new rollouts."""
    internet: bool = True
    """Whether agents may reach public addresses. A task can still forbid it."""
    allow_hosts: list[str] = Field(default_factory=list)
    """Hosts that agents may reach whatever their address, as HOST or HOST:PORT: a private package registry, say."""

    @field_validator("tasks", "agents", "models", "conditions", "allow_hosts", mode="before")
    @classmethod
    def _wrap_string_in_list(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _validate_unique_labels(self) -> Self:
        label_lists = [[agent.label for agent in self.agents], [condition.name for condition in self.conditions]]
        label_lists += [[model.label for model in agent.models or self.models] for agent in self.agents]
        for label, count in (pair for labels in label_lists for pair in Counter(labels).items()):
            if count > 1:
                raise ValueError(f"{label!r} is there {count} times. Give each a `name` of its own.")
        return self


def read_matrix(document: ConfigDocument, overrides: Mapping[str, object] | None = None) -> MatrixConfig:
    """The matrix in a document, with its paths made absolute and its conditions spelt out."""
    if not isinstance(document.data, dict):
        raise TaskError(document.format_error((), "expected keys and values, such as `tasks` and `agents`."))
    data = {**document.data, **(overrides or {})}
    if conditions := data.get("conditions"):
        entries = conditions if isinstance(conditions, list) else [conditions]
        data["conditions"] = [_expand_condition(entry, document, index) for index, entry in enumerate(entries)]
    matrix = document.validate_as(MatrixConfig, data)

    def resolve_path(path: Path) -> Path:
        if not (absolute_path := (document.path.parent / path.expanduser()).resolve()).exists():
            raise TaskError(document.format_error((), f"{absolute_path} does not exist."))
        return absolute_path

    def resolve_agent_paths(agent: AgentConfig) -> AgentConfig:
        path_lists = {"path": list(map(resolve_path, agent.path)), "mounts": list(map(resolve_path, agent.mounts))}
        return agent.model_copy(update={**path_lists, "folder": agent.folder and resolve_path(agent.folder)})

    return matrix.model_copy(
        update={"tasks": list(map(resolve_path, matrix.tasks)), "agents": list(map(resolve_agent_paths, matrix.agents))}
    )


def _expand_condition(entry: object, document: ConfigDocument, index: int) -> Any:
    """Replace the name of a built-in condition, and the paths of fault files, with what they stand for."""
    if not isinstance(entry, str | dict):
        return entry
    fields = {"like": entry} if isinstance(entry, str) else dict(entry)
    try:
        base_fields = (
            load_builtin_conditions()[_validate_choice(str(fields.pop("like")), list(load_builtin_conditions()))]
            if "like" in fields
            else {}
        )
    except ValueError as error:
        raise TaskError(document.format_error(("conditions", index), str(error))) from None
    for key in FAULT_FILES.keys() & fields.keys():
        fields.setdefault("task_faults", False)
        if isinstance(fields[key], str):
            fields[key] = read_fault_file(key, document.path.parent / fields[key])
    return {**base_fields, **fields}


def _validate_choice(name: str, choices: list[str]) -> str:
    if name.lower() not in choices:
        raise ValueError(f"{name!r} is not one of {', '.join(choices)}.{suggest_close_match(name, choices)}")
    return name.lower()
