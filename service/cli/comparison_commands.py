"""The `refuto compare` and `refuto agreement` commands, which analyse archived runs."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refuto.errors import NotFoundError
from refuto.service.cli import options as flags
from refuto.service.cli.archive_commands import open_archive
from refuto.utilities.atomic_write import write_file_atomically

if TYPE_CHECKING:
    from refuto.archive import Archive
    from refuto.schema.run import Run

app = typer.Typer()

RunIdsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[RUN_ID]...", help="By default, every archived run.")
]
BatchFilterOption = Annotated[
    list[str] | None, typer.Option("--batch", help="The runs of this batch. Repeat it for more.")
]
TaskFilterOption = Annotated[
    list[str] | None, typer.Option("--task", metavar="ID", help="Only this task. Repeat it for more.")
]
LabelFilterOption = Annotated[
    list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="Only runs with this label.")
]
PartialOption = Annotated[bool, typer.Option("--partial", help="Report metrics even if some judging failed.")]


@app.command("compare")
def compare_archived_runs(
    run_ids: RunIdsArgument = None,
    batch: BatchFilterOption = None,
    task: TaskFilterOption = None,
    label: LabelFilterOption = None,
    partial: PartialOption = False,
    reviewed: Annotated[bool, typer.Option("--reviewed", help="Apply reviewers' decisions to the scores.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an HTML page with plots.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the metrics as CSV.")] = None,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Compare agents, models, conditions and judges, with bootstrap intervals."""
    from refuto.audit.leaderboard.run_comparison import compare_runs
    from refuto.service.reports.comparison import render_comparison_html
    from refuto.service.reports.comparison.csv_export import render_comparison_csv
    from refuto.service.reports.comparison.terminal_tables import print_comparison
    from refuto.service.reports.terminal_output import print_json

    archive = open_archive(store)
    unfinished_count = archive.count_unfinished_jobs(batch or [])
    aborted_runs = archive.list_aborted_runs(batch or []) if batch or not run_ids else []
    runs = _select_runs(archive, run_ids, batch, task, label, is_reviewed=reviewed)
    comparison = compare_runs(runs, partial, unfinished_count, _filter_runs(aborted_runs, task, label))
    comparison = comparison.model_copy(update={"reviewed": reviewed})
    if html:
        write_file_atomically(html, render_comparison_html(comparison))
    if csv:
        write_file_atomically(csv, render_comparison_csv(comparison))
    if as_json:
        print_json(comparison.model_dump(mode="json"))
    else:
        print_comparison(comparison)


@app.command("agreement")
def report_agreement(
    labels: Annotated[Path, typer.Argument(help="Reference labels, as JSON Lines, CSV or .xlsx.")],
    run_ids: RunIdsArgument = None,
    batch: BatchFilterOption = None,
    task: TaskFilterOption = None,
    label: LabelFilterOption = None,
    partial: PartialOption = False,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Measure judges' agreement with human labels, before and after refutation."""
    from refuto.audit.agreement.judge_agreement import measure_agreement
    from refuto.audit.agreement.reference_labels import read_labels
    from refuto.service.reports.comparison.terminal_tables import print_agreement
    from refuto.service.reports.terminal_output import print_json

    reference_labels = read_labels(labels)
    runs = _select_runs(open_archive(store), run_ids, batch, task, label)
    report = measure_agreement(reference_labels, runs, partial)
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        print_agreement(report)


def _select_runs(
    archive: "Archive",
    run_ids: list[str] | None,
    batch_ids: list[str] | None,
    task_ids: list[str] | None,
    label_filters: list[str] | None,
    is_reviewed: bool = False,
) -> list["Run"]:
    """Return the runs of `run_ids` and `batch_ids` (all runs if both are empty), filtered by task and label."""
    from itertools import chain

    from refuto.service.review.reviewed_results import iter_reviewed_runs

    if unknown_ids := [batch_id for batch_id in batch_ids or [] if not archive.list_runs(batch=batch_id, limit=1)]:
        raise NotFoundError(f"The archive has no batch {unknown_ids[0]!r}.")
    sources = (
        [archive.iter_runs(batch=batch_id) for batch_id in batch_ids or []]
        if run_ids or batch_ids
        else [archive.iter_runs()]
    )
    runs = chain(map(archive.resolve_run, run_ids or []), *sources)
    return _filter_runs(iter_reviewed_runs(archive, runs) if is_reviewed else runs, task_ids, label_filters)


def _filter_runs(runs: Iterable["Run"], task_ids: list[str] | None, label_filters: list[str] | None) -> list["Run"]:
    """Return the `runs` that match `task_ids` and `label_filters`, without the fields that comparisons do not read."""
    # A key that is given more than once matches any of its values.
    allowed_labels = [
        pair for label_filter in label_filters or [] for pair in flags.parse_labels([label_filter]).items()
    ]
    return [
        run.model_copy(update={"evidence": (), "rubric": (), "facts": {}})
        for run in runs
        if (not task_ids or run.task in task_ids)
        and all((key, run.job.labels.get(key)) in allowed_labels for key, _ in allowed_labels)
    ]
