"""The parts of a task that an agent receives. They exclude the criteria, witnesses, checks and references."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from refuto.errors import TaskError
from refuto.models.prompt_templates import render_prompt
from refuto.rubrics.loaders.config_loader import read_yaml
from refuto.rubrics.suite_loader import read_suite
from refuto.rubrics.tasks.file_task import FileTask
from refuto.rubrics.tasks.task_file_lookup import find_task_file
from refuto.rubrics.tasks.web_task import WebTask
from refuto.schema.task import Task


class _TaskAgentConfig(BaseModel):
    timeout_sec: float | None = Field(default=None, gt=0)


class _TaskEnvironmentConfig(BaseModel):
    cpus: float | None = Field(default=None, gt=0)
    memory_mb: int | None = Field(default=None, gt=0)
    storage_mb: int | None = Field(default=None, gt=0)
    allow_internet: bool = True


class TaskRuntimeConfig(BaseModel):
    """The agent and environment settings of a DuMateBench task.yaml. Other tasks use the defaults."""

    agent: _TaskAgentConfig = Field(default_factory=_TaskAgentConfig)
    environment: _TaskEnvironmentConfig = Field(default_factory=_TaskEnvironmentConfig)


@dataclass(frozen=True)
class AgentTask:
    """A task with the prompt, input files and runtime settings needed to run an agent on it."""

    task: Task
    directory: Path
    config: TaskRuntimeConfig

    @property
    def is_package(self) -> bool:
        """Whether the agent writes to /outputs, as in DuMateBench, instead of modifying its workspace."""
        return isinstance(self.task, FileTask) and self.task.is_package

    @property
    def prompt(self) -> str:
        stacks = self.task.stacks if isinstance(self.task, WebTask) and not self.task.start else []
        return render_prompt("harness", "task", task=self.task, outputs=self.is_package, stacks=stacks).text

    @property
    def input_paths(self) -> list[str]:
        """The paths of the task files that the agent can read, relative to `directory`."""
        return [path for path in (self.task.get_workspace(), *self.task.attachments) if path]


def load_agent_tasks(paths: Iterable[Path]) -> list[AgentTask]:
    """Load the tasks at or below each of `paths`. Raise TaskError for an unsupported kind or a duplicate id."""
    tasks_by_id: dict[str, AgentTask] = {}
    for suite_task in (suite_task for path in paths for suite_task in read_suite(path)):
        task, directory = suite_task.task, suite_task.directory
        if task.kind not in ("web", "files"):
            raise TaskError(f"{directory}: only tasks about apps and files can be rolled out. See `refuto askstream`.")
        config = (
            read_yaml(find_task_file(directory)).validate_as(TaskRuntimeConfig)
            if task.kind == "files"
            else TaskRuntimeConfig()
        )
        if (existing := tasks_by_id.setdefault(task.id, AgentTask(task, directory, config))).directory != directory:
            raise TaskError(f"{existing.directory} and {directory} have the same id, {task.id!r}.")
    return list(tasks_by_id.values())
