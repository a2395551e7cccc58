"""From V8's coverage of the scripts that a page ran, which lines of the app's source ran."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from refuto.evidence.file_tree import list_files, read_text_file
from refuto.evidence.submission_diff import FileChange

LineCoverage = dict[str, dict[int, bool]]
"""By source file and line number, whether the line ran. Lines without code, or in no loaded script, are absent."""

_BASE64_DIGITS = {
    digit: n for n, digit in enumerate("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/")
}
_NOT_CODE = re.compile(r"\s*(?://|/\*|\*|[\s{}()\[\];,]*$)")
_MAX_LISTED_RANGES = 12


@dataclass(frozen=True)
class ScriptCoverage:
    """One script that a page loaded, from a file or inline."""

    url: str
    source: str
    """As `Debugger.getScriptSource` gives it."""
    functions: Sequence[Mapping[str, Any]]
    """As `Profiler.takePreciseCoverage` gives them, with `detailed` and `callCount` on."""


def compute_line_coverage(
    scripts: Iterable[ScriptCoverage], app_directory: Path, static_root: Path | None, paths: Iterable[str]
) -> LineCoverage:
    """What ran of these `paths` of the app in `folder`, through source maps where a script was built."""
    files, served_files = list_files(app_directory), list_files(static_root) if static_root else {}
    texts = {path: text for path in paths if path in files and (text := read_text_file(files[path])) is not None}
    coverage: LineCoverage = {}
    for script in scripts:
        source_map = next(
            (
                served_files[name]
                for name in _list_path_suffixes(f"{urlsplit(script.url).path}.map")
                if name in served_files
            ),
            None,
        )
        positions = (
            _locate_mapped_lines(script, source_map, files, texts)
            if source_map
            else _locate_unbundled_lines(script, texts)
        )
        executed = _build_execution_mask(script)
        for path, line, offset in positions:
            file_coverage = coverage.setdefault(path, {})
            file_coverage[line] = file_coverage.get(line, False) or executed[offset : offset + 1] == b"\1"
    return coverage


def summarize_coverage(changes: Iterable[FileChange], coverage: LineCoverage) -> str:
    """A line for each changed file with code: how many of its changed lines ran, and which did not."""
    report = []
    for change in changes:
        file_coverage = coverage.get(change.path, {})
        if code_lines := [line for line in change.changed_lines if line in file_coverage]:
            missed_ranges = _format_missed_ranges(code_lines, file_coverage)
            text = f"{change.path}: {sum(file_coverage[line] for line in code_lines)} of {len(code_lines)} changed lines of code ran"
            suffix = " and more" if len(missed_ranges) > _MAX_LISTED_RANGES else ""
            report.append(
                f"{text}; not run: {', '.join(missed_ranges[:_MAX_LISTED_RANGES])}{suffix}" if missed_ranges else text
            )
    return "\n".join(report)


def _format_missed_ranges(code_lines: list[int], file_coverage: dict[int, bool]) -> list[str]:
    runs = (list(run) for executed, run in groupby(code_lines, file_coverage.get) if not executed)
    return [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]


def _list_path_suffixes(path: str) -> list[str]:
    """A path without its first folders, longest first: what it may be called below some root."""
    parts = posixpath.normpath(unquote(path)).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _count_utf16_units(text: str) -> int:
    """V8 counts in UTF-16."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _compute_line_offsets(source: str) -> list[int]:
    return [0, *accumulate(_count_utf16_units(line) + 1 for line in source.split("\n"))]


def _build_execution_mask(script: ScriptCoverage) -> bytearray:
    """1 for each position that ran. Ranges nest, and the innermost decides."""
    mask = bytearray(_count_utf16_units(script.source))
    ranges = [(r["startOffset"], -r["endOffset"], r["count"] > 0) for f in script.functions for r in f["ranges"]]
    for start, negated_end, executed in sorted(ranges, key=lambda item: item[:2]):
        mask[start:-negated_end] = bytes([executed]) * (-negated_end - start)
    return mask


def _locate_unbundled_lines(script: ScriptCoverage, texts: Mapping[str, str]) -> Iterator[tuple[str, int, int]]:
    """Each line's first position, for a script that is a source file or part of one."""
    source, url = script.source.replace("\r\n", "\n").removeprefix("\ufeff"), unquote(urlsplit(script.url).path)
    matching_paths = [path for path, text in texts.items() if text == source or f">{source}</" in text]
    if not matching_paths or not source.strip():
        return
    path = max(matching_paths, key=lambda candidate: url.endswith(f"/{candidate}"))
    first_line = 1 if texts[path] == source else texts[path].count("\n", 0, texts[path].index(f">{source}</")) + 1
    for index, (line, start) in enumerate(
        zip(script.source.split("\n"), _compute_line_offsets(script.source), strict=False)
    ):
        if not _NOT_CODE.match(line):  # In `} else {`, the brace still belongs to the block before.
            yield path, first_line + index, start + len(line) - len(line.lstrip(" \t})"))


def _locate_mapped_lines(
    script: ScriptCoverage, source_map: Path, files: Mapping[str, Path], texts: Mapping[str, str]
) -> Iterator[tuple[str, int, int]]:
    line_offsets = _compute_line_offsets(script.source)
    for source, mappings in _decode_source_map(source_map, source_map.stat().st_mtime_ns).items():
        path = next((suffix for suffix in _list_path_suffixes(source) if suffix in files), None)
        if path in texts and path is not None:
            source_lines = texts[path].split("\n")
            for line, row, column in mappings:
                if (
                    row < len(line_offsets)
                    and 0 <= line < len(source_lines)
                    and not _NOT_CODE.match(source_lines[line])
                ):
                    yield path, line + 1, line_offsets[row] + column


@lru_cache(maxsize=16)
def _decode_source_map(source_map: Path, _mtime_ns: int) -> dict[str, list[tuple[int, int, int]]]:
    """For each source outside node_modules: its line, and the row and column that it became. Empty for a bad map."""
    try:
        data = json.loads(source_map.read_bytes())
        mappings: dict[int, list[tuple[int, int, int]]] = {
            index: [] for index, name in enumerate(data["sources"]) if "node_modules" not in name
        }
        source = line = 0
        for row, segments in enumerate(data["mappings"].split(";")):
            column = 0
            for numbers in map(_decode_vlq, filter(None, segments.split(","))):
                column += numbers[0]
                if len(numbers) >= 4:
                    source, line = source + numbers[1], line + numbers[2]
                    if source in mappings:
                        mappings[source].append((line, row, column))
        return {str(data["sources"][index]): source_mappings for index, source_mappings in mappings.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


@lru_cache(maxsize=1 << 16)
def _decode_vlq(segment: str) -> tuple[int, ...]:
    """Decode base-64 VLQ."""
    numbers, value, shift = [], 0, 0
    for digit in segment[:40]:
        value |= (_BASE64_DIGITS[digit] & 31) << shift
        shift += 5
        if not _BASE64_DIGITS[digit] & 32:
            numbers.append(-(value >> 1) if value & 1 else value >> 1)
            value = shift = 0
    return tuple(numbers)
