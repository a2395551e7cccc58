"""The routes that the annotation page calls."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse

from refuto.errors import InputError, NotFoundError
from refuto.evidence.video_blur import FrameBox
from refuto.evidence.video_reader import VideoReader
from refuto.harness.stream.draft_export import export_draft
from refuto.models.client import ModelClient
from refuto.rubrics.benchmarks.askstream.annotations import Seconds, Subtask
from refuto.rubrics.benchmarks.askstream.authoring.draft_store import DraftStore, MediaKind
from refuto.rubrics.benchmarks.askstream.authoring.option_drafter import draft_options
from refuto.rubrics.benchmarks.askstream.authoring.video_draft import FileName, OptionDraft, TurnDraft, VideoDraft
from refuto.schema.model_spec import ModelSpec
from refuto.service.annotation.frame_preview import FramePreviewer


@dataclass(frozen=True)
class AnnotationContext:
    """The dependencies of the routes."""

    store: DraftStore
    previewer: FramePreviewer
    models: ModelClient
    model_spec: ModelSpec | None
    """The model that drafts options."""
    token: str


def _authenticate_request(request: Request, authorization: Annotated[str, Header()] = "") -> AnnotationContext:
    """Require the token, because other users and other sites' pages can also reach a loopback port."""
    context: AnnotationContext = request.app.state.context
    if not secrets.compare_digest(authorization.encode(), f"Bearer {context.token}".encode()):
        raise HTTPException(401, "Open the link that `refuto askstream annotate` printed.")
    return context


Context = Annotated[AnnotationContext, Depends(_authenticate_request)]


def _load_draft(context: Context, video_id: FileName) -> VideoDraft:
    return context.store.load_draft(video_id)


async def _receive_upload(
    context: Context, request: Request, name: Annotated[str, Query(pattern=r"^[^/\x00]*[^/\x00.]$", max_length=255)]
) -> AsyncIterator[Path]:
    """Stream the request body to a temporary file called `name`."""
    with context.store.create_temporary_directory() as directory:
        with (directory / name).open("wb") as file:
            async for chunk in request.stream():
                await asyncio.to_thread(file.write, chunk)
        yield directory / name


Draft = Annotated[VideoDraft, Depends(_load_draft)]
Upload = Annotated[Path, Depends(_receive_upload)]

router = APIRouter(prefix="/api", dependencies=[Depends(_authenticate_request)])


@router.get("/videos")
def list_video_ids(context: Context) -> list[str]:
    return [draft.video_id for draft in context.store.list_drafts()]


@router.post("/videos")
def add_video(context: Context, subtask: Subtask, path: Upload) -> str:
    return context.store.create_draft(subtask, path).video_id


@router.get("/videos/{video_id}")
def get_video(context: Context, draft: Draft) -> dict[str, Any]:
    with VideoReader(_resolve_media(context, draft, draft.source)) as reader:
        return {"draft": draft.model_dump(), **reader.scan_timeline()._asdict()}


@router.put("/drafts")
def save_draft(context: Context, draft: VideoDraft) -> int:
    """Return the new revision."""
    return context.store.save_draft(draft).revision


@router.get("/videos/{video_id}/frame")
def get_frame(
    context: Context,
    draft: Draft,
    time_s: Seconds,
    name: FileName,
    blur: bool = False,
    clear_region_id: int | None = None,
) -> Response:
    """Return a frame of the video `name`. The header `X-Region-Boxes` has the box of each active region, by id."""
    path, regions = _resolve_media(context, draft, name), draft.regions if blur else []
    boxes = {region.region_id: dict(box) for region in draft.regions if (box := region.interpolate_box(time_s))}
    jpeg = context.previewer.render_frame(path, time_s, regions, clear_region_id)
    return Response(jpeg, media_type="image/jpeg", headers={"X-Region-Boxes": json.dumps(boxes)})


@router.get("/videos/{video_id}/images/{name}")
def get_image(context: Context, draft: Draft, name: FileName) -> FileResponse:
    return FileResponse(_resolve_media(context, draft, name), media_type="image/jpeg")


@router.post("/videos/{video_id}/media")
def add_media(context: Context, draft: Draft, kind: MediaKind, path: Upload) -> str:
    return context.store.add_media(draft, kind, path)


@router.post("/videos/{video_id}/crops")
def add_cropped_image(context: Context, draft: Draft, box: FrameBox) -> str:
    return context.store.add_cropped_image(draft, box)


@router.post("/videos/{video_id}/options")
async def propose_options(context: Context, draft: Draft, turn: TurnDraft) -> dict[str, list[OptionDraft]]:
    if context.model_spec is None:
        raise InputError("To draft options, start `refuto askstream annotate` with --model PROVIDER:NAME.")
    directory = context.store.get_video_directory(draft)
    return await draft_options(context.models, context.model_spec, draft, turn, directory)


@router.post("/videos/{video_id}/export")
def export_video(context: Context, draft: Draft) -> str:
    """Return the path of the annotation file."""
    return str(export_draft(context.store, draft))


def _resolve_media(context: AnnotationContext, draft: VideoDraft, name: str) -> Path:
    if not (path := context.store.get_video_directory(draft) / name).is_file():
        raise NotFoundError(f"{path} does not exist.")
    return path
