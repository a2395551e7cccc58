"""The `refuto init`, `schema` and `doctor` commands."""

import json
import shutil
from importlib.resources import as_file, files
from pathlib import Path
from typing import Annotated, Literal

import typer

from refuto.errors import InputError
from refuto.service.cli import options

app = typer.Typer()

StarterKind = Literal["web", "files"]


@app.command("init")
def init_task(
    directory: Annotated[Path, typer.Argument(metavar="FOLDER", help="The directory to write to.")] = Path("my-task"),
    kind: Annotated[StarterKind, typer.Option(help="A web app, or delivered files.")] = "web",
) -> None:
    """Write a starter task, with a submission that passes it and a schema for your editor."""
    from refuto.rubrics.task_schema import build_task_schema

    with as_file(files("refuto.service") / "starters" / kind) as starter_directory:
        names = [*(child.name for child in starter_directory.iterdir()), "task.schema.json"]
        if existing_paths := [directory / name for name in names if (directory / name).exists()]:
            raise InputError(f"{existing_paths[0]} already exists. Choose another directory.")
        try:
            shutil.copytree(starter_directory, directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
        except OSError as error:
            raise InputError(f"{directory} cannot be written: {error}") from error
    (directory / "task.schema.json").write_text(json.dumps(build_task_schema(), indent=2) + "\n", encoding="utf-8")
    print(f"Wrote {directory / 'task.yaml'}. Try it:\n\n  refuto judge {directory} {directory / 'submission'}")


@app.command("schema")
def print_task_schema() -> None:
    """Print the JSON Schema of task.yaml."""
    from refuto.rubrics.task_schema import build_task_schema

    print(json.dumps(build_task_schema(), indent=2))


@app.command("doctor")
def check_dependencies(
    names: Annotated[list[str] | None, typer.Argument(help="Check only these, such as chromium.")] = None,
    model: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="PROVIDER:NAME", help="Make one small call to this model or profile."),
    ] = None,
    base_url: options.BaseUrlOption = None,
    effort: options.EffortOption = None,
    temperature: options.TemperatureOption = None,
) -> None:
    """Start Chromium and the sandbox, look for the other dependencies, and say how to fix what fails.

    Exits with 1 if a --model, or a dependency in NAMES (by default, Chromium), does not work.
    """
    from rich.table import Table
    from rich.text import Text

    from refuto.service.cli.dependency_checks import DEPENDENCY_CHECKS, create_model_check
    from refuto.service.reports.terminal_output import console, sanitize_text

    if unknown_names := set(names or []) - set(DEPENDENCY_CHECKS):
        raise InputError(f"There is no check for {unknown_names.pop()!r}. There are: {', '.join(DEPENDENCY_CHECKS)}.")
    specs = options.build_judging_options(model, base_url=base_url, effort=effort, temperature=temperature).models
    checks = [(name, DEPENDENCY_CHECKS[name]) for name in names or DEPENDENCY_CHECKS if not (specs and name == "model")]
    checks += [("model", create_model_check(spec)) for spec in specs]
    required_names = {*(names or ["chromium"]), *(["model"] if specs else [])}
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True, min_width=7)
    table.add_column(no_wrap=True, min_width=11)
    table.add_column(overflow="fold")
    has_failure = False
    for name, check in checks:
        status, detail = check.run_check()
        has_failure |= status != "ok" and name in required_names
        description = sanitize_text(f"For {check.purpose}.\n{detail}".strip())
        table.add_row(Text(status, "bold green" if status == "ok" else "bold yellow"), name, description)
    console.print(table)
    raise typer.Exit(has_failure)
