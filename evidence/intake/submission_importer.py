"""Recognizes the form of a submission from its content, and converts it to a directory of regular files."""

import asyncio
import codecs
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from refuto.errors import SubmissionError
from refuto.evidence.file_tree import MAX_TEXT_BYTES, list_files, write_files
from refuto.evidence.intake.git_checkout import check_out_ref, clone_bundle, is_git_bundle
from refuto.evidence.intake.patch_application import apply_patch
from refuto.evidence.secrets.secret_redactor import SecretRedactor
from refuto.evidence.submission_unpacker import ARCHIVE_SUFFIXES, skip_wrapper_directories, unpack_submission
from refuto.schema.task import Task
from refuto.utilities.code_block_parser import contains_patch, extract_fenced_files, extract_patches
from refuto.utilities.git_directory import GitDirectory, find_git_directory, is_bare_repository
from refuto.utilities.text_formatting import format_count

_PATCH_SUFFIXES = (".patch", ".diff")
_REPLY_SUFFIXES = (".md", ".markdown", ".txt", "")
_UNSUPPORTED_ARCHIVE_SUFFIXES = (".7z", ".rar", ".zst", ".gz")


@dataclass(frozen=True)
class ImportedSubmission:
    """The files of a submission."""

    directory: Path
    origin: str | None = None
    """A sentence that states how the files were derived. None if they were submitted as files."""


@dataclass(frozen=True)
class SubmissionImporter:
    """Imports submissions to one task."""

    scratch_directory: Path
    """Receives all files. The caller deletes it."""
    task: Task | None
    """If None, patches and replies are not converted."""
    task_directory: Path
    redactor: SecretRedactor
    """The redactor of the task's initial files."""

    async def import_submission(self, path: Path, ref: str | None = None) -> ImportedSubmission:
        """Return the files of the submission at `path`, or of its git revision `ref`.

        Raises:
            SubmissionError: The submission cannot be unpacked, checked out or applied.
        """
        if path.is_dir() and (ref or is_bare_repository(path)) and (repository := find_git_directory(path)):
            return await self._import_ref(repository, ref)
        directory = await self._unpack_files(path, keep_git=bool(ref))
        files = await asyncio.to_thread(list_files, directory)
        if len(files) == 1 and self.task and not self._target_names:
            (only_path,) = files.values()
            if only_path.name.lower().endswith(ARCHIVE_SUFFIXES):
                directory = await self._unpack_files(only_path, keep_git=bool(ref))
                files = await asyncio.to_thread(list_files, directory)
            elif only_path.name.lower().endswith(_UNSUPPORTED_ARCHIVE_SUFFIXES):
                raise SubmissionError(f"{only_path.name} cannot be unpacked. Submit a .zip or .tar.gz archive.")
        is_delivered = any(self._target_names.intersection(name.split("/")) for name in files)
        if (ref or not is_delivered) and (repository := await self._find_repository(directory, files)):
            return await self._import_ref(repository, ref)
        if ref:
            raise SubmissionError(f"The ref {ref!r} requires a git repository or bundle, but {path} is neither.")
        imported = await self._import_changes(files) if self.task and not is_delivered else None
        return imported or ImportedSubmission(directory)

    @property
    def _target_names(self) -> set[str]:
        """The base names of the files that the task expects. Empty for a task that accepts any files."""
        return {PurePosixPath(path).name for path in self.task.list_target_paths()} if self.task else set()

    async def _find_repository(self, directory: Path, files: Mapping[str, Path]) -> GitDirectory | None:
        if len(files) == 1 and is_git_bundle(bundle_path := next(iter(files.values()))):
            return await clone_bundle(bundle_path, self._create_directory())
        if repository := find_git_directory(skip_wrapper_directories(directory)):
            (repository.common / "refs").mkdir(exist_ok=True)  # git requires it, but archives omit empty directories.
        return repository

    async def _import_ref(self, repository: GitDirectory, ref: str | None) -> ImportedSubmission:
        work_tree = self._create_directory()
        object_id = await check_out_ref(repository, ref, work_tree)
        return ImportedSubmission(await self._unpack_files(work_tree), f"Checked out from git at {object_id}.")

    async def _import_changes(self, files: Mapping[str, Path]) -> ImportedSubmission | None:
        """Apply `files` to the task's initial files if they are patches or one chat reply. Otherwise return None."""
        suffixes = {name: path.suffix.lower() for name, path in files.items()}
        patch_names = [name for name, suffix in suffixes.items() if suffix in _PATCH_SUFFIXES]
        if not set(suffixes.values()) <= {*_PATCH_SUFFIXES, *_REPLY_SUFFIXES}:
            return None
        new_files: dict[str, bytes] = {}
        if patch_names:
            patches = [(name, _read_utf8(files[name])) for name in patch_names]
        elif len(files) == 1 and (path := next(iter(files.values()))).stat().st_size <= MAX_TEXT_BYTES:
            new_files, patches = await asyncio.to_thread(self._parse_reply, path)
        else:
            return None
        changes_target = any(
            target_name in {PurePosixPath(name).name for name in new_files}
            or any(target_name.encode() in patch for _, patch in patches)
            for target_name in self._target_names
        )
        if not (new_files or patches) or (self._target_names and not changes_target):
            return None
        work_tree = await self._copy_initial_files()
        try:
            await asyncio.to_thread(write_files, work_tree, new_files)
        except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            name = Path(error.filename).relative_to(work_tree).as_posix()
            raise SubmissionError(f"The reply's path {name!r} conflicts with a path in the task's files.") from None
        for name, patch in patches:
            try:
                await apply_patch(patch, name, work_tree)
            except SubmissionError:
                # The patch may quote a secret that was replaced in the baseline.
                await apply_patch(
                    await asyncio.to_thread(self.redactor.redact_patch, patch, work_tree), name, work_tree
                )
        changes = [f"{format_count(len(new_files), 'file')} from a chat reply"] if new_files else []
        changes += [format_count(len(patches), "diff")] if patches else []
        return ImportedSubmission(await self._unpack_files(work_tree), f"Assembled from {' and '.join(changes)}.")

    def _parse_reply(self, path: Path) -> tuple[dict[str, bytes], list[tuple[str, bytes]]]:
        """Return the files by path, and the name and content of each patch, of a chat reply or a bare patch."""
        content = _read_utf8(path)
        text = content.decode(errors="replace")
        patches = [(f"A diff in {path.name}", patch.encode()) for patch in extract_patches(text)]
        if not patches and contains_patch(text.partition("\n```")[0]):
            return {}, [(path.name, content)]
        main_name = next(iter(self._target_names)) if len(self._target_names) == 1 else "index.html"
        files = extract_fenced_files(text, main_name)
        # A block without a language can be a shell command, which must not replace the page.
        if main_name == "index.html" and b"<" not in files.get(main_name, b"<"):
            del files[main_name]
        return files, patches

    async def _copy_initial_files(self) -> Path:
        if not (self.task and (workspace := self.task.get_workspace())):
            return self._create_directory()
        path = self.task_directory / workspace
        return await asyncio.to_thread(unpack_submission, path, self._create_directory(), unwrap=not path.is_dir())

    async def _unpack_files(self, path: Path, keep_git: bool = False) -> Path:
        return await asyncio.to_thread(unpack_submission, path, self._create_directory(), False, keep_git)

    def _create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch_directory))


def _read_utf8(path: Path) -> bytes:
    """Return the content of `path` without a byte order mark. UTF-16, which PowerShell writes, becomes UTF-8."""
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)
