"""Tests of the bounded frame sample and summary memory."""

from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.harness.stream.frame_memory import HierarchicalMemory, StreamFrame, UniformFrameSampler


async def test_hierarchical_memory_keeps_latest_eight_blocks_and_summaries():
    async def summarise_items(items):
        return str(len(items))

    memory = HierarchicalMemory(summarise_items, summarise_items)
    for timestamp in range(7225):
        await memory.add_frame(StreamFrame(timestamp, b""))
    assert list(memory.blocks) == [(start, start + 39, "4") for start in range(6880, 7200, 40)]
    assert memory.summaries == [(7200, 7209, "10"), (7210, 7219, "10")]


@settings(max_examples=30)
@given(st.integers(129, 7200), st.sampled_from([10, 64, 128]))
def test_sampler_selects_even_frames_from_first_to_latest(frame_count, selected_count):
    sampler = UniformFrameSampler(selected_count)
    for timestamp in range(frame_count):
        sampler.add_frame(StreamFrame(timestamp, b""))
    timestamps = [frame.timestamp for frame in sampler.select_frames()]
    assert (len(set(timestamps)), timestamps[0], timestamps[-1]) == (selected_count, 0, frame_count - 1)
    max_interval = max(later - earlier for earlier, later in pairwise(timestamps))
    assert max_interval <= 1.5 * frame_count / (selected_count - 1) + 1
    assert len(sampler.list_retained_frames()) <= max(64, 4 * selected_count) + 1
