"""Blurs moving rectangular regions of a video."""

from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Annotated

from PIL import Image
from pydantic import Field, NonNegativeFloat

from refuto.evidence.pyav_import import av
from refuto.evidence.video_reader import VideoReader
from refuto.schema.base_models import InputModel

MAX_PIXELS = 1920 * 1080
_BLUR_GRID_SIZE = 3
"""A blurred region keeps only the mean colours of a grid of this size, so its detail cannot be recovered."""
_TIME_BASE = Fraction(1, 90_000)

UnitFloat = Annotated[float, Field(ge=0, le=1)]


class FrameBox(InputModel):
    """A rectangle in the frame at `time_s`, in fractions of the displayed width and height."""

    time_s: NonNegativeFloat
    left: UnitFloat
    top: UnitFloat
    right: UnitFloat
    bottom: UnitFloat

    def convert_to_pixels(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """Return the box in an image of `size`. It covers at least one pixel."""
        width, height = size
        left, top = min(int(self.left * width), width - 1), min(int(self.top * height), height - 1)
        return left, top, max(round(self.right * width), left + 1), max(round(self.bottom * height), top + 1)


class BlurRegion(InputModel):
    """A box that moves linearly between its keyframes, and is stationary before the first and after the last."""

    region_id: int
    keyframes: list[FrameBox] = Field(min_length=1)
    start_s: NonNegativeFloat | None = None
    end_s: NonNegativeFloat | None = None
    """Exclusive. The region covers the whole video unless `start_s` or `end_s` is set."""

    def interpolate_box(self, time_s: float) -> FrameBox | None:
        """Return the box at `time_s`, or None if the region is inactive."""
        if time_s < (self.start_s or 0) or (self.end_s is not None and time_s >= self.end_s):
            return None
        keyframes = sorted(self.keyframes, key=lambda box: box.time_s)
        index = bisect_right([box.time_s for box in keyframes], time_s)
        if index in (0, len(keyframes)):
            return keyframes[max(index - 1, 0)]
        previous, following = keyframes[index - 1], keyframes[index]
        weight = (time_s - previous.time_s) / (following.time_s - previous.time_s)
        return previous.model_copy(
            update={name: value + weight * (getattr(following, name) - value) for name, value in previous}
        )


def blur_image(
    image: Image.Image, time_s: float, regions: Sequence[BlurRegion], clear_region_id: int | None = None
) -> Image.Image:
    """Return `image` with `regions` blurred. The region `clear_region_id` stays clear, even where others overlap it."""
    result = image.copy()
    for region in sorted(regions, key=lambda region: region.region_id == clear_region_id):
        if box := region.interpolate_box(time_s):
            pixel_box = box.convert_to_pixels(image.size)
            patch = image.crop(pixel_box)
            if region.region_id != clear_region_id:
                grid = patch.resize((_BLUR_GRID_SIZE, _BLUR_GRID_SIZE), Image.Resampling.BOX)
                patch = grid.resize(patch.size, Image.Resampling.BICUBIC)
            result.paste(patch, pixel_box)
    return result


def write_blurred_video(
    source_path: Path, output_path: Path, regions: Sequence[BlurRegion], clear_region_id: int | None = None
) -> None:
    """Write a silent H.264 MP4 with the frame times of `source_path`, applying `blur_image` to each frame."""
    with VideoReader(source_path, MAX_PIXELS) as reader, av.open(str(output_path.absolute()), "w", "mp4") as container:
        frame_times, duration_s = reader.scan_timeline()
        # Without B-frames, packets stay in display order, so each one's duration can be set from the next frame time.
        stream = container.add_stream("libx264", options={"crf": "18", "preset": "veryfast", "bf": "0"})
        context = stream.codec_context
        context.width, context.height = (max(2, side - side % 2) for side in reader.read_image(0).size)
        context.time_base = stream.time_base = _TIME_BASE
        timestamps = [round(time_s / _TIME_BASE) for time_s in frame_times]
        end_timestamps = [*timestamps[1:], max(round(duration_s / _TIME_BASE), timestamps[-1] + 1)]
        durations = (end - start for start, end in zip(timestamps, end_timestamps, strict=True))

        def encode_frame(frame: "av.VideoFrame | None") -> None:
            for packet in stream.encode(frame):
                packet.duration = next(durations)
                container.mux(packet)

        for time_s, timestamp in zip(frame_times, timestamps, strict=True):
            frame = av.VideoFrame.from_image(blur_image(reader.read_image(time_s), time_s, regions, clear_region_id))
            frame.pts, frame.time_base = timestamp, _TIME_BASE
            encode_frame(frame)
        encode_frame(None)
