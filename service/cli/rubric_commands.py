"""The `refuto rubric` commands, which draft and freeze a task's criteria."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from refuto.service.cli import options

if TYPE_CHECKING:
    from refuto.schema.model_spec import ModelSpec
    from refuto.settings import Settings

app = typer.Typer()
rubric_app = typer.Typer(no_args_is_help=True, help="Draft a task's criteria, and freeze them after review.")
app.add_typer(rubric_app, name="rubric")

TaskArgument = Annotated[Path, typer.Argument(metavar="TASK", help="A task's directory, or its task.yaml.")]


@rubric_app.command("draft")
def draft_task_rubric(
    task: TaskArgument,
    model: Annotated[str, typer.Option("--model", metavar="PROVIDER:NAME", help="The model that drafts criteria.")],
    base_url: options.BaseUrlOption = None,
    effort: options.EffortOption = None,
    store: options.StoreOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Add criteria to a task, based on its request, checks and references. Comments and existing criteria are kept."""
    import asyncio

    from refuto.rubrics.tasks.task_file_lookup import find_task_file

    file = find_task_file(task)
    model_spec = options.parse_model(model, base_url, effort=effort)
    criteria = asyncio.run(_draft_criteria(file, model_spec, options.load_settings(store)))
    if as_json:
        print(json.dumps({"criteria": criteria}))
    else:
        next_step = "Review them, then run `refuto rubric freeze`."
        print(f"Added {len(criteria)} criteria to the task in {file.parent}. {next_step}")


@rubric_app.command("freeze")
def freeze_task_rubric(task: TaskArgument, as_json: options.JsonOption = False) -> None:
    """Record the hash of a task's rubric. The task is then rejected if its rubric changes."""
    from refuto.rubrics.drafting import criteria_drafter
    from refuto.rubrics.tasks.task_file_lookup import find_task_file

    rubric_hash = criteria_drafter.freeze_rubric(find_task_file(task))
    print(json.dumps({"rubric_hash": rubric_hash}) if as_json else f"Frozen: {rubric_hash}")


async def _draft_criteria(file: Path, spec: "ModelSpec", settings: "Settings") -> list[dict[str, Any]]:
    from contextlib import aclosing

    from refuto.models.client import ModelClient
    from refuto.rubrics.drafting.criteria_drafter import CriteriaDrafter
    from refuto.utilities.resource_registry import ResourceRegistry

    async with ModelClient(settings) as models, aclosing(ResourceRegistry()) as resources:
        return await CriteriaDrafter(models, spec, resources).draft_criteria(file)
