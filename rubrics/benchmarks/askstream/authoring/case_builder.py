"""Converts a draft to a case of the released format."""

import json
import random
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from statistics import median
from typing import Any

from refuto.evidence.video_reader import VideoTimeline
from refuto.rubrics.benchmarks.askstream.authoring.video_draft import (
    TYPE_ONE_SUBTASKS,
    OptionDraft,
    TurnDraft,
    VideoDraft,
)
from refuto.schema.base_models import compute_sha256

JsonObject = dict[str, Any]


def list_draft_errors(draft: VideoDraft) -> list[str]:
    """Return what prevents converting `draft`. Turns are numbered as on the page."""
    errors = [] if draft.turns else ["The video has no turns."]
    for number, turn in enumerate(draft.turns, 1):
        errors += [f"Turn {number}: {error}" for error in _iter_turn_errors(draft, turn)]
    if not errors:
        for (number, earlier), (later_number, later) in pairwise(_sort_turns(draft)):
            if _list_marks(draft, later)[0] < _list_marks(draft, earlier)[-1]:
                errors.append(f"Turn {later_number} starts before turn {number} ends.")
    return errors


def get_blurred_video_name(draft: VideoDraft, clear_region_id: int | None) -> str:
    """Return the file name of a KVEM video. It depends on the regions, so an existing file is never outdated."""
    regions_hash = compute_sha256(draft.model_dump_json(include={"regions"}))[:12]
    return f"blurred-{regions_hash}-{'occluded' if clear_region_id is None else f'clear-{clear_region_id}'}.mp4"


def get_stream_name(draft: VideoDraft) -> str:
    return get_blurred_video_name(draft, None) if draft.subtask == "KVEM" else draft.source


@dataclass(frozen=True)
class CaseBuilder:
    """Builds the case of a `draft` that has no errors. `timeline` and `frame_size` describe its stream."""

    draft: VideoDraft
    timeline: VideoTimeline
    frame_size: tuple[int, int]

    def build_case(self) -> JsonObject:
        frame_times, duration_s = self.timeline
        interval_s = median(later - earlier for earlier, later in pairwise([*frame_times, duration_s])) or 1
        fps = Fraction(round(1 / interval_s, 3)).limit_denominator(1001)
        views = dict.fromkeys(option.media for turn in self.draft.turns for option in turn.asks if option.media)
        return {
            "video_id": self.draft.video_id,
            "media": {
                "uri": self._get_uri(get_stream_name(self.draft)),
                "duration_s": duration_s,
                "width": self.frame_size[0],
                "height": self.frame_size[1],
                "fps": {"num": fps.numerator, "den": fps.denominator, "value": float(fps)},
                "views": [{"view_id": name, "label": name, "uri": self._get_uri(name)} for name in views],
            },
            "turns": [self._build_turn(number, turn) for number, (_, turn) in enumerate(_sort_turns(self.draft), 1)],
        }

    def _build_turn(self, number: int, turn: TurnDraft) -> JsonObject:
        query_s, ask_start_s, ask_end_s, *answer_marks = marks = _list_marks(self.draft, turn)
        # The page lists the correct option first. Shuffle, so that its letter is not predictable.
        generator = random.Random(json.dumps([self.draft.video_id, number, turn.question]))
        asks, answers = (generator.sample(options, len(options)) for options in (turn.asks, turn.answers))
        return {
            "turn_id": f"{self.draft.video_id}_turn_{number:06d}",
            "query": {"text": turn.question},
            "query_time_s": query_s,
            "time_range": {"start_s": query_s, "end_s": marks[-1]},
            "windows": {
                "waiting": self._build_window(query_s, ask_start_s) if query_s < ask_start_s else None,
                "asking": self._build_window(ask_start_s, ask_end_s),
                "answering": self._build_window(*answer_marks) if answer_marks else None,
            },
            "ask": _build_response("ask", asks, None),
            "answer": _build_response("answer", answers, turn.reminder or None),
            "evidence": {
                "text": [{"content": text, "role": "user_reply", "persistent": True} for text in _list_replies(turn)],
                "visual": self._build_visual_evidence(turn),
                "delivery_delay_ticks": 1,
            },
            "metadata": {
                "evaluation": {"historical_preference": turn.preference or None},
                "source_metadata": {"option_images": [self._get_uri(item.media) for item in answers if item.media]},
            },
        }

    def _build_window(self, start_s: float, end_s: float) -> JsonObject:
        start_frame, end_frame = (bisect_left(self.timeline.frame_times, time_s - 1e-4) for time_s in (start_s, end_s))
        return {"start_s": start_s, "end_s": end_s, "start_frame": start_frame, "end_frame": end_frame}

    def _build_visual_evidence(self, turn: TurnDraft) -> list[JsonObject]:
        def build_visual(kind: str, names: Sequence[str], timebase: str, presentation: str) -> list[JsonObject]:
            uris = list(map(self._get_uri, names))
            return [{"kind": kind, "uris": uris, "timebase": timebase, "presentation": presentation}]

        if self.draft.subtask == "KVEM":
            clear_name = get_blurred_video_name(self.draft, turn.clear_region_id)
            return build_visual("video", [clear_name], "absolute", "replace_stream")
        if self.draft.subtask == "VIM":
            return build_visual("synchronized_view", [], "absolute", "switch_stream")
        if turn.demonstration:
            return build_visual("video", [turn.demonstration], "relative", "append")
        return build_visual("image", turn.images, "none", "append") if turn.images else []

    def _get_uri(self, file_name: str) -> str:
        return f"{self.draft.video_id}/{file_name}"


def _build_response(id_prefix: str, options: Sequence[OptionDraft], reference_text: str | None) -> JsonObject:
    options_by_id = {f"{id_prefix}{number}": option for number, option in enumerate(options, 1)}
    correct_ids = [option_id for option_id, option in options_by_id.items() if option.is_correct]
    return {
        "mode": "choice" if options else "open",
        "options": [
            {"option_id": option_id, "text": option.text}
            | ({"target_view_id": option.media} if option.media and id_prefix == "ask" else {})
            | ({"drafted_by": option.drafted_by} if option.drafted_by else {})
            for option_id, option in options_by_id.items()
        ],
        "correct_option_id": next(iter(correct_ids), None),
        "correct_option_ids": correct_ids,
        "reference_text": reference_text,
    }


def _list_replies(turn: TurnDraft) -> list[str]:
    return list(filter(None, [turn.reply, turn.reminder and f"The exact reminder message is: {turn.reminder}"]))


def _get_marks(draft: VideoDraft, turn: TurnDraft) -> dict[str, float | None]:
    """Return the times that the subtask needs, in order. The query defaults to the start of the ask window."""
    query_s = turn.ask_start_s if turn.query_s is None else turn.query_s
    marks = {"query": query_s, "ask start": turn.ask_start_s, "ask end": turn.ask_end_s}
    answer_marks = {"answer start": turn.answer_start_s, "answer end": turn.answer_end_s}
    return marks if draft.subtask in TYPE_ONE_SUBTASKS else marks | answer_marks


def _list_marks(draft: VideoDraft, turn: TurnDraft) -> list[float]:
    return [time_s for time_s in _get_marks(draft, turn).values() if time_s is not None]


def _sort_turns(draft: VideoDraft) -> list[tuple[int, TurnDraft]]:
    """Return the turns in chronological order, each with its number on the page."""
    return sorted(enumerate(draft.turns, 1), key=lambda entry: _list_marks(draft, entry[1]))


def _iter_turn_errors(draft: VideoDraft, turn: TurnDraft) -> Iterator[str]:
    if not turn.question:
        yield "write the question."
    marks = _get_marks(draft, turn)
    if missing_marks := [name for name, time_s in marks.items() if time_s is None and name != "query"]:
        yield f"mark the {', '.join(missing_marks)}."
    else:
        for (name, time_s), (next_name, next_s) in pairwise(zip(marks, _list_marks(draft, turn), strict=True)):
            if next_s < time_s or (next_s == time_s and next_name.endswith("end")):
                yield f"the {next_name} ({next_s:g} s) must come after the {name} ({time_s:g} s)."
    yield from _iter_option_errors("ask", turn.asks, allows_several_correct=draft.subtask == "VIM")
    if draft.subtask != "AUQ":
        yield from _iter_option_errors("answer", turn.answers, allows_several_correct=False)
    elif not turn.reminder:
        yield "write the reminder."
    if draft.subtask == "KVEM" and turn.clear_region_id not in [region.region_id for region in draft.regions]:
        yield "choose the blurred region that a correct ask reveals."


def _iter_option_errors(kind: str, options: Sequence[OptionDraft], allows_several_correct: bool) -> Iterator[str]:
    if len(options) < 2 or not all(option.text for option in options):
        yield f"write at least two {kind} options, and remove empty ones."
    correct_count = sum(option.is_correct for option in options)
    if not correct_count or (correct_count > 1 and not allows_several_correct):
        yield f"mark {'at least' if allows_several_correct else 'exactly'} one {kind} option as correct."
    if any(option.drafted_by and not option.is_confirmed for option in options):
        yield f"confirm or remove each model-drafted {kind} option."
