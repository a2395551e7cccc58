"""Decodes video frames by timestamp with PyAV, in constant memory. Use `VideoDecoder` only in a parser worker."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from refuto.errors import InputError
from refuto.evidence.documents.matroska_header import is_complete_matroska
from refuto.evidence.documents.streamed_file import StreamedFile

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer
    from PIL.Image import Image

MAX_PIXELS = 262_144
JPEG_QUALITY = 85
# Playlist formats are excluded: they would make FFmpeg open other files and URLs.
_FFMPEG_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,gif", "protocol_whitelist": "file"}
_SEEK_AHEAD_S = 20.0
"""Up to this distance, decoding forward is about as fast as seeking to a keyframe."""
_START_TOLERANCE_S = 0.1
"""A track that starts up to this late is treated as starting at 0, because encoder delay causes such offsets."""
_EPSILON = 1e-6


class VideoError(InputError):
    """A file is not a video that can be decoded."""


class VideoTimeline(NamedTuple):
    """The measured timing of a video, in seconds."""

    frame_times: list[float]
    duration_s: float


def encode_jpeg(image: "Image", max_pixels: int = MAX_PIXELS) -> bytes:
    """Encode `image` as JPEG, downscaled to at most `max_pixels`."""
    buffer = io.BytesIO()
    image.convert("RGB").resize(_fit_size(*image.size, max_pixels)).save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()


def _get_timestamp(frame: "VideoFrame") -> float:
    """Return the frame's time in seconds. `_decode_frames` has already dropped frames without a timestamp."""
    return frame.time or 0.0


def _is_mirrored(frame: "VideoFrame") -> bool:
    """Return whether the frame's display matrix has a negative determinant."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False
    a, b, _, c, d, *_ = struct.unpack("9i", bytes(matrix))
    return bool(a * d < b * c)


def _fit_size(width: int, height: int, max_pixels: int) -> tuple[int, int]:
    scale = min(1.0, math.sqrt(max_pixels / (width * height)))
    return max(1, int(width * scale)), max(1, int(height * scale))


class VideoDecoder:
    """An open video, read as a player displays it. Forward reads are fastest. Not thread-safe.

    Time 0 is the start of the picture or of the audio, whichever is earlier.
    """

    def __init__(self, file: StreamedFile, max_pixels: int = MAX_PIXELS) -> None:
        self._file, self._max_pixels = file, max_pixels
        with self._translate_ffmpeg_errors():
            self._container = self._open_container()
        try:
            with self._translate_ffmpeg_errors():
                self._open_stream()
        except VideoError:
            self.close()
            raise

    def _open_stream(self) -> None:
        if not self._container.streams.video:
            raise VideoError(f"{self._file.name} has no picture track.")
        self._stream = self._container.streams.video[0]
        self._stream.codec_context.thread_type = "AUTO"
        self._last_packet_end_s = 0.0
        self._frames = self._decode_frames()
        first_frame = next(self._frames, None)
        if first_frame is None:
            raise VideoError(f"{self._file.name} has no frames.")
        self._first_frame = self._current_frame = first_frame
        self._next_frame = next(self._frames, None)
        audio_starts_s = [
            float(stream.start_time * stream.time_base)
            for stream in self._container.streams.audio
            if stream.start_time is not None and stream.time_base
        ]
        audio_origins_s = [start_s if start_s > _START_TOLERANCE_S else 0.0 for start_s in audio_starts_s]
        self._origin_s = min([_get_timestamp(first_frame), *audio_origins_s])

    @property
    def duration(self) -> float:
        """The length in seconds that the file declares, or 0 if it declares none."""
        if self._stream.duration and self._stream.time_base:
            delay_s = _get_timestamp(self._first_frame) - self._origin_s
            return delay_s + float(self._stream.duration * self._stream.time_base)
        return (self._container.duration or 0) / 1_000_000

    def read_frame(self, time_s: float) -> bytes:
        """Return the result of `read_image` as JPEG."""
        return encode_jpeg(self.read_image(time_s), self._max_pixels)

    def read_image(self, time_s: float) -> "Image":
        """Return the last frame at or before `time_s`, or a black image if the picture has not started by then."""
        requested_s, first_s = self._origin_s + max(time_s, 0.0), _get_timestamp(self._first_frame)
        target_s = max(requested_s, first_s) + _EPSILON
        with self._translate_ffmpeg_errors():
            if target_s < _get_timestamp(self._current_frame) or (
                self._next_frame and target_s > _get_timestamp(self._next_frame) + _SEEK_AHEAD_S
            ):
                self._seek_to(target_s)
            while self._next_frame and _get_timestamp(self._next_frame) <= target_s:
                self._current_frame, self._next_frame = self._next_frame, next(self._frames, None)
            image = self._convert_frame(self._current_frame)
        return image.point(lambda _: 0) if requested_s + _START_TOLERANCE_S < first_s else image

    @property
    def end_s(self) -> float:
        """The time after which the video has ended, if the final frame was read last. Otherwise infinity."""
        return math.inf if self._next_frame else self._get_measured_duration() - _EPSILON

    def scan_timeline(self) -> VideoTimeline:
        """Read every packet without decoding it. `frame_times` starts with 0, even if the picture starts later."""
        first_s = _get_timestamp(self._first_frame)
        with self._translate_ffmpeg_errors(), self._open_container() as container:
            packets = (packet for packet in self._demux_video_packets(container) if packet.pts is not None)
            timestamps = [float(packet.pts * packet.time_base) for packet in packets]
        frame_times = {round(timestamp - self._origin_s, 6) for timestamp in timestamps if timestamp >= first_s}
        return VideoTimeline(sorted({0.0, *frame_times}), round(self._get_measured_duration(), 6))

    def _open_container(self) -> "InputContainer":
        from refuto.evidence.pyav_import import av

        return av.open(self._file.open(), "r", options=_FFMPEG_OPTIONS)

    def _get_measured_duration(self) -> float:
        """Return the length in seconds. It is valid once the last packet has been read.

        The final frame is displayed until the audio ends. Matroska can store that frame's duration only as the length
        of the whole file, which a truncated file declares too.
        """
        declared_end_s = (self._container.duration or 0) / 1_000_000 if is_complete_matroska(self._file) else 0.0
        return max(self._last_packet_end_s, declared_end_s) - self._origin_s

    def _convert_frame(self, frame: "VideoFrame") -> "Image":
        """Apply the sample aspect ratio, the pixel limit and the display matrix."""
        from PIL.Image import Transpose

        display_width = max(1, round(frame.width * float(self._stream.sample_aspect_ratio or 1)))
        width, height = _fit_size(display_width, frame.height, self._max_pixels)
        image = frame.to_image(width=width, height=height, interpolation="AREA")
        # `rotation` is the angle of the x axis, so a reflection that remains after it is one of the y axis.
        image = image.transpose(Transpose.FLIP_TOP_BOTTOM) if _is_mirrored(frame) else image
        return image.rotate(frame.rotation, expand=True)

    def _seek_to(self, target_s: float) -> None:
        """Seek to a frame at or before `target_s`. Some containers overshoot, so retry from earlier positions."""
        backoff_s = 0.0
        while True:
            self._container.seek(int((target_s - backoff_s) * 1_000_000))
            self._frames = self._decode_frames()
            frame = next(self._frames, None)
            if frame and _get_timestamp(frame) <= target_s:
                self._current_frame, self._next_frame = frame, next(self._frames, None)
                return
            if target_s - backoff_s < _get_timestamp(self._first_frame) - _SEEK_AHEAD_S:
                raise VideoError(f"{self._file.name} has a damaged index: {target_s:.1f} s cannot be found.")
            backoff_s = 2 * backoff_s + 1

    def _decode_frames(self) -> Iterator["VideoFrame"]:
        packets = self._demux_video_packets(self._container)
        return (frame for packet in packets for frame in packet.decode() if frame.pts is not None)

    def _demux_video_packets(self, container: "InputContainer") -> Iterator[Any]:
        """Yield the packets of the picture track, and track the end time of all picture and audio packets."""
        for packet in container.demux(container.streams.video[0], *container.streams.audio):
            if packet.pts is not None and packet.time_base:
                end_s = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                self._last_packet_end_s = max(self._last_packet_end_s, end_s)
            if packet.stream and packet.stream.type == "video":
                yield packet

    @contextmanager
    def _translate_ffmpeg_errors(self) -> Iterator[None]:
        from refuto.evidence.pyav_import import av

        try:
            yield
        except av.FFmpegError as error:
            raise VideoError(f"{self._file.name} cannot be read as a video: {error.strerror}.") from error

    def close(self) -> None:
        self._container.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
