"""The launch plan: what is installed, built and started for an app. It is archived as evidence."""

from typing import Literal

from pydantic import Field

from refuto.schema.base_models import FrozenModel
from refuto.schema.facts import Facts

NodeManager = Literal["npm", "pnpm", "yarn", "bun"]
PORT = 3000
"""The value of $PORT, for a plan that sets it."""


class NodeInstall(FrozenModel):
    """The install of a Node.js project or workspace."""

    directory: str
    manager: NodeManager
    extra_packages: dict[str, str] = Field(default_factory=dict)
    """The version range of each package that a command or an import needs, but no manifest declares."""


class PythonInstall(FrozenModel):
    """The install of a Python project into the virtual environment `.venv` of `directory`."""

    directory: str
    manager: Literal["pip", "uv"]
    extra_packages: tuple[str, ...] = ()
    """The packages that a command or an import needs, but no manifest declares."""


class PlanCommand(FrozenModel):
    """A shell command."""

    directory: str
    """The working directory, relative to the submission."""
    command: str
    is_optional: bool = False
    """Whether the plan continues if the command fails."""

    def __str__(self) -> str:
        return self.command if self.directory == "." else f"cd {self.directory} && {self.command}"


class LaunchPlan(FrozenModel):
    """The steps that prepare an app. A plan without steps serves the app's files unchanged."""

    source: Literal["task", "rules", "model"] = "rules"
    node_installs: tuple[NodeInstall, ...] = ()
    python_installs: tuple[PythonInstall, ...] = ()
    programs: dict[str, str] = Field(default_factory=dict)
    """The version range of each package manager or runtime that the commands need, by program name."""
    setup_commands: tuple[PlanCommand, ...] = ()
    """Builds and migrations, which run once."""
    servers: tuple[PlanCommand, ...] = ()
    """Started together, for each instance. Empty for a static app."""
    port_count: int = 1
    """The number of ports on which the servers are expected to listen. Start-up takes longer if they use fewer."""
    is_inferred: bool = False
    """Whether a server's command is a guess, so that its failure to listen is no evidence against the submission."""
    environment: dict[str, str] = Field(default_factory=dict)
    static_page: str | None = None
    """The entry page, if the app has servers. Refuto serves it, unless one of them turns out to."""
    static_origin_ports: tuple[int, ...] = ()
    """The localhost ports that the submission mentions. Its servers may expect `static_page` on one of them."""
    base_path: str = ""
    """The URL prefix that a server's framework is configured with, such as `shop/`."""

    @property
    def has_steps(self) -> bool:
        return bool(self.node_installs or self.python_installs or self.setup_commands or self.servers)

    def format_text(self) -> str:
        """Return the plan as one line per step."""
        origin = {"task": "the task's `start`", "rules": "the submission's files", "model": "a model's proposal"}
        lines = [f"From {origin[self.source]}."]
        lines += [f"use      {name} {version}".rstrip() for name, version in self.programs.items()]
        installs: list[NodeInstall | PythonInstall] = [*self.node_installs, *self.python_installs]
        for install in installs:
            extras = f", with {', '.join(install.extra_packages)}" if install.extra_packages else ""
            lines.append(f"install  {install.directory} ({install.manager}{extras})")
        lines += [f"set      {name}={value}" for name, value in self.environment.items()]
        lines += [f"run      {command}" for command in self.setup_commands]
        lines += [f"start    {server}" for server in self.servers]
        if self.static_page or not self.servers:
            lines.append(f"serve    {self.static_page or 'the resulting pages'}")
        return "\n".join(lines)


class LaunchPlanFacts(Facts):
    """Facts of `plan` evidence."""

    launch_plan: LaunchPlan
