"""Executes a recorded shell command again, in the sandbox, on a workspace."""

import asyncio
import tempfile
from pathlib import Path

from refuto.evidence.file_tree import walk_directory
from refuto.evidence.sandbox import BindMount, Sandbox, SandboxLimits, run_in_sandbox
from refuto.evidence.submission_unpacker import UnpackSettings
from refuto.harness.transcripts.workspace_events import RunCommand
from refuto.harness.transcripts.workspaces.shell_analysis import plan_replay
from refuto.harness.transcripts.workspaces.workspace_files import (
    UnrecoverableError,
    Workspace,
    read_workspace,
    write_workspace,
)

_TIMEOUT_SECONDS = 30
_SCRIPT_PATH = "/replayed-command.sh"


class CommandReplayer:
    """Replays the commands of one conversation."""

    def __init__(self, root: str) -> None:
        """Create a replayer that mounts the workspace at the absolute path `root`."""
        self._root = root
        self._empty_directories: list[str] = []
        """Those that earlier commands created. A `Workspace` has only files."""

    async def replay_command(self, command: RunCommand, directory: str, workspace: Workspace) -> Workspace:
        """Return `workspace` after `command` was executed in the absolute `directory`.

        Raises:
            UnrecoverableError: The effect of `command` is unknown.
        """
        if (plan := plan_replay(command.script)) is None:
            return workspace
        if command.has_failed:
            raise UnrecoverableError("a command that changes files failed")
        prelude = "".join(f"{program}() {{ :; }}\n" for program in sorted(plan.skipped_programs))
        with tempfile.TemporaryDirectory(prefix="refuto-") as temporary_directory:
            files_directory, script_path = Path(temporary_directory, "files"), Path(temporary_directory, "script")
            script_path.write_bytes((prelude + command.script).encode(errors="replace"))
            await asyncio.to_thread(self._write_files, workspace, files_directory)
            binds = [BindMount(files_directory, self._root, writable=True), BindMount(script_path, _SCRIPT_PATH)]
            limits = SandboxLimits(_TIMEOUT_SECONDS, disk_mb=UnpackSettings().max_submission_mb)
            sandbox = Sandbox(binds, directory, {"PYTHONDONTWRITEBYTECODE": "1"}, limits=limits)
            result = await run_in_sandbox(sandbox, ["bash", "-euo", "pipefail", _SCRIPT_PATH])
            if not result.ok or result.stderr:
                raise UnrecoverableError("a command that changes files fails when it is executed again")
            return await asyncio.to_thread(self._read_files, files_directory, workspace)

    def _write_files(self, workspace: Workspace, directory: Path) -> None:
        write_workspace(workspace, directory)
        for name in self._empty_directories:
            if workspace.keys().isdisjoint(map(str, [name, *Path(name).parents])):
                (directory / name).mkdir(parents=True, exist_ok=True)

    def _read_files(self, directory: Path, previous: Workspace) -> Workspace:
        entries = dict(walk_directory(directory))
        if any(entry.is_symlink() for entry in entries.values()):
            raise UnrecoverableError("a command created a symbolic link")
        self._empty_directories = [
            name for name, entry in entries.items() if entry.is_dir() and not any(Path(entry).iterdir())
        ]
        return read_workspace(directory, previous)
