"""Stores submitted content in the archive. Everything is redacted before it is stored."""

import asyncio
import tempfile
from collections.abc import Mapping
from pathlib import Path

from refuto.archive.blob_store import BlobStore
from refuto.errors import InputError
from refuto.evidence.intake.submission_importer import SubmissionImporter
from refuto.evidence.secrets.secret_redactor import SecretRedactor
from refuto.evidence.submission_unpacker import unpack_submission
from refuto.rubrics.tasks.file_task import FileTask
from refuto.rubrics.tasks.web_task import WebTask
from refuto.schema.rollout import Rollout
from refuto.schema.run import StoredSubmission
from refuto.schema.task import Task
from refuto.utilities.text_formatting import replace_surrogates


def create_redactor(task: Task | None, task_directory: Path) -> SecretRedactor:
    """Return the redactor for submissions to `task`, which leaves the values that the task itself uses."""
    task_text = task.model_dump_json(exclude_defaults=True).encode() if task else b""
    if not isinstance(task, FileTask):
        return SecretRedactor(task_text)
    values = [value for check in task.checks for value in check.arguments.values()]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    keywords = [item.lower().encode() for item in items if isinstance(item, str) and len(item) > 2]
    return SecretRedactor(task_text, [task_directory / path for path in task.list_paths()], keywords)


def store_task_files(blobs: BlobStore, task: Task, task_directory: Path) -> str:
    """Store the files that `task` references, and return their tree hash.

    A baseline is redacted like a submission. Otherwise the diff would show each of its secrets as a removed line.
    """
    with tempfile.TemporaryDirectory(prefix="refuto-") as temporary_directory:
        overlay_directory = Path(temporary_directory)
        if isinstance(task, WebTask) and task.baseline and (task_directory / task.baseline).is_dir():
            baseline = unpack_submission(
                task_directory / task.baseline, overlay_directory / task.baseline, unwrap=False
            )
            create_redactor(task, task_directory).redact_directory(baseline)
        return blobs.put_tree(task_directory, task.list_paths(), overlay_directory)


async def store_submission(
    blobs: BlobStore, path: Path, name: str, ref: str | None, task: Task | None, task_directory: Path
) -> StoredSubmission:
    """Import, redact and store the submission at `path`, or its git revision `ref`.

    Raises:
        SubmissionError: The submission cannot be unpacked, checked out or applied.
    """
    redactor = create_redactor(task, task_directory)
    scratch_directory = tempfile.TemporaryDirectory(prefix="refuto-")
    try:
        importer = SubmissionImporter(Path(scratch_directory.name), task, task_directory, redactor)
        imported = await importer.import_submission(path, ref)
        redactions = await asyncio.to_thread(redactor.redact_directory, imported.directory)
        tree_hash = await asyncio.to_thread(blobs.put_tree, imported.directory)
    finally:
        await asyncio.to_thread(scratch_directory.cleanup)
    return StoredSubmission(
        name=replace_surrogates(name), tree=tree_hash, origin=imported.origin, redactions=redactions
    )


def store_rollout_logs(blobs: BlobStore, rollout: Rollout, contents_by_hash: Mapping[str, bytes]) -> Rollout:
    """Redact and store the trajectory and fault log of `rollout`, and return a copy with their new hashes.

    Raises:
        InputError: `rollout` references a blob that is not in `contents_by_hash`, and so could be a task's hidden file.
    """
    redactor = SecretRedactor()
    hashes = {name: sha256 for name in ("trajectory", "faults") if (sha256 := getattr(rollout, name))}
    if not contents_by_hash.keys() >= set(hashes.values()):
        raise InputError("A rollout references a trajectory or fault log that is not among the uploaded `blobs`.")
    updates = {name: blobs.put_bytes(redactor.redact_text(contents_by_hash[sha256])) for name, sha256 in hashes.items()}
    if rollout.detail:
        updates["detail"] = redactor.redact_text(rollout.detail.encode(errors="replace")).decode(errors="replace")
    return rollout.model_copy(update=updates)
