"""The `refuto askstream` commands, which score recorded outputs, import results and run rollouts."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from refuto.errors import InputError
from refuto.service.cli import askstream_dataset_commands
from refuto.service.cli import options as flags
from refuto.service.cli.askstream_dataset_commands import AnnotationsArgument, ModeName
from refuto.service.cli.cost_control import CostControl, EstimateOption, SpendingCapOption

if TYPE_CHECKING:
    from refuto.harness.stream.rollout_config import StreamRolloutConfig
    from refuto.harness.stream.stream_rollout import StreamRolloutResult
    from refuto.rubrics.benchmarks.askstream.annotations import AskStreamDataset
    from refuto.rubrics.benchmarks.askstream.turn_state_machine import TurnState
    from refuto.schema.model_spec import ModelSpec
    from refuto.schema.run import JudgingOptions, Run

app = typer.Typer()
askstream_app = typer.Typer(no_args_is_help=True, help="Run and score models on the AskStream video benchmark.")
askstream_app.add_typer(askstream_dataset_commands.app)
app.add_typer(askstream_app, name="askstream")

DecayName = Literal["linear", "logarithmic", "exponential"]

ModeOption = Annotated[ModeName, typer.Option(case_sensitive=False, help="Option letters, or free text.")]
VideosOption = Annotated[
    list[str] | None, typer.Option("--video", metavar="ID", help="Only this video id or glob pattern. Repeatable.")
]
DecayOption = Annotated[
    DecayName, typer.Option(help="How credit decays within a window. The benchmark defines only linear.")
]
AskBudgetOption = Annotated[
    int | None, typer.Option("--ask-budget", min=1, max=64, metavar="K", help="Maximum asks per turn. By default, 1.")
]
ToleranceOption = Annotated[
    float | None,
    typer.Option(min=0, max=3600, metavar="SECONDS", help="Extends both ends of each window. By default, 1."),
]
AsPublishedOption = Annotated[bool, typer.Option("--as-published", help="Count a recorded judge failure as wrong.")]
ReportOption = Annotated[
    Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write an HTML timeline of each turn.")
]
OutputDirectoryOption = Annotated[
    Path, typer.Option(metavar="DIR", file_okay=False, help="The output directory. Reuse it to resume.")
]
AgentModelOption = Annotated[
    str | None, typer.Option("--agent-model", metavar="PROVIDER:NAME", help="The model under test.")
]
AgentUrlOption = Annotated[
    str | None, typer.Option("--agent-base-url", metavar="URL", help="The endpoint of --agent-model.")
]
AgentEffortOption = Annotated[str | None, typer.Option("--agent-effort", help="The reasoning effort of --agent-model.")]
AdapterOption = Annotated[
    str | None, typer.Option(metavar="FILE.py:NAME", help="A streaming model to test instead of --agent-model.")
]
JobsOption = Annotated[int, typer.Option(min=1, help="Maximum number of videos played concurrently.")]


@askstream_app.command("score")
def score_outputs(
    annotations: AnnotationsArgument,
    outputs: Annotated[Path, typer.Option(metavar="FILE", help="A JSON line for each tick that is not a wait.")],
    mode: Annotated[
        ModeName | None, typer.Option(case_sensitive=False, help="By default, the rollout's mode or multi-choice.")
    ] = None,
    video: VideosOption = None,
    decay: DecayOption = "linear",
    ask_budget: AskBudgetOption = None,
    tolerance: ToleranceOption = None,
    trust_verdicts: Annotated[bool, typer.Option("--trust-verdicts", help="Use the file's own verdicts.")] = False,
    as_published: AsPublishedOption = False,
    model: flags.ModelsOption = None,
    refuter_model: flags.RefuterModelOption = None,
    samples: flags.SamplesOption = None,
    base_url: flags.BaseUrlOption = None,
    effort: flags.EffortOption = None,
    temperature: flags.TemperatureOption = None,
    estimate: EstimateOption = False,
    spending_cap: SpendingCapOption = None,
    report: ReportOption = None,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Score a model's recorded outputs, with the settings that a rollout saved beside them.

    Multi-choice needs no model and opens no video.
    """
    from refuto.harness.stream.recorded_outputs import replay_recorded_outputs
    from refuto.service.reports.askstream_terminal import report_scorecard
    from refuto.service.reports.terminal_output import error_console

    requested_rules = _collect_rule_fields(mode, ask_budget, tolerance)
    dataset, turn_states, skipped_count = replay_recorded_outputs(annotations, outputs, requested_rules, video or [])
    if skipped_count:
        error_console.print(f"Videos that are not scored, because the rollout did not include them: {skipped_count}.")
    run, cost_control = None, CostControl(spending_cap, estimate, as_json)
    if model and turn_states[0].rules.mode == "open-ended":
        options = flags.build_judging_options(
            model, refuter_model, samples, base_url, effort=effort, temperature=temperature
        )
        run, turn_states = _judge_turns(dataset, turn_states, options, str(outputs), decay, store, cost_control)
    elif any(
        attempt.needs_model_judge and not (attempt.judged and trust_verdicts)
        for turn_state in turn_states
        for attempt in turn_state.attempts
    ):
        raise InputError(
            "Open-ended asks need a judge. Pass --model PROVIDER:NAME, or pass --trust-verdicts if the outputs come "
            "from your own rollout and record a verdict for each ask."
        )
    else:
        cost_control.review_plan([])
        turn_states = [turn_state.as_published() if as_published else turn_state for turn_state in turn_states]
    raise typer.Exit(report_scorecard(turn_states, decay, str(outputs), report, as_json, run))


@askstream_app.command("import")
def import_results(
    results: Annotated[list[Path], typer.Argument(metavar="RESULTS...", help="Directories of one run and mode.")],
    annotations: Annotated[list[Path] | None, typer.Option(metavar="PATH", help="The dataset, to read frames.")] = None,
    decay: DecayOption = "linear",
    as_published: AsPublishedOption = False,
    model: flags.ModelsOption = None,
    refuter_model: flags.RefuterModelOption = None,
    samples: flags.SamplesOption = None,
    base_url: flags.BaseUrlOption = None,
    effort: flags.EffortOption = None,
    temperature: flags.TemperatureOption = None,
    estimate: EstimateOption = False,
    spending_cap: SpendingCapOption = None,
    report: ReportOption = None,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Score results from the reference harness. With --model, rejudge their open-ended outputs."""
    from refuto.rubrics.benchmarks.askstream.reference_results_reader import read_results
    from refuto.service.reports.askstream_terminal import report_scorecard

    imported = read_results(results, annotations or ())
    name = ", ".join(map(str, results))
    run, turn_states, cost_control = None, imported.turn_states, CostControl(spending_cap, estimate, as_json)
    if model and imported.rules.mode == "open-ended":
        options = flags.build_judging_options(
            model, refuter_model, samples, base_url, effort=effort, temperature=temperature
        )
        run, turn_states = _judge_turns(imported.dataset, turn_states, options, name, decay, store, cost_control)
    else:
        cost_control.review_plan([])
        turn_states = [turn_state.as_published() if as_published else turn_state for turn_state in turn_states]
    raise typer.Exit(report_scorecard(turn_states, decay, name, report, as_json, run))


@askstream_app.command("run")
def run_stream_rollout(
    annotations: AnnotationsArgument,
    out: OutputDirectoryOption,
    agent: AgentModelOption = None,
    agent_url: AgentUrlOption = None,
    agent_effort: AgentEffortOption = None,
    adapter: AdapterOption = None,
    mode: ModeOption = "multi-choice",
    video: VideosOption = None,
    ask_budget: AskBudgetOption = None,
    keep_history: Annotated[bool, typer.Option("--keep-history", help="Keep earlier turns in the context.")] = False,
    oracle: Annotated[list[str] | None, typer.Option(help="when-to-ask, what-to-ask or when-to-answer.")] = None,
    memory: Annotated[
        Literal["hierarchical", "sliding", "uniform"], typer.Option(help="The strategy that selects past frames.")
    ] = "hierarchical",
    frames: Annotated[
        int | None,
        typer.Option(min=1, max=256, metavar="N", help="The size of sliding or uniform memory (10)."),
    ] = None,
    repeat: Annotated[int, typer.Option(min=0, help="The sample index. A new value bypasses cached replies.")] = 0,
    decay: DecayOption = "linear",
    tolerance: ToleranceOption = None,
    model: flags.ModelsOption = None,
    refuter_model: flags.RefuterModelOption = None,
    samples: flags.SamplesOption = None,
    base_url: flags.BaseUrlOption = None,
    estimate: EstimateOption = False,
    spending_cap: SpendingCapOption = None,
    jobs: JobsOption = 8,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Stream the videos to a model and score its asks and answers. --model is the judge for open-ended mode."""
    from refuto.harness.stream.rollout_config import ORACLES, StreamRolloutConfig
    from refuto.service.reports.askstream_terminal import report_scorecard

    config = StreamRolloutConfig(
        keep_history=keep_history,
        oracles=_validate_choices(oracle or [], ORACLES, "--oracle"),
        memory=memory,
        frame_count=frames,
        sample=repeat,
        **_collect_rule_fields(mode, ask_budget, tolerance),
    )
    model_under_test = _resolve_model_under_test(agent, agent_url, agent_effort, adapter)
    options = flags.build_judging_options(model, refuter_model, samples, base_url)
    (result,) = _run_rollouts(
        annotations,
        video or [],
        {out: config},
        model_under_test,
        options,
        jobs,
        store,
        CostControl(spending_cap, estimate, as_json),
    )
    exit_code = report_scorecard(
        result.turn_states, decay, str(model_under_test), out / "report.html", as_json, usage=result.usage
    )
    raise typer.Exit(max(exit_code, _report_failures([result])))


@askstream_app.command("ablate")
def run_ablation(
    annotations: AnnotationsArgument,
    out: OutputDirectoryOption,
    agent: AgentModelOption = None,
    agent_url: AgentUrlOption = None,
    agent_effort: AgentEffortOption = None,
    adapter: AdapterOption = None,
    mode: ModeOption = "multi-choice",
    video: VideosOption = None,
    arm: Annotated[list[str] | None, typer.Option(help="Only the baseline and this arm. Repeat it for more.")] = None,
    decay: DecayOption = "linear",
    model: flags.ModelsOption = None,
    refuter_model: flags.RefuterModelOption = None,
    samples: flags.SamplesOption = None,
    base_url: flags.BaseUrlOption = None,
    estimate: EstimateOption = False,
    spending_cap: SpendingCapOption = None,
    jobs: JobsOption = 8,
    store: flags.StoreOption = None,
    as_json: flags.JsonOption = False,
) -> None:
    """Run a rollout for each ask budget, oracle and memory strategy, and print a table of the scores."""
    from refuto.harness.stream.rollout_config import ABLATION_ARMS, StreamRolloutConfig
    from refuto.service.reports.askstream_terminal import print_ablation

    model_under_test = _resolve_model_under_test(agent, agent_url, agent_effort, adapter)
    available_arms = [name for name, overrides in ABLATION_ARMS.items() if not (adapter and "memory" in overrides)]
    arm_names = _validate_choices(["baseline", *(arm or available_arms)], available_arms, "--arm")
    configs = {
        out / name: StreamRolloutConfig.model_validate({"mode": mode, **ABLATION_ARMS[name]}) for name in arm_names
    }
    options = flags.build_judging_options(model, refuter_model, samples, base_url)
    results = _run_rollouts(
        annotations,
        video or [],
        configs,
        model_under_test,
        options,
        jobs,
        store,
        CostControl(spending_cap, estimate, as_json),
    )
    print_ablation({name: result.turn_states for name, result in zip(arm_names, results, strict=True)}, decay, as_json)
    raise typer.Exit(_report_failures(results))


def _collect_rule_fields(mode: ModeName | None, ask_budget: int | None, tolerance: float | None) -> dict[str, Any]:
    """Return the `ProtocolRules` fields of the options that were given."""
    from refuto.rubrics.benchmarks.askstream.turn_state_machine import make_tolerance_fields

    fields = {name: value for name, value in {"mode": mode, "ask_budget": ask_budget}.items() if value}
    return fields if tolerance is None else fields | make_tolerance_fields(tolerance)


def _judge_turns(
    dataset: "AskStreamDataset",
    turn_states: Sequence["TurnState"],
    options: "JudgingOptions",
    name: str,
    decay: DecayName,
    store_directory: Path | None,
    cost_control: CostControl,
) -> tuple["Run", list["TurnState"]]:
    import uvloop

    from refuto.judge.asks.turn_judge import TurnJudge, plan_judge_calls
    from refuto.judge.engine import Engine
    from refuto.schema.run import generate_id
    from refuto.service.reports.terminal_output import show_progress

    judged_videos = [state.video.model_copy(update={"turns": (state.turn,)}) for state in turn_states if state.attempts]
    cost_control.review_plan(plan_judge_calls(judged_videos, "open-ended", options))

    async def run_with_engine() -> tuple["Run", list["TurnState"]]:
        async with Engine(
            flags.load_settings(store_directory), spending_cap_usd=cost_control.spending_cap_usd
        ) as engine:
            with show_progress(1) as progress:
                turn_judge = TurnJudge(engine, options, dataset.root, name, generate_id())
                return await turn_judge.judge_turns(turn_states, decay, progress.create_callback(name))

    return uvloop.run(run_with_engine())


def _run_rollouts(
    annotations: Sequence[Path],
    video_patterns: Sequence[str],
    configs: dict[Path, "StreamRolloutConfig"],
    model_under_test: "ModelSpec | str",
    options: "JudgingOptions",
    max_concurrency: int,
    store_directory: Path | None,
    cost_control: CostControl,
) -> list["StreamRolloutResult"]:
    import uvloop

    from refuto.harness.stream.stream_rollout import StreamHarness
    from refuto.judge.engine import Engine
    from refuto.rubrics.benchmarks.askstream.annotations import read_annotations
    from refuto.service.reports.terminal_output import show_progress

    dataset = read_annotations(annotations, next(iter(configs.values())).mode).select_videos(video_patterns)

    async def run_with_engine() -> list["StreamRolloutResult"]:
        async with Engine(
            flags.load_settings(store_directory), spending_cap_usd=cost_control.spending_cap_usd
        ) as engine:
            harness = StreamHarness(engine, model_under_test, options, max_concurrency)
            plans = [await harness.plan_calls(dataset, config, directory) for directory, config in configs.items()]
            cost_control.review_plan([entry for plan in plans for entry in plan])
            results = []
            with show_progress(len(configs) * len(dataset.videos)) as progress:
                for directory, config in configs.items():
                    progress.create_callback(str(directory))("playing")
                    results.append(await harness.run_rollout(dataset, config, directory, progress.advance))
            return results

    return uvloop.run(run_with_engine())


def _resolve_model_under_test(
    agent: str | None, url: str | None, effort: str | None, adapter: str | None
) -> "ModelSpec | str":
    if bool(agent) == bool(adapter):
        raise InputError(
            "Pass exactly one of --agent-model and --adapter as the model under test. --model is the judge."
        )
    if agent and agent.startswith("compatible:") and not url:
        raise InputError(f"{agent} needs --agent-base-url, the URL of a Chat Completions server.")
    return adapter or flags.parse_model(str(agent), url, effort=effort)


def _validate_choices(values: Sequence[str], choices: Sequence[str], flag: str) -> list[str]:
    """Check that each of `values` is in `choices`, and return them without duplicates, in the order of `choices`."""
    if invalid_values := [name for name in values if name not in choices]:
        raise InputError(f"{flag} takes one of {', '.join(choices)}, not {invalid_values[0]!r}.")
    return [name for name in choices if name in values]


def _report_failures(results: Sequence["StreamRolloutResult"]) -> int:
    """Print the error of each unfinished video, and return the exit code."""
    from refuto.service.reports.terminal_output import error_console, sanitize_text

    failures = [(video_id, error) for result in results for video_id, error in result.errors_by_video.items()]
    for video_id, error in failures:
        error_console.print(sanitize_text(f"{video_id} is unfinished: {error}"), soft_wrap=True)
    if failures:
        error_console.print("Run the same command again to resume.")
    return max((2 if isinstance(error, InputError) else 1 for _, error in failures), default=0)
