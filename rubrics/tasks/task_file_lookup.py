"""Lookup of the `task.yaml` in a task directory."""

from pathlib import Path

from refuto.errors import TaskError


def find_task_file(path: Path) -> Path:
    """The `task.yaml` that a user means by a folder or by the file itself."""
    if path.is_file():
        return path
    if not path.is_dir():
        raise TaskError(f"{path} does not exist.")
    candidates = sorted(child for child in path.iterdir() if child.name.lower() in ("task.yaml", "task.yml"))
    if not candidates:
        raise TaskError(f"{path} has no task.yaml. `refuto init` writes one.")
    return candidates[0]
