"""Pictures at a size that every model takes. A long one is tiled, since shrinking it would make its text unreadable."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from refuto.evidence.documents.parsed_document import DocumentChunk, ParsedDocument, UnreadableFileError
from refuto.evidence.documents.parser_workers import translate_parse_errors
from refuto.utilities.image_tiling import MAX_TILE_SIDE, split_into_tiles
from refuto.utilities.sampling import sample_evenly
from refuto.utilities.text_formatting import format_count

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 150_000_000
_MAX_FRAMES = 24
_BACKGROUND_COLOR = (208, 208, 208)
"""Behind transparent pixels. Both black and white show on it."""
_ALLOWED_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "ICO", "AVIF")
"""Pillow knows more, and for some it would start other programs."""


@dataclass(frozen=True, slots=True)
class SheetScreenshot:
    """One screenful of a sheet, as LibreOffice painted it."""

    sheet_index: int
    size: tuple[int, int]
    pixels: bytes
    """Blue, green, red and alpha, compressed with zlib."""


def encode_tiles(image: "Image") -> tuple[bytes, ...]:
    """An RGB image as one JPEG, or as several in reading order if it is more than twice as long as it is wide."""
    short_side, long_side = sorted(image.size)
    scale = min(1, MAX_TILE_SIDE / (long_side if long_side <= 2 * short_side else short_side))
    if scale < 1:
        image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    return tuple(_encode_jpeg(tile) for tile in split_into_tiles(image))


def open_image(path: Path) -> "Image":
    """An image with its first frame decoded."""
    from PIL import Image, UnidentifiedImageError

    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses at twice this.
    with translate_parse_errors("image"):
        try:
            image = Image.open(path, formats=_ALLOWED_FORMATS)
        except UnidentifiedImageError:
            raise UnreadableFileError("it is not an image") from None
        image.load()
        return image


def read_image(path: Path) -> ParsedDocument:
    from PIL import Image, ImageOps

    image = open_image(path)
    summary = f"A {image.format} image of {image.width} x {image.height} pixels."
    chunks = []
    with translate_parse_errors("image"):
        frame_count = getattr(image, "n_frames", 1)
        for index in sample_evenly(range(frame_count), _MAX_FRAMES):
            image.seek(index)
            frame = ImageOps.exif_transpose(image)
            frame = (frame.point(lambda level: level / 256) if frame.mode == "I;16" else frame).convert("RGBA")
            flattened = Image.new("RGB", frame.size, _BACKGROUND_COLOR)
            flattened.paste(frame, mask=frame)
            chunks.append(
                DocumentChunk(f"frame {index + 1}" if frame_count > 1 else "image", images=encode_tiles(flattened))
            )
    if image.has_transparency_data:
        summary += " Transparent pixels are shown as grey."
    if frame_count > 1:
        summary += f" It has {format_count(frame_count, 'frame')}, of which {len(chunks)} evenly spaced ones are here."
    return ParsedDocument(summary, tuple(chunks))


def encode_sheet_screenshots(screenshots: Sequence[SheetScreenshot]) -> tuple[bytes, ...]:
    """The screens that show more than grid lines, each cut down to what it shows."""
    import zlib

    import numpy
    from PIL import Image

    images: list[bytes] = []
    for screenshot in screenshots:
        image = Image.frombytes("RGB", screenshot.size, zlib.decompress(screenshot.pixels), "raw", "BGRX")
        red, green, blue = (numpy.asarray(band) for band in image.split())
        content_mask = (red != green) | (green != blue) | (red < 180)
        if content_mask.any():
            right, bottom = (int(content_mask.any(axis).nonzero()[0][-1]) + 60 for axis in (0, 1))
            images += encode_tiles(image.crop((0, 0, min(right, image.width), min(bottom, image.height))))
    return tuple(images)


def _encode_jpeg(image: "Image") -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=82)
    return encoded.getvalue()
