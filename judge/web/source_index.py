"""The app's files as evidence: an index, the source that matters, the diff, and the rest on request."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from refuto.evidence.sources import SourceFile, read_sources
from refuto.evidence.submission_diff import diff_directories
from refuto.schema.evidence import Evidence, EvidenceStore

MAX_CHUNK_CHARACTERS = 40_000
MAX_STORED_CHARACTERS = 400_000
"""Source past this is listed in the index, and filed when a model asks for it."""
MAX_VENDORED_DIFF_CHARACTERS = 4_000
MAX_INDEX_LINES = 400
MAX_SEARCH_MATCHES = 60


class SourceIndex:
    """The text files of one submission."""

    def __init__(self, directory: Path, evidence_store: EvidenceStore, start_command: str | None) -> None:
        self._start_command = start_command
        self._directory = directory
        self._evidence_store = evidence_store

    @cached_property
    def _sources(self) -> dict[str, SourceFile]:
        return {source.path: source for source in read_sources(self._directory, self._start_command)}

    def store_sources(self, baseline_directory: Path | None) -> None:
        """File the diff, and the app's own source with changed files first."""
        changes_by_path = (
            {change.path: change for change in diff_directories(baseline_directory, self._directory)}
            if baseline_directory
            else {}
        )
        for path, change in changes_by_path.items():
            source = self._sources.get(path)
            is_reachable = source is None or _is_reachable(source)
            # A cheat can hide in a vendored file, but a whole new bundle or lock file would drown the rest.
            if source is None or source.is_first_party or len(change.diff) < MAX_VENDORED_DIFF_CHARACTERS:
                self._store_chunks(
                    "diff",
                    f"{path} ({change.status}{'' if is_reachable else ', never loaded'})",
                    change.diff,
                    is_reachable,
                )
        sorted_sources = sorted(
            self._sources.values(),
            key=lambda s: (not s.is_first_party, s.path not in changes_by_path, not _is_reachable(s)),
        )
        remaining_characters = MAX_STORED_CHARACTERS
        for source in sorted_sources:
            if (
                source.is_first_party
                and _is_reachable(source)
                and (remaining_characters := remaining_characters - len(source.text)) > 0
            ):
                self._store_chunks("source", source.path, source.text, is_reachable=True)
        self._store_index(sorted_sources, {path: change.status for path, change in changes_by_path.items()})

    def read_file(self, path: str) -> Sequence[Evidence]:
        """The parts of a file, or none if there is no such text file."""
        source = self._sources.get(path.removeprefix("./").lstrip("/"))
        if source is None:
            return []
        title = source.path if _is_reachable(source) else f"{source.path} (the app never loads this file)"
        return self._store_chunks("source", title, source.text, _is_reachable(source))

    def search_text(self, query: str) -> Evidence:
        matches = list(self._iter_matches(query.lower()))
        truncation_note = [f"... and {len(matches) - MAX_SEARCH_MATCHES} more lines"] * (
            len(matches) > MAX_SEARCH_MATCHES
        )
        return self._evidence_store.add_evidence(
            "search", f"{len(matches)} lines hold {query!r}", "\n".join(matches[:MAX_SEARCH_MATCHES] + truncation_note)
        )

    def _iter_matches(self, query: str) -> Iterator[str]:
        for source in sorted(self._sources.values(), key=lambda source: not source.is_first_party):
            for line_number, line in enumerate(source.text.splitlines(), 1):
                if (column := line.lower().find(query)) >= 0:
                    yield f"{source.path}:{line_number}: {line[max(0, column - 100) : column + 200].strip()}"

    def _store_chunks(self, kind: str, title: str, text: str, is_reachable: bool) -> list[Evidence]:
        """Code that the app never loads proves nothing."""
        offsets = range(0, max(len(text), 1), MAX_CHUNK_CHARACTERS)
        return [
            self._evidence_store.add_evidence(
                kind,
                f"{title}, part {chunk_number} of {len(offsets)}" if len(offsets) > 1 else title,
                text[offset : offset + MAX_CHUNK_CHARACTERS],
                proves=["static"] if is_reachable else [],
            )
            for chunk_number, offset in enumerate(offsets, 1)
        ]

    def _store_index(self, sources: Sequence[SourceFile], statuses: dict[str, str]) -> None:
        lines = []
        for source in sources[:MAX_INDEX_LINES]:
            notes = [f"{len(source.text):,} characters", statuses.get(source.path)]
            notes += ["never loaded by the app"] * (not _is_reachable(source)) + ["vendored or generated"] * (
                not source.is_first_party
            )
            lines.append(f"{source.path} ({', '.join(filter(None, notes))})")
        lines += [f"... and {len(sources) - MAX_INDEX_LINES} more"] * (len(sources) > MAX_INDEX_LINES)
        title = "The app's text files. Any that is not shown can be read on request"
        self._evidence_store.add_evidence("index", title, "\n".join(lines))


def _is_reachable(source: SourceFile) -> bool:
    return source.reachable is not False
