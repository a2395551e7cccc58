"""Reads a dataset's video frames and images as JPEG."""

from pathlib import Path
from typing import Self

from refuto.errors import TaskError
from refuto.evidence.video_reader import VideoError, VideoReader
from refuto.rubrics.benchmarks.askstream.image_reader import read_image_as_jpeg
from refuto.rubrics.benchmarks.askstream.stream_selection import find_demonstration
from refuto.rubrics.benchmarks.askstream.turn_state_machine import TurnState
from refuto.utilities.sampling import sample_evenly

_MAX_OPEN_VIDEOS = 4
_DURATION_TOLERANCE_SECONDS = 2.0
"""A declared duration may be rounded up past the last frame. A video that is shorter by more is the wrong file."""
_MAX_DEMONSTRATION_FRAMES = 32


class FrameReader:
    """Reads frames through an LRU cache of open videos. The methods block and are not thread-safe."""

    def __init__(self, dataset_directory: Path | None) -> None:
        self._dataset_directory = dataset_directory
        self._readers: dict[str, VideoReader] = {}
        self._demonstration_cache: tuple[str, dict[float, bytes]] = ("", {})

    def read_frame(self, path: str, seconds: float) -> bytes:
        """Return the frame of the video `path` that is displayed at `seconds`.

        Raises:
            VideoError: The video ends more than `_DURATION_TOLERANCE_SECONDS` before `seconds`.
        """
        reader = self._get_reader(path)
        frame = reader.read_frame(seconds)
        if reader.has_ended_by(seconds - _DURATION_TOLERANCE_SECONDS):
            raise VideoError(f"{path} ends before {seconds:g} s, which its annotations need.")
        return frame

    def read_image(self, path: str) -> bytes:
        return read_image_as_jpeg(self.resolve_path(path), path)

    def read_demonstration_frames(self, turn_state: TurnState, seconds: float) -> list[tuple[float, bytes]]:
        """Return the offset and frame of each tick of the turn's demonstration that has elapsed by `seconds`.

        More than `_MAX_DEMONSTRATION_FRAMES` ticks are sampled evenly.
        """
        clip = find_demonstration(turn_state)
        if not clip or turn_state.reveal_at is None:
            return []
        reader, tick_seconds = self._get_reader(clip.path), turn_state.rules.tick_seconds
        offsets = [tick * tick_seconds for tick in range(round((seconds - turn_state.reveal_at) / tick_seconds) + 1)]
        valid_offsets = [
            offset
            for offset in offsets
            if offset == 0 or not reader.duration or clip.start_s + offset < reader.duration
        ]
        # Consecutive calls need mostly the same frames, so reuse those of the previous call.
        cached_frames = self._demonstration_cache[1] if self._demonstration_cache[0] == turn_state.turn.turn_id else {}
        frames = {
            offset: cached_frames.get(offset) or reader.read_frame(clip.start_s + offset)
            for offset in sample_evenly(valid_offsets, _MAX_DEMONSTRATION_FRAMES)
        }
        self._demonstration_cache = (turn_state.turn.turn_id, frames)
        return list(frames.items())

    def resolve_path(self, path: str) -> Path:
        """Return the location of `path` in the dataset directory.

        Raises:
            TaskError: There is no dataset directory, or the file does not exist.
        """
        if self._dataset_directory is None:
            raise TaskError("The judge needs frames, and results contain none. Pass the dataset with --annotations.")
        if not (file_path := self._dataset_directory / path).is_file():
            raise TaskError(f"{path} is missing. The annotations reference it.")
        return file_path

    def _get_reader(self, path: str) -> VideoReader:
        reader = self._readers.pop(path) if path in self._readers else VideoReader(self.resolve_path(path))
        self._readers[path] = reader
        if len(self._readers) > _MAX_OPEN_VIDEOS:
            self._readers.pop(next(iter(self._readers))).close()
        return reader

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for reader in self._readers.values():
            reader.close()
