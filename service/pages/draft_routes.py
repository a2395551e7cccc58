"""Routes for the pages on which a person approves, edits or rejects the tasks that `refuto task build` wrote."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, get_args

from fastapi import Depends, Query, Request, Response
from fastapi.responses import FileResponse
from pydantic import Field

from refuto.errors import InputError, NotFoundError
from refuto.evidence.file_tree import list_files
from refuto.evidence.submission_diff import diff_directories
from refuto.harness.task_validation import REFERENCE_DIRECTORY
from refuto.harness.transcripts.draft_store import SCREENSHOT_FILE, TASK_FILE, DraftState, DraftStore, format_yaml
from refuto.harness.transcripts.segmentation import get_image_media_type
from refuto.rubrics.loaders.config_loader import parse_yaml, read_yaml
from refuto.rubrics.task_loader import parse_task
from refuto.schema.base_models import InputModel
from refuto.service.api.access_control import REVIEWERS, CurrentCaller, InjectedContainer, create_guarded_router
from refuto.service.pages.page_rendering import render_page

router = create_guarded_router(prefix="/drafts", include_in_schema=False)

_PAGE_SIZE = 50
_MAX_LISTED_FILES = 500

Answer = Literal["yes"] | None


class DraftApproval(InputModel):
    """The answers to the four questions of an approval."""

    version: str
    faithful: Answer = None
    complete: Answer = None
    solution_free: Answer = None
    safe: Answer = None


class DraftRejection(InputModel):
    version: str
    note: str = Field(default="", max_length=4000)


class DraftEdit(InputModel):
    """The editable parts of a task. A reviewer cannot set a command, or change which files a solver gets."""

    version: str
    request: str = ""
    history: str = ""
    """As YAML."""
    rubric: str = ""
    """The `criteria` of a web task or the `artifacts` of a file task, as YAML."""


def _get_store(service: InjectedContainer) -> DraftStore:
    if service.settings.drafts is None:
        raise NotFoundError("This service has no built tasks. Start it with --drafts DIR.")
    return DraftStore(service.settings.drafts)


InjectedStore = Annotated[DraftStore, Depends(_get_store)]


@router.get("", openapi_extra=REVIEWERS)
def render_draft_list(
    request: Request, store: InjectedStore, state: DraftState = "pending", offset: Annotated[int, Query(ge=0)] = 0
) -> Response:
    drafts = store.list_drafts()
    counts = Counter(draft.record.state for draft in drafts)
    return render_page(
        request,
        "draft_list",
        state=state,
        counts={name: counts[name] for name in get_args(DraftState) if counts[name] or name != "error"},
        drafts=[draft for draft in drafts if draft.record.state == state][offset : offset + _PAGE_SIZE],
        next_offset=offset + _PAGE_SIZE if offset + _PAGE_SIZE < counts[state] else None,
    )


@router.get("/{task_id}", openapi_extra=REVIEWERS)
def render_draft_page(request: Request, store: InjectedStore, task_id: str) -> Response:
    draft = store.get_draft(task_id)
    directory = draft.directory
    task, data = parse_task(directory / TASK_FILE), read_yaml(directory / TASK_FILE).data
    workspace = directory / name if (name := task.get_workspace()) else None
    reference = directory / REFERENCE_DIRECTORY
    input_paths = [*task.attachments, *(f"{name}/{path}" for path in (list_files(workspace) if workspace else ()))]
    return render_page(
        request,
        "draft_detail",
        draft=draft,
        task=task,
        version=draft.compute_version(),
        input_paths=input_paths[:_MAX_LISTED_FILES],
        input_count=len(input_paths),
        image_paths=list(filter(get_image_media_type, task.attachments)),
        screenshot_path=SCREENSHOT_FILE if (directory / SCREENSHOT_FILE).is_file() else None,
        reference_changes=diff_directories(workspace, reference) if reference.is_dir() else None,
        history_yaml=format_yaml(data["history"]) if data.get("history") else "",
        rubric_yaml=format_yaml(data.get(_get_rubric_key(task.kind))),
    )


@router.get("/{task_id}/files/{path:path}", openapi_extra=REVIEWERS)
def get_draft_file(store: InjectedStore, task_id: str, path: str) -> Response:
    """Return a file of the task. Anything but a raster image is plain text or a download, so it cannot run."""
    if (file_path := list_files(store.get_draft(task_id).directory).get(path)) is None:
        raise NotFoundError(f"The task has no file {path[:200]!r}.")
    with file_path.open("rb") as file:
        other_media_type = "application/octet-stream" if b"\0" in file.read(8192) else "text/plain"
    return FileResponse(file_path, media_type=get_image_media_type(path) or other_media_type)


@router.post("/{task_id}/approve", status_code=204, openapi_extra=REVIEWERS)
def approve_draft(store: InjectedStore, caller: CurrentCaller, task_id: str, approval: DraftApproval) -> None:
    if not (approval.faithful and approval.complete and approval.solution_free and approval.safe):
        raise InputError("Approval needs a yes to all four questions. Otherwise, edit or reject the task.")
    store.record_decision(task_id, approval.version, True, caller.name, "")


@router.post("/{task_id}/reject", status_code=204, openapi_extra=REVIEWERS)
def reject_draft(store: InjectedStore, caller: CurrentCaller, task_id: str, rejection: DraftRejection) -> None:
    store.record_decision(task_id, rejection.version, False, caller.name, rejection.note)


@router.post("/{task_id}/edit", status_code=204, openapi_extra=REVIEWERS)
def edit_draft(store: InjectedStore, task_id: str, edit: DraftEdit) -> None:
    rubric_key = _get_rubric_key(parse_task(store.get_draft(task_id).directory / TASK_FILE).kind)
    if not (rubric := parse_yaml(edit.rubric, Path(rubric_key)).data):
        raise InputError(f"A task needs {rubric_key}.")
    history = parse_yaml(edit.history if edit.history.strip() else "[]", Path("history")).data
    store.edit_task(task_id, edit.version, {"request": edit.request, "history": history, rubric_key: rubric})


def _get_rubric_key(task_kind: str) -> str:
    return "criteria" if task_kind == "web" else "artifacts"
