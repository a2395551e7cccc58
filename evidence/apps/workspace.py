"""The layout of an app's sandbox. `WORKSPACE` is an overlay of layers: shared installs below, private writes on top."""

from collections.abc import Mapping
from pathlib import Path

WORKSPACE = "/workspace"
APP_NAME = "app"
"""The directory of a layer that corresponds to the submission's root."""
HOME_NAME = "home"
"""The directory of a layer that is the home directory. Package managers keep their caches in it."""
APP_PATH = f"{WORKSPACE}/{APP_NAME}"
HOME_PATH = f"{WORKSPACE}/{HOME_NAME}"
PROGRAMS_PATH = "/opt/programs"
"""Contains a read-only directory for each program that was installed from a registry."""


def write_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write `contents`, keyed by relative path, under `directory`."""
    for name, data in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
