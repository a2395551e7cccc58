"""The `refuto task build` and `refuto task validate` commands."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refuto.errors import InputError
from refuto.service.cli import options as flags
from refuto.service.cli.cost_control import CostControl, SpendingCapOption

if TYPE_CHECKING:
    from refuto.harness.task_validation import ValidationReport
    from refuto.judge.engine import Engine
    from refuto.schema.run import JudgingOptions

app = typer.Typer()

JobsOption = Annotated[int, typer.Option("--jobs", min=1, help="Maximum number of tasks processed concurrently.")]


@app.command("build")
def build_tasks(
    logs: Annotated[Path, typer.Argument(metavar="LOGS", help="A log file, or a directory that is searched for logs.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the tasks.")],
    snapshots: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Workspaces, as DIR/CONVERSATION/TURN. By default, LOGS/snapshots."),
    ] = None,
    repository: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="A git repository that conversations worked in. Repeatable."),
    ] = None,
    model: flags.ModelsOption = None,
    refuter_model: flags.RefuterModelOption = None,
    samples: flags.SamplesOption = None,
    base_url: flags.BaseUrlOption = None,
    effort: flags.EffortOption = None,
    offline: flags.OfflineOption = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Build only this many tasks, with the best scores.")] = None,
    validate: Annotated[bool, typer.Option(help="Validate each task, and withhold the defective ones.")] = True,
    scan_only: Annotated[
        bool, typer.Option("--scan-only", help="Only read, filter and count. Needs no model.")
    ] = False,
    spending_cap: SpendingCapOption = None,
    jobs: JobsOption = 8,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Build tasks from logs of conversations with an agent. Run it again to resume."""
    from refuto.harness.transcripts.conversation import Conversation
    from refuto.harness.transcripts.disk_list import DiskList
    from refuto.harness.transcripts.log_scan import scan_logs
    from refuto.harness.transcripts.logs.log_reader import list_log_files
    from refuto.harness.transcripts.output_directory import open_output_directory
    from refuto.harness.transcripts.workspaces.workspace_sources import WorkspaceSources
    from refuto.service.reports import task_reports

    if not (model or scan_only):
        raise InputError("Building tasks needs a model. Pass --model PROVIDER:NAME, or --scan-only.")
    options = flags.build_judging_options(model, refuter_model, samples, base_url, effort=effort, offline=offline)
    if CostControl(spending_cap).spending_cap_usd:
        from refuto.models.cost_estimate import require_known_prices

        require_known_prices(filter(None, [*options.models, options.refuter_model]))
    default_snapshots = logs / "snapshots"
    sources = WorkspaceSources(
        snapshots or (default_snapshots if default_snapshots.is_dir() else None), repository or ()
    )
    paths = list_log_files(logs, [*filter(None, [sources.snapshots_directory]), *sources.repositories, out])

    async def build_with_engine() -> None:
        from refuto.harness.transcripts.benchmark_builder import BenchmarkBuilder
        from refuto.harness.transcripts.candidate_builder import CandidateBuilder
        from refuto.harness.transcripts.draft_store import DraftStore
        from refuto.judge.engine import Engine

        async with Engine(flags.load_settings(store), spending_cap_usd=spending_cap) as engine:
            builder = CandidateBuilder(engine, DraftStore(out), sources, options, validate)
            print_draft = (lambda _: None) if as_json else task_reports.print_draft
            await BenchmarkBuilder(builder, funnel, limit, jobs, _track_progress, print_draft).build_tasks(
                conversations
            )

    with (
        open_output_directory(out, task_reports.print_problem) as funnel,
        closing(DiskList[Conversation]()) as conversations,
    ):
        with _track_progress("Reading logs", len(paths)) as advance_progress:
            for conversation in scan_logs(logs, paths, sources, funnel, advance_progress):
                conversations.append(conversation)
        if not scan_only:
            import uvloop

            uvloop.run(build_with_engine())
    task_reports.print_funnel(funnel, out, as_json)
    raise typer.Exit(1 if funnel.error_count else 0)


@app.command("validate")
def validate_tasks(
    paths: Annotated[list[Path], typer.Argument(metavar="TASK...", help="Tasks, or directories of tasks.")],
    reference: Annotated[
        Path | None,
        typer.Option(metavar="APP", help="A correct submission or, for several tasks, a directory with one for each."),
    ] = None,
    model: flags.ModelsOption = None,
    refuter_model: flags.RefuterModelOption = None,
    samples: flags.SamplesOption = None,
    base_url: flags.BaseUrlOption = None,
    effort: flags.EffortOption = None,
    offline: flags.OfflineOption = False,
    jobs: JobsOption = 8,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Check that a reference passes each task, that its initial files fail it, and that its witnesses are sound."""
    import asyncio

    import uvloop

    from refuto.judge.engine import Engine
    from refuto.rubrics.suite_loader import SuiteMember, find_submissions, list_task_files
    from refuto.rubrics.task_loader import load_task
    from refuto.service.reports.task_reports import print_validation

    options = flags.build_judging_options(model, refuter_model, samples, base_url, effort=effort, offline=offline)
    task_files = list(dict.fromkeys(file for path in paths for file in list_task_files(path)))
    references = [reference] * len(task_files)
    if reference and len(task_files) > 1:
        references = find_submissions([SuiteMember(*load_task(file)) for file in task_files], reference)

    async def validate_with_engine() -> list["ValidationReport"]:
        semaphore = asyncio.Semaphore(jobs)
        async with Engine(flags.load_settings(store)) as engine:
            with _track_progress("Validating", len(task_files)) as advance_progress:

                async def validate_file(file: Path, reference_path: Path | None) -> "ValidationReport":
                    async with semaphore:
                        report = await _validate_and_record(engine, file, options, reference_path)
                    advance_progress()
                    return report

                return await asyncio.gather(*map(validate_file, task_files, references))

    reports = uvloop.run(validate_with_engine())
    for file, report in zip(task_files, reports, strict=True):
        print_validation(str(file.parent), report, as_json)
    raise typer.Exit(0 if all(report.is_valid for report in reports) else 1)


async def _validate_and_record(
    engine: "Engine", task_file: Path, options: "JudgingOptions", reference_path: Path | None
) -> "ValidationReport":
    """Validate a task. If it is in the output of a build, store the report, which can withhold or release the task."""
    from refuto.harness.task_validation import validate_task
    from refuto.harness.transcripts.draft_store import find_store
    from refuto.service.reports.task_reports import print_problem

    directory = task_file.parent.resolve()
    report = await validate_task(engine, task_file, options, reference_path)
    if (store := find_store(directory)) and all(defect.kind != "invalid" for defect in report.defects):
        draft = store.record_validation(directory.name, report, store.get_draft(directory.name).compute_version())
        if draft.directory != directory:
            print_problem(f"{draft.id} is now {draft.record.state}, and has moved to {draft.directory}.")
    return report


@contextmanager
def _track_progress(stage: str, item_count: int) -> Iterator[Callable[[], None]]:
    from refuto.service.reports.terminal_output import show_progress

    with show_progress(item_count) as progress:
        progress.create_callback(stage)("running")
        yield progress.advance
