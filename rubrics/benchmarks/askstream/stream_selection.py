"""Which file a turn is seen through, before and after its evidence arrives. Paths are inside the dataset's root."""

from typing import NamedTuple

from refuto.errors import TaskError
from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedTurn, AnnotatedVideo
from refuto.rubrics.benchmarks.askstream.turn_state_machine import TurnState, has_reached

RECENT_FRAME_COUNT = 10


class DemonstrationClip(NamedTuple):
    """A clip that plays on its own clock from the reveal."""

    path: str
    start_s: float


def get_initial_stream(video: AnnotatedVideo, turn: AnnotatedTurn) -> str:
    """What the model sees unless it asks."""
    return (
        get_view_path(video, turn.initial_view) if video.views and turn.initial_view else video.resolve_uri(video.uri)
    )


def get_revealed_stream(state: TurnState) -> str:
    """What it sees after a correct ask: the clear stream, the other camera, or the same as before."""
    for visual in state.turn.delivery.visual:
        if visual.kind == "synchronized_view" and state.chosen_option and state.chosen_option.target_view_id:
            return get_view_path(state.video, state.chosen_option.target_view_id)
        if visual.kind != "image" and visual.timebase != "relative" and visual.uris:
            return state.video.resolve_uri(visual.uris[0])
    return get_initial_stream(state.video, state.turn)


def is_revealed(state: TurnState, t: float) -> bool:
    return state.reveal_at is not None and has_reached(t, state.reveal_at)


def get_stream_at(state: TurnState, t: float) -> str:
    return get_revealed_stream(state) if is_revealed(state, t) else get_initial_stream(state.video, state.turn)


def list_delivered_images(state: TurnState) -> list[str]:
    visuals = state.turn.delivery.visual
    return [state.video.resolve_uri(uri) for visual in visuals if visual.kind == "image" for uri in visual.uris]


def find_demonstration(state: TurnState) -> DemonstrationClip | None:
    for visual in state.turn.delivery.visual:
        if visual.kind == "video" and visual.timebase == "relative" and visual.uris:
            return DemonstrationClip(state.video.resolve_uri(visual.uris[0]), visual.start_s or 0.0)
    return None


def get_view_path(video: AnnotatedVideo, view_id: str) -> str:
    for camera in video.views:
        if camera.view_id == view_id:
            return video.resolve_uri(camera.uri)
    raise TaskError(f"{video.video_id} has no view {view_id!r} among its media.views.")
