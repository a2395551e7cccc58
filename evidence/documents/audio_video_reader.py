"""Reads video as evenly spaced frames, and audio as MP3 clips."""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from refuto.evidence.documents.parsed_document import DocumentChunk, FileLimitError, ParsedDocument, UnreadableFileError
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.evidence.documents.streamed_file import StreamedFile
from refuto.evidence.documents.video_decoder import VideoDecoder, VideoError
from refuto.utilities.text_formatting import format_count

SAMPLE_RATE = 16_000
CLIP_SECONDS = 300
MAX_SECONDS = 4 * 3600
_MAX_FRAME_PIXELS = 1280 * 720
_FRAME_COUNT_BOUNDS = (8, 120)
"""The minimum and maximum frame count. Within these bounds, one frame is sampled per second."""
# Playlist formats are excluded: they would make FFmpeg open other files and URLs.
_FFMPEG_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,mp3,wav,flac,aac,aiff,amr"}
_SILENCE_THRESHOLD = 30
"""A track whose peak amplitude is below this value (the maximum is 32,767) counts as silent."""


def format_timestamp(seconds: float) -> str:
    return f"{int(seconds // 60)}:{seconds % 60:04.1f}"


def read_video(path: Path) -> ParsedDocument:
    try:
        with VideoDecoder(StreamedFile.from_path(path), _MAX_FRAME_PIXELS) as video:
            frame_count = min(max(math.ceil(video.duration), _FRAME_COUNT_BOUNDS[0]), _FRAME_COUNT_BOUNDS[1])
            times = [video.duration * step / (frame_count - 1) for step in range(frame_count)]
            frames = {f"frame at {format_timestamp(time)}": video.read_frame(time) for time in times}
            duration_s = video.duration
    except VideoError as error:
        raise UnreadableFileError(str(error).replace(path.name, "it").removesuffix(".")) from None
    with translate_parse_errors("video"), _open_container(path) as container:
        stream = container.streams.video[0]
        format_description = (
            f"{stream.width} x {stream.height} pixels at {float(stream.average_rate or 0):.4g} frames a second"
        )
    frame_description = format_count(len(frames), "evenly spaced frame")
    summary = f"A video of {format_timestamp(duration_s)}, {format_description}, shown as {frame_description}."
    chunks = tuple(DocumentChunk(location, images=(frame,)) for location, frame in frames.items())
    return ParsedDocument(summary, chunks)


def read_audio(path: Path, required: bool) -> ParsedDocument:
    """Read the audio track as clips of `CLIP_SECONDS`. A missing track raises `UnreadableFileError` if `required`."""
    with translate_parse_errors("recording"), _open_container(path) as container:
        if not container.streams.audio:
            if required:
                raise UnreadableFileError("it has no sound track")
            return ParsedDocument("It has no sound track.")
        stream = container.streams.audio[0]
        format_description = f"{stream.rate:,} Hz, {format_count(stream.channels, 'channel')}"
        chunks, start_s, peak = [], 0.0, 0
        for samples in _iter_clips(container):
            end_s = start_s + len(samples) / SAMPLE_RATE
            if end_s > MAX_SECONDS:
                raise FileLimitError(f"it is longer than the limit of {MAX_SECONDS // 3600} hours")
            location = f"sound {format_timestamp(start_s)}-{format_timestamp(end_s)}"
            chunks.append(DocumentChunk(location, audio=_encode_mp3(samples)))
            start_s, peak = end_s, max(peak, int(samples.max()), -int(samples.min()))
    summary = f"Its sound track lasts {format_timestamp(start_s)} ({format_description})"
    if peak < _SILENCE_THRESHOLD:
        return ParsedDocument(f"{summary} and is silent.")
    return ParsedDocument(f"{summary}.", tuple(chunks))


def decode_samples(audio: bytes) -> bytes:
    """Decode an MP3 clip from `read_audio` to 16-bit samples in the host's byte order."""
    import numpy

    from refuto.evidence.pyav_import import av

    with av.open(io.BytesIO(audio), format="mp3") as container:
        return numpy.concatenate(list(_iter_clips(container))).tobytes()


def _open_container(path: Path) -> Any:
    from refuto.evidence.pyav_import import av

    try:
        return av.open(str(path.absolute()), options=_FFMPEG_OPTIONS)
    except av.FFmpegError as error:
        raise UnreadableFileError(f"it is not a recording that can be played ({error.strerror})") from None


def _iter_clips(container: Any) -> Iterator[Any]:
    from refuto.evidence.pyav_import import av

    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE, frame_size=CLIP_SECONDS * SAMPLE_RATE)
    for frame in container.decode(audio=0):
        yield from (clip.to_ndarray()[0] for clip in resampler.resample(frame))
    yield from (clip.to_ndarray()[0] for clip in resampler.resample(None))


def _encode_mp3(samples: Any) -> bytes:
    from refuto.evidence.pyav_import import av

    encoded = io.BytesIO()
    with av.open(encoded, "w", format="mp3") as container:
        stream = container.add_stream("mp3", rate=SAMPLE_RATE, layout="mono", bit_rate=48_000)
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), format="s16", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return encoded.getvalue()
