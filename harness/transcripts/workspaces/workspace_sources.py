"""Loads the recorded states of a conversation's workspace: snapshots, and commits of git repositories."""

import asyncio
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from refuto.errors import InputError, SubmissionError
from refuto.evidence.intake.git_checkout import check_out_ref
from refuto.evidence.intake.git_sandbox import WORK_TREE, run_git
from refuto.evidence.sandbox import BindMount
from refuto.evidence.submission_unpacker import ARCHIVE_SUFFIXES, unpack_submission
from refuto.harness.transcripts.conversation import Conversation
from refuto.harness.transcripts.workspaces.workspace_files import UnrecoverableError, Workspace, read_workspace
from refuto.utilities.git_directory import GitDirectory, find_git_directory
from refuto.utilities.path_containment import is_contained_relative_path


@dataclass(frozen=True)
class WorkspaceSources:
    """Where the files of conversations are recorded, apart from the logs."""

    snapshots_directory: Path | None = None
    repositories: Sequence[Path] = ()

    def __post_init__(self) -> None:
        if self.snapshots_directory and not self.snapshots_directory.is_dir():
            raise InputError(f"{self.snapshots_directory} is not a directory of snapshots.")
        for repository in self.repositories:
            if find_git_directory(repository) is None:
                raise InputError(f"{repository} is not the root of a git repository.")

    def list_snapshots(self, conversation: Conversation) -> dict[int, Path]:
        """Return the conversation's snapshots, by the index of the turn that each precedes."""
        name = conversation.id
        if not (
            self.snapshots_directory
            and 0 < len(name.encode(errors="replace")) < 256
            and is_contained_relative_path(name)
        ):
            return {}
        if not (directory := self.snapshots_directory / name).is_dir():
            return {}
        snapshots = {}
        for path in sorted(directory.iterdir()):
            stem, dot, suffix = path.name.lower().partition(".")
            if (path.is_dir() or dot + suffix in ARCHIVE_SUFFIXES) and (stem == "final" or stem.isdecimal()):
                snapshots[len(conversation.turns) if stem == "final" else int(stem) - 1] = path
        return snapshots

    async def load_commit(self, conversation: Conversation) -> Workspace | None:
        """Return the conversation's initial files from a repository, or None if it did not start in one.

        Raises:
            UnrecoverableError: It started from a commit that no repository has, or with uncommitted changes.
        """
        if conversation.has_uncommitted_changes:
            raise UnrecoverableError("the conversation started with uncommitted changes, and has no snapshot")
        for repository in self.repositories:
            git_directory = find_git_directory(repository)
            assert git_directory, "__post_init__ checks each repository."
            subdirectory = _find_subdirectory(repository, conversation.working_directory)
            if not (conversation.commit or subdirectory is not None):
                continue
            with tempfile.TemporaryDirectory(prefix="refuto-") as temporary_directory:
                directory = Path(temporary_directory)
                if commit := await _find_commit(git_directory, conversation, directory):
                    try:
                        await check_out_ref(git_directory, commit, directory)
                    except SubmissionError as error:
                        raise UnrecoverableError(str(error)) from None
                    files = await asyncio.to_thread(load_snapshot, directory, {})
                    prefix = f"{subdirectory}/" if subdirectory else ""
                    return {name.removeprefix(prefix): file for name, file in files.items() if name.startswith(prefix)}
            if not conversation.commit:
                raise UnrecoverableError(f"{repository.name} has no commit from before the conversation")
        if conversation.commit:
            raise UnrecoverableError(f"no --repository has the commit {conversation.commit[:12]}")
        if conversation.branch not in (None, "HEAD"):
            raise UnrecoverableError("the conversation started in a git repository that no --repository matches")
        return None


def load_snapshot(path: Path, previous: Workspace) -> Workspace:
    """Return the files of a directory or an archive, without those that a submission would lose."""
    with tempfile.TemporaryDirectory(prefix="refuto-") as temporary_directory:
        try:
            return read_workspace(unpack_submission(path, Path(temporary_directory), unwrap=False), previous)
        except SubmissionError as error:
            raise UnrecoverableError(str(error)) from None


def _find_subdirectory(repository: Path, working_directory: str | None) -> str | None:
    """Return the part of `working_directory` below the repository's name, or None if it does not have that name."""
    parts = (working_directory or "").replace("\\", "/").rstrip("/").split("/")
    name = repository.resolve().name.removesuffix(".git")
    indices = [index for index, part in enumerate(parts) if part == name]
    return "/".join(parts[indices[-1] + 1 :]) if name and indices else None


async def _find_commit(repository: GitDirectory, conversation: Conversation, empty_directory: Path) -> str | None:
    """Return the recorded commit if `repository` has it. If none is recorded, return the last before the start."""
    if conversation.commit:
        arguments = ["--end-of-options", conversation.commit]
    elif conversation.started_at:
        deadline = f"--min-age={int(conversation.started_at.timestamp())}"
        arguments = ["--first-parent", deadline, "--end-of-options", conversation.branch or "HEAD"]
    else:
        return None
    binds = [BindMount(repository.common, "/repository"), BindMount(empty_directory, WORK_TREE)]
    git_directory = Path("/repository", repository.private.relative_to(repository.common))
    result = await run_git(binds, f"--git-dir={git_directory}", "rev-list", "--max-count=1", *arguments)
    return result.stdout.strip() if result.ok else None
