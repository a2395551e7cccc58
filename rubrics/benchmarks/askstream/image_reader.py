"""Reads the still images of a dataset."""

from pathlib import Path

from refuto.errors import TaskError
from refuto.evidence.video_reader import MAX_PIXELS, read_still_image


def read_image_as_jpeg(path: Path, display_name: str, max_pixels: int = MAX_PIXELS) -> bytes:
    """Return the image at `path` in its EXIF orientation. The `TaskError` for an unreadable file has `display_name`."""
    if (jpeg := read_still_image(path, max_pixels)) is None:
        raise TaskError(f"{display_name} cannot be read as an image.")
    return jpeg
