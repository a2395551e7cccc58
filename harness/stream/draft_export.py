"""Validates a draft, renders its blurred videos, and writes its case to the subtask's annotation file."""

import json
from pathlib import Path
from typing import get_args

from refuto.errors import TaskError
from refuto.evidence.video_blur import write_blurred_video
from refuto.evidence.video_reader import VideoReader
from refuto.harness.stream.dataset_validation import list_video_errors
from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedVideo, AskMode
from refuto.rubrics.benchmarks.askstream.authoring.case_builder import (
    CaseBuilder,
    get_blurred_video_name,
    get_stream_name,
    list_draft_errors,
)
from refuto.rubrics.benchmarks.askstream.authoring.draft_store import DraftStore
from refuto.rubrics.benchmarks.askstream.authoring.video_draft import VideoDraft
from refuto.rubrics.loaders.config_loader import ConfigDocument
from refuto.utilities.atomic_write import write_file_atomically

_UNLIMITED_PIXELS = 2**40


def export_draft(store: DraftStore, draft: VideoDraft) -> Path:
    """Add or replace the case of `draft`, keep all other cases, and return the path of the annotation file.

    Raises:
        TaskError: The draft is incomplete or invalid, with one error on each line. The annotation file is unchanged.
    """
    if errors := list_draft_errors(draft):
        raise TaskError("\n".join(errors))
    directory, path = store.get_video_directory(draft), store.get_annotation_path(draft.subtask)
    blurred_paths = _render_blurred_videos(store, draft) if draft.subtask == "KVEM" else []
    with VideoReader(directory / get_stream_name(draft), _UNLIMITED_PIXELS) as reader:
        case = CaseBuilder(draft, reader.scan_timeline(), reader.read_image(0).size).build_case()
    video = ConfigDocument(path, {**case, "subtask": draft.subtask}).validate_as(AnnotatedVideo)
    if errors := list_video_errors(video, path.parent, get_args(AskMode)):
        raise TaskError("\n".join(errors))
    with store.lock_directory():
        if store.load_draft(draft.video_id) != draft:
            raise TaskError(f"{draft.video_id} was edited during the export. Export it again.")
        data = store.read_annotation_file(draft.subtask)
        video_ids = [*(other.get("video_id") for other in data["cases"]), draft.video_id]
        index = video_ids.index(draft.video_id)
        data["cases"][index : index + 1] = [case]
        write_file_atomically(path, json.dumps(data, indent=1, ensure_ascii=False) + "\n")
        for outdated_path in set(directory.glob("blurred-*.mp4")).difference(blurred_paths):
            outdated_path.unlink()
    return path


def _render_blurred_videos(store: DraftStore, draft: VideoDraft) -> list[Path]:
    """Write the occluded video and each turn's clear video unless they exist, and return their paths."""
    directory, paths = store.get_video_directory(draft), []
    for clear_region_id in {None, *(turn.clear_region_id for turn in draft.turns)}:
        paths.append(path := directory / get_blurred_video_name(draft, clear_region_id))
        if not path.exists():
            with store.create_temporary_directory() as temporary_directory:
                temporary_path = temporary_directory / path.name
                write_blurred_video(directory / draft.source, temporary_path, draft.regions, clear_region_id)
                temporary_path.replace(path)
    return paths
