"""Loads a directory of tasks, and matches each task to an entry in a directory of submissions."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from refuto.errors import SubmissionError, TaskError
from refuto.rubrics.benchmarks.codesign.dataset_reader import CodesignCase, list_case_directories, read_case
from refuto.rubrics.loaders.config_loader import suggest_close_match
from refuto.rubrics.task_loader import load_task
from refuto.rubrics.tasks.task_file_lookup import find_task_file
from refuto.schema.task import Task
from refuto.utilities.ignored_names import NODE_PACKAGE_DIRECTORY
from refuto.utilities.path_containment import is_symlink_to_ancestor


@dataclass(frozen=True)
class SuiteMember:
    """One task of a suite."""

    task: Task
    directory: Path
    """The directory that the task's paths are relative to."""
    case: CodesignCase | None = None
    """Set when the suite is a Co-Design Bench dataset."""

    @property
    def submission_names(self) -> set[str]:
        """The lower-case names that a submission for this task may have."""
        return {self.task.id.lower(), self.directory.resolve().name.lower()}


def read_suite(suite_path: Path, task_ids: Sequence[str] = ()) -> list[SuiteMember]:
    """Load the cases of a Co-Design Bench dataset, or else all tasks at or below `suite_path`.

    Args:
        task_ids: The ids of the tasks to return. Empty selects all tasks.
    """
    if not suite_path.exists():
        raise TaskError(f"{suite_path} does not exist.")
    if directories := list_case_directories(suite_path):
        known_ids = [directory.name for directory in directories]
        cases = [read_case(directory) for directory in directories if not task_ids or directory.name in task_ids]
        members = [SuiteMember(case.task, case.directory, case) for case in cases]
    else:
        members = [SuiteMember(*load_task(file)) for file in _iter_task_files(suite_path)]
        known_ids = [member.task.id for member in members]
    if not known_ids:
        raise TaskError(f"{suite_path} contains no task.yaml, and is not a Co-Design Bench dataset.")
    if unknown_ids := [task_id for task_id in task_ids if task_id not in known_ids]:
        raise TaskError(f"{suite_path} has no task {unknown_ids[0]!r}.{suggest_close_match(unknown_ids[0], known_ids)}")
    by_id: dict[str, SuiteMember] = {}
    for member in members:
        if (first := by_id.setdefault(member.task.id, member)) is not member:
            raise TaskError(f"{first.directory} and {member.directory} have the same id, {member.task.id!r}.")
    return [member for member in members if not task_ids or member.task.id in task_ids]


def list_task_files(path: Path) -> list[Path]:
    """Return the `task.yaml` of each task at or below `path`, without loading them."""
    if not (files := list(_iter_task_files(path))):
        raise TaskError(f"{path} contains no task.yaml." if path.exists() else f"{path} does not exist.")
    return files


def find_submissions(members: Sequence[SuiteMember], directory: Path) -> list[Path | None]:
    """Return each member's submission in `directory`, or None for a member without one.

    A submission is a directory, archive or single file that is named after the task's id or the task's directory.
    """
    if not directory.is_dir():
        raise SubmissionError(f"{directory} is not a directory of submissions.")
    paths_by_name: dict[str, list[Path]] = defaultdict(list)
    for child in sorted(directory.glob("[!.]*")):
        name = child.name if child.is_dir() else _strip_archive_suffix(child.name)
        paths_by_name[(child.stem if child.is_file() and name == child.name else name).lower()].append(child)
    task_ids = {member.task.id.lower() for member in members}
    submissions: list[Path | None] = []
    for member in members:
        # Match by directory name only if that name is not also a task id.
        directory_matches = [path for name in member.submission_names - task_ids for path in paths_by_name[name]]
        paths = paths_by_name[member.task.id.lower()] or directory_matches
        if len(paths) > 1:
            raise SubmissionError(f"Both {paths[0]} and {paths[1]} match task {member.task.id!r}. Keep one.")
        submissions.append(paths[0] if paths else None)
    if not any(submissions):
        raise SubmissionError(f"Nothing in {directory} is named for a task, such as {members[0].task.id!r}.")
    if duplicates := [path for path, count in Counter(submissions).items() if path and count > 1]:
        raise SubmissionError(
            f"{duplicates[0]} matches several task directories. Name each submission after its task's id."
        )
    return submissions


def split_submission_name(submission: str) -> tuple[str, ...]:
    """Split a submission name into path components, accepting either separator and removing an archive suffix."""
    return PurePosixPath(_strip_archive_suffix(submission).replace("\\", "/")).parts


def _strip_archive_suffix(name: str) -> str:
    return re.sub(r"\.(zip|tar\.gz|tgz|tar\.bz2|tar\.xz|patch|diff|bundle)$", "", name, flags=re.IGNORECASE)


def _iter_task_files(path: Path) -> Iterator[Path]:
    try:
        yield find_task_file(path)
    except TaskError:
        for child in sorted(path.glob("[!.]*")):
            if child.is_dir() and not is_symlink_to_ancestor(child) and child.name != NODE_PACKAGE_DIRECTORY:
                yield from _iter_task_files(child)
