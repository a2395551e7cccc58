"""Formats the source of a web task's baseline for the model that drafts criteria."""

import tempfile
from pathlib import Path

from refuto.evidence.secrets.secret_redactor import SecretRedactor
from refuto.evidence.sources import read_sources
from refuto.evidence.submission_unpacker import unpack_submission

_MAX_LISTED_PATHS = 200


def build_baseline_preview(baseline_path: Path, start_command: str | None, max_characters: int) -> list[str]:
    """Return a text for each source file that fits in `max_characters`, and one that names the others.

    Secrets are replaced. The files that the app loads come first, and libraries are left out.
    """
    with tempfile.TemporaryDirectory(prefix="refuto-") as temporary_directory:
        directory = unpack_submission(baseline_path, Path(temporary_directory))
        SecretRedactor().redact_directory(directory)
        sources = [source for source in read_sources(directory, start_command) if source.is_first_party]
    texts, omitted_paths = [], []
    for source in sorted(sources, key=lambda source: (source.reachable is False, len(source.text))):
        if max_characters <= 0:
            omitted_paths.append(source.path)
            continue
        note = "\n[The rest of the file is omitted.]" if len(source.text) > max_characters else ""
        texts.append(f"{source.path}, before the edit:\n\n{source.text[:max_characters]}{note}")
        max_characters -= len(texts[-1])
    omission_note = f"{len(omitted_paths)} more files, not shown: {', '.join(omitted_paths[:_MAX_LISTED_PATHS])}"
    return [*texts, omission_note] if omitted_paths else texts
