"""The functions that `VideoReader` calls in a parser worker. The worker keeps each open video's decoder."""

from pathlib import Path
from typing import NamedTuple

from refuto.evidence.documents.streamed_file import StreamedFile
from refuto.evidence.documents.video_decoder import VideoDecoder, VideoTimeline, encode_jpeg

_decoders: dict[int, VideoDecoder] = {}


class VideoHandle(NamedTuple):
    """Identifies an open video, and lets a restarted worker open it again."""

    key: int
    file: StreamedFile
    max_pixels: int


def get_duration(handle: VideoHandle) -> float:
    return _get_decoder(handle).duration


def read_frame(handle: VideoHandle, time_s: float) -> tuple[bytes, float]:
    """Return a frame as JPEG, and the decoder's `end_s`, which saves a call for each frame of a stream."""
    decoder = _get_decoder(handle)
    return decoder.read_frame(time_s), decoder.end_s


def read_pixels(handle: VideoHandle, time_s: float) -> tuple[tuple[int, int], bytes]:
    """Return the size and the RGB pixels of a frame."""
    image = _get_decoder(handle).read_image(time_s)
    return image.size, image.tobytes()


def scan_timeline(handle: VideoHandle) -> VideoTimeline:
    return _get_decoder(handle).scan_timeline()


def close_decoder(handle: VideoHandle) -> None:
    if decoder := _decoders.pop(handle.key, None):
        decoder.close()


def convert_to_jpeg(path: Path, max_pixels: int) -> bytes | None:
    """Return the image at `path` in its EXIF orientation, or None if it cannot be decoded."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=("JPEG", "PNG", "WEBP", "GIF", "BMP")) as image:
            return encode_jpeg(ImageOps.exif_transpose(image), max_pixels)
    except (OSError, Image.DecompressionBombError):
        return None


def _get_decoder(handle: VideoHandle) -> VideoDecoder:
    if handle.key not in _decoders:
        _decoders[handle.key] = VideoDecoder(handle.file, handle.max_pixels)
    return _decoders[handle.key]
