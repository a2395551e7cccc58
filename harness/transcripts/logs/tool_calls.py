"""Translates the calls of common file and shell tools into workspace events."""

import json
import re
import shlex
from pathlib import PurePosixPath
from typing import Any

from refuto.harness.transcripts.logs.message_content import Record
from refuto.harness.transcripts.patch_formats import parse_patch_sections
from refuto.harness.transcripts.workspace_events import (
    ApplyChunks,
    ClaudeCodeEdit,
    ObserveLines,
    Replacement,
    ReplaceText,
    RunCommand,
    UnknownChange,
    WorkspaceEvent,
    WriteFile,
)

SUBAGENT_TOOLS = frozenset({"agent", "task", "spawnagent", "workflow"})
_READ_ONLY_SUBAGENTS = frozenset({"explore", "plan"})
_SHELL_TOOLS = frozenset(
    {"bash", "shell", "execcommand", "shellcommand", "runshellcommand", "executebash", "bashcommand", "runcommand"}
)
_READ_TOOLS = frozenset({"read", "readfile"})
_WRITE_TOOLS = frozenset({"write", "writefile", "writetofile", "createfile", "create"})
_EDIT_TOOLS = frozenset({"edit", "multiedit", "editfile", "replace", "strreplace"})
_DELETE_TOOLS = frozenset({"deletefile", "removefile"})
_EDITOR_TOOLS = frozenset({"strreplaceeditor", "strreplacebasededittool", "fileeditor"})
_PATH_KEYS = ("filepath", "path", "filename", "targetfile", "notebookpath")
_CHANGE_VERB_PATTERN = re.compile("write|edit|patch|create|insert|replace|delete|remove|move|rename|undo|save")
_CONTENT_KEY_PATTERN = re.compile("contents?$|code|diff|patch|edits|new|replacement")
_EXECUTION_VERB_PATTERN = re.compile("exec|run|shell|terminal|python|repl$")
_REJECTION_PATTERN = re.compile(
    r"^\W*(?:error|fail|could not|cannot|unable|no such|invalid)|tool_use_error|verification failed"
    r"|doesn't want to proceed|(?<!\S)(?:not found|rejected|denied)\b(?![./_-]\w)",
    re.IGNORECASE,
)
_DENIAL_PATTERN = re.compile(r"tool_use_error|doesn't want to proceed|rejected by|^permission to use", re.IGNORECASE)
_FAILED_STATUS_PATTERN = re.compile(r"""(?i)(?:exit[ _]code"?:?|exited with code) ?-?[1-9]""")
_PATCH_COMMAND_PATTERN = re.compile(
    r"\s*apply_patch\s+(?:<<\S+\n|['\"])\*\*\* Begin Patch\n.*\*\*\* End Patch\S*\s*\w*\s*", re.S
)


def normalize_name(name: str) -> str:
    """Return the name of a tool or an argument in lower case, without separators or the prefix of an MCP server."""
    return re.sub(r"[_-]", "", re.split(r"__|\.", name)[-1]).lower()


def parse_tool_call(name: str, arguments: object, output: str = "", is_error: bool = False) -> list[WorkspaceEvent]:
    """Return the events of one call.

    Args:
        arguments: An object, its JSON, or the input of a free-form tool.
        output: The call's result, from which a failure is inferred if the log has no `is_error`.
    """
    tool, values = normalize_name(name), _normalize_arguments(arguments)
    first_line = output.lstrip()[:300].partition("\n")[0]
    if tool in _SHELL_TOOLS:
        has_failed = is_error or bool(_FAILED_STATUS_PATTERN.search(f"{output[:300]}\n{output[-100:]}"))
        command = _get_first_value(values, "command", "cmd", "keystrokes", "input")
        directory = _get_first_value(values, "workdir", "cwd", "directory")
        if command is None or _DENIAL_PATTERN.search(first_line):
            return []
        return parse_command(command, directory, has_failed or "verification failed" in first_line)
    if tool in _EDITOR_TOOLS:
        tool = normalize_name(values.get("command", ""))
    # These can have changed files before they failed.
    is_subagent = tool in SUBAGENT_TOOLS and str(values.get("subagenttype")).lower() not in _READ_ONLY_SUBAGENTS
    is_program = _get_first_value(values, "command", "code", "input") and _EXECUTION_VERB_PATTERN.search(tool)
    is_program_input = tool == "writestdin" and values.get("chars", "").strip("\3")
    unknown_change = UnknownChange(f"the effect of the tool {name[:60]!r} is unknown")
    if is_subagent or is_program or is_program_input:
        return [] if _DENIAL_PATTERN.search(first_line) else [unknown_change]
    if is_error or _REJECTION_PATTERN.search(first_line):
        return []
    if patch := next((value for value in values.values() if tool.endswith("patch") and _is_patch(value)), None):
        return _parse_patch(patch)
    path = _get_first_value(values, *_PATH_KEYS)
    if isinstance(path, str) and (events := _parse_file_tool(name, tool, path, values)):
        return events
    resembles_edit = _CHANGE_VERB_PATTERN.search(tool) or any(map(_CONTENT_KEY_PATTERN.match, values))
    return [unknown_change] if tool.endswith("patch") or (path and resembles_edit) else []


def parse_command(command: str | list[str], directory: str | None, has_failed: bool) -> list[WorkspaceEvent]:
    """Return the events of a shell script or an argument vector."""
    if isinstance(command, list):
        if command[:1] == ["apply_patch"]:
            return [] if has_failed else _parse_patch(command[-1])
        command = command[2] if len(command) == 3 and command[1] in ("-c", "-lc") else shlex.join(command)
    if _PATCH_COMMAND_PATTERN.fullmatch(command):
        return [] if has_failed else _parse_patch(command)
    return [RunCommand(command, directory and directory.removeprefix("file://"), has_failed)]


def parse_replacements(arguments: Record) -> list[Replacement]:
    """Return the replacements of an edit tool's `arguments`, or an empty list if they have another structure."""
    values = _normalize_arguments(arguments)
    replacements = []
    for edit in map(_normalize_arguments, values.get("edits") or [values]):
        old = _get_first_value(edit, "oldstring", "oldstr", "oldtext")
        new = _get_first_value(edit, "newstring", "newstr", "newtext") or ""
        if not (isinstance(old, str) and isinstance(new, str)):
            return []
        replacements.append(Replacement(old, new, bool(edit.get("replaceall"))))
    return replacements


def _parse_file_tool(name: str, tool: str, path: str, values: Record) -> list[WorkspaceEvent]:
    content = _get_first_value(values, "content", "contents", "filetext", "text")
    if tool in _WRITE_TOOLS and isinstance(content, str):
        return [WriteFile(path, content)]
    if tool in _READ_TOOLS and PurePosixPath(path).suffix:
        return [ObserveLines(path, {})]
    if tool in _DELETE_TOOLS:
        return [WriteFile(path, None)]
    if tool in _EDIT_TOOLS and (replacements := parse_replacements(values)):
        return [(ClaudeCodeEdit if name in ("Edit", "MultiEdit") else ReplaceText)(path, replacements)]
    return []


def _parse_patch(patch: str) -> list[WorkspaceEvent]:
    events: list[WorkspaceEvent] = []
    for section in parse_patch_sections(patch):
        if section.action == "Update":
            events.append(ApplyChunks(section.path, section.chunks, new_path=section.new_path))
        else:
            content = "".join(f"{line[1:]}\n" for line in section.chunks[0].lines if line[0] == "+")
            events.append(WriteFile(section.path, content if section.action == "Add" else None))
    return events


def _is_patch(value: object) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("*** Begin Patch")


def _normalize_arguments(arguments: object) -> Record:
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except ValueError:
            return {"input": arguments}
    return {normalize_name(key): value for key, value in arguments.items()} if isinstance(arguments, dict) else {}


def _get_first_value(values: Record, *keys: str) -> Any:
    return next((values[key] for key in keys if values.get(key) is not None), None)
