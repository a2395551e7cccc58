import io
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from refuto.errors import ModelError
from refuto.models import media_limits
from refuto.models.media_limits import MAX_IMAGE_BYTES, fit_media
from refuto.schema.model_messages import Media, Message
from refuto.schema.model_spec import ModelSpec
from refuto.utilities.image_tiling import MAX_TILE_SIDE

ANTHROPIC_SPEC = ModelSpec(provider="anthropic", name="m")


def encode_image(image, image_format="PNG"):
    buffer = io.BytesIO()
    image.save(buffer, image_format)
    return Media(buffer.getvalue(), f"image/{image_format.lower()}")


def fit_parts(*parts):
    [message] = fit_media(ANTHROPIC_SPEC, (Message("user", parts),))
    return [part for part in message.parts if isinstance(part, Media)]


def decode_image(part):
    return Image.open(io.BytesIO(part.data))


def make_noise_image(side):
    return Image.frombytes("RGB", (side, side), random.Random(1).randbytes(side * side * 3))


async def test_image_is_sent_unchanged_and_determines_cache_key(server, spec, request_grade):
    red, blue = (encode_image(Image.new("RGB", (64, 48), colour)) for colour in ("red", "blue"))
    for image in (red, blue, red):
        await request_grade(spec, "shot.png", image)
    assert [request.images for request in server.requests] == [[red.data], [blue.data]]


async def test_audio_is_sent_only_if_model_supports_audio(server, spec, request_grade):
    audio = Media(b"RIFF\xff\xfe\xfd", "audio/wav")
    if spec.supports_audio:
        await request_grade(spec, audio)
        assert server.requests[0].audio_clips == [audio.data]
    else:
        with pytest.raises(ModelError, match="does not support the media type audio/wav"):
            await request_grade(spec, audio)


@pytest.mark.slow
def test_long_page_is_tiled_without_scaling():
    page = Image.new("RGB", (1280, 9000), "white")
    page.putpixel((5, 8999), (255, 0, 0))
    tiles = [decode_image(part) for part in fit_parts(encode_image(page))]
    assert [tile.width for tile in tiles] == [1280] * 5
    assert tiles[-1].getpixel((5, tiles[-1].height - 1)) == (255, 0, 0)


@settings(max_examples=25)
@given(st.integers(1, 300), st.integers(1, 9000), st.booleans())
def test_tiles_fit_limit_and_cover_image(breadth, length, is_vertical):
    image = Image.new("1", (breadth, length) if is_vertical else (length, breadth))
    tiles = [decode_image(part) for part in fit_parts(encode_image(image))]
    assert all(max(tile.size) <= MAX_TILE_SIDE for tile in tiles)
    assert sum(tile.height if is_vertical else tile.width for tile in tiles) >= length


def test_photo_is_scaled_instead_of_tiled():
    [photo] = fit_parts(encode_image(Image.new("RGB", (2400, 3200)), "JPEG"))
    assert (decode_image(photo).size, photo.media_type) == ((1500, 2000), "image/jpeg")


def test_unsupported_format_is_converted_and_media_type_matches_content():
    image = Image.new("RGB", (8, 8))
    mislabelled_jpeg = Media(encode_image(image, "JPEG").data, "image/png")
    parts = fit_parts(encode_image(image, "BMP"), encode_image(image, "GIF"), mislabelled_jpeg)
    assert [part.media_type for part in parts] == ["image/png", "image/png", "image/jpeg"]


def test_image_over_byte_limit_is_compressed():
    [part] = fit_parts(encode_image(make_noise_image(1200)))
    assert (len(part.data) <= MAX_IMAGE_BYTES, decode_image(part).size) == (True, (1200, 1200))


def test_oversized_request_is_compressed_or_raises_model_error(monkeypatch):
    limits = media_limits._MediaLimits(max_media_count=30, max_megabytes=1)
    monkeypatch.setitem(media_limits._PROVIDER_LIMITS, "anthropic", limits)
    image = encode_image(make_noise_image(300))
    assert [part.media_type for part in fit_parts(*[image] * 5)] == ["image/jpeg"] * 5
    with pytest.raises(ModelError, match="at most 1 MB"):
        fit_parts(*[image] * 30)
    with pytest.raises(ModelError, match="at most 30 images"):
        fit_parts(*[image] * 31)


def test_unreadable_image_raises_model_error():
    with pytest.raises(ModelError, match="cannot be read"):
        fit_parts(Media(b"not a picture", "image/png"))
