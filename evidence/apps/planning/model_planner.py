"""Asks a model for the commands that start an app, where the detection rules do not settle them."""

import posixpath
import re
from dataclasses import dataclass

from refuto.evidence.apps.launch_plan import LaunchPlan, PlanCommand
from refuto.evidence.apps.planning.plan_completion import complete_plan, remove_install_steps
from refuto.evidence.apps.planning.project_files import ProjectFiles, get_directory, list_ancestors
from refuto.evidence.apps.planning.readme_commands import list_readme_names
from refuto.models.client import ModelClient
from refuto.models.prompt_templates import render_prompt
from refuto.schema.base_models import InputModel
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.model_messages import Message
from refuto.schema.model_spec import ModelSpec

_MAX_LISTED_FILES = 300
_MAX_DOCUMENT_COUNT = 20
_MAX_DOCUMENT_CHARACTERS = 6000
_MAX_COMMAND_COUNT = 10
_MANIFEST_PATTERN = re.compile(
    r"package\.json|deno\.jsonc?|requirements\.txt|pyproject\.toml|Pipfile|Procfile|Makefile|Dockerfile|go\.mod"
    r"|Cargo\.toml|Gemfile|composer\.json|pom\.xml|(?:docker-)?compose\.ya?ml|[\w-]+\.sh"
)


class ProposedCommand(InputModel):
    """A shell command."""

    directory: str
    """The working directory, relative to the project's root, which is "."."""
    command: str


class PlanProposal(InputModel):
    """How to start the project."""

    setup_commands: list[ProposedCommand]
    """Builds and migrations, which run once, in order."""
    servers: list[ProposedCommand]
    """The servers, which run together. Empty if the project cannot be started."""


@dataclass(frozen=True)
class ModelPlanner:
    """Proposes launch plans with `model`, and records the calls in `call_log`."""

    client: ModelClient
    model: ModelSpec
    call_log: ModelCallLog

    async def propose_plan(self, files: ProjectFiles, failure_log: str) -> LaunchPlan | None:
        """Return the model's plan, or None if it finds none. `failure_log` is the output of the rules' own plan."""
        manifests = [name for name in files.source_names if _MANIFEST_PATTERN.fullmatch(posixpath.basename(name))]
        names = [*list_readme_names(files), *manifests][:_MAX_DOCUMENT_COUNT]
        system_prompt = render_prompt("evidence.apps.planning", "instructions")
        user_prompt = render_prompt(
            "evidence.apps.planning",
            "project",
            listing="\n".join(files.source_names[:_MAX_LISTED_FILES]),
            documents={name: files.read_text(name)[:_MAX_DOCUMENT_CHARACTERS] for name in names},
            failure_log=failure_log[-_MAX_DOCUMENT_CHARACTERS:],
        )
        self.call_log.prompt_versions |= {prompt.name: prompt.version for prompt in (system_prompt, user_prompt)}
        proposal = await self.client.generate_object(
            self.model,
            system_prompt.text,
            [Message("user", (user_prompt.text,))],
            PlanProposal,
            role="planner",
            call_log=self.call_log,
            validate=lambda reply: _validate_proposal(files, reply),
        )
        if not proposal.servers:
            return None
        setup_commands, servers = map(_convert_commands, (proposal.setup_commands, proposal.servers))
        plan = LaunchPlan(
            source="model", setup_commands=setup_commands, servers=servers, port_count=len(servers), is_inferred=True
        )
        return complete_plan(files, plan)


def _convert_commands(commands: list[ProposedCommand]) -> tuple[PlanCommand, ...]:
    return tuple(
        PlanCommand(directory=posixpath.normpath(item.directory), command=remove_install_steps(item.command))
        for item in commands
    )


def _validate_proposal(files: ProjectFiles, proposal: PlanProposal) -> None:
    commands = [*proposal.setup_commands, *proposal.servers]
    if len(commands) > _MAX_COMMAND_COUNT:
        raise ValueError(f"The plan has {len(commands)} commands. The limit is {_MAX_COMMAND_COUNT}.")
    directories = {directory for name in files.paths for directory in list_ancestors(get_directory(name))}
    for index, command in enumerate(commands):
        if posixpath.normpath(command.directory) not in directories or "\0" in command.command:
            raise ValueError(f"Command {index + 1} has a NUL character, or its `directory` is not in the project.")
