"""Commands that start the service and its workers, and manage its tokens, tasks and labels."""

import getpass
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from refuto.service.cli import options, task_commands
from refuto.service.cli.archive_commands import open_archive

app = typer.Typer()
token_app = typer.Typer(no_args_is_help=True, help="Create, list and revoke the service's tokens.")
task_app = typer.Typer(no_args_is_help=True, help="Build and validate tasks, and register them with the service.")
labels_app = typer.Typer(no_args_is_help=True, help="Export and import reviewers' labels.")
app.add_typer(token_app, name="token")
app.add_typer(task_app, name="task")
task_app.add_typer(task_commands.app)
app.add_typer(labels_app, name="labels")


@app.command("serve")
def start_server(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    model: options.ModelsOption = None,
    refuter_model: options.RefuterModelOption = None,
    offer: Annotated[
        list[str] | None, typer.Option(metavar="PROVIDER:NAME", help="Another model that callers may choose.")
    ] = None,
    samples: options.SamplesOption = None,
    base_url: options.BaseUrlOption = None,
    effort: options.EffortOption = None,
    temperature: options.TemperatureOption = None,
    offline: options.OfflineOption = False,
    worker: Annotated[bool, typer.Option(help="Also run a worker in this process.")] = True,
    drafts: Annotated[
        Path | None, typer.Option(metavar="DIR", exists=True, file_okay=False, help="Built tasks to approve.")
    ] = None,
    store: options.StoreOption = None,
) -> None:
    """Start the HTTP API, the pages and a worker."""
    import uvloop

    from refuto.service import server_processes
    from refuto.service.settings import JudgingPolicy

    # Parse all models together, because which of them get `base_url` depends on the whole list.
    judge_models = model or []
    all_options = options.build_judging_options(
        [*judge_models, *(offer or [])],
        refuter_model,
        samples,
        base_url,
        effort=effort,
        temperature=temperature,
        offline=offline,
    )
    policy = JudgingPolicy(
        all_options.model_copy(update={"models": all_options.models[: len(judge_models)]}),
        all_options.models[len(judge_models) :],
    )
    uvloop.run(
        server_processes.run_api_server(
            options.load_settings(store), policy, host, port, with_worker=worker, drafts_directory=drafts
        )
    )


@app.command("worker")
def start_worker(store: options.StoreOption = None) -> None:
    """Start a worker that judges the runs queued by a service on the same database."""
    import uvloop

    from refuto.service import server_processes

    uvloop.run(server_processes.run_worker(options.load_settings(store)))


@token_app.command("create")
def create_token(
    name: Annotated[str, typer.Argument(help="The token's owner. Tokens with the same name share their runs.")],
    role: Annotated[Literal["submitter", "reviewer", "admin"], typer.Option(help="The token's role.")] = "submitter",
    store: options.StoreOption = None,
) -> None:
    """Create a token and print it. It cannot be shown again."""
    from refuto.archive import Archive
    from refuto.service.auth_tokens import AuthTokenStore

    with closing(Archive(options.load_settings(store))) as archive:
        token = AuthTokenStore(archive.engine).create_token(name, role)
    print(token)
    print(f"To sign in, append this to the service's URL: /signin#token={token}", file=sys.stderr)


@token_app.command("list")
def list_tokens(store: options.StoreOption = None) -> None:
    """Print each token's id, role and name."""
    from refuto.service.auth_tokens import AuthTokenStore

    with closing(open_archive(store)) as archive:
        for caller in AuthTokenStore(archive.engine).list_callers():
            print(f"{caller.id}  {caller.role:<9}  {caller.name}")


@token_app.command("revoke")
def revoke_token(id_or_name: str, store: options.StoreOption = None) -> None:
    """Revoke one token by id, or all tokens with a name. Takes effect immediately."""
    from refuto.service.auth_tokens import AuthTokenStore

    with closing(open_archive(store)) as archive:
        print(f"Revoked {AuthTokenStore(archive.engine).revoke_tokens(id_or_name)}.")


@task_app.command("add")
def add_tasks(
    paths: Annotated[list[Path], typer.Argument(metavar="TASK...")],
    open: Annotated[bool, typer.Option("--open", help="Show submitters criteria, findings and evidence.")] = False,
    store: options.StoreOption = None,
) -> None:
    """Register tasks, or new versions of them. Unlike uploaded tasks, these may specify a start command."""
    import asyncio

    from refuto.judge.engine import Engine
    from refuto.rubrics.task_loader import load_task
    from refuto.service.jobs.task_registry import TaskRegistry

    async def register_tasks() -> None:
        loaded_tasks = [load_task(path) for path in paths]
        async with Engine(options.load_settings(store)) as engine:
            for task, directory in loaded_tasks:
                stored_task = await engine.store_task(task, directory)
                TaskRegistry(engine.archive.engine).register_task(stored_task, task.request, is_open=open)
                print(f"Registered {task.id}.")

    asyncio.run(register_tasks())


@labels_app.command("export")
def export_labels(
    format: Annotated[Literal["jsonl", "csv"], typer.Option(help="The output format.")] = "jsonl",
    store: options.StoreOption = None,
) -> None:
    """Print all labels in the format that `refuto agreement` reads."""
    from refuto.service.review import label_import_export

    with closing(open_archive(store)) as archive:
        sys.stdout.buffer.write(label_import_export.export_labels(archive, format))


@labels_app.command("import")
def import_labels(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="JSON Lines, CSV or .xlsx.")],
    store: options.StoreOption = None,
) -> None:
    """Import a file's labels atomically. Labels without a reviewer get your user name."""
    from refuto.service.review import label_import_export

    with closing(open_archive(store)) as archive:
        summary = label_import_export.import_labels(archive, path, getpass.getuser())
    edit_note = f" Edited {summary.edited}." if summary.edited else ""
    print(f"Added {summary.added}; {summary.known} already existed.{edit_note}")
    for change in summary.changes:
        before = " ".join(filter(None, [change.state_before, change.grade_before]))
        after = " ".join(filter(None, [change.state, change.grade]))
        print(f"{change.run} {change.criterion}: {before} -> {after}")
