"""`refuto runs`, `show` and `report`: reading the archive."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refuto.errors import NotFoundError
from refuto.service.cli import options as flags

if TYPE_CHECKING:
    from refuto.archive import Archive
    from refuto.settings import Settings

app = typer.Typer()

RUN_ID_HELP = "A run's id, its first letters, or `last`."


@app.command("runs")
def list_runs(
    task: Annotated[str | None, typer.Option(help="Only runs of this task.")] = None,
    status: Annotated[str | None, typer.Option(help="Only `done` or `error` runs.")] = None,
    batch: Annotated[str | None, typer.Option(help="Only runs of this batch.")] = None,
    before: Annotated[str | None, typer.Option(metavar="RUN_ID", help="Only runs older than this one.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 30,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """List archived runs, newest first."""
    from rich.table import Table

    from refuto.service.reports.formatting import format_scores
    from refuto.service.reports.terminal_output import console, print_json, sanitize_text

    rows = open_archive(store).list_runs(task=task, status=status, batch=batch, before=before, limit=limit)
    if as_json:
        for row in rows:
            print_json(row.model_dump(mode="json"))
        return
    table = Table(box=None, header_style="dim")
    table.add_column("run", no_wrap=True, min_width=21)
    for name in ("when", "task", "submission", "judge", "result"):
        table.add_column(name, overflow="fold")
    for row in rows:
        result = format_scores(row.scores) if row.status == "done" else "error"
        result += f", {row.disputed} disputed" if row.disputed else ""
        created_at = f"{row.created_at.astimezone():%Y-%m-%d %H:%M}"
        table.add_row(
            row.id,
            created_at,
            sanitize_text(row.task),
            sanitize_text(row.submission),
            sanitize_text(row.models),
            result,
        )
    console.print(table)


@app.command("show")
def show_run(
    run_id: Annotated[str, typer.Argument(help=RUN_ID_HELP)],
    evidence: Annotated[str | None, typer.Option(metavar="ID", help="Print one piece of evidence instead.")] = None,
    transcript: Annotated[bool, typer.Option("--transcript", help="Print every prompt and reply instead.")] = False,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Show an archived run. With --json, its whole record."""
    from refuto.schema.evidence import EvidenceStore
    from refuto.service.reports.terminal_output import print_json, print_run, sanitize_text

    archive = open_archive(store)
    run = archive.resolve_run(run_id)
    if evidence or transcript:
        sha256 = EvidenceStore(run.evidence)[evidence].sha256 if evidence else run.transcript
        content = archive.blobs.get_bytes(sha256) if sha256 else b""
        sys.stdout.buffer.write(
            sanitize_text(content.decode(errors="replace")).encode() if sys.stdout.isatty() else content
        )
    elif as_json:
        print_json(run.model_dump(mode="json") | run.build_summary())
    else:
        print_run(run)


@app.command("report")
def generate_report(
    run_ids: Annotated[list[str], typer.Argument(metavar="RUN_ID...", help=RUN_ID_HELP)],
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FILE", help="By default, in the store.")] = None,
    store: flags.StoreOption = None,
) -> None:
    """Write one self-contained HTML report of archived runs, and print its path."""
    from refuto.service.reports.runs import write_report

    archive = open_archive(store)
    runs = [archive.resolve_run(run_id) for run_id in run_ids]
    print(write_report(runs, archive, out or flags.load_settings(store).store / "reports" / f"{runs[0].id}.html"))


def open_archive(store_directory: Path | None) -> "Archive":
    from refuto.archive import Archive

    return Archive(require_store(store_directory))


def require_store(store_directory: Path | None) -> "Settings":
    """For commands that read the archive, a mistyped --store is an error and not a new, empty one."""
    settings = flags.load_settings(store_directory)
    if not settings.database_url and not settings.store.is_dir():
        raise NotFoundError(f"There is no archive at {settings.store}. Name one with --store.")
    return settings
