"""Frame samples and summaries of a video stream. Their size is bounded for any video length."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from refuto.rubrics.benchmarks.askstream.stream_selection import RECENT_FRAME_COUNT
from refuto.utilities.sampling import sample_evenly

SUMMARIES_PER_BLOCK = 4
MAX_BLOCKS = 8
_MIN_SAMPLER_CAPACITY = 64


class StreamFrame(NamedTuple):
    """An image sent to the model under test."""

    timestamp: float
    """Seconds from the start of the frame's source, or the number of a definition image."""
    jpeg: bytes
    source: str = "stream"
    """`stream`, `past` (replayed after a reset), `definition` or `demonstration`."""


class SegmentSummary(NamedTuple):
    """The model's summary of the stream from `start` to `end`."""

    start: float
    end: float
    text: str


class UniformFrameSampler:
    """Keeps an evenly spaced sample of all frames. When the sample is full, the stride is doubled."""

    def __init__(self, frame_count: int) -> None:
        self._selected_count = frame_count
        self._capacity = max(_MIN_SAMPLER_CAPACITY, 4 * frame_count)
        self._sampled_frames: list[StreamFrame] = []
        self._latest_frames: list[StreamFrame] = []
        self._frame_count, self._stride = 0, 1

    def add_frame(self, frame: StreamFrame) -> None:
        self._sampled_frames += [frame] if self._frame_count % self._stride == 0 else []
        self._latest_frames = [] if self._sampled_frames[-1] is frame else [frame]
        self._frame_count += 1
        if len(self._sampled_frames) > self._capacity:
            self._sampled_frames, self._stride = self._sampled_frames[::2], 2 * self._stride

    def list_retained_frames(self) -> list[StreamFrame]:
        """Return all frames that `select_frames` can still return."""
        return [*self._sampled_frames, *self._latest_frames]

    def select_frames(self) -> list[StreamFrame]:
        """Return up to `frame_count` evenly spaced frames that end with the latest. Two or more include the first."""
        frames = self.list_retained_frames()
        return sample_evenly(frames, self._selected_count) if self._selected_count > 1 else frames[-1:]


class HierarchicalMemory:
    """Summarises every `RECENT_FRAME_COUNT` frames, and merges every `SUMMARIES_PER_BLOCK` summaries into a block."""

    def __init__(
        self,
        summarise: Callable[[Sequence[StreamFrame]], Awaitable[str]],
        merge: Callable[[Sequence[SegmentSummary]], Awaitable[str]],
    ) -> None:
        self.blocks: deque[SegmentSummary] = deque(maxlen=MAX_BLOCKS)
        self.summaries: list[SegmentSummary] = []
        self._summarise, self._merge = summarise, merge
        self._pending_frames: list[StreamFrame] = []

    async def add_frame(self, frame: StreamFrame) -> None:
        self._pending_frames.append(frame)
        if len(self._pending_frames) == RECENT_FRAME_COUNT:
            summary_text = await self._summarise(self._pending_frames)
            self.summaries.append(SegmentSummary(self._pending_frames[0].timestamp, frame.timestamp, summary_text))
            self._pending_frames = []
        if len(self.summaries) == SUMMARIES_PER_BLOCK:
            block_text = await self._merge(self.summaries)
            self.blocks.append(SegmentSummary(self.summaries[0].start, frame.timestamp, block_text))
            self.summaries = []
