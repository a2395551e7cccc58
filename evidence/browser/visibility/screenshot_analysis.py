"""Decides what is painted, from two screenshots: one as the page is, and one with an element left out."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from refuto.evidence.browser.runtime.tab_window import Box

Pixels = NDArray[np.int16]
Legibility = Literal["legible", "absent", "faint", "blurred", "tiny"]

MIN_CONTRAST = 20
"""Of 255, in any channel. Pale placeholders have 25 or more."""
MIN_SHAPE_CONTRAST = 6
"""A filled area shows at a lower contrast than a thin stroke."""
MIN_LINE_HEIGHT = 7.5
_MIN_GLYPH_HEIGHT_RATIO = 0.25
"""A letter that is cut down to less than this share of its line cannot be told from another."""
_FLAT_GLYPHS = "一ーㅡ"
MIN_SHARPNESS = 0.24
"""The steepest step across a letter's edge, as a share of its contrast. A blur of an eighth of its size has less."""
_MARGIN_PX = 16
"""Pixels around a subject, so that a blur near the edge of a part is drawn as it is in the whole window."""
_BAND_HEIGHT_PX = 64


def decode_image(image: bytes) -> Image.Image:
    decoded = Image.open(io.BytesIO(image))
    decoded.load()
    return decoded if decoded.mode == "RGB" else decoded.convert("RGB")


def encode_jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return buffer.getvalue()


def is_blank(image: bytes) -> bool:
    """Whether a screenshot has no edge in it: one colour, or a smooth gradient."""
    (decoded := Image.open(io.BytesIO(image))).draft("L", None)
    grey = np.asarray(decoded.convert("L"))
    bands = (grey[top : top + _BAND_HEIGHT_PX + 1].astype(np.int16) for top in range(0, len(grey), _BAND_HEIGHT_PX))
    return all(_measure_max_gradient(band, 1) < MIN_CONTRAST for band in bands)


def calculate_crop_area(boxes: Sequence[Box], width: float, height: float) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of a part of the window that holds these boxes. It is never empty."""

    def calculate_span(axis: int, limit: int) -> tuple[int, int]:
        start = min(max(int(min(box[axis] for box in boxes)) - _MARGIN_PX, 0), limit - 1)
        return start, min(max(int(max(box[axis] + box[axis + 2] for box in boxes)) + _MARGIN_PX, start + 1), limit)

    (left, right), (top, bottom) = calculate_span(0, int(width)), calculate_span(1, int(height))
    return left, top, right, bottom


@dataclass(frozen=True)
class ScreenshotPair:
    """A part of the window with and without an element."""

    visible: Image.Image
    hidden: Image.Image
    origin: tuple[int, int]
    """Where in the window that part begins."""

    def classify_glyph(self, text: str, box: Box) -> Legibility:
        """How well the character whose line box this is can be read."""
        left, top, width, height = box
        if height < MIN_LINE_HEIGHT or width < 1:
            return "tiny"
        # The rim is left out, where a neighbour's border or the edge of the element's own background may lie.
        inner_box = (left, top + height * 0.15, width, height * 0.7)
        legibility = self.classify_text(inner_box, height)
        if legibility == "legible" and text.isalnum() and text not in _FLAT_GLYPHS:
            rows = np.abs(self._crop(inner_box)[1]).max(axis=(1, 2)) >= MIN_SHAPE_CONTRAST
            return legibility if rows.sum() >= _MIN_GLYPH_HEIGHT_RATIO * height else "absent"
        return legibility

    def create_transposed(self) -> "ScreenshotPair":
        """With rows and columns swapped, for text that runs up or down."""
        visible, hidden = (image.transpose(Image.Transpose.TRANSPOSE) for image in (self.visible, self.hidden))
        return ScreenshotPair(visible, hidden, self.origin[::-1])

    def classify_text(self, box: Box, line_height: float) -> Legibility:
        """Legible strokes are sharp edges that go when the element does. An even fill or another's text has none."""
        visible, difference = self._crop(box)
        if not visible.size or np.abs(difference).max() < 2:
            return "absent"
        contrast = min(_measure_contrast(visible), _measure_contrast(difference))
        if contrast < MIN_CONTRAST:
            return "faint"
        stride = max(1, round(line_height / 18))
        sharpness = min(_measure_max_gradient(visible, stride), _measure_max_gradient(difference, stride)) / contrast
        return "legible" if sharpness >= MIN_SHARPNESS else "blurred"

    def classify_shape(self, box: Box) -> Legibility:
        """Whether an element paints anything that stands out from what is behind it."""
        _, difference = self._crop(_expand_box(box, 2))
        strength = np.abs(difference).max(axis=2, initial=0)
        rows, columns = np.nonzero(strength >= MIN_SHAPE_CONTRAST)
        if not rows.size:
            return "faint" if strength.any() else "absent"
        if max(np.ptp(rows), np.ptp(columns)) < 5:
            return "tiny"
        fills_window = strength.shape == (self.visible.height, self.visible.width)
        is_sharp = _measure_max_gradient(difference, 1) >= min(2 * MIN_SHAPE_CONTRAST, strength.max() / 4)
        return "legible" if is_sharp or fills_window else "blurred"

    def has_outline(self, box: Box) -> bool:
        """Whether anything at all marks this place, such as a box drawn under a transparent input."""
        return _measure_max_gradient(self._crop(_expand_box(box, 3))[0], 1) >= MIN_SHAPE_CONTRAST

    def _crop(self, box: Box) -> tuple[Pixels, Pixels]:
        left, top, width, height = box[0] - self.origin[0], box[1] - self.origin[1], box[2], box[3]
        columns = [min(max(round(x), 0), self.visible.width) for x in (left, left + width)]
        rows = [min(max(round(y), 0), self.visible.height) for y in (top, top + height)]
        area = (columns[0], rows[0], columns[1], rows[1])
        if columns[0] == columns[1] or rows[0] == rows[1]:
            return (empty := np.zeros((0, 0, 3), np.int16)), empty
        visible = np.asarray(self.visible.crop(area), np.int16)
        return visible, visible - np.asarray(self.hidden.crop(area), np.int16)


def _expand_box(box: Box, margin: float) -> Box:
    return box[0] - margin, box[1] - margin, box[2] + 2 * margin, box[3] + 2 * margin


def _measure_contrast(pixels: Pixels) -> int:
    return int(np.ptp(pixels, axis=(0, 1)).max())


def _measure_max_gradient(pixels: Pixels, stride: int) -> int:
    gradients = (pixels[stride:] - pixels[:-stride], pixels[:, stride:] - pixels[:, :-stride])
    return int(max(np.abs(gradient).max(initial=0) for gradient in gradients))
