"""Read access to a submission's files for the detection rules."""

import posixpath
import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

from refuto.utilities.ignored_names import GENERATED_DIRECTORIES
from refuto.utilities.text_decoding import decode_text, normalize_newlines

JAVASCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".jsx", ".tsx")
_MAX_READ_BYTES = 256 << 10
_MAX_SOURCE_FILES = 400
_MAX_PROJECT_DEPTH = 3
_AUXILIARY_DIRECTORIES = GENERATED_DIRECTORIES | {
    *("test", "tests", "__tests__", "e2e", "cypress", "fixtures"),
    *("vendor", "venv", "site-packages", "migrations"),
}
_DOCUMENTATION_DIRECTORIES = {"example", "examples", "docs"}
_SOURCE_ROOTS = {"src", "com", "org"}
"""Below these, a name of `_DOCUMENTATION_DIRECTORIES` is a package or a route, as in `com/example`."""


class ProjectFiles:
    """The files of a submission, by relative path. The root directory is `.`."""

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self.paths = paths
        self.source_names = sorted(filter(_is_source, paths), key=lambda name: (name.count("/"), name))
        """The paths outside of tests, examples, vendored code and build output, shallowest first."""
        self._texts: dict[str, str] = {}

    def has_file(self, directory: str, name: str) -> bool:
        return join_path(directory, name) in self.paths

    def read_text(self, name: str) -> str:
        """Return the first `_MAX_READ_BYTES` of a file as text, or "" if it does not exist."""
        if name not in self._texts and name in self.paths:
            with self.paths[name].open("rb") as file:
                data = file.read(_MAX_READ_BYTES)
            # PowerShell's `pip freeze >` writes UTF-16.
            self._texts[name] = normalize_newlines(decode_text(data) or "")
        return self._texts.get(name, "")

    def read_pinned_version(self, directory: str, *file_names: str) -> str:
        """Return the major and minor version in the nearest of the version files `file_names`, or ""."""
        texts = (self.read_text(join_path(parent, name)) for parent in list_ancestors(directory) for name in file_names)
        matches = (re.match(r"\s*(?:v|python-)?(\d{1,4}(?:\.\d{1,4})?)", text) for text in texts)
        return next((match[1] for match in matches if match), "")

    def list_sources(self, directory: str, suffixes: tuple[str, ...]) -> list[str]:
        """Return the shallowest `_MAX_SOURCE_FILES` source files under `directory` that have one of `suffixes`."""
        names = [name for name in self.source_names if name.endswith(suffixes) and is_inside(name, directory)]
        return names[:_MAX_SOURCE_FILES]

    def list_directories_with(self, *file_names: str) -> list[str]:
        """Return the directories that contain one of `file_names`, shallowest first."""
        names = [name for name in self.source_names if posixpath.basename(name) in file_names]
        directories = (get_directory(name) for name in names if name.count("/") <= _MAX_PROJECT_DEPTH)
        return list(dict.fromkeys(directories))


def join_path(directory: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(directory, name))


def get_directory(name: str) -> str:
    return posixpath.dirname(name) or "."


def is_inside(name: str, directory: str) -> bool:
    """Return whether the path `name` is `directory` or below it."""
    return directory in (".", name) or name.startswith(f"{directory}/")


def list_ancestors(directory: str) -> list[str]:
    """Return `directory` and its ancestors, ending with the root."""
    return [directory] if directory == "." else [directory, *list_ancestors(get_directory(directory))]


def _is_source(name: str) -> bool:
    parts = name.split("/")[:-1]
    if _DOCUMENTATION_DIRECTORIES.intersection(takewhile(lambda part: part not in _SOURCE_ROOTS, parts)):
        return False
    return not any(part in _AUXILIARY_DIRECTORIES or part.startswith(".") for part in parts)
