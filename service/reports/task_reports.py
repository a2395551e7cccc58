"""Prints the results of building and validating tasks."""

from pathlib import Path
from typing import TYPE_CHECKING, get_args

from refuto.harness.transcripts.funnel import Funnel, FunnelStage
from refuto.harness.transcripts.output_directory import DROPS_FILE
from refuto.service.reports.terminal_output import console, error_console, print_json, sanitize_text
from refuto.utilities.text_formatting import format_count

if TYPE_CHECKING:
    from refuto.harness.task_validation import ValidationReport
    from refuto.harness.transcripts.draft_store import TaskDraft


def print_problem(message: str) -> None:
    error_console.print(sanitize_text(message), soft_wrap=True)


def print_draft(draft: "TaskDraft") -> None:
    record = draft.record
    turns = f"turn{'s' * (len(record.turns) > 1)} {', '.join(map(str, record.turns))}"
    _print_line(f"{draft.id}  {record.state}  score {record.score}  {record.source}, {turns}")
    if record.validation:
        _print_defects(record.validation)


def print_funnel(funnel: Funnel, output_directory: Path, as_json: bool) -> None:
    if as_json:
        print_json(funnel.to_json())
        return
    for stage in get_args(FunnelStage):
        if count := funnel.input_counts[stage]:
            _print_line(f"{count:>7,} {stage}")
        for reason, count in funnel.list_drop_counts(stage):
            _print_line(f"{-count:>7,}   {reason}")
    states = ", ".join(f"{count:,} {state}" for state, count in sorted(funnel.task_counts.items()))
    if states:
        _print_line(f"{funnel.task_counts.total():>7,} tasks: {states}")
    _print_line(f"The reason for each drop is in {output_directory / DROPS_FILE}.")
    if states:
        _print_line(f"To approve the tasks: refuto serve --drafts {output_directory}")
    if funnel.error_count:
        print_problem(f"{format_count(funnel.error_count, 'item')} ended in an error. Repeat the command to retry.")


def print_validation(name: str, report: "ValidationReport", as_json: bool) -> None:
    if as_json:
        print_json({"task": name, "valid": report.is_valid, **report.model_dump(mode="json")})
        return
    if report.is_valid:
        summary = "valid" if report.has_reference else "no defect found, but there is no reference to judge"
    else:
        summary = format_count(len(report.defects), "defect") if report.defects else "not validated"
    _print_line(f"{name}: {summary}")
    _print_defects(report)


def _print_defects(report: "ValidationReport") -> None:
    for defect in report.defects:
        _print_line("  " + "  ".join(filter(None, [defect.kind, defect.criterion, defect.detail])))
    for error in report.errors:
        _print_line(f"  {error}")


def _print_line(text: str) -> None:
    console.print(sanitize_text(text), soft_wrap=True)
