"""Whether a person can see an element, or certain words in it, after scrolling as a person can."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal

from PIL.Image import Image

from refuto.evidence.browser.runtime.execution_types import ExecutionOptions
from refuto.evidence.browser.runtime.reusable_tab import BrowserTab
from refuto.evidence.browser.visibility.screenshot_analysis import (
    MIN_LINE_HEIGHT,
    Legibility,
    ScreenshotPair,
    calculate_crop_area,
    decode_image,
)
from refuto.schema.base_models import FrozenModel

VisibilityPurpose = Literal["read", "see", "use"]
"""To read the very words; to see the element, which the words may name; to use it as a control."""
VisibilityLevel = Literal["none", "cut", "part", "place", "clear"]
"""`cut`: the words lie behind the ellipsis of a text whose start can be read.
`place`: the element paints nothing itself, but is on top and its place is marked, like an empty cell."""

_LEVELS: tuple[VisibilityLevel, ...] = ("none", "cut", "part", "place", "clear")
_MAX_SCROLL_ATTEMPTS = 3
_MAX_ANIMATION_PHASES = 6
_TRANSPARENT_OPACITY = 0.02
_OPAQUE_OPACITY = 0.5
_MIN_GLYPH_ASPECT_RATIO = 0.12
"""Letters that are narrower than this share of their height, on average, run into each other."""
_REASONS: dict[Legibility, str] = {
    "absent": "nothing of it is painted",
    "faint": "it has the colour of its background, or is nearly transparent",
    "blurred": "it is blurred",
    "tiny": "it is too small to make out",
}


@dataclass(frozen=True)
class VisibilityResult:
    """How much a person sees."""

    level: VisibilityLevel
    reason: str = ""


FADING = VisibilityResult("part", "it is fading")
"""Too soon to tell, in a hurried run."""


class _Glyph(FrozenModel):
    box: list[float]
    word: int
    text: str


class _ElementGeometry(FrozenModel):
    """Where a subject is, as `sight.js` reports it."""

    moved: bool
    fading: bool
    on_top: bool
    in_window: bool
    obstacle: str
    opacity: float
    box: list[float]
    window: list[float]
    """Where on the page the window is."""
    font: float
    letters: list[_Glyph]


class VisibilityChecker:
    """Looks at the elements that a tab last matched."""

    def __init__(self, tab: BrowserTab, options: ExecutionOptions) -> None:
        self.last_screenshot: Image | None = None
        """The latest screenshot of the whole window."""
        self._tab = tab
        self._virtual_time = not options.real_time
        self._capture_screenshots = options.capture_screenshots
        self._call_isolated = tab.evaluator.call_isolated

    async def check_visibility(
        self, index: int, text: str | None, purpose: VisibilityPurpose, *, trust_hit_test: bool = False
    ) -> VisibilityResult:
        """With `glance`, an element that is on top and opaque is taken to be seen, with no screenshot."""
        for _ in range(_MAX_ANIMATION_PHASES):
            visibility = await self._check_all_forms(index, text, purpose, trust_hit_test)
            if visibility.level in ("clear", "place") or not await self._call_isolated("wind", index):
                break
        return visibility

    async def _check_all_forms(
        self, index: int, text: str | None, purpose: VisibilityPurpose, trust_hit_test: bool
    ) -> VisibilityResult:
        best = VisibilityResult("none", "it is not displayed")
        if (forms := await self._call_isolated("aim", index, text, purpose, trust_hit_test)) is None:
            return VisibilityResult("clear")
        for form_index, form in enumerate(forms):
            visibility = await self._check_form(form_index, form)
            if form == "start" and visibility.level == "clear":
                visibility = VisibilityResult("cut", "it lies behind an ellipsis")
            if visibility.level == "clear":
                return visibility
            if not form_index or _LEVELS.index(visibility.level) > _LEVELS.index(best.level):
                best = visibility
        return best

    async def _check_form(self, form_index: int, form: str) -> VisibilityResult:
        legibilities: dict[int, Legibility] = {}
        visibility, anchor = VisibilityResult("none"), 0
        for attempt in range(_MAX_SCROLL_ATTEMPTS):
            try:
                geometry = _ElementGeometry.model_validate(
                    await self._call_isolated("view", form_index, anchor, attempt)
                )
                if geometry.opacity < _TRANSPARENT_OPACITY and form != "native":
                    return VisibilityResult("none", "it is transparent")
                if geometry.fading and geometry.opacity < _OPAQUE_OPACITY and form != "native" and self._virtual_time:
                    return FADING
                if not geometry.in_window:
                    return (
                        visibility
                        if visibility.reason
                        else VisibilityResult("none", "it lies where a person cannot scroll")
                    )
                if attempt and not geometry.moved:
                    continue
                pair = await self._capture_pair(form_index, geometry)
            finally:
                await self._call_isolated("release")
            if geometry.letters:
                legibilities |= {
                    index: legibility
                    for index, legibility in enumerate(_classify_glyphs(geometry.letters, pair))
                    if legibilities.get(index) != "legible"
                }
                visibility = _assess_text(geometry, legibilities, require_all_words=form == "words")
                anchor = next((index for index, legibility in legibilities.items() if legibility != "legible"), 0)
            else:
                visibility = _assess_element(geometry, pair, form)
            if visibility.level in ("clear", "place") or (geometry.on_top and not anchor and form != "some words"):
                break
        return visibility

    async def _capture_pair(self, form_index: int, geometry: _ElementGeometry) -> ScreenshotPair:
        """A hurried run takes only the subject's surroundings, at a quarter of the cost of the whole window."""
        boxes = [glyph.box for glyph in geometry.letters] or [geometry.box]
        left, top, right, bottom = area = calculate_crop_area(boxes, geometry.window[2], geometry.window[3])
        clip = (
            (geometry.window[0] + left, geometry.window[1] + top, right - left, bottom - top)
            if self._virtual_time
            else None
        )
        is_full_window = self._capture_screenshots or not clip
        visible_png = await self._tab.window.capture_screenshot(None if is_full_window else clip)
        await self._call_isolated("hide", form_index)
        visible, hidden_png = await asyncio.gather(
            asyncio.to_thread(decode_image, visible_png), self._tab.window.capture_screenshot(clip)
        )
        hidden = await asyncio.to_thread(decode_image, hidden_png)
        self.last_screenshot = visible if is_full_window else None
        return ScreenshotPair(
            visible.crop(area) if is_full_window else visible, hidden if clip else hidden.crop(area), (left, top)
        )


def _classify_glyphs(glyphs: list[_Glyph], pair: ScreenshotPair) -> list[Legibility]:
    """How well each letter shows, whichever way the text runs."""
    widths, heights = (sum(glyph.box[side] for glyph in glyphs) for side in (2, 3))
    if len(glyphs) > 3 and min(widths, heights) < _MIN_GLYPH_ASPECT_RATIO * max(widths, heights):
        return ["tiny"] * len(glyphs)
    legibilities = [pair.classify_glyph(glyph.text, glyph.box) for glyph in glyphs]
    vertical_count = sum(abs(a.box[1] - b.box[1]) > abs(a.box[0] - b.box[0]) for a, b in pairwise(glyphs))
    if "tiny" not in legibilities or 2 * vertical_count < len(glyphs):
        return legibilities
    transposed = pair.create_transposed()
    return [
        transposed.classify_glyph(glyph.text, [glyph.box[side] for side in (1, 0, 3, 2)])
        if legibility == "tiny"
        else legibility
        for glyph, legibility in zip(glyphs, legibilities, strict=True)
    ]


def _assess_text(
    geometry: _ElementGeometry, legibilities: dict[int, Legibility], *, require_all_words: bool
) -> VisibilityResult:
    """A word is read when half its letters are. A long text may lose a word in eight, but never a number."""
    words = [list(indexes) for _, indexes in groupby(legibilities, key=lambda index: geometry.letters[index].word)]
    illegible_words = [
        word for word in words if 2 * sum(legibilities[index] == "legible" for index in word) < len(word)
    ]
    if not require_all_words:
        is_readable = len(illegible_words) < len(words) or Counter(legibilities.values())["legible"] >= 3
    else:
        is_readable = len(illegible_words) <= len(words) // 8 and not any(
            geometry.letters[index].text.isdigit() for word in illegible_words for index in word
        )
    if is_readable:
        return VisibilityResult("clear")
    ((legibility, _),) = Counter(
        legibility for legibility in legibilities.values() if legibility != "legible"
    ).most_common(1)
    if len(illegible_words) < len(words):
        return VisibilityResult("part", f"part of it cannot be read: {_describe_illegibility(geometry, legibility)}")
    return VisibilityResult("none", _describe_illegibility(geometry, legibility))


def _assess_element(geometry: _ElementGeometry, pair: ScreenshotPair, form: str) -> VisibilityResult:
    if form == "value":
        legibility = (
            "tiny" if geometry.font * 1.1 < MIN_LINE_HEIGHT else pair.classify_text(geometry.box, geometry.font)
        )
    else:
        legibility = pair.classify_shape(geometry.box)
    if legibility == "legible":
        return VisibilityResult("clear")
    is_large_enough = geometry.on_top and min(geometry.box[2:]) >= 5
    is_opaque = geometry.opacity > _OPAQUE_OPACITY
    has_outline = (form == "native" or (form == "blank" and is_opaque)) and pair.has_outline(geometry.box)
    if is_large_enough and (has_outline or (form == "field" and is_opaque)):
        return VisibilityResult("place", "it is empty")
    return VisibilityResult("none", _describe_illegibility(geometry, legibility))


def _describe_illegibility(geometry: _ElementGeometry, legibility: Legibility) -> str:
    if legibility == "absent" and not geometry.on_top:
        return f"it is covered or clipped away (a person sees {geometry.obstacle} there)"
    return _REASONS["faint" if legibility == "absent" and geometry.opacity < _OPAQUE_OPACITY else legibility]
