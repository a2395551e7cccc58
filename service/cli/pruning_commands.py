"""The `refuto delete` and `prune` commands."""

from contextlib import closing
from typing import Annotated, Literal

import typer

from refuto.service.cli import options as flags
from refuto.service.cli.archive_commands import open_archive

app = typer.Typer()


@app.command("delete")
def delete_runs(
    run_ids: Annotated[list[str], typer.Argument(metavar="RUN_ID...", help="Run ids, prefixes of them, or `last`.")],
    submission: Annotated[
        bool, typer.Option("--submission", help="Delete each run's whole submission: all runs, labels and appeals.")
    ] = False,
    store: flags.StoreOption = None,
) -> None:
    """Delete runs. `refuto prune` then frees their files."""
    from refuto.service import archive_pruning

    with closing(open_archive(store)) as archive:
        submission_ids = {
            run_id: archive_pruning.find_submission_id(archive, run_id) for run_id in map(archive.resolve_id, run_ids)
        }
        if submission:
            for submission_id in dict.fromkeys(submission_ids.values()):
                for run_id in archive_pruning.delete_submission(archive, submission_id):
                    print(f"Deleted run {run_id}.")
            return
        for run_id in submission_ids:
            archive_pruning.delete_run(archive, run_id)
            print(f"Deleted run {run_id}.")


@app.command("prune")
def prune_archive(
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", min=0, max=36_500, help="Also delete the runs older than this.")
    ] = None,
    task: Annotated[str | None, typer.Option(help="Only runs of this task.")] = None,
    status: Annotated[Literal["done", "error", "cancelled"] | None, typer.Option(help="Only such runs.")] = None,
    batch: Annotated[str | None, typer.Option(help="Only runs of this batch.")] = None,
    owner: Annotated[str | None, typer.Option(help="Only runs of this submitter.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Delete nothing, and print what would be.")] = False,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Delete unreferenced files and stale temporary directories. Reviewed runs are always kept."""
    from pydantic import ValidationError

    from refuto.api import PruneRequest
    from refuto.errors import InputError
    from refuto.service import archive_pruning

    try:
        request = PruneRequest(
            older_than_days=older_than, task=task, status=status, batch=batch, owner=owner, dry_run=dry_run
        )
    except ValidationError as error:
        raise InputError(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from None
    with closing(open_archive(store)) as archive:
        summary = archive_pruning.prune_archive(archive, flags.load_settings(store).store, request)
    if as_json:
        print(summary.model_dump_json())
        return
    print(
        f"{'Would delete' if dry_run else 'Deleted'} {summary.runs:,} runs, {summary.blobs:,} blobs "
        f"({summary.blob_bytes / 2**20:,.1f} MB) and {summary.temporary_paths:,} temporary paths."
    )
    if summary.kept_runs:
        print(f"Kept {summary.kept_runs:,} runs that are reviewed, appealed or in use.")
