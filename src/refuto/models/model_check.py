"""One small call that checks a model's key, its structured replies and its image input."""

import io
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

from PIL import Image

from refuto.errors import ImageLimitError, ModelError
from refuto.models.client import DEFAULT_OUTPUT_TOKENS, ModelClient
from refuto.models.settings import ModelSettings
from refuto.schema.base_models import InputModel
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.model_messages import Media, Message, MessagePart
from refuto.schema.model_spec import ModelSpec
from refuto.settings import Settings

_Color = Literal["red", "green", "blue", "yellow", "black", "white"]
_LEFT_COLOR, _RIGHT_COLOR = "yellow", "blue"
_QUESTION = "Name the color of the left half and of the right half of the picture."


class ImageColors(InputModel):
    """The colors of the two halves."""

    left: _Color
    right: _Color


async def check_model(spec: ModelSpec) -> str:
    """Call the model `spec`, bypassing the reply cache, and return a description of what works.

    Raises:
        ModelError: The call failed, the reply did not fit the schema, or the model misread the image.
    """
    with tempfile.TemporaryDirectory(prefix="refuto-") as directory:
        model_settings = ModelSettings(reply_cache=False, model_attempts=2)
        async with ModelClient(Settings(store=Path(directory)), model_settings=model_settings) as client:
            limits = client.get_limits(spec)
            colors = None
            if limits.max_images != 0:
                with suppress(ImageLimitError):
                    colors = await _request_colors(client, spec, _draw_image())
            if colors is None:
                await _request_colors(
                    client, spec, f"A picture is {_LEFT_COLOR} on the left and {_RIGHT_COLOR} on the right."
                )
    if colors and (colors.left, colors.right) != (_LEFT_COLOR, _RIGHT_COLOR):
        raise ModelError(
            f"{spec} misread a test image, so its server may drop images. If the model is text-only, set "
            "`max_images: 0` in its profile, or REFUTO_MODEL_MAX_IMAGES."
        )
    images = "It reads images." if colors else "It accepts no images, so a criterion that needs one is unscored."
    window = f"{limits.context_window:,} tokens" if limits.context_window else "unknown, so prompts shrink on overflow"
    return f"The call succeeded, and the reply fits the schema. {images} Its context window is {window}."


async def _request_colors(client: ModelClient, spec: ModelSpec, image: MessagePart) -> ImageColors:
    return await client.generate_object(
        spec,
        "",
        [Message("user", (image, _QUESTION))],
        ImageColors,
        role="doctor",
        call_log=ModelCallLog(),
        max_tokens=DEFAULT_OUTPUT_TOKENS // 8,
    )


def _draw_image() -> Media:
    image = Image.new("RGB", (256, 128), _LEFT_COLOR)
    image.paste(_RIGHT_COLOR, (128, 0, 256, 128))
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return Media(buffer.getvalue(), "image/png")
