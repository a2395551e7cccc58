"""Finds annotations that load, but whose turns a correct model cannot complete or can complete without asking."""

from collections import Counter
from collections.abc import Iterator

from refuto.rubrics.benchmarks.askstream.annotations import ActionKind, AnnotatedTurn, AnnotatedVideo
from refuto.rubrics.benchmarks.askstream.turn_state_machine import ProtocolRules, TickOutput, TurnScheduler, TurnState

_DURATION_TOLERANCE_S = 0.1


def list_annotation_errors(video: AnnotatedVideo, rules: ProtocolRules) -> list[str]:
    scheduler = TurnScheduler(video, rules)
    for tick, state in scheduler.iter_ticks():
        state.apply_output(tick * rules.tick_seconds, _build_correct_output(state, tick * rules.tick_seconds))
    return [f"{state.turn.turn_id}: {error}" for state in scheduler.turn_states for error in _iter_turn_errors(state)]


def _build_correct_output(state: TurnState, time_s: float) -> TickOutput | None:
    if (phase := state.get_phase(time_s)) not in ("ASKING", "ANSWERING"):
        return None
    kind: ActionKind = "ask" if phase == "ASKING" else "answer"
    expected = state.turn.get_expected(kind)
    if state.needs_judge(kind):
        content: str | None = "Any text that the judge accepts"
    elif state.is_open(kind):
        content = expected.reference
    else:
        content = state.turn.get_option_letter(kind, expected.gold[0].option_id)
    return TickOutput(f"<{kind.upper()}:{content}>")


def _iter_turn_errors(state: TurnState) -> Iterator[str]:
    video, turn = state.video, state.turn
    if turn.last_window.end_s > video.duration_s + _DURATION_TOLERANCE_S:
        yield f"a window ends at {turn.last_window.end_s:g} s, after the duration_s of {video.duration_s:g}."
    elif state.reason == "invalid_action":
        yield "no model can output the reference_text, because it contains <, > or a line break."
    elif state.reason != "correct_answer":
        yield f"the windows leave no tick for the ask and a later one for the answer ({state.reason})."
    for kind, expected in (("ask", turn.ask), ("answer", turn.answer)):
        text_counts = Counter(option.text.strip().casefold() for option in expected.options)
        if duplicates := [text for text, count in text_counts.items() if count > 1]:
            yield f"several {kind} options have the text {duplicates[0]!r}."
        if expected.options and len(expected.gold) == len(expected.options):
            yield f"every {kind} option is correct."
    if missing_evidence := _find_missing_evidence(video, turn):
        yield f"a correct ask must deliver {missing_evidence}."


def _find_missing_evidence(video: AnnotatedVideo, turn: AnnotatedTurn) -> str | None:
    texts, visuals = [text.content for text in turn.delivery.text if text.content.strip()], turn.delivery.visual
    videos = [visual for visual in visuals if visual.kind == "video" and visual.uris]
    match video.subtask:
        case "KVEM" if not any(visual.timebase != "relative" and visual.uris[0] != video.uri for visual in videos):
            return "a clear video that differs from media.uri"
        case "VIM" if not visuals or not all(option.target_view_id for option in turn.ask.gold):
            return "a camera view, so each correct ask option needs one"
        case "PACM" if not any(visual.timebase == "relative" for visual in videos):
            return "a demonstration video"
        case "ICM" if not texts and not visuals:
            return "a definition, as a reply or an image"
        case "AUQ" if not any(turn.answer.reference.strip() in text for text in texts):
            return "a reply that contains the reminder"
        case "WUQ" | "UPM" | "UPC" if not texts:
            return "a reply"
    return None
