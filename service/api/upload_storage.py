"""Validates uploaded files and stores them in the archive."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import UploadFile

from refuto.api import Judging, SubmissionMetadata
from refuto.errors import InputError
from refuto.judge.submission_storage import store_rollout_logs
from refuto.schema.base_models import compute_sha256
from refuto.schema.run import Job
from refuto.schema.task import Name
from refuto.service.api.service_container import ServiceContainer
from refuto.service.auth_tokens import Caller

_MAX_BLOB_BYTES = 64 << 20


class UploadForm(Judging):
    """The fields that the forms for one submission and for a batch share."""

    agent: Name | None = None
    """The label `agent` of each submission whose `labels` have none."""


def get_upload_name(upload: UploadFile) -> str:
    """Return the last path component of the upload's file name. Its extension determines the file type."""
    name = (upload.filename or "").replace("\\", "/").rpartition("/")[2].strip()
    if name in ("", ".", "..") or not name.isprintable() or len(name.encode()) > 200:
        raise InputError("An upload needs a printable file name of at most 200 bytes, such as app.zip.")
    return name


@asynccontextmanager
async def save_temporary_upload(upload: UploadFile) -> AsyncIterator[Path]:
    """Copy `upload` to a temporary directory under its own name, and yield its path.

    The temporary directory's path is removed from the message of any `InputError` raised in the block.
    """
    scratch_directory = Path(tempfile.mkdtemp(prefix="refuto-upload-")).resolve()
    try:
        path = scratch_directory / "upload" / get_upload_name(upload)
        await asyncio.to_thread(_copy_upload, upload, path)
        yield path
    except InputError as error:
        message = str(error).replace(f"{scratch_directory}/upload/", "").replace(f"{scratch_directory}/", "")
        raise InputError(message, error_code=error.error_code) from None
    finally:
        await asyncio.to_thread(shutil.rmtree, scratch_directory)


async def create_job_from_upload(
    service: ServiceContainer, caller: Caller, upload: UploadFile, entry: SubmissionMetadata, form: UploadForm
) -> Job:
    """Store `upload` as a submission, and return a job for the current version of `entry.task`."""
    if entry.task is None:
        raise InputError(f"{get_upload_name(upload)} has no task. Set `task` in the form or in the file's entry.")
    task = await asyncio.to_thread(service.task_registry.get_current_version, entry.task)
    options = service.job_factory.build_options(task, form)
    async with save_temporary_upload(upload) as path:
        submission = await service.engine.add_submission(path, entry.name or path.name, task, entry.ref)
    labels = {"agent": form.agent, **entry.labels} if form.agent else entry.labels
    return Job(
        task=task, submission=submission, options=options, owner=caller.name, labels=labels, rollout=entry.rollout
    )


def store_blobs(
    service: ServiceContainer, entries: Sequence[SubmissionMetadata], blobs: Sequence[UploadFile]
) -> list[SubmissionMetadata]:
    """Redact and store the `blobs` that the rollouts in `entries` reference. Return `entries` with the new hashes."""
    if any((blob.size or 0) > _MAX_BLOB_BYTES for blob in blobs):
        raise InputError(f"A trajectory or fault log may have at most {_MAX_BLOB_BYTES >> 20} MB.")
    logs = {compute_sha256(content): content for content in (blob.file.read() for blob in blobs)}
    return [
        entry.model_copy(update={"rollout": store_rollout_logs(service.archive.blobs, entry.rollout, logs)})
        if entry.rollout
        else entry
        for entry in entries
    ]


def _copy_upload(upload: UploadFile, path: Path) -> None:
    path.parent.mkdir()
    with path.open("wb") as destination:
        shutil.copyfileobj(upload.file, destination)
