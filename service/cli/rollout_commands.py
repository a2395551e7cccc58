"""`refuto rollout`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refuto.errors import InputError
from refuto.service.cli import options as flags
from refuto.utilities.atomic_write import write_file_atomically

if TYPE_CHECKING:
    from refuto.harness.matrix_config import MatrixConfig
    from refuto.harness.rollouts.judging_backends import JudgingBackend
    from refuto.judge.engine import Engine
    from refuto.schema.run import Run

app = typer.Typer()

ComparisonPageOption = Annotated[
    Path, typer.Option(metavar="FILE", dir_okay=False, help="Where to write the comparison.")
]
ExportOption = Annotated[
    Path | None, typer.Option(metavar="DIR", file_okay=False, help="Also write each trajectory, fault log and result.")
]


@app.command("rollout")
def run_rollouts(
    source: Annotated[Path, typer.Argument(metavar="MATRIX", help="A matrix file, or a folder of tasks.")],
    agent: Annotated[list[str] | None, typer.Option(help="claude-code, codex, opencode or qwen-code.")] = None,
    agent_model: Annotated[list[str] | None, typer.Option(metavar="PROVIDER:NAME", help="The agents' model.")] = None,
    agent_base_url: Annotated[str | None, typer.Option(metavar="URL", help="The endpoint of those models.")] = None,
    condition: Annotated[
        list[str] | None, typer.Option(help="clean, insufficient, unstable, noisy-low, noisy-medium or noisy-high.")
    ] = None,
    model: flags.ModelsOption = None,
    refuter_model: flags.RefuterModelOption = None,
    samples: flags.SamplesOption = None,
    base_url: flags.BaseUrlOption = None,
    offline: Annotated[bool, typer.Option("--offline", help="No internet, for the agents or the judged apps.")] = False,
    server: Annotated[str | None, typer.Option(metavar="URL", help="Judge at this service, with REFUTO_TOKEN.")] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Agents at work at once.")] = 4,
    page: ComparisonPageOption = Path("comparison.html"),
    export: ExportOption = None,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Run agents on tasks in the sandbox, judge what they deliver, and compare them. Run it again to resume."""
    import asyncio

    from refuto.harness.rollouts.judging_backends import LocalJudgingBackend
    from refuto.judge.engine import Engine
    from refuto.service.reports.terminal_output import get_exit_code

    if agent_base_url and not agent_model:
        raise InputError("--agent-base-url goes with --agent-model. In a matrix file, give each model its `base_url`.")
    if server and base_url:
        raise InputError("With --server the judges are the service's own, so --base-url has no use.")
    for directory in filter(None, (page.parent, export)):
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write in {directory}: {error.strerror}.") from None
    models = [{"model": name, "base_url": agent_base_url} for name in agent_model or []]
    overrides = {"agents": agent, "models": models, "conditions": condition}
    matrix = _load_matrix(source, {key: value for key, value in overrides.items() if value}, offline)

    async def run_with_engine(stack: ExitStack) -> list["Run"]:
        async with Engine(flags.load_settings(store)) as engine:
            if server:
                backend = _create_service_backend(engine, server, stack, model, refuter_model, samples)
            else:
                options = flags.build_judging_options(model, refuter_model, samples, base_url, offline=offline)
                backend = LocalJudgingBackend(engine, options)
            return await _plan_and_run_matrix(matrix, engine, backend, jobs, export, as_json)

    with ExitStack() as stack:
        runs = asyncio.run(run_with_engine(stack))
    _write_comparison(runs, page, as_json)
    raise typer.Exit(get_exit_code(runs))


def _load_matrix(source: Path, overrides: dict[str, object], offline: bool) -> "MatrixConfig":
    from refuto.harness.matrix_config import read_matrix
    from refuto.rubrics.loaders.config_loader import ConfigDocument, read_yaml

    if source.is_dir() or source.stem.lower() == "task":
        if "agents" not in overrides:
            raise InputError("Name the agents with --agent, or give a matrix file.")
        document = ConfigDocument(source, {"tasks": [source.absolute()]})
    else:
        document = read_yaml(source)
    return read_matrix(document, {**overrides, "internet": False} if offline else overrides)


def _create_service_backend(
    engine: "Engine",
    url: str,
    stack: ExitStack,
    models: list[str] | None,
    refuter_model: str | None,
    samples: int | None,
) -> "JudgingBackend":
    from refuto.api import Judging
    from refuto.client import Client
    from refuto.harness.rollouts.judging_backends import ServiceJudgingBackend

    judging = Judging(models=models or [], refuter_model=refuter_model, samples=samples)
    return ServiceJudgingBackend(engine, url, stack.enter_context(Client(url)), judging)


async def _plan_and_run_matrix(
    matrix: "MatrixConfig",
    engine: "Engine",
    backend: "JudgingBackend",
    max_concurrency: int,
    export_directory: Path | None,
    as_json: bool,
) -> list["Run"]:
    from refuto.harness.rollouts.matrix_planning import plan_matrix
    from refuto.harness.rollouts.matrix_runner import run_matrix
    from refuto.service.reports import terminal_output

    plan = await plan_matrix(matrix, engine.archive.blobs, engine.settings.store)
    for message in plan.skip_messages:
        terminal_output.error_console.print(message, soft_wrap=True)
    with terminal_output.show_progress(len(plan.rollout_specs)) as progress:
        progress.create_callback("agents")("at work")

        def report_run(run: "Run") -> None:
            progress.advance()
            if as_json:
                terminal_output.print_json(
                    run.build_summary() | run.job.model_dump(mode="json", include={"labels", "batch", "rollout"})
                )
            else:
                terminal_output.console.print(terminal_output.sanitize_text(_format_run_line(run)), soft_wrap=True)

        return await run_matrix(
            plan,
            engine,
            backend,
            max_concurrency=max_concurrency,
            export_directory=export_directory,
            on_run_finished=report_run,
        )


def _format_run_line(run: "Run") -> str:
    from refuto.service.reports.formatting import format_scores

    rollout = run.job.rollout
    assert rollout
    summary = f"{rollout.ending.replace('_', ' ')}, turns {rollout.turns}, {rollout.seconds:.0f} s"
    return f"{run.id}  {run.task}  {run.submission}  ({summary})  {run.error or format_scores(run.scores)}"


def _write_comparison(runs: list["Run"], page_path: Path, quiet: bool) -> None:
    from refuto.audit.leaderboard.run_comparison import compare_runs
    from refuto.service.reports.comparison import render_comparison_html
    from refuto.service.reports.comparison.terminal_tables import print_comparison
    from refuto.service.reports.terminal_output import error_console

    comparison = compare_runs(runs)
    write_file_atomically(page_path, render_comparison_html(comparison))
    if not quiet:
        print_comparison(comparison)
    error_console.print(f"Wrote {page_path}. The batch is {runs[0].job.batch}.", soft_wrap=True)
    if error_count := sum(run.status == "error" for run in runs):
        error_console.print(f"{error_count} of {len(runs)} ended in an error. The same command tries those again.")
