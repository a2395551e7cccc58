"""Resolves a model's context window and image limit, and estimates how much of the window a prompt takes."""

import io
import string
from dataclasses import dataclass

from refuto.models.completion_types import TokenCounts
from refuto.models.endpoint import Endpoint
from refuto.models.pricing import find_list_price
from refuto.models.settings import ModelSettings
from refuto.schema.model_messages import MessagePart
from refuto.schema.model_spec import ModelSpec

_SYMBOL_BYTES = (string.digits + string.punctuation + "\n").encode()
"""Many tokenizers spend one token on each of these."""
_OTHER_BYTES_PER_TOKEN = 3.5
_PIXELS_PER_TOKEN = 750
_AUDIO_BYTES_PER_TOKEN = 100
_SMALL_CLAUDE_WINDOW, _SMALL_CLAUDE_MAX_IMAGES = 200_000, 100


@dataclass(frozen=True)
class ModelLimits:
    """The limits of one request. None means that no limit is known beyond the provider's."""

    context_window: int | None
    max_images: int | None


def resolve_model_limits(spec: ModelSpec, endpoint: Endpoint, settings: ModelSettings) -> ModelLimits:
    """Return each limit from the profile, else from `settings`, else from the published model data."""
    list_price = find_list_price(spec.name, TokenCounts(0, 0), endpoint)
    published_window = list_price.model.context_window if list_price else None
    max_images = settings.model_max_images.get(spec.name) if spec.max_images is None else spec.max_images
    if max_images is None and "claude" in spec.name and published_window == _SMALL_CLAUDE_WINDOW:
        max_images = _SMALL_CLAUDE_MAX_IMAGES
    context_window = spec.context_window or settings.model_context_windows.get(spec.name) or published_window
    return ModelLimits(context_window, max_images)


def estimate_window_tokens(part: MessagePart) -> int:
    """Return a token count for `part` that errs on the high side, unlike the average that prices unreported usage."""
    if isinstance(part, str):
        data = part.encode(errors="replace")
        other_byte_count = len(data.translate(None, _SYMBOL_BYTES))
        return len(data) - other_byte_count + int(other_byte_count / _OTHER_BYTES_PER_TOKEN) + 2
    if not part.media_type.startswith("image/"):
        return len(part.data) // _AUDIO_BYTES_PER_TOKEN
    from PIL import Image

    from refuto.utilities.image_tiling import MAX_TILE_SIDE

    try:
        with Image.open(io.BytesIO(part.data)) as image:  # Reads the header only.
            return min(image.width * image.height, MAX_TILE_SIDE**2) // _PIXELS_PER_TOKEN + 1
    except (OSError, ValueError, Image.DecompressionBombError):
        return 0  # Sending the image reports the error.
