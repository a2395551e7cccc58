"""The one state machine. Live rollouts, recorded outputs and re-judged results all pass through it."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from pydantic import Field

from refuto.rubrics.benchmarks.askstream.annotations import (
    ActionKind,
    AnnotatedTurn,
    AnnotatedVideo,
    AskMode,
    ChoiceOption,
)
from refuto.schema.base_models import InputModel

WAIT = "<WAIT>"
ANSWER_UNRECORDED = "answer_unrecorded"
"""How a turn ends when an ask that was refused at the time is accepted now: the model never got to answer."""
UNJUDGED = "unjudged"
"""How a turn ends when our judging or our harness failed. It is never scored."""

TurnPhase = Literal["WAITING", "ASKING", "WAITING_AFTER_ASK", "ANSWERING"]

_EPSILON = 1e-6
_ACTION = re.compile(r"<(ASK|ANSWER):([^<>\n]+)>")
_LETTER = re.compile("[A-Z]")


class ProtocolRules(InputModel):
    """The terms of a run."""

    mode: AskMode = "multi-choice"
    ask_budget: int = Field(default=1, ge=1, le=64)
    """How many asks a turn allows. A wrong one ends the turn only when it is the last."""
    tick_seconds: float = Field(default=1.0, ge=0.1, le=60)
    ask_start_tolerance_s: float = Field(default=1.0, ge=0)
    ask_end_tolerance_s: float = Field(default=1.0, ge=0)
    answer_start_tolerance_s: float = Field(default=1.0, ge=0)
    answer_end_tolerance_s: float = Field(default=1.0, ge=0)

    def get_tick_index(self, t: float) -> int:
        """The number of the first tick that has reached `t`."""
        return max(0, math.ceil((t - _EPSILON) / self.tick_seconds))


class ScoringWindow(NamedTuple):
    """A scoring window, tolerances included."""

    start: float
    end: float


class TickOutput(NamedTuple):
    """What a model put out at one tick."""

    text: str
    verdict: bool | None = True
    """What a judge made of it, or None if the judge failed. Only free text that came in time consults this."""
    judged: bool = False
    """Whether a judge really gave the verdict. If not, it is assumed until one does."""


@dataclass(frozen=True, slots=True)
class TurnAttempt:
    """An ask or an answer that came in time, so that its content counts."""

    id: str
    """The id of the criterion that it is judged under."""
    kind: ActionKind
    t: float
    content: str
    """A letter, or free text."""
    correct: bool | None
    """None when the judge failed."""
    judged: bool
    """False while `correct` is only assumed."""
    needs_model_judge: bool
    """Whether a model must judge it. Letters and exact reminders need none."""

    @property
    def text(self) -> str:
        return f"<{self.kind.upper()}:{self.content}>"


def make_tolerance_fields(seconds: float) -> dict[str, Any]:
    """The fields of `Rules` that set all four tolerances alike."""
    return {name: seconds for name in ProtocolRules.model_fields if name.endswith("_tolerance_s")}


def has_reached(t: float, threshold: float) -> bool:
    return t + _EPSILON >= threshold


def make_attempt_id(turn: AnnotatedTurn, kind: ActionKind, number: int = 1) -> str:
    return f"{turn.turn_id}/{kind}{number if number > 1 else ''}"


@dataclass(slots=True)
class TurnState:
    """One turn as it unfolds and, once it has a `reason`, its outcome."""

    video: AnnotatedVideo
    turn: AnnotatedTurn
    rules: ProtocolRules
    ask_window: ScoringWindow
    answer_window: ScoringWindow
    """Its start moves when the evidence is revealed."""
    reason: str | None = None
    """Why it ended."""
    asks: list[TurnAttempt] = field(default_factory=list)
    answer: TurnAttempt | None = None
    reveal_at: float | None = None
    """When the evidence arrives."""
    answered_at: float | None = None
    """When it was answered, in time or after the ask window opened."""
    outputs: list[tuple[float, str]] = field(default_factory=list)
    """Each output that was not a wait, with its time."""
    waiting_output_count: int = 0
    """How many outputs came before the ask window."""
    waiting_wait_count: int = 0
    """How many of those were waits."""

    @classmethod
    def schedule_turn(
        cls, video: AnnotatedVideo, turn: AnnotatedTurn, rules: ProtocolRules, hard_end: float
    ) -> "TurnState":
        """A turn whose windows are widened by the tolerances, but never past `hard_end`."""
        ask_start = (turn.waiting.end_s if turn.waiting else turn.asking.start_s) - rules.ask_start_tolerance_s
        asking = ScoringWindow(
            max(turn.start_s, ask_start), min(turn.asking.end_s + rules.ask_end_tolerance_s, hard_end)
        )
        last_window = turn.last_window
        return cls(
            video,
            turn,
            rules,
            asking,
            ScoringWindow(last_window.start_s, min(last_window.end_s + rules.answer_end_tolerance_s, hard_end)),
        )

    @property
    def correct_ask(self) -> TurnAttempt | None:
        return self.asks[-1] if self.asks and self.asks[-1].correct else None

    @property
    def attempts(self) -> list[TurnAttempt]:
        return [*self.asks, self.answer] if self.answer else [*self.asks]

    @property
    def pending_attempts(self) -> list[TurnAttempt]:
        """The attempts that are only assumed to be correct."""
        return [attempt for attempt in self.attempts if not attempt.judged]

    @property
    def chosen_option(self) -> ChoiceOption | None:
        """The option that the correct ask stands for. For free text, the first correct one."""
        if self.correct_ask and not self.is_open("ask"):
            return self.turn.get_options_by_letter("ask")[self.correct_ask.content]
        return next(iter(self.turn.ask.gold), None)

    def is_open(self, kind: ActionKind) -> bool:
        """Whether this kind of action is free text."""
        return self.rules.mode == "open-ended" or (kind == "answer" and not self.turn.answer.options)

    def needs_judge(self, kind: ActionKind) -> bool:
        """An AUQ answer is a reminder whose words were dictated, so it is compared exactly."""
        return self.rules.mode == "open-ended" and (kind == "ask" or self.video.subtask != "AUQ")

    def get_phase(self, t: float) -> TurnPhase:
        if self.reveal_at is not None:
            return "ANSWERING" if has_reached(t, self.answer_window.start) else "WAITING_AFTER_ASK"
        return "ASKING" if has_reached(t, self.ask_window.start) else "WAITING"

    def expire_if_due(self, t: float) -> None:
        if self.reason:
            return
        if self.reveal_at is not None:
            self.reason = "missed_answer" if has_reached(t, self.answer_window.end) else None
        elif has_reached(t, max(self.ask_window)):
            self.reason = "wrong_ask" if self.asks else "missed_ask"

    def apply_output(self, t: float, output: TickOutput | None) -> None:
        """Apply the output of one tick. None is a wait."""
        phase = self.get_phase(t)
        self.waiting_output_count += phase == "WAITING"
        if output is None or output.text.strip() == WAIT:
            self.waiting_wait_count += phase == "WAITING"
            return
        self.outputs.append((t, output.text))
        if attempt := self._build_attempt(t, output):
            self._apply_attempt(attempt)
        elif not (action := self._parse_action(output.text)):
            self.reason = "invalid_action"
        elif action[0] == "ask":
            self.reason = "early_ask" if phase == "WAITING" else "redundant_ask"
        else:
            self.reason, self.answered_at = "premature_answer", None if phase == "WAITING" else t

    def copy_with_output(self, t: float, text: str) -> "TurnState":
        """A copy that has taken an output on trust, for a judge to look at."""
        copy = replace(self, asks=[*self.asks], outputs=[*self.outputs])
        copy.apply_output(t, TickOutput(text))
        return copy

    def apply_verdicts(self, verdicts: Mapping[str, bool | None]) -> "TurnState":
        """The outcome under new verdicts, by attempt id. What followed an ask whose verdict changed is void."""
        attempts = [replace(a, correct=verdicts[a.id], judged=True) if a.id in verdicts else a for a in self.attempts]
        initial_window = ScoringWindow(self.turn.last_window.start_s, self.answer_window.end)
        revised = replace(
            self, reason=None, asks=[], answer=None, reveal_at=None, answered_at=None, answer_window=initial_window
        )
        for original, updated in zip(self.attempts, attempts, strict=True):
            revised._apply_attempt(updated)
            if updated.correct != original.correct:
                revised.reason = revised.reason or (ANSWER_UNRECORDED if updated.correct else "wrong_ask")
            if revised.reason:
                return revised
        return replace(self, asks=revised.asks, answer=revised.answer)

    def as_published(self) -> "TurnState":
        """The outcome as the reference harness scores it: where its judge failed, the model was wrong."""
        return self.apply_verdicts({attempt.id: False for attempt in self.attempts if attempt.correct is None})

    def _build_attempt(self, t: float, output: TickOutput) -> TurnAttempt | None:
        """The attempt that an output is, unless it is malformed or ill-timed."""
        kind, content = self._parse_action(output.text) or (None, "")
        if kind is None or self.get_phase(t) != {"ask": "ASKING", "answer": "ANSWERING"}[kind]:
            return None
        attempt_id = make_attempt_id(self.turn, kind, len(self.asks) + 1 if kind == "ask" else 1)
        if self.needs_judge(kind):
            return TurnAttempt(attempt_id, kind, t, content, output.verdict, output.judged, needs_model_judge=True)
        expected = self.turn.get_expected(kind)
        chosen = self.turn.get_options_by_letter(kind).get(content)
        correct = content == expected.reference.strip() if self.is_open(kind) else chosen in expected.gold
        return TurnAttempt(attempt_id, kind, t, content, correct, judged=True, needs_model_judge=False)

    def _apply_attempt(self, attempt: TurnAttempt) -> None:
        if attempt.kind == "answer":
            self.answer, self.answered_at = attempt, attempt.t
            self.reason = {True: "correct_answer", False: "wrong_answer", None: UNJUDGED}[attempt.correct]
            return
        self.asks.append(attempt)
        reveal_at = attempt.t + self.rules.tick_seconds
        if attempt.correct is None:
            self.reason = UNJUDGED
        elif not attempt.correct:
            self.reason = "wrong_ask" if len(self.asks) >= self.rules.ask_budget else None
        elif has_reached(reveal_at, self.answer_window.end):
            self.reason = "late_ask_no_answer_tick"
        else:
            answer_start = max(self.turn.last_window.start_s - self.rules.answer_start_tolerance_s, reveal_at)
            self.reveal_at, self.answer_window = reveal_at, ScoringWindow(answer_start, self.answer_window.end)

    def _parse_action(self, text: str) -> tuple[ActionKind, str] | None:
        match = _ACTION.fullmatch(text.strip())
        if not match or not (content := match[2].strip()):
            return None
        kind: ActionKind = "ask" if match[1] == "ASK" else "answer"
        return (kind, content) if self.is_open(kind) or _LETTER.fullmatch(content) else None


class TurnScheduler:
    """The turns of one video, on its clock."""

    def __init__(self, video: AnnotatedVideo, rules: ProtocolRules) -> None:
        self.video, self.rules = video, rules
        max_end_tolerance_s = max(rules.ask_end_tolerance_s, rules.answer_end_tolerance_s)
        ends = [
            t.last_window.end_s + (rules.answer_end_tolerance_s if t.answering else max_end_tolerance_s)
            for t in video.turns
        ]
        self.horizon = min(video.duration_s, max(ends))
        hard_ends = [*(min(turn.start_s, self.horizon) for turn in video.turns[1:]), self.horizon]
        self.turn_states = [
            TurnState.schedule_turn(video, turn, rules, end) for turn, end in zip(video.turns, hard_ends, strict=True)
        ]

    def iter_ticks(self) -> Iterator[tuple[int, TurnState]]:
        """Each tick at which a turn is active, by number. Give that turn one output before going on."""
        tick, tick_count = 0, self.rules.get_tick_index(self.horizon)
        for index, state in enumerate(self.turn_states):
            tick = max(tick, self.rules.get_tick_index(state.turn.start_s))
            if tick >= tick_count:
                self.turn_states[index] = self._make_unstarted_state(state.turn)
                continue
            activation_tick = tick
            while tick < tick_count and not state.reason:
                state.expire_if_due(tick * self.rules.tick_seconds)
                if not state.reason:
                    yield tick, state
                # A turn that expires hands its tick to the next one, unless it was only just activated.
                elif tick > activation_tick:
                    break
                tick += 1
            state.expire_if_due(self.horizon)
            state.reason = state.reason or "evaluation_cutoff"

    def _make_unstarted_state(self, turn: AnnotatedTurn) -> TurnState:
        state = TurnState.schedule_turn(self.video, turn, ProtocolRules(**make_tolerance_fields(0)), math.inf)
        return replace(state, rules=self.rules, reason="evaluation_cutoff_before_activation")


def replay_video(
    video: AnnotatedVideo, rules: ProtocolRules, outputs_by_tick: Mapping[int, TickOutput]
) -> list[TurnState]:
    """Play a video's recorded outputs, keyed by tick number."""
    scheduler = TurnScheduler(video, rules)
    for tick, state in scheduler.iter_ticks():
        state.apply_output(tick * rules.tick_seconds, outputs_by_tick.get(tick))
    return scheduler.turn_states
