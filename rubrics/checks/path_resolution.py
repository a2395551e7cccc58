"""Where the paths that a task names are to be found. No path or link leads outside."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator

from refuto.evidence.documents.parsed_document import UnreadableFileError
from refuto.utilities.path_containment import is_contained_relative_path, resolves_inside

OUTPUTS_DIRECTORY, LOGS_DIRECTORY = "run_outputs", "run_logs"
_CONTAINER_DIRECTORIES = {"outputs": OUTPUTS_DIRECTORY, "logs": LOGS_DIRECTORY}
_TASK_DIRECTORIES = ("workspace_seed/", "environment/workspace_seed/", "web_reference/")
_MAX_WRAPPER_DEPTH = 4


def normalize_confined_path(path: str) -> str:
    """A path in its plain form. `/outputs` and `/logs`, as an agent sees them, stand for the run's folders."""
    parts = PurePosixPath(path.replace("\\", "/")).parts
    if len(parts) > 1 and parts[0] == "/" and parts[1] in _CONTAINER_DIRECTORIES:
        parts = (_CONTAINER_DIRECTORIES[parts[1]], *parts[2:])
    normalized = PurePosixPath(*parts)
    if not is_contained_relative_path(str(normalized)):
        raise ValueError("must be a relative path that stays inside the submission")
    return str(normalized)


ConfinedPath = Annotated[str, AfterValidator(normalize_confined_path)]


def get_top_directory(path: str) -> str:
    return path.partition("/")[0]


def belongs_to_task(path: str, is_source: bool) -> bool:
    """What a result is compared with comes from the task, so that no submission can bring its own."""
    return f"{path}/".startswith(_TASK_DIRECTORIES) or (
        is_source and get_top_directory(path) not in (OUTPUTS_DIRECTORY, LOGS_DIRECTORY)
    )


@dataclass(frozen=True)
class DirectoryLayout:
    """The folders behind a task's paths."""

    task: Path
    submission: Path
    """For a path with no known first folder."""
    outputs: Path
    """For `run_outputs/`."""
    logs: Path
    """For `run_logs/`."""
    boundary: Path
    """What holds the last three."""

    @classmethod
    def from_root(cls, root: Path) -> "DirectoryLayout":
        """A task's folder with a run's folders in it, as the published evaluator expects."""
        return cls(root, root, root / OUTPUTS_DIRECTORY, root / LOGS_DIRECTORY, root)

    @classmethod
    def detect_layout(cls, task: Path, submission: Path, expected_paths: Sequence[str]) -> "DirectoryLayout":
        """Work out how a submission is laid out, from where most of the expected paths are."""
        layouts, directory = [], submission
        for _ in range(_MAX_WRAPPER_DEPTH):
            output_directories = [
                directory / name for name in (OUTPUTS_DIRECTORY, "outputs") if (directory / name).is_dir()
            ]
            # A bare folder is the outputs, unless run_outputs stands in it.
            for outputs in (
                [*output_directories[:1], directory]
                if (directory / OUTPUTS_DIRECTORY).is_dir()
                else [directory, *output_directories]
            ):
                layouts.append(cls(task, outputs, outputs, directory / LOGS_DIRECTORY, submission))
            children = list(directory.iterdir())
            if len(children) != 1 or not children[0].is_dir():
                break
            directory = children[0]
        return max(
            layouts, key=lambda layout: sum(os.path.lexists(layout._locate_path(path)[1]) for path in expected_paths)
        )

    def resolve_path(self, path: str, is_source: bool = False) -> Path:
        """The file or folder, which need not exist."""
        boundary, resolved = self._locate_path(path, is_source)
        if not resolves_inside(resolved, boundary):
            raise UnreadableFileError("it is a link that leads outside")
        return resolved

    def _locate_path(self, path: str, is_source: bool = False) -> tuple[Path, Path]:
        if belongs_to_task(path, is_source):
            return self.task, self.task / path
        top, _, rest = path.partition("/")
        base = {OUTPUTS_DIRECTORY: self.outputs, LOGS_DIRECTORY: self.logs}.get(top)
        return self.boundary, base / rest if base else self.submission / path
