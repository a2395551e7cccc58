"""The `refuto judge` and `refuto rejudge` commands."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refuto.errors import InputError, SubmissionError
from refuto.service.cli import options as flags
from refuto.service.cli.archive_commands import require_store
from refuto.service.cli.cost_control import BatchApiOption, CostControl, EstimateOption, SpendingCapOption

if TYPE_CHECKING:
    from refuto.judge.engine import Engine
    from refuto.schema.run import Job, Run

app = typer.Typer()

JobsOption = Annotated[int, typer.Option("--jobs", min=1, help="Maximum number of submissions judged concurrently.")]
ReportOption = Annotated[
    Path | None, typer.Option("--report", metavar="FILE", help="Also write an HTML report of the runs.", dir_okay=False)
]
ResultsOption = Annotated[
    Path | None,
    typer.Option("--results", metavar="DIR", help="Also write DuMateBench's result files, in DIR/<run>/<task>/."),
]


@app.command("judge")
def judge_submissions(
    task: Annotated[Path, typer.Argument(help="A directory with task.yaml, or a DuMateBench package.")],
    submissions: Annotated[
        list[str],
        typer.Argument(metavar="SUBMISSION...", help="Directories, archives, patches, chat replies or git bundles."),
    ],
    model: flags.ModelsOption = None,
    refuter_model: flags.RefuterModelOption = None,
    samples: flags.SamplesOption = None,
    base_url: flags.BaseUrlOption = None,
    effort: flags.EffortOption = None,
    temperature: flags.TemperatureOption = None,
    offline: flags.OfflineOption = False,
    as_published: Annotated[bool, typer.Option("--as-published", help="Run checks as DuMateBench does.")] = False,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Such as agent=codex, for `refuto compare`.")
    ] = None,
    estimate: EstimateOption = False,
    spending_cap: SpendingCapOption = None,
    ref: Annotated[
        list[str] | None, typer.Option("--ref", metavar="REF", help="Judge this git revision. Repeat it for several.")
    ] = None,
    jobs: JobsOption = 8,
    report: ReportOption = None,
    results: ResultsOption = None,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Judge submissions to a task, refute the credit given, and archive the runs."""
    from refuto.schema.run import Job, generate_id

    options = flags.build_judging_options(
        model,
        refuter_model,
        samples,
        base_url,
        effort=effort,
        temperature=temperature,
        offline=offline,
        as_published=as_published,
    )
    labels = flags.parse_labels(label)

    async def create_jobs(engine: "Engine") -> list["Job"]:
        stored_task = await engine.add_task(task)
        if stored_task.needs_model and not options.models:
            raise InputError(f"This task needs a judge model: {stored_task.needs_model}. Pass --model PROVIDER:NAME.")
        if results and stored_task.kind != "files":
            raise InputError(f"--results requires a task of kind 'files', not {stored_task.kind!r}.")
        if missing_paths := [name for name in submissions if not Path(name).exists()]:
            raise SubmissionError(f"{missing_paths[0]} does not exist.")
        batch_id = generate_id()
        return [
            Job(
                task=stored_task,
                submission=await engine.store_submission_or_error(
                    Path(name), f"{name}@{revision}" if revision else name, stored_task, revision
                ),
                options=options,
                batch=batch_id,
                labels=labels,
            )
            for name in submissions
            for revision in ref or [""]
        ]

    _run_jobs(create_jobs, store, jobs, as_json, report, results, CostControl(spending_cap, estimate, as_json))


@app.command("rejudge")
def rejudge_runs(
    run_ids: Annotated[list[str], typer.Argument(metavar="RUN_ID...", help="Run ids, prefixes of them, or `last`.")],
    model: flags.ModelsOption = None,
    refuter_model: flags.RefuterModelOption = None,
    samples: flags.SamplesOption = None,
    base_url: flags.BaseUrlOption = None,
    effort: flags.EffortOption = None,
    temperature: flags.TemperatureOption = None,
    live: Annotated[bool, typer.Option("--live", help="Collect the evidence again, from the archived files.")] = False,
    offline: flags.OfflineOption = False,
    estimate: EstimateOption = False,
    spending_cap: SpendingCapOption = None,
    batch_api: BatchApiOption = False,
    jobs: JobsOption = 8,
    report: ReportOption = None,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Judge the archived evidence of runs again, as new runs. The original runs are not changed."""
    from refuto.judge.engine import create_rejudge_job
    from refuto.schema.run import generate_id
    from refuto.service.suites.suite_planning import derive_rejudge_batch_id, reuse_finished_jobs

    if not (model or refuter_model) and (base_url or effort or temperature is not None):
        raise InputError("--base-url, --effort and --temperature require --model or --refuter-model.")
    options = flags.build_judging_options(
        model, refuter_model, samples, base_url, effort=effort, temperature=temperature, offline=offline
    )
    require_store(store)
    overrides = {name: value for name, value in options if value}
    if model:
        overrides["refuter_model"] = options.refuter_model

    async def create_jobs(engine: "Engine") -> list["Job"]:
        runs = [engine.archive.resolve_run(run_id) for run_id in run_ids]
        rejudge_jobs = [create_rejudge_job(run, run.job.options.model_copy(update=overrides), live) for run in runs]
        # With --batch-api, the same command resumes its batch.
        batch_id = derive_rejudge_batch_id(rejudge_jobs) if batch_api else generate_id()
        return reuse_finished_jobs(
            engine, [job.model_copy(update={"batch": batch_id}) for job in rejudge_jobs], batch_id
        )

    _run_jobs(create_jobs, store, jobs, as_json, report, None, CostControl(spending_cap, estimate, as_json, batch_api))


def _run_jobs(
    create_jobs: Callable[["Engine"], Awaitable[Sequence["Job"]]],
    store_directory: Path | None,
    max_concurrency: int,
    as_json: bool,
    report_path: Path | None,
    results_directory: Path | None,
    cost_control: CostControl,
) -> None:
    import uvloop

    from refuto.judge.engine import Engine
    from refuto.service.reports.terminal_output import error_console, get_exit_code, print_run, show_progress
    from refuto.service.suites.concurrent_jobs import run_jobs_concurrently

    async def run_with_engine() -> list["Run"]:
        settings = flags.load_settings(store_directory)
        async with Engine(
            settings, spending_cap_usd=cost_control.spending_cap_usd, use_batch_api=cost_control.use_batch_api
        ) as engine:
            jobs = await create_jobs(engine)
            await cost_control.review_jobs(engine, jobs)
            runs = await run_jobs_concurrently(
                engine, jobs, max_concurrency, lambda run: print_run(run, as_json), show_progress
            )
            if report_path:
                from refuto.service.reports.runs import write_report

                error_console.print(f"Report: {write_report(runs, engine.archive, report_path)}", soft_wrap=True)
            return runs

    runs = uvloop.run(run_with_engine())
    if results_directory:
        from refuto.rubrics.benchmarks.dumate.result_writer import write_results

        for run in runs:
            write_results(run, results_directory / run.id)
    raise typer.Exit(get_exit_code(runs))
