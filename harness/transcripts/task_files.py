"""Writes the files of a built task, before its criteria are drafted."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from refuto.harness.task_validation import REFERENCE_DIRECTORY
from refuto.harness.transcripts.conversation_cut import ConversationCut
from refuto.harness.transcripts.draft_store import TASK_FILE, format_yaml
from refuto.harness.transcripts.request_writer import TaskRequest
from refuto.harness.transcripts.workspaces.workspace_files import (
    FileVersion,
    Workspace,
    list_changed_paths,
    write_workspace,
)
from refuto.utilities.atomic_write import write_file_atomically

BASELINE_DIRECTORY = "baseline"


def write_initial_files(cut: ConversationCut, directory: Path) -> None:
    """Write the baseline, if it has any file, and the attachments."""
    write_workspace({path: FileVersion(content) for path, content in cut.attachments.items()}, directory)
    if cut.baseline:
        write_workspace(cut.baseline, directory / BASELINE_DIRECTORY)


def write_task_file(cut: ConversationCut, request: TaskRequest, tags: Sequence[str], directory: Path) -> Path:
    """Write `task.yaml` without criteria, and return its path."""
    values = {
        "id": directory.name,
        "request": request.text,
        "attachments": list(cut.attachments),
        "history": [message.model_dump() for message in cut.history],
        "tags": list(tags),
        "workspace" if request.deliverables else "baseline": BASELINE_DIRECTORY if cut.baseline else None,
        "artifacts": [{"path": path} for path in request.deliverables],
    }
    return write_file_atomically(
        directory / TASK_FILE, format_yaml({key: value for key, value in values.items() if value})
    )


def write_reference(baseline: Workspace, final_state: Workspace, deliverables: Sequence[str], directory: Path) -> None:
    """Write `final_state` as the reference, unless it equals `baseline`.

    The agent can have given a new file another name than the request does. It is renamed if it is the only candidate.
    """
    files = dict(final_state)
    for path in (path for path in deliverables if path not in files):
        new_paths = files.keys() - baseline.keys() - set(deliverables)
        candidates = [name for name in new_paths if PurePosixPath(name).suffix == PurePosixPath(path).suffix]
        if len(candidates) == 1:
            files[path] = files.pop(candidates[0])
    if list_changed_paths(baseline, files):
        write_workspace(files, directory / REFERENCE_DIRECTORY)
