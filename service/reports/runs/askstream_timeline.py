"""AskStream's report: the figures, and each turn drawn as a timeline of windows and actions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from refuto.rubrics.benchmarks.askstream.scorecard import (
    METRIC_LABELS,
    Scorecard,
    TurnScore,
    format_interval,
    format_metric,
    list_caveats,
)
from refuto.rubrics.benchmarks.askstream.turn_state_machine import TurnState
from refuto.schema.run import Run
from refuto.schema.verdicts import CriterionResult
from refuto.service.reports.runs.html_report import get_template_environment
from refuto.utilities.atomic_write import write_file_atomically

_MAX_OUTPUT_CHARACTERS = 600
_PROTOCOL_VIOLATIONS = ("early_ask", "redundant_ask", "premature_answer", "invalid_action")


@dataclass(frozen=True)
class TimelineMarker:
    """One output of the model."""

    timestamp: float
    text: str
    kind: str
    """`ask`, `answer` or `other`."""
    status: str
    """`pass`, `fail`, `error` if unjudged, or `void` if it followed an ask whose verdict has changed."""
    result: CriterionResult | None
    """What the judges said, if they were asked in this run."""


@dataclass(frozen=True)
class TurnTimeline:
    """One turn, laid out along its own stretch of the clock."""

    turn_state: TurnState
    score: TurnScore
    markers: Sequence[TimelineMarker]

    @property
    def end(self) -> float:
        return max(self.turn_state.ask_window.end, self.turn_state.answer_window.end, self.turn_state.turn.start_s + 1)

    def get_x_percent(self, timestamp: float) -> float:
        """A time as a percentage of the width."""
        start = self.turn_state.turn.start_s
        return round(100 * min(max((timestamp - start) / (self.end - start), 0), 1), 2)


def write_timeline_report(
    path: Path, name: str, turn_states: Sequence[TurnState], card: Scorecard, run: Run | None = None
) -> Path:
    results = {result.id: result for result in run.criteria} if run else {}
    timelines = [
        TurnTimeline(turn_state, score, _build_markers(turn_state, results))
        for turn_state, score in zip(turn_states, card.turns, strict=True)
    ]
    template_helpers = {
        "figures": METRIC_LABELS,
        "figure": format_metric,
        "interval": format_interval,
        "caveats": list_caveats(card),
    }
    html = (
        get_template_environment()
        .get_template("timeline.html")
        .render(name=name, card=card, run=run, timelines=timelines, **template_helpers)
    )
    return write_file_atomically(path, html)


def _build_markers(turn_state: TurnState, results: Mapping[str, CriterionResult]) -> list[TimelineMarker]:
    attempts = {attempt.t: attempt for attempt in turn_state.attempts}
    markers = []
    for timestamp, output in turn_state.outputs:
        text, attempt = output.strip(), attempts.get(timestamp)
        if attempt:
            status = {True: "pass", False: "fail", None: "error"}[attempt.correct]
        else:
            status = "fail" if turn_state.reason in _PROTOCOL_VIOLATIONS else "void"
        kind = "ask" if text.startswith("<ASK:") else "answer" if text.startswith("<ANSWER:") else "other"
        display_text = text if len(text) <= _MAX_OUTPUT_CHARACTERS else f"{text[:_MAX_OUTPUT_CHARACTERS]}…"
        markers.append(
            TimelineMarker(
                timestamp,
                display_text,
                kind,
                status,
                results.get(attempt.id) if attempt and attempt.needs_model_judge else None,
            )
        )
    return markers
