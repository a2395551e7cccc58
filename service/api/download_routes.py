"""Routes that download a run's submitted files, its task's files and its report."""

import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import StreamingResponse

from refuto.archive.blob_store import BlobStore
from refuto.errors import NotFoundError
from refuto.service.api.access_control import (
    ALL_ROLES,
    REVIEWERS,
    CurrentCaller,
    InjectedContainer,
    create_guarded_router,
)
from refuto.service.reports.runs import render_report

_MEDIA_TYPE = "application/octet-stream"
_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {_MEDIA_TYPE: {}}}}

router = create_guarded_router(
    prefix="/v1/runs/{run_id}", tags=["downloads"], default_response_class=Response, responses=_RESPONSES
)


@router.get("/report", openapi_extra=ALL_ROLES)
def download_report(service: InjectedContainer, caller: CurrentCaller, run_id: str) -> Response:
    """Return the run's self-contained HTML report. Submitters may read it only if the task is open."""
    html = render_report([service.run_queries.get_run_record(caller, run_id)], service.archive)
    return Response(html.encode(errors="replace"), 200, _build_headers(f"report-{run_id}.html"), _MEDIA_TYPE)


@router.get("/files", openapi_extra=REVIEWERS)
def download_submitted_files(
    service: InjectedContainer, caller: CurrentCaller, run_id: str, path: str | None = None
) -> Response:
    """Return the submitted file at `path`, or all of them as a ZIP archive. Secrets in them have been replaced."""
    tree_hash = service.run_queries.find_run(caller, run_id).job.submission.tree
    return _build_tree_response(service.archive.blobs, tree_hash, path, f"submission-{run_id}.zip")


@router.get("/task-files", openapi_extra=REVIEWERS)
def download_task_files(
    service: InjectedContainer, caller: CurrentCaller, run_id: str, path: str | None = None
) -> Response:
    """Return the task's attachment, reference or other file at `path`, or all of them as a ZIP archive."""
    tree_hash = service.run_queries.find_run(caller, run_id).job.task.tree
    return _build_tree_response(service.archive.blobs, tree_hash, path, f"task-{run_id}.zip")


def _build_tree_response(blobs: BlobStore, tree_hash: str, path: str | None, archive_name: str) -> Response:
    if not tree_hash:
        raise NotFoundError("The run has no files, because its submission could not be unpacked.")
    if path is None:
        chunks = _iter_chunks(_create_zip_file(blobs, tree_hash))
        return StreamingResponse(chunks, 200, _build_headers(archive_name), _MEDIA_TYPE)
    if (sha256 := blobs.list_tree_files(tree_hash).get(path)) is None:
        raise NotFoundError(f"There is no file {path!r}.")
    return Response(blobs.get_bytes(sha256), 200, _build_headers(PurePosixPath(path).name), _MEDIA_TYPE)


def _create_zip_file(blobs: BlobStore, tree_hash: str) -> IO[bytes]:
    """Return an open temporary file that contains the tree as a ZIP archive."""
    file = tempfile.TemporaryFile()  # noqa: SIM115  `_iter_chunks` closes it.
    with (
        tempfile.TemporaryDirectory(prefix="refuto-") as directory,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as package,
    ):
        blobs.restore_tree(tree_hash, Path(directory))
        for path in sorted(Path(directory).rglob("*")):
            package.write(path, path.relative_to(directory).as_posix().encode(errors="replace").decode())
    return file


def _iter_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(1 << 20):
            yield chunk


def _build_headers(file_name: str) -> dict[str, str]:
    return {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file_name, safe='', errors='replace')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
