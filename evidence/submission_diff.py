"""What a submission changed in its baseline."""

import bisect
import filecmp
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import Match, SequenceMatcher
from pathlib import Path
from typing import Literal

from refuto.evidence.file_tree import list_files, read_text_file

_MAX_DIFFLIB_PAIRS = 5_000
"""The most pairs of lines that are given to difflib, whose time grows with their number or faster."""
_MAX_RECURSION_DEPTH = 6


@dataclass(frozen=True)
class FileChange:
    """One file that differs."""

    path: str
    status: Literal["added", "modified", "removed"]
    diff: str
    """In unified format. For a binary file, one line that says so."""
    changed_lines: tuple[int, ...]
    """The submission's lines that are new or altered, counted from 1."""


def diff_directories(baseline: Path | None, submission: Path) -> list[FileChange]:
    """The files that differ, by path. Line ends and a byte order mark are no change. With no baseline, all is new."""
    baseline_files, submission_files = list_files(baseline) if baseline else {}, list_files(submission)
    changes = (
        _diff_file(path, baseline_files.get(path), submission_files.get(path))
        for path in sorted(baseline_files.keys() | submission_files.keys())
    )
    return [change for change in changes if change]


def _diff_file(relative_path: str, old_path: Path | None, new_path: Path | None) -> FileChange | None:
    if old_path and new_path and filecmp.cmp(old_path, new_path, shallow=False):
        return None
    status: Literal["added", "modified", "removed"] = (
        "modified" if old_path and new_path else "added" if new_path else "removed"
    )
    old_text, new_text = (read_text_file(path) if path else "" for path in (old_path, new_path))
    if old_text is None or new_text is None:
        return FileChange(relative_path, status, f"Binary or very large file {relative_path} was {status}.\n", ())
    old_lines, new_lines = _split_lines(old_text), _split_lines(new_text)
    if old_lines == new_lines and status == "modified":
        return None
    diff = [
        f"--- a/{relative_path}" if old_path else "--- /dev/null",
        f"+++ b/{relative_path}" if new_path else "+++ /dev/null",
    ]
    changed_lines: list[int] = []
    for hunk in _AnchoredMatcher(old_lines, new_lines).get_grouped_opcodes():
        diff.append(
            f"@@ -{_format_hunk_range(hunk[0][1], hunk[-1][2])} +{_format_hunk_range(hunk[0][3], hunk[-1][4])} @@"
        )
        for tag, old_start, old_end, new_start, new_end in hunk:
            diff += [(" " if tag == "equal" else "-") + line for line in old_lines[old_start:old_end]]
            if tag != "equal":
                diff += [f"+{line}" for line in new_lines[new_start:new_end]]
                changed_lines += range(new_start + 1, new_end + 1)
    return FileChange(relative_path, status, "\n".join(diff) + "\n", tuple(changed_lines))


def _split_lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _format_hunk_range(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"


class _AnchoredMatcher(SequenceMatcher[str]):
    """difflib's hunks, from a patience match whose time stays close to linear."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._blocks: list[Match] = []
        for i, j in _match_lines(old, new, range(len(old)), range(len(new)), _MAX_RECURSION_DEPTH):
            if self._blocks and (last := self._blocks[-1]).a + last.size == i and last.b + last.size == j:
                self._blocks[-1] = Match(last.a, last.b, last.size + 1)
            else:
                self._blocks.append(Match(i, j, 1))
        self._blocks.append(Match(len(old), len(new), 0))

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def _match_lines(
    old: list[str], new: list[str], old_range: range, new_range: range, depth: int
) -> Iterator[tuple[int, int]]:
    """The lines of `old[a]` and `new[b]` that are kept, in order."""
    prefix_length = _count_common_prefix(old, new, old_range, new_range)
    yield from zip(old_range[:prefix_length], new_range[:prefix_length], strict=True)
    old_range, new_range = old_range[prefix_length:], new_range[prefix_length:]
    suffix_length = _count_common_prefix(old, new, old_range[::-1], new_range[::-1])
    suffix_pairs = zip(
        old_range[len(old_range) - suffix_length :], new_range[len(new_range) - suffix_length :], strict=True
    )
    old_range, new_range = old_range[: len(old_range) - suffix_length], new_range[: len(new_range) - suffix_length]
    if 0 < len(old_range) * len(new_range) <= _MAX_DIFFLIB_PAIRS:
        matcher = SequenceMatcher(
            None, old[old_range.start : old_range.stop], new[new_range.start : new_range.stop], autojunk=False
        )
        yield from (
            (old_range[i + k], new_range[j + k]) for i, j, size in matcher.get_matching_blocks() for k in range(size)
        )
    elif old_range and new_range and depth and (anchors := _find_anchors(old, new, old_range, new_range)):
        old_start, new_start = old_range.start, new_range.start
        for i, j in anchors:
            if i > old_start and j > new_start:
                yield from _match_lines(old, new, range(old_start, i), range(new_start, j), depth - 1)
            yield i, j
            old_start, new_start = i + 1, j + 1
        yield from _match_lines(old, new, range(old_start, old_range.stop), range(new_start, new_range.stop), depth - 1)
    yield from suffix_pairs


def _count_common_prefix(old: list[str], new: list[str], old_range: range, new_range: range) -> int:
    mismatch_offsets = (
        offset for offset, (i, j) in enumerate(zip(old_range, new_range, strict=False)) if old[i] != new[j]
    )
    return next(mismatch_offsets, min(len(old_range), len(new_range)))


def _find_anchors(old: list[str], new: list[str], old_range: range, new_range: range) -> list[tuple[int, int]]:
    """Pairs of lines that each side has once, or else of any that both have: as many as keep their order."""
    new_indices: dict[str, list[int]] = defaultdict(list)
    for j in reversed(new_range):
        new_indices[new[j]].append(j)
    old_counts = Counter(old[i] for i in old_range)
    unique_pairs = [
        (i, new_indices[old[i]][0]) for i in old_range if old_counts[old[i]] == len(new_indices[old[i]]) == 1
    ]
    return _find_longest_increasing(
        unique_pairs or [(i, new_indices[old[i]].pop()) for i in old_range if new_indices[old[i]]]
    )


def _find_longest_increasing(pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest run of the pairs whose second members rise too."""
    tails: list[int] = []
    lengths = []
    for _, j in pairs:
        lengths.append(length := bisect.bisect(tails, j))
        tails[length : length + 1] = [j]
    subsequence: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tails) - 1 - len(subsequence):
            subsequence.append(pair)
    return subsequence[::-1]
