"""An app's source files: which its entry leads to, and which its author wrote."""

from dataclasses import dataclass
from pathlib import Path

from refuto.evidence.file_tree import list_files, read_text_file
from refuto.evidence.sources.file_reachability import compute_reachability
from refuto.evidence.sources.third_party_detection import find_third_party_files


@dataclass(frozen=True)
class SourceFile:
    """One text file of an app."""

    path: str
    text: str
    reachable: bool | None
    """Whether the entry leads to it. None where reading the source cannot tell."""
    is_first_party: bool
    """False for a vendored kit or library, a lock file, a bundle, or a minified or generated file.

    A submission can make any file look like one of these, so a changed file deserves reading either way.
    """


def read_sources(app_directory: Path, start_command: str | None = None) -> list[SourceFile]:
    """The text files of the app in `folder`, by path. `start` is the task's command for a server app."""
    texts = {
        relative_path: text
        for relative_path, path in list_files(app_directory).items()
        if (text := read_text_file(path)) is not None
    }
    reachable, third_party_paths = compute_reachability(texts, start_command), find_third_party_files(texts)
    return [
        SourceFile(relative_path, text, reachable[relative_path], relative_path not in third_party_paths)
        for relative_path, text in texts.items()
    ]
