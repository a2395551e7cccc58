"""Models and reader for AskStream's released annotations: videos, turns and the evidence delivered after an ask."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from string import ascii_uppercase
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import AliasPath, BeforeValidator, ConfigDict, Field, model_validator

from refuto.errors import TaskError
from refuto.rubrics.loaders.config_loader import read_json
from refuto.schema.base_models import InputModel
from refuto.schema.task import Name, RelativePath, StrippedText

Subtask = Literal["KVEM", "VIM", "ICM", "PACM", "AUQ", "WUQ", "UPM", "UPC"]
ActionKind = Literal["ask", "answer"]
AskMode = Literal["multi-choice", "open-ended"]

SUBTASKS: tuple[Subtask, ...] = get_args(Subtask)
MAX_DURATION_S = 86_400
_OVERLAP_TOLERANCE_S = 0.05
"""Overlaps between turns of up to about one frame are ignored."""

T = TypeVar("T")
NullableTuple = Annotated[tuple[T, ...], BeforeValidator(lambda items: () if items is None else items)]
Seconds = Annotated[float, Field(ge=0, le=MAX_DURATION_S)]


class AskStreamModel(InputModel):
    """Base class for the released formats. Unknown keys are ignored, because the files include provenance data."""

    model_config = ConfigDict(extra="ignore", validate_by_name=True)


def make_nested_field(*path: str, default: Any = ...) -> Any:
    """Return a Pydantic field that is read from the nested key `path`."""
    return Field(default, validation_alias=AliasPath(*path))


class TimeWindow(AskStreamModel):
    """A half-open interval of video time, in seconds."""

    start_s: Seconds
    end_s: Seconds

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.end_s < self.start_s:
            raise ValueError("ends before it starts.")
        return self


class ChoiceOption(AskStreamModel):
    """One choice of a multi-choice ask or answer."""

    option_id: str
    text: str
    target_view_id: str | None = None
    """The id of the camera view that this ask switches to."""


class ExpectedResponse(AskStreamModel):
    """The options and the correct response for an ask or an answer."""

    options: NullableTuple[ChoiceOption] = ()
    correct_option_id: str | None = None
    correct_option_ids: NullableTuple[str] = ()
    """Overrides `correct_option_id` unless empty."""
    reference_text: str | None = None

    @property
    def gold(self) -> list[ChoiceOption]:
        """The correct options."""
        ids = self.correct_option_ids or (self.correct_option_id,)
        return [option for option in self.options if option.option_id in ids]

    @property
    def reference(self) -> str:
        """The reference text with which a free-text response is compared."""
        return self.reference_text or "\n".join(option.text for option in self.gold)

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        ids = [option.option_id for option in self.options]
        if len(set(ids)) < len(ids):
            raise ValueError("two options have the same option_id.")
        if ids and not set(self.correct_option_ids or (self.correct_option_id,)) <= set(ids):
            raise ValueError(f"the correct option must be among {', '.join(ids)}.")
        if not self.reference.strip():
            raise ValueError("needs options or a reference_text.")
        return self


class TextEvidence(AskStreamModel):
    """Text that is delivered after a correct ask."""

    content: str


class VisualEvidence(AskStreamModel):
    """Images or video that are delivered after a correct ask."""

    kind: Literal["image", "video", "synchronized_view"]
    uris: NullableTuple[RelativePath] = ()
    timebase: Literal["none", "absolute", "relative"] = "none"
    """A `relative` video is a demonstration with its own timeline. Any other video replaces the stream."""
    start_s: Seconds | None = None
    """The offset in the file at which a demonstration starts."""


class DeliveredEvidence(AskStreamModel):
    """The evidence that arrives one tick after a correct ask."""

    text: NullableTuple[TextEvidence] = ()
    visual: NullableTuple[VisualEvidence] = ()


class AnnotatedTurn(AskStreamModel):
    """A question that the model can answer only after asking for missing information."""

    turn_id: Annotated[Name, Field(max_length=180)]
    question: StrippedText = make_nested_field("query", "text")
    waiting: TimeWindow | None = make_nested_field("windows", "waiting")
    asking: TimeWindow = make_nested_field("windows", "asking")
    answering: TimeWindow | None = make_nested_field("windows", "answering")
    """None for a Type I turn, which is answered inside `asking`."""
    ask: ExpectedResponse
    answer: ExpectedResponse
    evidence: DeliveredEvidence | None = None
    preference: str | None = make_nested_field("metadata", "evaluation", "historical_preference", default=None)
    """The user's recorded preference."""
    initial_view: str | None = make_nested_field("metadata", "evaluation", "initial_view_id", default=None)
    option_images: NullableTuple[RelativePath] = make_nested_field(
        "metadata", "source_metadata", "option_images", default=()
    )
    """The image of each answer option, in option order."""
    open_waiting: TimeWindow | None = make_nested_field(
        "metadata", "mode_overrides", "open_ended", "waiting", default=None
    )
    open_evidence: DeliveredEvidence | None = make_nested_field(
        "metadata", "mode_overrides", "open_ended", "evidence", default=None
    )

    @property
    def start_s(self) -> float:
        return (self.waiting or self.asking).start_s

    @property
    def last_window(self) -> TimeWindow:
        """The window in which the answer is due."""
        return self.answering or self.asking

    @property
    def delivery(self) -> DeliveredEvidence:
        return self.evidence or DeliveredEvidence()

    def get_expected(self, kind: ActionKind) -> ExpectedResponse:
        return self.ask if kind == "ask" else self.answer

    def get_options_by_letter(self, kind: ActionKind) -> dict[str, ChoiceOption]:
        """Return the options of `kind` by letter. The answer's letters follow the ask's last letter."""
        if kind == "ask":
            return dict(zip(ascii_uppercase, self.ask.options, strict=False))
        return dict(zip(ascii_uppercase[len(self.ask.options) :], self.answer.options, strict=False))

    def get_option_letter(self, kind: ActionKind, option_id: str | None) -> str | None:
        return next(
            (letter for letter, option in self.get_options_by_letter(kind).items() if option.option_id == option_id),
            None,
        )

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if len(self.ask.options) + len(self.answer.options) > len(ascii_uppercase):
            raise ValueError("a turn has at most 26 options in all.")
        if not self.start_s <= self.asking.start_s <= self.last_window.start_s:
            raise ValueError("the windows must come in the order waiting, asking, answering.")
        return self


class CameraView(AskStreamModel):
    """One of several synchronised cameras."""

    view_id: str
    uri: RelativePath


class AnnotatedVideo(AskStreamModel):
    """A video and its turns, in chronological order."""

    video_id: Name
    subtask: Subtask | None = None
    """Set from the file's `subset`."""
    folder: RelativePath | None = None
    """The directory that the video's URIs are relative to, as a path from the dataset root."""
    uri: RelativePath = make_nested_field("media", "uri")
    duration_s: Seconds = make_nested_field("media", "duration_s")
    views: NullableTuple[CameraView] = make_nested_field("media", "views", default=())
    turns: tuple[AnnotatedTurn, ...]

    def resolve_uri(self, uri: str) -> str:
        """Return the path of `uri` relative to the dataset root."""
        return f"{self.folder}/{uri}" if self.folder else uri

    def iter_media_paths(self) -> Iterator[str]:
        """Yield the path of every media file that the video and its turns reference."""
        yield from map(self.resolve_uri, (self.uri, *(view.uri for view in self.views)))
        for turn in self.turns:
            yield from map(self.resolve_uri, turn.option_images)
            yield from (self.resolve_uri(uri) for visual in turn.delivery.visual for uri in visual.uris)

    def apply_mode(self, mode: AskMode) -> Self:
        """Return the video with the overrides of `mode` applied.

        Raises:
            TaskError: `mode` is multi-choice and a turn has no ask options.
        """
        if mode == "multi-choice":
            if turn_without_options := next((turn for turn in self.turns if not turn.ask.options), None):
                raise TaskError(
                    f"{turn_without_options.turn_id} has no ask options, so it can only be scored open-ended."
                )
            return self
        return self.model_copy(update={"turns": tuple(map(self._apply_open_ended_overrides, self.turns))})

    def _apply_open_ended_overrides(self, turn: AnnotatedTurn) -> AnnotatedTurn:
        if self.subtask == "ICM":
            waiting = turn.waiting and TimeWindow(start_s=turn.start_s, end_s=turn.start_s)
            return turn.model_copy(update={"waiting": waiting})
        overrides = {"waiting": turn.open_waiting or turn.waiting, "evidence": turn.open_evidence or turn.evidence}
        return turn.model_copy(update=overrides)

    @model_validator(mode="after")
    def _validate_turn_order(self) -> Self:
        if not self.turns:
            raise ValueError("has no turns.")
        for earlier, later in pairwise(self.turns):
            if later.start_s + _OVERLAP_TOLERANCE_S < earlier.last_window.end_s:
                raise ValueError(f"{later.turn_id} starts before {earlier.turn_id} ends.")
        return self


class _AnnotationFile(AskStreamModel):
    schema_version: Literal["pvb.streaming_dataset.v2"]
    subset: Annotated[Subtask, BeforeValidator(lambda code: str(code).upper())]
    cases: tuple[AnnotatedVideo, ...]


@dataclass(frozen=True)
class AskStreamDataset:
    """Annotated videos and the root directory of their media files."""

    root: Path | None
    """None if the videos were reconstructed from results, without media files."""
    videos: Sequence[AnnotatedVideo]

    def select_videos(self, patterns: Sequence[str]) -> "AskStreamDataset":
        """Return the videos whose id equals or matches one of the glob `patterns`, or all if there are no patterns.

        Raises:
            TaskError: A pattern matches no video.
        """
        video_ids, selected_ids = [video.video_id for video in self.videos], set()
        for pattern in patterns:
            matches = [pattern] if pattern in video_ids else [name for name in video_ids if fnmatchcase(name, pattern)]
            if not matches:
                raise TaskError(f"No video id matches {pattern!r}. The first id is {video_ids[0]!r}.")
            selected_ids.update(matches)
        videos = [video for video in self.videos if not patterns or video.video_id in selected_ids]
        return AskStreamDataset(self.root, videos)


def read_annotations(paths: Sequence[Path], mode: AskMode | None, root: Path | None = None) -> AskStreamDataset:
    """Read annotations without opening any video.

    Args:
        paths: Annotation files, or directories that contain `<CODE>.json` or `<CODE>/<CODE>.json`.
        mode: The mode whose overrides are applied, or None for the annotations as they are written.
        root: The dataset root. Defaults to the common parent directory of the annotation files.
    """
    absolute_paths = (file.absolute() for path in paths for file in _find_annotation_files(path))
    files = list(dict.fromkeys(Path(os.path.normpath(path)) for path in absolute_paths))
    root = Path(os.path.normpath(root.absolute()) if root else os.path.commonpath([file.parent for file in files]))
    videos = []
    for file in files:
        annotation_file = read_json(file).validate_as(_AnnotationFile)
        if not annotation_file.cases:
            raise TaskError(f"{file} has no cases.")
        directory = None if file.parent == root else file.parent.relative_to(root).as_posix()
        overrides = {"subtask": annotation_file.subset, "folder": directory}
        videos += [video.model_copy(update=overrides) for video in annotation_file.cases]
    reject_duplicate_ids(videos)
    return AskStreamDataset(root, [video.apply_mode(mode) if mode else video for video in videos])


def reject_duplicate_ids(videos: Sequence[AnnotatedVideo]) -> None:
    """Raise `TaskError` if a video id or turn id is repeated, because it would be scored twice."""
    video_ids = [video.video_id for video in videos]
    turn_ids = [turn.turn_id for video in videos for turn in video.turns]
    for ids in (video_ids, turn_ids):
        if duplicates := [identifier for identifier, count in Counter(ids).items() if count > 1]:
            raise TaskError(f"{duplicates[0]} appears more than once.")


def _find_annotation_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    candidates = [file for pattern in ("*.*", "*/*.*") for file in path.glob(pattern)]
    files = [file for code in SUBTASKS for file in sorted(candidates) if file.name.upper() == f"{code}.JSON"]
    if not files:
        raise TaskError(
            f"{path} contains no annotation files. They are named after their subtask, as in KVEM/KVEM.json."
        )
    return files
