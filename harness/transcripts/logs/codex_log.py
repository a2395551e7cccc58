"""Reads a Codex rollout file.

Its `response_item` records are what the model sent and received. Its `event_msg` records are what was displayed and
executed, which older versions only partly stored.
"""

import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from refuto.harness.transcripts.conversation import Conversation
from refuto.harness.transcripts.logs.message_content import Record, extract_text, list_parts, parse_user_turn
from refuto.harness.transcripts.logs.tool_calls import parse_command, parse_tool_call
from refuto.harness.transcripts.patch_formats import parse_hunks
from refuto.harness.transcripts.workspace_events import ApplyHunks, ObserveFile, WorkspaceEvent, WriteFile

_CAT_COMMAND_PATTERN = re.compile(r"cat ([\w./][\w./-]*)")
_MAX_UNTRUNCATED_OUTPUT_LENGTH = 8000
_FILE_CHANGE_TYPES = ("FileChange", "patch_apply_end")
_COMMAND_TYPES = ("CommandExecution", "exec_command_end")


def parse_codex_log(records: Iterable[Record], path: Path, source: str) -> Conversation:
    conversation = Conversation(path.name.partition(".")[0], source)
    items: list[Record] = []
    has_item_events = False
    for index, record in enumerate(records):
        payload = record.get("payload", record)
        if record.get("type") == "session_meta" or (index == 0 and "type" not in record):
            if isinstance(payload.get("source"), dict) and "subagent" in payload["source"]:
                return conversation
            if index == 0:
                _read_metadata(payload, conversation)
        elif payload.get("type") == "item_completed":
            has_item_events = True
            items.append(payload["item"])
        else:
            items.append(payload)
    executed_ids = {
        item.get("call_id") or item.get("id")
        for item in items
        if item.get("type") in _FILE_CHANGE_TYPES + _COMMAND_TYPES
    }
    outputs = {item.get("call_id"): item.get("output") for item in items if item.get("type", "").endswith("_output")}
    typed_texts = {
        extract_text(item.get("message") or item.get("content")).strip()
        for item in items
        if item.get("type") in ("user_message", "UserMessage")
    }
    for item in items:
        match item.get("type"):
            case "message" if item["role"] == "assistant":
                conversation.add_reply(extract_text(item["content"]))
            case "message" if item["role"] == "user":
                parts = _select_user_parts(item["content"], typed_texts)
                if turn := parse_user_turn(parts, path.parent):
                    conversation.turns.append(turn)
            case "thread_rolled_back" if item["num_turns"] > 0:  # Codex leaves the files as they are.
                for index in conversation.list_active_indices()[-item["num_turns"] :]:
                    conversation.turns[index].is_rewound = True
            case "FileChange" | "patch_apply_end":
                conversation.add_events(_parse_file_changes(item))
            case "CommandExecution" | "exec_command_end":
                conversation.add_events(_parse_command_execution(item))
            case "function_call" | "custom_tool_call" | "local_shell_call" if item.get("call_id") not in executed_ids:
                # `exec` runs JavaScript, whose nested tool calls have their own events.
                if not (item.get("name") == "exec" and has_item_events):
                    arguments = item.get("arguments") or item.get("input") or item.get("action")
                    output = extract_text(outputs.get(item.get("call_id")))
                    conversation.add_events(parse_tool_call(item.get("name", "shell"), arguments, output))
    return conversation


def _read_metadata(metadata: Record, conversation: Conversation) -> None:
    git = metadata.get("git") or {}
    conversation.id = metadata.get("id") or conversation.id
    conversation.working_directory = metadata.get("cwd")
    conversation.commit, conversation.branch = git.get("commit_hash"), git.get("branch")
    conversation.started_at = datetime.fromisoformat(metadata["timestamp"]) if metadata.get("timestamp") else None


def _select_user_parts(content: object, typed_texts: set[str]) -> list[Record]:
    """Return the parts of a message that the user supplied. Codex sends its own context with the role `user` too."""
    parts = list_parts(content)
    if not typed_texts or extract_text(parts).strip() in typed_texts:
        return parts
    return [part for part in parts if "text" not in part or part["text"].strip() in typed_texts]


def _parse_file_changes(item: Record) -> list[WorkspaceEvent]:
    if item.get("status", "completed") != "completed" or item.get("success") is False:
        return []
    events: list[WorkspaceEvent] = []
    for path, change in item["changes"].items():
        if change["type"] == "update":
            events.append(ApplyHunks(path, parse_hunks(change["unified_diff"]), new_path=change.get("move_path")))
        elif change["type"] == "add":
            events.append(WriteFile(path, change["content"]))
        else:
            events += [ObserveFile(path, change["content"]), WriteFile(path, None)]
    return events


def _parse_command_execution(item: Record) -> list[WorkspaceEvent]:
    if item.get("status") == "declined":
        return []
    command, output = item["command"], item.get("aggregated_output") or ""
    cat_command = _CAT_COMMAND_PATTERN.fullmatch(command[-1]) if isinstance(command, list) else None
    if cat_command and item.get("exit_code") == 0 and 0 < len(output) < _MAX_UNTRUNCATED_OUTPUT_LENGTH:
        directory = "" if cat_command[1].startswith("/") else f"{item.get('cwd', '.').removeprefix('file://')}/"
        return [ObserveFile(directory + cat_command[1], output)]
    return parse_command(command, item.get("cwd"), item.get("exit_code") != 0)
