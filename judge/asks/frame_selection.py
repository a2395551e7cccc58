"""Selects the images for the judge of each subtask. No frame is later than the ask or answer that is judged."""

from collections.abc import Iterator, Sequence

from refuto.errors import TaskError
from refuto.judge.asks.frame_reader import FrameReader
from refuto.rubrics.benchmarks.askstream import stream_selection
from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedTurn
from refuto.rubrics.benchmarks.askstream.turn_state_machine import TurnAttempt, TurnState
from refuto.utilities.sampling import sample_evenly

TitledImage = tuple[str, bytes]
"""An evidence title and JPEG bytes."""

_MAX_TURN_FRAMES = {"PACM": 60, "UPM": 32, "UPC": 32}
"""Frame limits of the subtasks whose answers depend on the whole turn. Providers accept about 100 images."""


def select_images(turn_state: TurnState, attempt: TurnAttempt, frame_reader: FrameReader) -> list[TitledImage]:
    """Return the images needed to judge `attempt`, in prompt order."""
    iter_images = _iter_ask_images if attempt.kind == "ask" else _iter_answer_images
    return list(iter_images(turn_state, attempt.t, frame_reader))


def validate_option_images(turn: AnnotatedTurn) -> None:
    """Raise `TaskError` unless `turn` has an image of each answer option, as the judges of UPM and UPC require."""
    if not turn.option_images or len(turn.option_images) != len(turn.answer.options):
        raise TaskError(
            f"{turn.turn_id} cannot be judged without annotations that give an image of each answer option."
        )


def _iter_ask_images(turn_state: TurnState, seconds: float, frame_reader: FrameReader) -> Iterator[TitledImage]:
    plain_stream = stream_selection.get_initial_stream(turn_state.video, turn_state.turn)
    match turn_state.video.subtask:
        case "KVEM":
            yield (
                f"The scene at {seconds:g} s, with the blur taken off the reference's object",
                frame_reader.read_frame(stream_selection.get_revealed_stream(turn_state), seconds),
            )
        case "VIM":
            yield f"The assistant's own view at {seconds:g} s", frame_reader.read_frame(plain_stream, seconds)
            view_ids = dict.fromkeys(
                option.target_view_id for option in turn_state.turn.ask.gold if option.target_view_id
            )
            for number, view_id in enumerate(view_ids, 1):
                yield (
                    f"Correct view {number} at {seconds:g} s",
                    frame_reader.read_frame(stream_selection.get_view_path(turn_state.video, view_id), seconds),
                )
        case "AUQ" | "WUQ":
            yield f"The stream at {seconds:g} s", frame_reader.read_frame(plain_stream, seconds)
        case "UPM" | "UPC":
            yield from _iter_option_images(turn_state, frame_reader, only_gold=False)


def _iter_answer_images(turn_state: TurnState, seconds: float, frame_reader: FrameReader) -> Iterator[TitledImage]:
    for number, path in enumerate(stream_selection.list_delivered_images(turn_state), 1):
        yield f"Definition image {number}", frame_reader.read_image(path)
    for frame_seconds, frame in frame_reader.read_demonstration_frames(turn_state, seconds):
        yield f"The demonstration at {frame_seconds:g} s", frame
    if turn_state.video.subtask in ("UPM", "UPC"):
        yield from _iter_option_images(turn_state, frame_reader, only_gold=True)
    for tick in _select_ticks(turn_state, seconds):
        frame_seconds = tick * turn_state.rules.tick_seconds
        yield (
            f"The stream at {frame_seconds:g} s",
            frame_reader.read_frame(stream_selection.get_stream_at(turn_state, frame_seconds), frame_seconds),
        )


def _select_ticks(turn_state: TurnState, seconds: float) -> Sequence[int]:
    current_tick = turn_state.rules.get_tick_index(seconds)
    if max_frames := _MAX_TURN_FRAMES.get(str(turn_state.video.subtask)):
        start_tick = turn_state.rules.get_tick_index(turn_state.turn.start_s)
        return sample_evenly(range(start_tick, current_tick + 1), max_frames)
    return range(current_tick + 1)[-stream_selection.RECENT_FRAME_COUNT :]


def _iter_option_images(turn_state: TurnState, frame_reader: FrameReader, only_gold: bool) -> Iterator[TitledImage]:
    turn = turn_state.turn
    validate_option_images(turn)
    for number, (option, uri) in enumerate(zip(turn.answer.options, turn.option_images, strict=True), 1):
        is_gold = option in turn.answer.gold
        if is_gold or not only_gold:
            yield (
                f"Item {number}{', the right one for this user' if is_gold else ''}",
                frame_reader.read_image(turn_state.video.resolve_uri(uri)),
            )
