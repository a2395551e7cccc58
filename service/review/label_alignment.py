"""Decides which stored label each row of an imported file refers to."""

from collections.abc import Sequence
from typing import NamedTuple

_TIME_TOLERANCE_SECONDS = 1.5e-6
"""An export rounds `created_at` to microseconds."""


class LabelKey(NamedTuple):
    """The fields that identify a label among those of one reviewer on one item."""

    created_at: float | None
    is_final: bool


def align_labels(rows: Sequence[LabelKey], stored_labels: Sequence[LabelKey]) -> dict[int, int]:
    """Return the index in `stored_labels` for each index in `rows` that refers to a stored label.

    Both sequences belong to one reviewer and one item, oldest first. A row of an export is identified by `created_at`.
    The other rows are paired in order with the most recent later labels, so that the last row always states the
    reviewer's current label. A row without a pair is a new label.
    """
    indexes: dict[int, int] = {}
    for row_index, row in enumerate(rows):
        for stored_index, label in enumerate(stored_labels):
            is_same_time = abs((row.created_at or 0) - (label.created_at or 0)) < _TIME_TOLERANCE_SECONDS
            if is_same_time and stored_index not in indexes.values():
                indexes[row_index] = stored_index
                break
    start = max(indexes.values(), default=-1) + 1
    for is_final in (False, True):
        row_indexes = [index for index, row in enumerate(rows) if index not in indexes and row.is_final == is_final]
        candidates = [index for index in range(start, len(stored_labels)) if stored_labels[index].is_final == is_final]
        indexes.update(zip(row_indexes, candidates[max(0, len(candidates) - len(row_indexes)) :], strict=False))
    return indexes
