"""Describes submissions and packs their files, from disk or memory, for upload."""

import io
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from refuto.api import SubmissionMetadata
from refuto.errors import SubmissionError
from refuto.schema.rollout import Rollout
from refuto.utilities.git_directory import find_git_directory, is_bare_repository
from refuto.utilities.ignored_names import IGNORED_IN_UPLOAD

UploadSource = str | Path | Mapping[str, bytes | str]
"""The path of a directory, a .zip or .tar.gz archive, or another single file; or file contents by relative path."""

_GIT_ENTRY_NAMES = ("objects", "refs", "packed-refs", "shallow")


@dataclass(frozen=True)
class Submission:
    """An agent's output and its metadata, for `Client.submit`, `Client.submit_batch` and `Client.judge`."""

    source: UploadSource
    """The files to judge: a path, or a mapping from relative path to content."""
    task: str | None = None
    """The id of a registered task. Overrides the `task` argument of the `Client` method."""
    name: str | None = None
    """Defaults to the name of the file or directory, or to `submission` for a mapping."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Labels that identify the producer: `agent`, `model`, `condition`, `track` or custom keys."""
    rollout: Rollout | None = None
    """The rollout that produced the output."""
    blobs: Sequence[bytes] = ()
    """The contents of the trajectory and fault log that `rollout` references by hash."""
    ref: str | None = None
    """The git revision to judge, if `source` is a repository or a bundle. Uncommitted changes are ignored."""

    def build_metadata(self) -> SubmissionMetadata:
        """Return the metadata to upload with the files, with the default `name` applied."""
        source_name = "submission" if isinstance(self.source, Mapping) else Path(self.source).resolve().name
        name = self.name or (f"{source_name}@{self.ref}" if self.ref else source_name)
        return SubmissionMetadata(
            task=self.task, name=name, labels=dict(self.labels), rollout=self.rollout, ref=self.ref
        )


def pack_upload(source: UploadSource, stack: ExitStack, as_repository: bool = False) -> tuple[str, IO[bytes]]:
    """Open a single file for upload, or pack a directory or mapping as a .tar.gz archive.

    A directory is packed without the names in `IGNORED_IN_UPLOAD`. Its symlinks are stored as symlinks, so no content
    outside the directory is uploaded.

    Args:
        source: The files to upload.
        stack: Closes the returned file on exit.
        as_repository: Pack a git repository's objects and refs, without its configuration, instead of its files.

    Returns:
        The upload's file name, and a binary file positioned at its start.

    Raises:
        SubmissionError: `source` is a path that is not a directory and cannot be opened.
    """
    if not isinstance(source, Mapping) and not Path(source).is_dir():
        try:
            return Path(source).name, stack.enter_context(Path(source).open("rb"))
        except OSError as error:
            raise SubmissionError(f"Cannot read {source}: {error.strerror}.") from error
    archive_file = stack.enter_context(tempfile.SpooledTemporaryFile(1 << 20))  # noqa: SIM115
    with tarfile.open(fileobj=archive_file, mode="w:gz", compresslevel=1) as tar:
        if isinstance(source, Mapping):
            for name, content in source.items():
                data = content.encode() if isinstance(content, str) else content
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        elif (as_repository or is_bare_repository(Path(source))) and (repository := find_git_directory(Path(source))):
            paths = [repository.private / "HEAD", *(repository.common / name for name in _GIT_ENTRY_NAMES)]
            for path in filter(Path.exists, paths):
                tar.add(path, path.name)
        else:
            tar.add(Path(source).resolve(), ".", filter=_exclude_ignored_member)
    archive_file.seek(0)
    return "upload.tar.gz", archive_file


def _exclude_ignored_member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if Path(member.name).name in IGNORED_IN_UPLOAD else member
