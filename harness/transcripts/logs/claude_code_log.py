"""Reads a Claude Code session, whose records form a tree in which each rewind starts a branch."""

import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from refuto.harness.transcripts.conversation import Attachment, Conversation, Turn
from refuto.harness.transcripts.logs.log_lines import iter_json_lines
from refuto.harness.transcripts.logs.message_content import Record, extract_text, list_parts, parse_user_turn
from refuto.harness.transcripts.logs.tool_calls import (
    SUBAGENT_TOOLS,
    normalize_name,
    parse_command,
    parse_replacements,
    parse_tool_call,
)
from refuto.harness.transcripts.patch_formats import Hunk
from refuto.harness.transcripts.workspace_events import (
    ClaudeCodeEdit,
    ObserveFile,
    ObserveLines,
    PossibleRestore,
    RunCommand,
    UnknownChange,
    WorkspaceEvent,
    WriteFile,
    may_change_files,
)

_GIT_STATUS_PATTERN = re.compile(r"\nStatus:\n(.*?)\n+Recent commits:\n([0-9a-f]{7,40}) ", re.DOTALL)
_NUMBERED_LINE_PATTERN = re.compile(r"^ *(\d+)[\t→](.{0,200})", re.MULTILINE)
_USER_COMMAND_PATTERN = re.compile(r"<bash-input>(.*)</bash-input>", re.DOTALL)
_SLASH_COMMAND_PATTERN = re.compile(r"<command-(?:name|message)>")
_MAX_SUBAGENT_DEPTH = 5


def parse_claude_code_log(records: Iterable[Record], path: Path, source: str) -> Conversation:
    parser = _SessionParser(path, Conversation(path.name.partition(".")[0], source))
    for record in records:
        parser.add_record(record)
    return parser.conversation


class _SessionParser:
    def __init__(self, path: Path, conversation: Conversation, subagent_depth: int = 0) -> None:
        self.conversation = conversation
        self._path, self._subagent_depth = path, subagent_depth
        self._turn_index_by_uuid: dict[str, int] = {}
        self._calls_by_id: dict[str, tuple[Record, str | None]] = {}
        """The `tool_use` block and the working directory of each call that has no result yet."""
        self._has_inline_subagent = False

    def add_record(self, record: Record) -> None:
        conversation, uuid = self.conversation, record.get("uuid")
        if uuid in self._turn_index_by_uuid:
            return
        if conversation.working_directory is None and record.get("cwd"):
            conversation.working_directory, conversation.branch = record["cwd"], record.get("gitBranch") or None
            conversation.started_at = datetime.fromisoformat(record["timestamp"]) if "timestamp" in record else None
        turn_count = len(conversation.turns)
        parent_index = self._turn_index_by_uuid.get(record.get("parentUuid") or "", turn_count - 1)
        if record.get("isSidechain") and conversation.turns:
            self._has_inline_subagent = True
        match record.get("type"):
            case "assistant":
                self._add_assistant_message(record)
            case "user":
                self._add_user_message(record, -1 if record.get("parentUuid", "") is None else parent_index)
            case "attachment":
                self._add_attachment(record["attachment"])
        if uuid:
            has_new_turn = len(conversation.turns) > turn_count
            is_message = record.get("type") == "assistant" or "toolUseResult" in record
            self._turn_index_by_uuid[uuid] = len(conversation.turns) - 1 if has_new_turn or is_message else parent_index

    def _add_assistant_message(self, record: Record) -> None:
        content = record["message"]["content"]
        is_displayed = not (record.get("isSidechain") or record.get("isApiErrorMessage"))
        if is_displayed:
            self.conversation.add_reply(extract_text(content))
        for part in list_parts(content):
            if part.get("type") == "tool_use":
                self._calls_by_id[part["id"]] = (part, record.get("cwd"))
                if is_displayed:
                    self.conversation.add_reply(_format_displayed_input(part))

    def _add_user_message(self, record: Record, parent_index: int) -> None:
        conversation, content = self.conversation, record["message"]["content"]
        if results := [part for part in list_parts(content) if part.get("type") == "tool_result"]:
            for result in results:
                self._add_tool_result(result, record.get("toolUseResult") if len(results) == 1 else None)
            return
        if any(record.get(key) for key in ("isSidechain", "isMeta", "isCompactSummary")):
            return
        if command := _USER_COMMAND_PATTERN.match(text := extract_text(content)):
            conversation.add_events([RunCommand(command[1], record.get("cwd"))])
        elif not _SLASH_COMMAND_PATTERN.match(text) and (turn := parse_user_turn(content, self._path.parent)):
            if parent_index < len(conversation.turns) - 1:
                for rewound_turn in conversation.turns[parent_index + 1 :]:
                    rewound_turn.is_rewound = True
                conversation.add_events([PossibleRestore(parent_index + 1)])
            conversation.turns.append(turn)

    def _add_attachment(self, attachment: Record) -> None:
        conversation = self.conversation
        match attachment.get("type"):
            case "session_context" if conversation.commit is None and len(conversation.turns) <= 1:
                if status := _GIT_STATUS_PATTERN.search(attachment["context"].get("gitStatus") or ""):
                    conversation.has_uncommitted_changes, conversation.commit = status[1] != "(clean)", status[2]
            case "queued_command" if attachment.get("commandMode", "prompt") == "prompt":
                if turn := parse_user_turn(attachment["prompt"], self._path.parent):
                    conversation.turns.append(turn)
            case "edited_text_file":
                lines = _NUMBERED_LINE_PATTERN.findall(attachment.get("snippet") or "")
                conversation.add_events([ObserveLines(attachment["filename"], {int(n): line for n, line in lines})])
            case "file" if conversation.turns:
                observations = _parse_read_result(attachment["content"])
                conversation.add_events(observations)
                name, turn = attachment["filename"].replace("\\", "/"), conversation.turns[-1]
                is_outside = not name.startswith(f"{conversation.working_directory}/".replace("\\", "/"))
                if is_outside and (base_name := name.rpartition("/")[2]) in turn.message:
                    is_whole_file = any(isinstance(event, ObserveFile) for event in observations)
                    content = attachment["content"]["file"]["content"].encode() if is_whole_file else None
                    turn.attachments.append(Attachment(base_name, content))

    def _add_tool_result(self, result: Record, details: object) -> None:
        if result["tool_use_id"] not in self._calls_by_id:
            return
        call, directory = self._calls_by_id.pop(result["tool_use_id"])
        name, arguments = call["name"], call["input"]
        output, is_error = extract_text(result.get("content")), bool(result.get("is_error"))
        events: list[WorkspaceEvent] | None = None
        if name == "Bash":
            events = parse_tool_call(name, arguments, output, True) if is_error else None
            events = parse_command(arguments["command"], None, False) if events is None else events
            events = [
                replace(event, directory=directory) if isinstance(event, RunCommand) else event for event in events
            ]
        elif name == "AskUserQuestion" and not is_error:
            answers = details.get("answers") if isinstance(details, dict) else None
            self.conversation.turns.append(Turn("\n".join(map(str, answers.values())) if answers else output))
        elif isinstance(details, dict) and not is_error:
            is_subagent = normalize_name(name) in SUBAGENT_TOOLS
            events = self._read_subagent_events(details) if is_subagent else _parse_file_result(call, details)
        self.conversation.add_events(parse_tool_call(name, arguments, output, is_error) if events is None else events)

    def _read_subagent_events(self, details: Record) -> list[WorkspaceEvent] | None:
        """Return the events of the subagent's own log, or None if it is missing."""
        agent_id = re.sub(r"[^\w-]", "", str(details.get("agentId")))
        directories = (self._path.parent / self.conversation.id / "subagents", self._path.parent)
        paths = [path for directory in directories if (path := directory / f"agent-{agent_id}.jsonl").is_file()]
        if not paths or self._subagent_depth == _MAX_SUBAGENT_DEPTH:
            return [] if self._has_inline_subagent and not self._subagent_depth else None
        parser = _SessionParser(
            self._path, Conversation(self.conversation.id, "", [Turn("")]), self._subagent_depth + 1
        )
        for record in iter_json_lines(paths[0]):
            parser.add_record(record)
        events = [event for turn in parser.conversation.turns for event in turn.events]
        if not details.get("isAsync"):
            return events
        # A background subagent can make its edits after later user messages.
        return [UnknownChange("a subagent ran in the background")] if any(map(may_change_files, events)) else []


def _format_displayed_input(call: Record) -> str:
    """Return the plan or the questions that a call displays to the user."""
    if call["name"] == "ExitPlanMode":
        return extract_text(call["input"].get("plan"))
    questions = call["input"].get("questions", ()) if call["name"] == "AskUserQuestion" else ()
    options = [[f"- {option['label']}" for option in item.get("options", ())] for item in questions]
    return extract_text(
        [line for item, lines in zip(questions, options, strict=True) for line in (item["question"], *lines)]
    )


def _parse_read_result(details: Record) -> list[WorkspaceEvent]:
    file = details.get("file") or {}
    is_whole_file = details.get("type") == "text" and file.get("startLine") == 1
    if is_whole_file and file["numLines"] == file["totalLines"] and not file.get("truncatedByTokenCap"):
        return [ObserveFile(file["filePath"], file["content"])]
    return [ObserveLines(file["filePath"], {})] if "filePath" in file else []


def _parse_file_result(call: Record, details: Record) -> list[WorkspaceEvent] | None:
    """Return the events of Read, Write or Edit from its `toolUseResult`, which has what was really written."""
    if call["name"] == "Read":
        return _parse_read_result(details)
    if call["name"] not in ("Write", "Edit", "MultiEdit") or not (path := details.get("filePath")):
        return None
    original_text = details.get("originalFile") or details.get("originalFileContents")
    events: list[WorkspaceEvent] = [ObserveFile(path, original_text)] if original_text else []
    if call["name"] == "Write":
        return [*events, WriteFile(path, details["content"])]
    hunks = [Hunk(hunk["oldStart"], hunk["lines"]) for hunk in details.get("structuredPatch") or ()]
    replacements = parse_replacements(details)
    return [*events, ClaudeCodeEdit(path, replacements, hunks)] if replacements else None
