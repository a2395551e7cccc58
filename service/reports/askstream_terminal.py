"""Prints AskStream scorecards, ablation tables and dataset reports to the terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

from refuto.rubrics.benchmarks.askstream.ask_f1_metric import AskSummary, Decay, summarize_turns
from refuto.rubrics.benchmarks.askstream.scorecard import (
    METRIC_LABELS,
    Scorecard,
    build_scorecard,
    format_interval,
    format_metric,
    list_caveats,
)
from refuto.rubrics.benchmarks.askstream.turn_state_machine import TurnState
from refuto.service.reports.formatting import format_usage
from refuto.service.reports.terminal_output import console, error_console, print_json, sanitize_text
from refuto.utilities.text_formatting import format_count

if TYPE_CHECKING:
    from refuto.rubrics.benchmarks.askstream.annotation_agreement import AgreementReport
    from refuto.rubrics.benchmarks.askstream.annotations import AskStreamDataset
    from refuto.schema.model_call_log import Usage
    from refuto.schema.run import Run


def report_scorecard(
    turn_states: Sequence[TurnState],
    decay: Decay,
    name: str,
    report_path: Path | None,
    as_json: bool,
    run: "Run | None" = None,
    usage: "Usage | None" = None,
) -> int:
    """Print the scorecard, write the HTML report if `report_path` is set, and return the exit code."""
    card = build_scorecard(turn_states, decay)
    if as_json:
        run_fields = {"run": run and run.id, "error": run and run.error, "error_code": run and run.error_code}
        print_json({**card.model_dump(mode="json"), **run_fields})
    else:
        _print_scorecard(card)
        if run:
            disputed_count = sum(result.disputed for result in run.criteria)
            usage_summary = format_usage(run.usage.values()) or "no model calls"
            console.print(f"Run {run.id}: {disputed_count} disputed; {usage_summary}")
        if usage and (cost_summary := format_usage([usage])):
            console.print(f"The model under test: {cost_summary}")
    if run and run.error:
        error_console.print(sanitize_text(f"Not judged: {run.error}"), soft_wrap=True)
    if report_path:
        from refuto.service.reports.runs.askstream_timeline import write_timeline_report

        written_path = write_timeline_report(report_path, name, turn_states, card, run)
        error_console.print(f"Report: {written_path}", soft_wrap=True)
    return int(card.overall.judged_count < card.overall.event_count or bool(run and run.error))


def print_ablation(arms: Mapping[str, Sequence[TurnState]], decay: Decay, as_json: bool) -> None:
    summaries = {name: summarize_turns(turn_states, decay) for name, turn_states in arms.items()}
    if as_json:
        print_json({name: summary.model_dump(mode="json") for name, summary in summaries.items()})
        return
    table = _create_table("Arm", "Turns", *METRIC_LABELS.values(), "95% interval", "Change")
    baseline_f1 = summaries["baseline"].ask_f1
    for name, summary in summaries.items():
        change = (
            ""
            if baseline_f1 is None or summary.ask_f1 is None or name == "baseline"
            else f"{summary.ask_f1 - baseline_f1:+.3f}"
        )
        table.add_row(
            name,
            _format_turn_count(summary),
            *(format_metric(summary, key) for key in METRIC_LABELS),
            format_interval(summary, "ask_f1"),
            change,
        )
    console.print(table)


def print_validation(dataset: "AskStreamDataset", errors: Sequence[str], as_json: bool) -> None:
    video_count, turn_count = len(dataset.videos), sum(len(video.turns) for video in dataset.videos)
    if as_json:
        print_json({"video_count": video_count, "turn_count": turn_count, "errors": errors})
        return
    counts = f"{format_count(video_count, 'video')} and {format_count(turn_count, 'turn')}"
    lines = [*errors, f"Checked {counts}: {format_count(len(errors), 'error')}."]
    console.print(sanitize_text("\n".join(lines)), soft_wrap=True)


def print_agreement(report: "AgreementReport", as_json: bool) -> None:
    if as_json:
        print_json(report.model_dump(mode="json"))
        return
    table = _create_table("", "Turns", "Matched", "Ask tIoU", "Answer tIoU", "tIoU")
    for name, summary in {**report.per_task, "All": report.overall}.items():
        means = [format_metric(summary, key) for key in ("ask_tiou", "answer_tiou", "tiou")]
        table.add_row(name, str(summary.turn_count), str(summary.matched_count), *means)
    console.print(table)
    if unpaired_count := len(report.unpaired_video_ids):
        console.print(f"\nNot compared: {format_count(unpaired_count, 'video')} that only one annotation has.")


def _print_scorecard(card: Scorecard) -> None:
    score_table = _create_table("", "Turns", *METRIC_LABELS.values())
    error_table = _create_table("", *card.overall.error_types)
    for name, summary in {**card.per_task, "All": card.overall}.items():
        style = "bold" if summary is card.overall else None
        cells = [f"{format_metric(summary, key)} {format_interval(summary, key)}".strip() for key in METRIC_LABELS]
        score_table.add_row(name, _format_turn_count(summary), *cells, style=style)
        error_table.add_row(name, *map(str, summary.error_types.values()), style=style)
    console.print(score_table, "", error_table, "", *list_caveats(card), sep="\n")


def _create_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def _format_turn_count(summary: AskSummary) -> str:
    is_fully_judged = summary.judged_count == summary.event_count
    return str(summary.event_count) if is_fully_judged else f"{summary.judged_count} of {summary.event_count}"
