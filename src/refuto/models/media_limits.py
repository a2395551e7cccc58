"""Adapts images and audio to each provider's limits. Media that exceeds them is an error, and is never dropped."""

import io
from dataclasses import dataclass, replace
from functools import lru_cache

from PIL import Image, ImageOps

from refuto.errors import ImageLimitError, ModelError
from refuto.schema.model_messages import Media, Message, MessagePart
from refuto.schema.model_spec import ModelSpec
from refuto.utilities.image_tiling import MAX_TILE_SIDE, split_into_tiles

MAX_IMAGE_BYTES = 3_750_000
"""The size that equals 5 MB after base64 encoding."""
_MEDIA_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "WEBP": "image/webp"}
_JPEG_QUALITIES = (None, 85, 60)
"""The JPEG qualities to try, in order, until the request is within its size limit. None does not recompress."""


@dataclass(frozen=True)
class _MediaLimits:
    max_media_count: int
    max_megabytes: int
    """The size limit of the whole request, after base64 encoding."""


_PROVIDER_LIMITS = {
    "anthropic": _MediaLimits(600, 32),
    "openai": _MediaLimits(1500, 50),
    "google": _MediaLimits(3000, 100),
    "compatible": _MediaLimits(1500, 50),
    "bedrock": _MediaLimits(600, 20),
    "vertex": _MediaLimits(600, 30),
    "azure": _MediaLimits(1500, 50),
    "foundry": _MediaLimits(600, 32),
}


def fit_media(spec: ModelSpec, messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Return `messages` with their images converted, scaled, tiled and compressed to the limits of `spec.provider`.

    Raises:
        ImageLimitError: The request still exceeds a limit.
        ModelError: A media type is unsupported, or an image is unreadable.
    """
    limits = _PROVIDER_LIMITS[spec.provider]
    for quality in _JPEG_QUALITIES:
        fitted_messages = tuple(_fit_message(spec, message, quality) for message in messages)
        parts = [part for message in fitted_messages for part in message.parts]
        if (media_count := sum(isinstance(part, Media) for part in parts)) > limits.max_media_count:
            raise ImageLimitError(
                f"{spec} accepts at most {limits.max_media_count} images per request, but this one has {media_count}.",
                max_images=limits.max_media_count,
            )
        request_bytes = sum(len(part.data) * 4 / 3 if isinstance(part, Media) else len(part) for part in parts)
        if request_bytes <= limits.max_megabytes * 0.97e6:
            return fitted_messages
    raise ImageLimitError(
        f"{spec} accepts at most {limits.max_megabytes} MB per request, but this one has {request_bytes / 1e6:.0f} MB.",
        max_images=max(1, media_count // 2),
    )


def _fit_message(spec: ModelSpec, message: Message, quality: int | None) -> Message:
    parts = tuple(fitted_part for part in message.parts for fitted_part in _fit_part(spec, part, quality))
    return replace(message, parts=parts)


def _fit_part(spec: ModelSpec, part: MessagePart, quality: int | None) -> tuple[MessagePart, ...]:
    if isinstance(part, str):
        return (part,)
    if part.media_type.startswith("audio/") and spec.supports_audio:
        return (part,)
    if not part.media_type.startswith("image/"):
        raise ModelError(f"{spec} does not support the media type {part.media_type}.")
    try:
        with Image.open(io.BytesIO(part.data)) as image:  # Reads the header only.
            media_type, longest_side = _MEDIA_TYPES.get(image.format or ""), max(image.size)
        if media_type and longest_side <= MAX_TILE_SIDE and len(part.data) <= MAX_IMAGE_BYTES and quality is None:
            return (Media(part.data, media_type),)
        return _convert_image(part.data, quality)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise ModelError(f"An image for {spec} cannot be read ({type(error).__name__}).") from error


@lru_cache(maxsize=32)  # Every sample and every later turn sends the same images again.
def _convert_image(data: bytes, quality: int | None) -> tuple[MessagePart, ...]:
    with Image.open(io.BytesIO(data)) as source:
        is_lossy = source.format == "JPEG"
        rgba_image = ImageOps.exif_transpose(source).convert("RGBA")
    image = Image.new("RGB", rgba_image.size, "white")
    image.paste(rgba_image, mask=rgba_image)
    tiles = [_encode_image(tile, quality or (90 if is_lossy else None)) for tile in _split_into_tiles(image)]
    if len(tiles) == 1:
        return (tiles[0],)
    return (f"[The next {len(tiles)} images are overlapping parts of one picture, in order.]", *tiles)


def _split_into_tiles(image: Image.Image) -> list[Image.Image]:
    """Scale `image` down to one tile, or split it if it is elongated, because scaling would make text unreadable."""
    is_portrait = image.height > image.width
    if max(image.size) <= 1.6 * min(image.size) or (not is_portrait and image.width <= 2 * image.height):
        image.thumbnail((MAX_TILE_SIDE, MAX_TILE_SIDE))
        return [image]
    image.thumbnail((MAX_TILE_SIDE, image.height) if is_portrait else (image.width, MAX_TILE_SIDE))
    return split_into_tiles(image, equal_sizes=True)


def _encode_image(image: Image.Image, quality: int | None) -> Media:
    buffer = io.BytesIO()
    if quality is None:
        image.save(buffer, "PNG", compress_level=3)
    else:
        image.save(buffer, "JPEG", quality=quality)
    if buffer.tell() > MAX_IMAGE_BYTES:
        return _encode_image(image, quality - 20 if quality else 85)
    return Media(buffer.getvalue(), "image/jpeg" if quality else "image/png")
