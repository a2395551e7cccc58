"""A condition: the named state of the environment in which an agent works."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field

from refuto.harness.conditions.decoy_files import NoiseLevel
from refuto.harness.conditions.network_faults import NetworkFaultConfig
from refuto.harness.conditions.tool_faults import ToolFaultConfig, ToolName
from refuto.rubrics.loaders.config_loader import read_yaml
from refuto.schema.base_models import InputModel
from refuto.schema.task import Name


class EnvironmentCondition(InputModel):
    """What is withheld from an agent, what fails, and what distracts."""

    name: Name
    """Labels the runs."""
    withhold: list[ToolName] = Field(default_factory=list)
    """Programs that cannot be run, by any path."""
    cpus: int | None = Field(default=None, ge=1)
    memory_mb: int | None = Field(default=None, ge=16)
    """For all its processes together."""
    storage_mb: int | None = Field(default=None, ge=1)
    """For its workspace, outputs and home together."""
    network: NetworkFaultConfig = Field(default_factory=NetworkFaultConfig)
    tools: ToolFaultConfig = Field(default_factory=ToolFaultConfig)
    task_faults: bool = False
    """A task's own network_faults.yaml and tool_faults.yaml take the place of `network` and `tools`."""
    noise: NoiseLevel | None = None

    def apply_task_faults(self, task_directory: Path) -> "EnvironmentCondition":
        files = {key: task_directory / name for key, name in FAULT_FILES.items() if self.task_faults}
        return self.model_copy(
            update={key: read_fault_file(key, file) for key, file in files.items() if file.is_file()}
        )


FAULT_FILES = {"network": "network_faults.yaml", "tools": "tool_faults.yaml"}
"""DuMateBench's name for the file that holds each kind of fault."""


def read_fault_file(fault_type: str, file: Path) -> NetworkFaultConfig | ToolFaultConfig:
    """Read one of DuMateBench's fault files."""
    document = read_yaml(file)
    if fault_type == "network":
        return document.validate_as(NetworkFaultConfig)
    faults = document.validate_as(ToolFaultConfig)
    return faults if "draw" in faults.model_fields_set else faults.model_copy(update={"draw": "published"})


def get_default_condition(task_directories: Iterable[Path]) -> EnvironmentCondition:
    """The condition when none is named. Tasks that bring fault files expect them: some checks look for the faults."""
    has_fault_files = any(
        (directory / name).is_file() for directory in task_directories for name in FAULT_FILES.values()
    )
    return EnvironmentCondition(**load_builtin_conditions()["as-published" if has_fault_files else "clean"])


@cache
def load_builtin_conditions() -> dict[str, dict[str, Any]]:
    """The conditions that a matrix can name, as they would be written in one."""
    return {entry["name"]: entry for entry in read_yaml(Path(__file__).with_name("builtin.yaml")).data}
