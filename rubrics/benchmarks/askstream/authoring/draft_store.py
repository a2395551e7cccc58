"""Stores drafts and their media files in a dataset directory, as `<CODE>/<video_id>/draft.json`."""

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from refuto.errors import InputError, NotFoundError
from refuto.evidence.video_blur import MAX_PIXELS, FrameBox
from refuto.evidence.video_reader import VideoReader, encode_jpeg
from refuto.rubrics.benchmarks.askstream.annotations import MAX_DURATION_S, SUBTASKS, Subtask
from refuto.rubrics.benchmarks.askstream.authoring.video_draft import VideoDraft
from refuto.rubrics.benchmarks.askstream.image_reader import read_image_as_jpeg
from refuto.rubrics.loaders.config_loader import read_json
from refuto.utilities.atomic_write import write_file_atomically

MediaKind = Literal["image", "video"]

_DRAFT_FILE = "draft.json"


class DraftStore:
    """The drafts under `directory`. Threads and processes can share it."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory

    def list_drafts(self) -> list[VideoDraft]:
        paths = [path for code in SUBTASKS for path in sorted(self.directory.glob(f"{code}/*/{_DRAFT_FILE}"))]
        return [read_json(path).validate_as(VideoDraft) for path in paths]

    def load_draft(self, video_id: str) -> VideoDraft:
        for code in SUBTASKS:
            if (path := self.directory / code / video_id / _DRAFT_FILE).is_file():
                return read_json(path).validate_as(VideoDraft)
        raise NotFoundError(f"No draft has the video_id {video_id!r}.")

    def get_video_directory(self, draft: VideoDraft) -> Path:
        return self.directory / draft.subtask / draft.video_id

    def get_annotation_path(self, subtask: Subtask) -> Path:
        return self.directory / subtask / f"{subtask}.json"

    def read_annotation_file(self, subtask: Subtask) -> dict[str, Any]:
        """Return the released-format file of `subtask` with all its keys, or an empty one if it does not exist."""
        if not (path := self.get_annotation_path(subtask)).exists():
            return {"schema_version": "pvb.streaming_dataset.v2", "subset": subtask, "cases": []}
        data = read_json(path).data
        if not isinstance(data, dict) or not all(isinstance(case, dict) for case in data.get("cases", [None])):
            raise InputError(f"{path} is not an annotation file: it needs a list of objects under `cases`.")
        return data

    def create_draft(self, subtask: Subtask, video_path: Path) -> VideoDraft:
        """Move the video at `video_path` into the dataset, and name its draft `<subtask>_<file stem>`."""
        _validate_video(video_path)
        base_id = f"{subtask}_{re.sub(r'[^A-Za-z0-9]+', '-', video_path.stem).strip('-')[:100] or 'video'}"
        with self.lock_directory():
            used_ids = [case.get("video_id") for case in self.read_annotation_file(subtask)["cases"]]
            candidate_ids = (base_id if number == 1 else f"{base_id}-{number}" for number in count(1))
            video_id = next(
                name
                for name in candidate_ids
                if name not in used_ids and not (self.directory / subtask / name).exists()
            )
            draft = VideoDraft(video_id=video_id, subtask=subtask, source=f"source{_get_safe_suffix(video_path)}")
            self.get_video_directory(draft).mkdir(parents=True)
            shutil.move(video_path, self.get_video_directory(draft) / draft.source)
            return self._write_draft(draft)

    def save_draft(self, draft: VideoDraft) -> VideoDraft:
        """Store the regions and turns of `draft`, and return it with its new revision.

        Raises:
            InputError: The stored draft has another revision.
        """
        with self.lock_directory():
            stored = self.load_draft(draft.video_id)
            if draft.revision != stored.revision:
                raise InputError(f"{draft.video_id} was changed in another tab. Reload this page.")
            changes = {"regions": draft.regions, "turns": draft.turns, "revision": stored.revision + 1}
            return self._write_draft(stored.model_copy(update=changes))

    def add_media(self, draft: VideoDraft, kind: MediaKind, path: Path) -> str:
        """Add the file at `path` to the directory of `draft`, and return its name there. A video is moved."""
        if kind == "image":
            return self._write_image(draft, read_image_as_jpeg(path, path.name, MAX_PIXELS))
        _validate_video(path)
        with path.open("rb") as file:
            name = f"video-{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}{_get_safe_suffix(path)}"
        shutil.move(path, self.get_video_directory(draft) / name)
        return name

    def add_cropped_image(self, draft: VideoDraft, box: FrameBox) -> str:
        """Store the part `box` of a source frame as an image, and return its file name."""
        with VideoReader(self.get_video_directory(draft) / draft.source, MAX_PIXELS) as reader:
            image = reader.read_image(box.time_s)
        return self._write_image(draft, encode_jpeg(image.crop(box.convert_to_pixels(image.size)), MAX_PIXELS))

    @contextmanager
    def create_temporary_directory(self) -> Iterator[Path]:
        """Yield a directory on the dataset's file system, so that moving a file from it is atomic."""
        with TemporaryDirectory(prefix=".refuto-", dir=self.directory) as directory:
            yield Path(directory)

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _write_draft(self, draft: VideoDraft) -> VideoDraft:
        write_file_atomically(self.get_video_directory(draft) / _DRAFT_FILE, draft.model_dump_json(indent=1))
        return draft

    def _write_image(self, draft: VideoDraft, jpeg: bytes) -> str:
        name = f"image-{hashlib.sha256(jpeg).hexdigest()[:12]}.jpg"
        write_file_atomically(self.get_video_directory(draft) / name, jpeg)
        return name


def _validate_video(path: Path) -> None:
    with VideoReader(path) as reader:
        if (duration_s := reader.scan_timeline().duration_s) > MAX_DURATION_S:
            raise InputError(f"{path.name} lasts {duration_s:,.0f} s. The limit is {MAX_DURATION_S:,} s.")


def _get_safe_suffix(path: Path) -> str:
    return path.suffix.lower() if re.fullmatch(r"\.[A-Za-z0-9]{1,8}", path.suffix) else ""
