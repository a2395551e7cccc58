"""Replays a conversation's events, and checks the result against every file content that its log shows."""

import asyncio
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from refuto.harness.transcripts.conversation import Conversation
from refuto.harness.transcripts.workspace_events import (
    FileEvent,
    PossibleRestore,
    ReplyWithCode,
    RunCommand,
    UnknownChange,
    WorkspaceEvent,
)
from refuto.harness.transcripts.workspaces.command_replay import CommandReplayer
from refuto.harness.transcripts.workspaces.workspace_files import FileVersion, UnrecoverableError, Workspace
from refuto.harness.transcripts.workspaces.workspace_sources import WorkspaceSources, load_snapshot
from refuto.utilities.code_block_parser import extract_fenced_files, extract_patches
from refuto.utilities.ignored_names import GENERATED_DIRECTORIES, IGNORED_IN_SUBMISSION

DEFAULT_ROOT = "/workspace"
_MAX_NAME_BYTES = 255
_ELISION_PATTERN = re.compile(
    rb"(?im)^\s*(?://|#|/\*|<!--)\W*(?:\.\.\.|(?:the )?(?:rest of|existing|unchanged|same as before))|^\s*\.\.\.\s*$"
)


@dataclass(frozen=True)
class UnknownState:
    """A state of a workspace that cannot be recovered."""

    reason: str


WorkspaceStates = Sequence[Workspace | UnknownState]
"""The state before each turn, followed by the state after the last turn."""


async def rebuild_workspaces(conversation: Conversation, sources: WorkspaceSources) -> WorkspaceStates:
    """Return the states of the conversation's workspace. Without a snapshot or a commit, it starts empty."""
    return await _ConversationReplayer(conversation, sources).replay_turns()


def find_root(conversation: Conversation) -> str:
    """Return the workspace's absolute path. If the log does not record it, infer it from the paths of the edits."""
    if conversation.working_directory:
        return _normalize_path(conversation.working_directory, "/")
    events = [event for turn in conversation.turns for event in turn.events if isinstance(event, FileEvent)]
    paths = [_normalize_path(event.path, DEFAULT_ROOT) for event in events]
    for root in (DEFAULT_ROOT, "/app"):
        if any(path.startswith(f"{root}/") for path in paths):
            return root
    directories = [posixpath.dirname(path) for path in paths if not path.startswith("/tmp/")]
    return posixpath.commonpath(directories or [posixpath.dirname(path) for path in paths] or [DEFAULT_ROOT])


def _normalize_path(path: str, base: str) -> str:
    posix_path = re.sub(r"^/?([A-Za-z]):", lambda drive: f"/{drive[1].upper()}", path.replace("\\", "/"))
    return posixpath.normpath(posixpath.join(base, posix_path))


class _ConversationReplayer:
    def __init__(self, conversation: Conversation, sources: WorkspaceSources) -> None:
        self._conversation, self._sources = conversation, sources
        self._root = find_root(conversation)
        self._command_replayer = CommandReplayer(self._root)
        self._states: list[Workspace | UnknownState] = []
        self._confirmed_turn_indices: dict[str, int] = {}
        """By path, the last turn in which the log showed the whole content."""
        self._snapshot_index: int | None = None

    async def replay_turns(self) -> WorkspaceStates:
        turns, snapshots = self._conversation.turns, self._sources.list_snapshots(self._conversation)
        state: Workspace | UnknownState = {}
        for turn_index in range(len(turns) + 1):
            if turn_index in snapshots or turn_index == 0:
                state = await self._load_state(turn_index, snapshots.get(turn_index), state)
            self._states.append(state)
            try:
                for event in turns[turn_index].events if turn_index < len(turns) else ():
                    if not isinstance(state, UnknownState):
                        state = await self._apply_event(event, state)
            except UnrecoverableError as error:
                state = UnknownState(f"in turn {turn_index + 1}, {error}")
        return self._states

    async def _load_state(
        self, turn_index: int, snapshot_path: Path | None, previous: Workspace | UnknownState
    ) -> Workspace | UnknownState:
        try:
            if snapshot_path is None:
                return await self._sources.load_commit(self._conversation) or {}
            self._snapshot_index, self._confirmed_turn_indices = turn_index, {}
            reusable_files = {} if isinstance(previous, UnknownState) else previous
            return await asyncio.to_thread(load_snapshot, snapshot_path, reusable_files)
        except UnrecoverableError as error:
            return UnknownState(str(error))

    async def _apply_event(self, event: WorkspaceEvent, workspace: Workspace) -> Workspace:
        match event:
            case FileEvent():
                return self._apply_file_event(event, workspace)
            case RunCommand():
                directory = _normalize_path(event.directory or ".", self._root)
                return await self._command_replayer.replay_command(event, directory, workspace)
            case ReplyWithCode():
                return _apply_reply(event.text, workspace)
            case PossibleRestore():
                return self._resolve_restore(event, workspace)
            case UnknownChange():
                raise UnrecoverableError(event.description)

    def _apply_file_event(self, event: FileEvent, workspace: Workspace) -> Workspace:
        name, new_name = self._get_name(event.path), self._get_name(event.new_path or event.path)
        if name is None:
            if new_name:
                raise UnrecoverableError(f"{new_name} was moved in from outside the workspace")
            return workspace
        version = workspace.get(name)
        if version is None and not event.is_change and name.partition("/")[0] in GENERATED_DIRECTORIES:
            return workspace  # A build that is not replayed wrote it.
        try:
            content = event.apply_to(version.content if version else None)
        except ValueError as error:
            message = f"{name} is not as recorded: {error if version else 'no snapshot or commit has it'}"
            self._invalidate_states(name, message)
            raise UnrecoverableError(message) from None
        if event.determines_content:
            self._confirmed_turn_indices[name] = len(self._states) - 1
        if not event.is_change:
            return workspace
        files = {path: file for path, file in workspace.items() if path != name}
        if new_name and content is not None:
            _add_file(files, new_name, FileVersion(content, bool(version and version.is_executable)))
        return files

    def _invalidate_states(self, name: str, message: str) -> None:
        """Discard each state since `name` was last known to be right. It changed at an unknown time after that."""
        turn_index = len(self._states) - 1
        if name in self._confirmed_turn_indices:
            first_index = self._confirmed_turn_indices[name] + 1
        else:
            first_index = 0 if self._snapshot_index is None else min(self._snapshot_index + 1, turn_index)
        for index in range(first_index, turn_index + 1):
            self._states[index] = UnknownState(f"in turn {turn_index + 1}, {message}")

    def _resolve_restore(self, restore: PossibleRestore, workspace: Workspace) -> Workspace:
        """Return the one of the two possible states that the next events of the log agree with."""
        restored = self._states[restore.turn_index]
        if restored == workspace:
            return workspace
        for event in self._iter_later_file_events() if not isinstance(restored, UnknownState) else ():
            assert not isinstance(restored, UnknownState)
            name = self._get_name(event.path) or ""
            if restored.get(name) != workspace.get(name):
                states = [state for state in (restored, workspace) if _can_apply(event, state.get(name))]
                if len(states) == 1:
                    return states[0]
                if event.is_change:
                    break
        raise UnrecoverableError("the log does not show whether a rewind restored the files")

    def _iter_later_file_events(self) -> Iterator[FileEvent]:
        """Yield the file events after the current turn, until the next rewind."""
        for turn in self._conversation.turns[len(self._states) :]:
            for event in turn.events:
                if isinstance(event, PossibleRestore | UnknownChange):
                    return
                if isinstance(event, FileEvent):
                    yield event

    def _get_name(self, path: str) -> str | None:
        """Return `path` relative to the workspace, or None if it is outside or in a directory such as node_modules."""
        absolute_path = PurePosixPath(_normalize_path(path, self._root))
        parts = absolute_path.relative_to(self._root).parts if absolute_path.is_relative_to(self._root) else ()
        return "/".join(parts) if parts and IGNORED_IN_SUBMISSION.isdisjoint(parts) else None


def _can_apply(event: FileEvent, version: FileVersion | None) -> bool:
    try:
        event.apply_to(version.content if version else None)
    except ValueError:
        return False
    return True


def _apply_reply(reply: str, workspace: Workspace) -> Workspace:
    """Return `workspace` with the files in the code blocks of `reply`, each of which must be complete."""
    files = dict(workspace)
    delivered_files = extract_fenced_files(reply, "index.html")
    if b"<" not in delivered_files.get("index.html", b"<"):
        del delivered_files["index.html"]
    for name, content in delivered_files.items():
        previous_content = workspace[name].content if name in workspace else b""
        if previous_content and (2 * len(content) < len(previous_content) or _ELISION_PATTERN.search(content)):
            raise UnrecoverableError(f"a reply shows only a part of {name}")
        _add_file(files, name, FileVersion(content))
    if extract_patches(reply) or (workspace and not delivered_files):
        raise UnrecoverableError("a reply has code that the user had to merge")
    return files


def _add_file(files: dict[str, FileVersion], name: str, version: FileVersion) -> None:
    path = PurePosixPath(name)
    is_invalid = "\0" in name or any(len(part.encode(errors="replace")) > _MAX_NAME_BYTES for part in path.parts)
    if (
        is_invalid
        or any(str(parent) in files for parent in path.parents)
        or any(other.startswith(f"{name}/") for other in files)
    ):
        raise UnrecoverableError(f"{name[:100]!r} cannot be the path of a file")
    files[name] = version
