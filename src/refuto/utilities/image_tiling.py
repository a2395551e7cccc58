"""Splits an image into overlapping tiles of a size that every model provider accepts."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_TILE_SIDE = 2000
"""Maximum width and height of a tile, in pixels."""
TILE_OVERLAP = 60
"""Pixels that adjacent tiles share, so that a line of text on the boundary is complete in one of them."""


def split_into_tiles(image: "Image", *, equal_sizes: bool = False) -> list["Image"]:
    """Crop `image` into tiles of at most `MAX_TILE_SIDE` pixels a side, in row-major order, without scaling it.

    Args:
        image: Returned as the only tile if it is within the limit.
        equal_sizes: Divide each axis evenly. By default, every tile but the last on an axis has the maximum size.
    """
    if max(image.size) <= MAX_TILE_SIDE:
        return [image]
    columns, rows = (_calculate_spans(length, equal_sizes) for length in image.size)
    return [image.crop((left, top, right, bottom)) for top, bottom in rows for left, right in columns]


def _calculate_spans(length: int, equal_sizes: bool) -> list[tuple[int, int]]:
    """Return the start and exclusive end of each tile on an axis of `length` pixels."""
    stride = MAX_TILE_SIDE - TILE_OVERLAP
    start_limit = max(length - TILE_OVERLAP, 1)
    if equal_sizes:
        stride = math.ceil(start_limit / math.ceil(start_limit / stride))
    return [(start, min(start + stride + TILE_OVERLAP, length)) for start in range(0, start_limit, stride)]
