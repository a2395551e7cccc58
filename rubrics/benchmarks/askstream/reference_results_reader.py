"""The result folders of AskStream's reference harness, read as outcomes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from refuto.errors import TaskError
from refuto.rubrics.benchmarks.askstream.annotations import (
    ActionKind,
    AnnotatedTurn,
    AnnotatedVideo,
    AskStreamDataset,
    AskStreamModel,
    ChoiceOption,
    NullableTuple,
    Subtask,
    TextEvidence,
    TimeWindow,
    make_nested_field,
    read_annotations,
    reject_duplicate_ids,
)
from refuto.rubrics.benchmarks.askstream.turn_state_machine import (
    UNJUDGED,
    WAIT,
    ProtocolRules,
    ScoringWindow,
    TurnAttempt,
    TurnState,
    make_attempt_id,
)
from refuto.rubrics.loaders.config_loader import ConfigDocument, read_json, read_json_lines


class _ReferenceManifest(AskStreamModel):
    status: str
    config: dict[str, Any] | None = None
    expected_event_counts: dict[str, int] | None = None


class _SourceEvent(AskStreamModel):
    """The annotation of a turn, as the reference harness copies it into each result."""

    task: Subtask
    question: str
    historical_preference: str | None = None
    waiting: TimeWindow | None = None
    asking: TimeWindow
    answering: TimeWindow | None = None
    action_options: NullableTuple[ChoiceOption] = ()
    answer_options: NullableTuple[ChoiceOption] = ()
    ask_ids: NullableTuple[str] = make_nested_field("gold", "action_option_ids", default=())
    answer_id: str | None = make_nested_field("gold", "answer_option_id", default=None)
    ask_text: str | None = make_nested_field("gold", "ask_text", default=None)
    answer_text: str | None = make_nested_field("gold", "answer_text", default=None)
    ask_mode: Literal["choice", "open"] = make_nested_field("response_modes", "ask")
    replies: NullableTuple[TextEvidence] = make_nested_field("intervention", "bundle", "text", default=())


class _TerminalEvent(AskStreamModel):
    video_id: str
    event_id: str
    terminal_reason: str
    source_event: _SourceEvent
    ask_window: TimeWindow = make_nested_field("scoring_windows", "asking")
    answer_window: TimeWindow = make_nested_field("scoring_windows", "answering")
    ask_time_s: float | None = None
    ask_option_id: str | None = None
    ask_text: str | None = None
    ask_judged_correct: bool | None = None
    reveal_at_s: float | None = None
    answer_time_s: float | None = None
    answer_option_id: str | None = None
    answer_text: str | None = None
    answer_judged_correct: bool | None = None
    answer_match_normalized: bool | None = None


class _TickRecord(AskStreamModel):
    timestamp_s: float
    active_event_id: str | None = None
    raw_model_output: str | None = None
    normalized_model_output: str | None = None
    state: str | None = make_nested_field("transition", "state_before", default=None)


@dataclass(frozen=True)
class ReferenceResults:
    """One run of the reference harness, in one mode."""

    dataset: AskStreamDataset
    rules: ProtocolRules
    turn_states: list[TurnState]


def read_results(paths: Sequence[Path], annotations: Sequence[Path] = ()) -> ReferenceResults:
    """Read result folders. A verdict that their judge failed to give leaves its turn unjudged."""
    directories = list(dict.fromkeys(directory for path in paths for directory in _find_result_directories(path)))
    runs = {directory: _read_result_directory(directory) for directory in directories}
    if len(distinct_rules := {rules for rules, _, _ in runs.values()}) > 1:
        raise TaskError("These results differ in mode or tolerances. Name the folder of one run and one mode.")
    rules = distinct_rules.pop()
    dataset = AskStreamDataset(None, [video for _, videos, _ in runs.values() for video in videos])
    reject_duplicate_ids(dataset.videos)
    if annotations:
        dataset = _attach_annotations(dataset, read_annotations(annotations, rules.mode))
    turns = {turn.turn_id: (video, turn) for video in dataset.videos for turn in video.turns}
    turn_states: list[TurnState] = []
    for directory, (_, _, events) in runs.items():
        states_by_id = {event.event_id: _build_turn_state(event, *turns[event.event_id], rules) for event in events}
        _add_outputs(states_by_id, directory / "ticks.jsonl")
        turn_states += states_by_id.values()
    return ReferenceResults(dataset, rules, turn_states)


def _find_result_directories(path: Path) -> list[Path]:
    """`parts/<video>/` repeats what the folder above it holds."""
    path = (path.parent if path.is_file() else path).resolve()
    candidates = sorted(file.parent for file in path.rglob("events.jsonl"))
    if not (
        directories := [directory for directory in candidates if "parts" not in directory.relative_to(path).parts[:-1]]
    ):
        raise TaskError(f"{path} holds no events.jsonl outside parts/, so it is not a finished result folder.")
    return directories


def _read_result_directory(directory: Path) -> tuple[ProtocolRules, list[AnnotatedVideo], list[_TerminalEvent]]:
    document = read_json(directory / "run.json")
    manifest = document.validate_as(_ReferenceManifest)
    if manifest.status != "complete":
        raise TaskError(f"{document.path}: the run's status is {manifest.status!r}, not 'complete'.")
    events_by_video: dict[str, list[tuple[_TerminalEvent, AnnotatedTurn]]] = defaultdict(list)
    for line in read_json_lines(directory / "events.jsonl"):
        if not isinstance(line.data, dict) or line.data.get("record_type") == "event_terminal":
            event = line.validate_as(_TerminalEvent)
            events_by_video[event.video_id].append((event, _build_turn(event, line)))
    events = [event for video_events in events_by_video.values() for event, _ in video_events]
    counts = Counter(event.video_id for event in events)
    if not events or counts != Counter(manifest.expected_event_counts or counts):
        raise TaskError(
            f"{directory}: events.jsonl has {len(events)} turns, which are not those that run.json expects."
        )
    config = {name: value for name, value in (manifest.config or {}).items() if name in ProtocolRules.model_fields}
    mode = "open-ended" if events[0].source_event.ask_mode == "open" else "multi-choice"
    rules = document.validate_as(ProtocolRules, {**config, "mode": mode})
    return (
        rules,
        [_build_video(video_events, document).apply_mode(rules.mode) for video_events in events_by_video.values()],
        events,
    )


def _build_video(
    video_events: Sequence[tuple[_TerminalEvent, AnnotatedTurn]], document: ConfigDocument
) -> AnnotatedVideo:
    """Windows were cut at the video's end, so the latest of them stands in for its duration."""
    started = [event for event, _ in video_events if event.terminal_reason != "evaluation_cutoff_before_activation"]
    first = video_events[0][0]
    video = {
        "video_id": first.video_id,
        "subtask": first.source_event.task,
        "uri": "unknown",
        "duration_s": max(
            (window.end_s for event in started for window in (event.ask_window, event.answer_window)), default=0
        ),
        "turns": sorted((turn for _, turn in video_events), key=lambda turn: turn.start_s),
    }
    return document.validate_as(AnnotatedVideo, video)


def _build_turn(event: _TerminalEvent, line: ConfigDocument) -> AnnotatedTurn:
    source = event.source_event
    turn = {
        **{name: getattr(source, name) for name in ("question", "waiting", "asking", "answering")},
        "turn_id": event.event_id,
        "preference": source.historical_preference,
        "ask": {
            "options": source.action_options,
            "correct_option_ids": source.ask_ids,
            "reference_text": source.ask_text,
        },
        "answer": {
            "options": source.answer_options,
            "correct_option_id": source.answer_id,
            "reference_text": source.answer_text,
        },
        "evidence": {"text": source.replies},
    }
    return line.validate_as(AnnotatedTurn, turn, key_path=["source_event"])


def _attach_annotations(recorded: AskStreamDataset, released: AskStreamDataset) -> AskStreamDataset:
    """The released videos that the results are about."""
    videos = {video.video_id: video for video in released.videos}

    def get_turn_signatures(video: AnnotatedVideo) -> list[tuple[str, str, float, float]]:
        return [(turn.turn_id, turn.question, turn.asking.start_s, turn.asking.end_s) for turn in video.turns]

    for video in recorded.videos:
        if video.video_id not in videos or get_turn_signatures(videos[video.video_id]) != get_turn_signatures(video):
            raise TaskError(f"The annotations do not have {video.video_id} with the turns that the results have.")
    return AskStreamDataset(released.root, [videos[video.video_id] for video in recorded.videos])


def _build_turn_state(
    event: _TerminalEvent, video: AnnotatedVideo, turn: AnnotatedTurn, rules: ProtocolRules
) -> TurnState:
    windows = [ScoringWindow(window.start_s, window.end_s) for window in (event.ask_window, event.answer_window)]
    state = TurnState(video, turn, rules, windows[0], windows[1], event.terminal_reason)
    state.reveal_at, state.answered_at = event.reveal_at_s, event.answer_time_s

    def build_attempt(
        kind: ActionKind, t: float, option_id: str | None, text: str | None, correct: bool | None
    ) -> TurnAttempt:
        if not state.is_open(kind):
            text, correct = (
                turn.get_option_letter(kind, option_id),
                option_id in {option.option_id for option in turn.get_expected(kind).gold},
            )
        return TurnAttempt(make_attempt_id(turn, kind), kind, t, text or "?", correct, True, state.needs_judge(kind))

    if event.ask_time_s is not None:
        state.asks = [
            build_attempt("ask", event.ask_time_s, event.ask_option_id, event.ask_text, event.ask_judged_correct)
        ]
    if event.answer_time_s is not None and event.terminal_reason in ("correct_answer", "wrong_answer"):
        judge_failed = (
            state.needs_judge("answer") and event.answer_judged_correct is None and not event.answer_match_normalized
        )
        verdict = None if judge_failed else bool(event.answer_match_normalized)
        state.answer = build_attempt("answer", event.answer_time_s, event.answer_option_id, event.answer_text, verdict)
    if any(attempt.correct is None for attempt in state.attempts):
        state.reason = UNJUDGED
    return state


def _add_outputs(turn_states: dict[str, TurnState], ticks_path: Path) -> None:
    """Only the ticks say when an early or a second ask came."""
    outputs: dict[str, dict[float, str]] = defaultdict(dict)
    for line in read_json_lines(ticks_path) if ticks_path.exists() else ():
        tick = line.validate_as(_TickRecord)
        text = tick.normalized_model_output or tick.raw_model_output
        if text is None or not (state := turn_states.get(tick.active_event_id or "")):
            continue
        is_wait = text.strip() == WAIT
        state.waiting_output_count += tick.state == "WAITING"
        state.waiting_wait_count += tick.state == "WAITING" and is_wait
        if not is_wait:
            outputs[state.turn.turn_id][tick.timestamp_s] = text
    for turn_id, state in turn_states.items():
        attempt_texts = {attempt.t: attempt.text for attempt in state.attempts if attempt.content != "?"}
        state.outputs = sorted({**outputs[turn_id], **attempt_texts}.items())
