"""Checks that the videos and images that a rollout can need are readable and long enough."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from refuto.errors import InputError
from refuto.judge.asks.frame_reader import FrameReader
from refuto.judge.asks.frame_selection import validate_option_images
from refuto.rubrics.benchmarks.askstream import stream_selection
from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedVideo
from refuto.rubrics.benchmarks.askstream.turn_state_machine import ProtocolRules, TurnScheduler, TurnState


@dataclass
class MediaReport:
    """The media files of one video that a rollout can need, as paths from the dataset root, and their errors."""

    paths: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def validate_media(video: AnnotatedVideo, rules: ProtocolRules, dataset_directory: Path | None) -> MediaReport:
    """Decode each image, and the first and the last required frame of each video file."""
    last_times: dict[str, float | None] = {}
    errors = []
    scheduler = TurnScheduler(video, rules)
    next_starts_s = [turn.start_s if turn.start_s < scheduler.horizon else 0.0 for turn in video.turns[1:]]
    for turn_state, next_start_s in zip(scheduler.turn_states, [*next_starts_s, 0.0], strict=True):
        if turn_state.turn.start_s >= scheduler.horizon:
            continue
        try:
            for path, time_s in _iter_required_media(turn_state, next_start_s):
                last_times[path] = None if time_s is None else max(time_s, last_times.get(path) or 0.0)
        except InputError as error:
            errors.append(str(error))
    with FrameReader(dataset_directory) as frame_reader:
        for path, time_s in last_times.items():
            try:
                _ = frame_reader.read_image(path) if time_s is None else frame_reader.read_frame(path, time_s)
            except InputError as error:
                errors.append(str(error))
    return MediaReport(sorted(last_times), [f"{video.video_id}: {error}" for error in dict.fromkeys(errors)])


def _iter_required_media(turn_state: TurnState, next_start_s: float) -> Iterator[tuple[str, float | None]]:
    """Yield each file with the time of its last required frame, or with None if it is an image."""
    video, turn, rules = turn_state.video, turn_state.turn, turn_state.rules

    def get_previous_tick_time(time_s: float) -> float:
        return max(0, rules.get_tick_index(time_s) - 1) * rules.tick_seconds

    end_s = max(turn_state.ask_window.end, turn_state.answer_window.end)
    yield stream_selection.get_initial_stream(video, turn), get_previous_tick_time(max(end_s, next_start_s))
    yield stream_selection.get_revealed_stream(turn_state), get_previous_tick_time(end_s)
    switches_view = any(visual.kind == "synchronized_view" for visual in turn.delivery.visual)
    for option in turn.ask.gold:
        if option.target_view_id and switches_view:
            yield stream_selection.get_view_path(video, option.target_view_id), get_previous_tick_time(end_s)
    if clip := stream_selection.find_demonstration(turn_state):
        yield clip.path, clip.start_s
    yield from ((path, None) for path in stream_selection.list_delivered_images(turn_state))
    if rules.mode == "open-ended" and video.subtask in ("UPM", "UPC"):
        validate_option_images(turn)
        yield from ((video.resolve_uri(uri), None) for uri in turn.option_images)
