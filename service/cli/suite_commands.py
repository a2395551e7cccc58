"""The `refuto suite`, `score` and `import` commands, which process whole benchmarks in their own formats."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refuto.errors import InputError
from refuto.service.cli import options as flags
from refuto.service.cli.comparison_commands import PartialOption
from refuto.service.cli.cost_control import BatchApiOption, CostControl, EstimateOption, SpendingCapOption
from refuto.service.cli.judging_commands import JobsOption

if TYPE_CHECKING:
    from refuto.schema.run import Run
    from refuto.service.suites.suite_runner import SuiteRunner

app = typer.Typer()
import_app = typer.Typer(no_args_is_help=True, help="Import data from another tool.")
app.add_typer(import_app, name="import")

OutputDirectoryOption = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="The output directory. By default, in the store.")
]
LabelsOption = Annotated[
    list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="Such as model=x or track=ME.")
]
BatchOption = Annotated[
    str | None, typer.Option("--batch", help="The batch id. By default, derived from the task directory.")
]


@app.command("suite")
def judge_suite(
    tasks: Annotated[Path, typer.Argument(help="A directory of tasks, or a Co-Design Bench dataset.")],
    submissions: Annotated[list[Path], typer.Argument(help="One directory per agent, with a submission per task.")],
    out: OutputDirectoryOption = None,
    only: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this task. Repeat it for more.")] = None,
    label: LabelsOption = None,
    batch: BatchOption = None,
    model: flags.ModelsOption = None,
    refuter_model: flags.RefuterModelOption = None,
    samples: flags.SamplesOption = None,
    base_url: flags.BaseUrlOption = None,
    effort: flags.EffortOption = None,
    offline: flags.OfflineOption = False,
    as_published: Annotated[bool, typer.Option("--as-published", help="Run checks as DuMateBench does.")] = False,
    partial: PartialOption = False,
    estimate: EstimateOption = False,
    spending_cap: SpendingCapOption = None,
    batch_api: BatchApiOption = False,
    jobs: JobsOption = 8,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Judge a directory of tasks and compare the agents. Run it again to resume."""
    from refuto.rubrics.suite_loader import read_suite
    from refuto.service.suites.suite_planning import collect_directory_submissions
    from refuto.service.suites.suite_runner import SuiteRunner

    options = flags.build_judging_options(
        model, refuter_model, samples, base_url, effort=effort, offline=offline, as_published=as_published
    )
    suite_tasks = read_suite(tasks, only or ())
    labels = flags.parse_labels(label)
    submission_groups = [collect_directory_submissions(directory, suite_tasks, labels) for directory in submissions]
    runner = SuiteRunner(flags.load_settings(store), [tasks, *submissions], submission_groups, options, out, batch)
    _run_and_print_suite(runner, jobs, partial, as_json, CostControl(spending_cap, estimate, as_json, batch_api))


@app.command("score")
def score_codesign_results(
    cases: Annotated[Path, typer.Option(metavar="FILE", help="cases.json.")],
    results: Annotated[Path, typer.Option(metavar="FILE", help="A journal (.jsonl), or results as JSON.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report to this new file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report on one line.")] = False,
) -> None:
    """Print Co-Design Bench's report, in percent, from its case and result files."""
    from refuto.rubrics.benchmarks.codesign import result_scorer

    report = json.dumps(result_scorer.score_results(cases, results), indent=None if as_json else 2)
    if out:
        try:
            with out.open("x", encoding="utf-8") as file:
                print(report, file=file)
        except OSError as error:
            raise InputError(f"{out} cannot be written: {error.strerror}.") from None
    print(report)


@import_app.command("webtestbench", context_settings={"allow_extra_args": True})
def import_webtestbench_dataset(
    context: typer.Context,
    directory: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="The directory with the JSONL file and web_applications_zip/.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new output directory.")],
    only: Annotated[list[str] | None, typer.Option(metavar="APP...", help="App ids, such as 0001 0002.")] = None,
    checklists: Annotated[Path | None, typer.Option(metavar="FILE", help="The JSONL file, if several exist.")] = None,
) -> None:
    """Convert WebTestBench's apps to tasks and submissions, and write its labels to a separate file."""
    from refuto.rubrics.benchmarks.webtestbench.dataset_importer import import_dataset
    from refuto.service.reports.terminal_output import sanitize_text

    if context.args and not only:
        raise InputError(f"Unexpected argument {context.args[0]!r}. Put the apps after --only.")
    summary = import_dataset(directory, out, [*(only or []), *context.args], checklists)
    counts = f"{summary.app_count} tasks and {summary.criterion_count} labels"
    print(sanitize_text(f"Wrote {counts} from {summary.checklists_path}. Next:"))
    print(sanitize_text(f"  refuto suite {out / 'tasks'} {out / 'submissions'} --model PROVIDER:NAME"))
    print(sanitize_text(f"  refuto agreement {out / 'labels.jsonl'}"))


@import_app.command("harbor")
def import_harbor_jobs(
    job_directories: Annotated[list[Path], typer.Argument(metavar="JOB...", help="Harbor job directories.")],
    tasks: Annotated[Path, typer.Option(metavar="DIR", help="Refuto tasks with the names of the jobs' tasks.")],
    artifact: Annotated[str | None, typer.Option(metavar="PATH", help="The artifact directory, such as /app.")] = None,
    out: OutputDirectoryOption = None,
    label: LabelsOption = None,
    batch: BatchOption = None,
    model: flags.ModelsOption = None,
    refuter_model: flags.RefuterModelOption = None,
    samples: flags.SamplesOption = None,
    base_url: flags.BaseUrlOption = None,
    effort: flags.EffortOption = None,
    offline: flags.OfflineOption = False,
    partial: PartialOption = False,
    estimate: EstimateOption = False,
    spending_cap: SpendingCapOption = None,
    batch_api: BatchApiOption = False,
    jobs: JobsOption = 8,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Judge the outputs of Harbor trials, and archive their trajectories and costs."""
    from refuto.rubrics.benchmarks.harbor.job_reader import read_job
    from refuto.rubrics.suite_loader import read_suite
    from refuto.service.suites.suite_planning import collect_harbor_submissions
    from refuto.service.suites.suite_runner import SuiteRunner

    options = flags.build_judging_options(model, refuter_model, samples, base_url, effort=effort, offline=offline)
    trials = [trial for directory in job_directories for trial in read_job(directory, artifact)]
    submissions = collect_harbor_submissions(trials, read_suite(tasks), flags.parse_labels(label))
    runner = SuiteRunner(flags.load_settings(store), [tasks, *job_directories], [submissions], options, out, batch)
    _run_and_print_suite(runner, jobs, partial, as_json, CostControl(spending_cap, estimate, as_json, batch_api))


def _run_and_print_suite(
    runner: "SuiteRunner", max_concurrency: int, allow_partial: bool, as_json: bool, cost_control: CostControl
) -> None:
    """Run a suite, print each run and the comparison, and exit with the runs' exit code."""
    import uvloop

    from refuto.service.reports.comparison.terminal_tables import print_comparison
    from refuto.service.reports.formatting import format_scores
    from refuto.service.reports.terminal_output import (
        console,
        error_console,
        get_exit_code,
        print_json,
        sanitize_text,
        show_progress,
    )
    from refuto.service.suites.suite_runner import SuiteCallbacks

    def print_run_line(run: "Run") -> None:
        if as_json:
            print_json(run.build_summary())
        else:
            summary = f"not judged: {run.error}" if run.error else format_scores(run.scores)
            console.print(sanitize_text(f"{run.id}  {run.submission}  {summary}"), soft_wrap=True)

    callbacks = SuiteCallbacks(
        on_run_finished=print_run_line,
        on_warning=lambda message: error_console.print(sanitize_text(message)),
        track_progress=show_progress,
        on_jobs_planned=cost_control.review_jobs,
    )
    runner = replace(runner, use_batch_api=cost_control.use_batch_api)
    result = uvloop.run(runner.run_suite(max_concurrency, allow_partial, callbacks, cost_control.spending_cap_usd))
    if not as_json:
        print_comparison(result.comparison)
    error_console.print(sanitize_text(f"Batch {result.batch_id}. Results: {result.output_directory}"), soft_wrap=True)
    raise typer.Exit(get_exit_code(result.runs))
