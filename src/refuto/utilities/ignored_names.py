"""The directory and file names that each traversal of a file tree skips.

The sets differ on purpose. Changing one changes the content hashes computed from that traversal.
"""

NODE_PACKAGE_DIRECTORY = "node_modules"
BYTECODE_DIRECTORY = "__pycache__"

BUILD_OUTPUT_DIRECTORIES = ("dist", "build", "out")
"""Where bundlers write an app, in search order."""

GENERATED_DIRECTORIES = frozenset(
    {*BUILD_OUTPUT_DIRECTORIES, "coverage", ".next", ".nuxt", ".output", ".svelte-kit", ".vite", ".cache"}
)
"""Top-level directories that are stored with a submission, but not treated as its author's source."""

IGNORED_IN_LISTING = frozenset({NODE_PACKAGE_DIRECTORY, ".git"})
"""Skipped when listing the files of a directory. The following sets extend it."""

IGNORED_IN_ARCHIVE = IGNORED_IN_LISTING | {BYTECODE_DIRECTORY}
"""Skipped when storing a directory in the archive."""

IGNORED_IN_UPLOAD = IGNORED_IN_LISTING | {".venv", ".refuto"}
"""Skipped when the client or an integration packs a submission."""

IGNORED_IN_SUBMISSION = IGNORED_IN_ARCHIVE | IGNORED_IN_UPLOAD | {"__MACOSX", ".DS_Store", "Thumbs.db"}
"""Skipped when unpacking a submission: all of the above, and the metadata that file managers create."""

_FILE_MANAGER_NAMES = frozenset(
    {"desktop.ini", "thumbs.db", "ehthumbs.db", "$recycle.bin", "system volume information", ".directory"}
    | {"icon\r", ".localized", ".spotlight-v100", ".trashes", ".fseventsd", ".temporaryitems"}
)


def is_file_manager_metadata(name: str) -> bool:
    """Return whether Windows, macOS or a Linux desktop created the entry `name`. It is skipped when unpacking."""
    return name.lower() in _FILE_MANAGER_NAMES or name.startswith("._") or name.endswith(":Zone.Identifier")
