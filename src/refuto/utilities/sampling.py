"""Selects evenly spaced items from a sequence."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def sample_evenly(items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced items, in order.

    The sample includes the first item if `max_count` is at least 1, and the last if it is at least 2.
    """
    if len(items) <= max_count:
        return list(items)
    return [items[round(index * (len(items) - 1) / max(max_count - 1, 1))] for index in range(max_count)]
