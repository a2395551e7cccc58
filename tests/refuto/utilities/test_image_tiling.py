import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from refuto.utilities.image_tiling import MAX_TILE_SIDE, TILE_OVERLAP, split_into_tiles


@given(st.integers(1, 30_000), st.integers(1, 70), st.booleans(), st.booleans())
def test_tiles_fit_limit_and_reassemble_into_image(length, breadth, is_vertical, equal_sizes):
    pixels = np.random.default_rng(0).integers(0, 256, (length, breadth), dtype=np.uint8)
    tiles = split_into_tiles(Image.fromarray(pixels if is_vertical else pixels.T), equal_sizes=equal_sizes)
    assert all(max(tile.size) <= MAX_TILE_SIDE for tile in tiles)
    first, *rest = (np.asarray(tile) if is_vertical else np.asarray(tile).T for tile in tiles)
    assert all(len(tile) > TILE_OVERLAP for tile in rest)
    assert np.array_equal(np.concatenate([first, *(tile[TILE_OVERLAP:] for tile in rest)]), pixels)


@pytest.mark.parametrize(
    ("size", "equal_sizes", "expected_sizes"),
    [
        ((2000, 2000), True, [(2000, 2000)]),
        ((800, 4500), False, [(800, 2000), (800, 2000), (800, 620)]),
        ((800, 4500), True, [(800, 1540)] * 3),
        ((2001, 2002), False, [(2000, 2000), (61, 2000), (2000, 62), (61, 62)]),
    ],
)
def test_tile_sizes_are_stable(size, equal_sizes, expected_sizes):
    assert [tile.size for tile in split_into_tiles(Image.new("1", size), equal_sizes=equal_sizes)] == expected_sizes
