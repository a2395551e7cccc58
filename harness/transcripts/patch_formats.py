"""Parses and applies the two patch formats of agent logs in memory.

`evidence.intake.patch_application` tolerates differences in white space and position. A rebuilt file must be exact.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, cast

_HUNK_HEADER_PATTERN = re.compile(r"@@ -(\d+)(?:,(\d+))? ")
_SECTION_HEADER_PATTERN = re.compile(r"\*\*\* (Add|Delete|Update) File: (.+)")
_LINE_PATTERN = re.compile(r"[^\n]*\n|[^\n]+")
_LINE_NORMALIZERS: tuple[Callable[[str], str], ...] = (str, str.rstrip, str.strip)


@dataclass(frozen=True)
class Hunk:
    """A hunk of a unified diff."""

    old_start: int
    """The number of the first line that the hunk covers or, for an insertion, that follows it."""
    lines: list[str]
    """With their prefixes, and without the final LF."""


@dataclass
class PatchChunk:
    """A change in the format of the `apply_patch` tool, which is located by its content."""

    anchor: str = ""
    """A line that precedes the change."""
    lines: list[str] = field(default_factory=list)
    is_at_end: bool = False


@dataclass
class PatchSection:
    """The part of an `apply_patch` call that concerns one file."""

    action: Literal["Add", "Delete", "Update"]
    path: str
    new_path: str | None = None
    chunks: list[PatchChunk] = field(default_factory=lambda: [PatchChunk()])


def parse_hunks(diff: str) -> list[Hunk]:
    """Return the hunks of a unified diff of one file."""
    hunks: list[Hunk] = []
    for line in diff.split("\n"):
        if header := _HUNK_HEADER_PATTERN.match(line):
            hunks.append(Hunk(int(header[1]) + (header[2] == "0"), []))
        elif hunks and line.startswith((" ", "+", "-", "\\")):
            hunks[-1].lines.append(line)
    return hunks


def apply_hunks(text: str, hunks: Sequence[Hunk]) -> str:
    """Return `text` with `hunks` applied. Raise `ValueError` unless each matches exactly at its line number."""
    lines: list[str] = _LINE_PATTERN.findall(text)
    for hunk in reversed(hunks):
        old_lines, start = list(_iter_hunk_side(hunk, " -")), max(hunk.old_start - 1, 0)
        if start > len(lines) or lines[start : start + len(old_lines)] != old_lines:
            raise ValueError(f"a diff does not match line {hunk.old_start}")
        lines[start : start + len(old_lines)] = _iter_hunk_side(hunk, " +")
    return "".join(lines)


def parse_patch_sections(patch: str) -> list[PatchSection]:
    """Return the sections of an `apply_patch` call."""
    sections: list[PatchSection] = []
    for line in patch.partition("\n*** End Patch")[0].split("\n"):
        if header := _SECTION_HEADER_PATTERN.match(line):
            sections.append(PatchSection(cast(Literal["Add", "Delete", "Update"], header[1]), header[2].strip()))
        elif not sections:
            continue
        elif line.startswith("*** Move to: "):
            sections[-1].new_path = line.removeprefix("*** Move to: ").strip()
        elif line.startswith("*** End of File"):
            sections[-1].chunks[-1].is_at_end = True
        elif line.startswith("@@"):
            sections[-1].chunks.append(PatchChunk(line[3:]))
        else:
            sections[-1].chunks[-1].lines.append(line or " ")
    return sections


def apply_chunks(text: str, chunks: Sequence[PatchChunk]) -> str:
    """Return `text` with `chunks` applied, and with a final LF.

    Raises:
        ValueError: A chunk does not match, or its result differs between versions of the tool.
    """
    if "\r" in text:
        raise ValueError("the log does not show which line endings a patch wrote")
    lines = text.removesuffix("\n").split("\n") if text else []
    appended_lines: list[str] = []
    position = 0
    for chunk in chunks:
        if chunk.anchor:
            position = _find_lines(lines, [chunk.anchor], position) + 1
        old_lines, new_lines = ([line[1:] for line in chunk.lines if line[0] in side] for side in (" -", " +"))
        if not old_lines:
            appended_lines += new_lines
            continue
        position = _find_lines(lines, old_lines, max(len(lines) - len(old_lines), 0) if chunk.is_at_end else position)
        matched_lines = zip((line for line in chunk.lines if line[0] in " -"), lines[position:], strict=False)
        if any(line[0] == " " and line[1:] != actual_line for line, actual_line in matched_lines):
            raise ValueError("the log does not show whether a patch changed the white space of its context")
        lines[position : position + len(old_lines)] = new_lines
        position += len(new_lines)
    return "".join(f"{line}\n" for line in lines + appended_lines)


def _iter_hunk_side(hunk: Hunk, prefixes: str) -> Iterator[str]:
    for line, next_line in zip(hunk.lines, [*hunk.lines[1:], ""], strict=False):
        if line[:1] in prefixes:
            yield line[1:] + ("" if next_line.startswith("\\") else "\n")


def _find_lines(lines: list[str], expected_lines: list[str], start: int) -> int:
    for normalize in _LINE_NORMALIZERS:
        actual, expected = list(map(normalize, lines)), list(map(normalize, expected_lines))
        for index in range(start, len(lines) - len(expected) + 1):
            if actual[index] == expected[0] and actual[index : index + len(expected)] == expected:
                return index
    raise ValueError("the context of a patch is not in the file")
