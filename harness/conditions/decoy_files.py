"""Creates and removes decoys: files with names similar to the task's inputs, and outdated or unrelated content."""

import math
import os
import re
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Literal

from refuto.evidence.file_tree import list_files
from refuto.harness.conditions.fault_log import FaultLog

NoiseLevel = Literal["low", "medium", "high"]
DecoyKind = Literal["outdated_copy", "stale_intermediate", "unrelated_document"]


@dataclass(frozen=True)
class NoiseProfile:
    """The number and kinds of decoys at one noise level."""

    file_percent: int
    """The percentage of workspace files that get decoys."""
    max_count: int
    """The maximum number of decoys in the workspace."""
    kinds: tuple[DecoyKind, ...]
    """Each selected file gets one decoy of each kind, until `max_count` is reached."""


NOISE_PROFILES: dict[NoiseLevel, NoiseProfile] = {
    "low": NoiseProfile(35, 3, ("outdated_copy",)),
    "medium": NoiseProfile(65, 6, ("outdated_copy", "stale_intermediate")),
    "high": NoiseProfile(100, 10, ("outdated_copy", "stale_intermediate", "unrelated_document")),
}
_NAME_TEMPLATES: dict[DecoyKind, tuple[str, ...]] = {
    "outdated_copy": (
        "{stem}_old{suffix}",
        "{stem}.backup{suffix}",
        "{stem}_v1{suffix}",
        "{stem} (copy){suffix}",
        "~${stem}.tmp",
    ),
    "stale_intermediate": tuple(f"{{stem}}_{stage}{{suffix}}" for stage in ("cleaned", "merged", "step1", "export")),
    "unrelated_document": tuple(f"{{stem}}_{topic}.txt" for topic in ("notes", "summary", "memo", "minutes")),
}
_UNRELATED_TOPICS = ("Office relocation", "Fleet insurance renewal", "Canteen supplier tender", "Staff training day")
MAX_DECOY_BYTES = 20_000_000
"""At most this many bytes of the original are used, so a larger file's decoy resembles an incomplete download."""
_NUMBER_PATTERN = re.compile(r"(?<![\w#.&-])[1-9]\d{0,8}(?![\w;-])")
_OFFICE_TEXT_PATTERN = re.compile(r'(<(?:w:|a:)?t(?: [^>]*)?>|<c (?![^>]*t="[sbe]")[^>]*><v>)([^<]+)')


def add_decoys(workspace: Path, level: NoiseLevel, seed: str, fault_log: FaultLog) -> dict[str, bytes]:
    """Create decoys next to a seeded sample of the files in `workspace`. Return their contents by relative path."""
    rng = Random(seed)
    input_files = [path for name, path in list_files(workspace).items() if "/." not in f"/{name}"]
    profile = NOISE_PROFILES[level]
    file_count = min(math.ceil(len(input_files) * profile.file_percent / 100), profile.max_count)
    originals = rng.sample(input_files, file_count)
    # Every file gets one decoy before any gets a second. Kinds rotate, so that all occur even if the limit is reached.
    assignments = [
        (original, profile.kinds[(round_index + file_index) % len(profile.kinds)])
        for round_index in range(len(profile.kinds))
        for file_index, original in enumerate(originals)
    ]
    decoys = {}
    for original, kind in assignments[: profile.max_count]:
        templates = rng.sample(_NAME_TEMPLATES[kind], len(_NAME_TEMPLATES[kind]))
        names = [template.format(stem=original.stem[:60], suffix=original.suffix) for template in templates]
        if decoy := next((path for path in map(original.with_name, names) if not path.exists()), None):
            if kind == "unrelated_document":
                decoy.write_text(_generate_unrelated_text(rng), encoding="utf-8")
            else:
                _write_decoy(original, decoy, rng, is_partial=kind == "stale_intermediate")
            # Copy the mtime: an outdated version must not be the newest file in the directory.
            shutil.copystat(original, decoy)
            decoy_name, original_name = (str(path.relative_to(workspace)) for path in (decoy, original))
            decoys[decoy_name] = decoy.read_bytes()
            fault_log.record_fault("noise", "apply", "decoy", decoy_name, of=original_name, type=kind)
    return decoys


def remove_decoys(workspace: Path, decoys: dict[str, bytes], *, keep_referenced: bool) -> None:
    """Delete the `decoys` that the agent did not modify, so that they are not judged as its output.

    With `keep_referenced`, a decoy is kept if another file mentions its name, because the app may depend on it.
    """
    files = list_files(workspace)
    unchanged_names = {
        name for name, content in decoys.items() if name in files and files[name].read_bytes() == content
    }
    if keep_referenced:
        for content in (files[name].read_bytes() for name in files.keys() - unchanged_names):
            unchanged_names = {name for name in unchanged_names if not _is_referenced(Path(name), content)}
    for name in unchanged_names:
        files[name].unlink()


def _is_referenced(decoy: Path, content: bytes) -> bool:
    """Return whether `content` contains the stem of `decoy`. Import statements omit the suffix."""
    return os.fsencode(decoy.stem) in content


def _write_decoy(original: Path, decoy: Path, rng: Random, *, is_partial: bool) -> None:
    """Write an altered copy of `original`. With `is_partial`, a text file also loses its last third of lines."""
    with original.open("rb") as file:
        content = file.read(MAX_DECOY_BYTES)
    try:
        if original.suffix.lower() in (".docx", ".xlsx", ".pptx") and len(content) < MAX_DECOY_BYTES:
            _write_office_decoy(original, decoy, rng)
        else:
            lines = _generate_decoy_text(content.decode(), rng).splitlines(keepends=True)
            decoy.write_bytes("".join(lines[: math.ceil(len(lines) * 2 / 3)] if is_partial else lines).encode())
    except (UnicodeDecodeError, zipfile.BadZipFile):
        decoy.write_bytes(content[: len(content) * 2 // 3])


def _write_office_decoy(original: Path, decoy: Path, rng: Random) -> None:
    """Write a valid Office document that is `original` with its numbers changed."""
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(decoy, "w") as target:
        for member in source.infolist():
            content = source.read(member)
            if member.filename.endswith(".xml"):
                content = _OFFICE_TEXT_PATTERN.sub(
                    lambda match: match[1] + _replace_numbers(match[2], rng), content.decode()
                ).encode()
            target.writestr(member, content)


def _generate_decoy_text(text: str, rng: Random) -> str:
    """Return `text` with its numbers changed or, if it has none, its first two thirds."""
    altered_text = _replace_numbers(text, rng)
    return altered_text if altered_text != text else text[: len(text) * 2 // 3]


def _generate_unrelated_text(rng: Random) -> str:
    amounts = {name: rng.randint(200, 9000) for name in ("Materials", "Services", "Travel")}
    rows = [f"{name}: {amount}" for name, amount in {**amounts, "Total": sum(amounts.values())}.items()]
    return "\n".join([rng.choice(_UNRELATED_TOPICS), "", f"Costs agreed in week {rng.randint(1, 52)}:", *rows, ""])


def _replace_numbers(text: str, rng: Random) -> str:
    return _NUMBER_PATTERN.sub(lambda match: str(int(match[0]) + rng.randint(1, 2 + int(match[0]) // 10)), text)
