"""Reads video frames and still images. FFmpeg and Pillow decode the files in sandboxed workers."""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar, TypeVarTuple

from refuto.evidence.documents import video_requests
from refuto.evidence.documents.parsed_document import FileLimitError
from refuto.evidence.documents.parser_workers import MAX_WORKER_COUNT, StatefulWorker
from refuto.evidence.documents.streamed_file import StreamedFile
from refuto.evidence.documents.video_decoder import MAX_PIXELS, VideoError, VideoTimeline, encode_jpeg

if TYPE_CHECKING:
    from PIL.Image import Image

__all__ = ["MAX_PIXELS", "VideoError", "VideoReader", "VideoTimeline", "encode_jpeg", "read_still_image"]

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_keys = itertools.count()
_open_keys_by_worker = {StatefulWorker(): set[int]() for _ in range(MAX_WORKER_COUNT)}
"""A worker's process starts on its first call."""


class VideoReader:
    """An open video, with the methods of `VideoDecoder`. The methods block and are not thread-safe.

    Attributes:
        duration: The length in seconds that the file declares, or 0 if it declares none.
    """

    def __init__(self, path: Path, max_pixels: int = MAX_PIXELS) -> None:
        if not path.is_file():
            raise VideoError(f"{path.name} cannot be read as a video: it is not a file.")
        self._handle = video_requests.VideoHandle(next(_keys), StreamedFile.from_path(path.absolute()), max_pixels)
        self._worker, self._end_s = _select_worker(), math.inf
        _open_keys_by_worker[self._worker].add(self._handle.key)
        try:
            self.duration = self._call_worker(video_requests.get_duration)
        except BaseException:
            _open_keys_by_worker[self._worker].discard(self._handle.key)
            raise

    def read_frame(self, time_s: float) -> bytes:
        frame, self._end_s = self._call_worker(video_requests.read_frame, time_s)
        return frame

    def read_image(self, time_s: float) -> "Image":
        from PIL import Image

        return Image.frombytes("RGB", *self._call_worker(video_requests.read_pixels, time_s))

    def has_ended_by(self, time_s: float) -> bool:
        """Return whether `time_s` is past the end of the video. Call `read_frame` with `time_s` or later first."""
        return time_s > self._end_s

    def scan_timeline(self) -> VideoTimeline:
        return self._call_worker(video_requests.scan_timeline)

    def close(self) -> None:
        _open_keys_by_worker[self._worker].discard(self._handle.key)
        self._call_worker(video_requests.close_decoder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call_worker(
        self, function: Callable[[video_requests.VideoHandle, *Arguments], T], *arguments: *Arguments
    ) -> T:
        try:
            return self._worker.call_function(function, self._handle, *arguments)
        except FileLimitError as error:
            raise VideoError(f"{self._handle.file.name} cannot be read as a video: {error}.") from None


def read_still_image(path: Path, max_pixels: int = MAX_PIXELS) -> bytes | None:
    """Return the image at `path` as JPEG in its EXIF orientation, or None if it cannot be decoded."""
    with suppress(FileLimitError):
        return _select_worker().call_function(video_requests.convert_to_jpeg, path, max_pixels)
    return None


def _select_worker() -> StatefulWorker:
    """Return the first of the workers that have the fewest open videos."""
    return min(_open_keys_by_worker, key=lambda worker: len(_open_keys_by_worker[worker]))
