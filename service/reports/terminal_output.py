"""Runs as the terminal shows them. Submitted text is never read as markup or as control codes."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from refuto.service.reports.formatting import format_scores, format_usage

if TYPE_CHECKING:
    from refuto.schema.run import Run
    from refuto.schema.verdicts import CriterionResult

console = Console(markup=False, highlight=False, emoji=False)
error_console = Console(stderr=True, markup=False, highlight=False, emoji=False)

_VERDICT_STYLES = {"PASS": "bold green", "PARTIAL": "bold yellow", "FAIL": "bold red", None: "bold magenta"}
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def sanitize_text(text: object) -> str:
    """Text that cannot move the cursor or reorder what follows it."""
    return _CONTROL_CHARACTER_PATTERN.sub("\ufffd", str(text))


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def print_run(run: "Run", as_json: bool = False) -> None:
    if as_json:
        print_json(run.build_summary())
        return
    heading = Text.assemble(
        (sanitize_text(run.submission), "bold"), (f"  {sanitize_text(run.task)}  run {run.id}", "dim")
    )
    console.print(heading, soft_wrap=True)
    table = Table.grid(padding=(0, 2), pad_edge=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold", max_width=24)
    table.add_column(overflow="fold")
    for check in run.checks:
        verdict = "PASS" if check.passed else "FAIL"
        table.add_row(Text(verdict, _VERDICT_STYLES[verdict]), sanitize_text(check.id), sanitize_text(check.detail))
    for result in run.criteria:
        table.add_row(_format_verdict(result), sanitize_text(result.id), _format_criterion_details(result))
    console.print(table)
    for note in run.notes:
        console.print(f"  {sanitize_text(note)}", style="yellow")
    if run.error:
        console.print(f"  Not judged: {sanitize_text(run.error)}", style=_VERDICT_STYLES[None])
    if run.attribution and run.attribution.outcome != "model_limitation":
        console.print(f"  {run.attribution.outcome}: {sanitize_text(run.attribution.summary)}")
    if run.attribution_error:
        console.print(f"  Not attributed: {sanitize_text(run.attribution_error)}")
    console.print("  " + "; ".join(filter(None, [format_scores(run.scores), format_usage(run.usage.values())])) + "\n")


def get_exit_code(runs: Sequence["Run"]) -> int:
    return max((2 if run.bad_input else 1 for run in runs if run.status == "error"), default=0)


class ProgressDisplay:
    """Progress over several jobs."""

    def __init__(self, progress: Progress, total: int) -> None:
        self._progress = progress
        self._task_id = progress.add_task("starting", total=total)

    def create_callback(self, name: str) -> Callable[[str], None]:
        """The `progress` callback for one job."""
        return lambda stage: self._progress.update(self._task_id, description=sanitize_text(f"{name[-40:]}: {stage}"))

    def advance(self) -> None:
        self._progress.advance(self._task_id)


@contextmanager
def show_progress(total: int) -> Iterator[ProgressDisplay]:
    """Show progress on standard error, when that is a terminal."""
    columns = SpinnerColumn(), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(
        *columns,
        TextColumn("{task.description}", markup=False),
        console=error_console,
        transient=True,
        disable=not error_console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    ) as progress:
        yield ProgressDisplay(progress, total)


def _format_verdict(result: "CriterionResult") -> Text:
    final_verdict = Text(result.verdict or "ERROR", _VERDICT_STYLES[result.verdict])
    if result.verdict and result.initial != result.verdict:
        return Text.assemble((f"{result.initial} → ", "dim"), final_verdict)
    return final_verdict


def _format_criterion_details(result: "CriterionResult") -> Text:
    text = Text(sanitize_text(result.text))
    if result.rulings and result.initial not in ("PASS", None):
        text.append(f"\n{sanitize_text(result.rulings[0].rationale)}", "dim")
    for finding in result.findings:
        text.append(f"\n{finding.kind}: ", "bold").append(sanitize_text(finding.summary))
    notes = [f"disputed: {', '.join(result.disputes)}"] * result.disputed + ["something was blocked"] * result.blocked
    if notes:
        text.append(f"\n{'; '.join(notes)}", "yellow")
    return text
