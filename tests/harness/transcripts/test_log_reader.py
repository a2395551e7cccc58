"""Tests for reading each log format."""

import base64
import gzip
import json

import pytest
import zstandard

from refuto.errors import InputError
from refuto.harness.transcripts.conversation import Attachment
from refuto.harness.transcripts.logs import log_lines
from refuto.harness.transcripts.logs.log_reader import MalformedLog, list_log_files, read_log
from refuto.harness.transcripts.logs.tool_calls import parse_tool_call
from refuto.harness.transcripts.workspace_events import (
    ApplyChunks,
    PossibleRestore,
    ReplaceText,
    RunCommand,
    UnknownChange,
    WriteFile,
)
from tests.support.chat_logs import format_json_lines, make_chat, make_turn, make_write_call
from tests.support.file_trees import write_tree

CHAT = make_chat("one", make_turn("Écris le résumé, s'il te plaît.", make_write_call("a.md", "x")))
CHAT_LINE = json.dumps(CHAT, ensure_ascii=False) + "\n"
PATCH = "*** Begin Patch\n*** Update File: a\n@@\n-x\n+y\n*** End Patch"


def read_content(directory, content, name="log.jsonl"):
    return list(read_log(write_tree(directory, {name: content}) / name, name))


def make_claude_records(*entries):
    """Return a chain of records. Each entry is a role, a content, and optionally fields that replace the defaults."""
    return [
        {"type": role, "uuid": f"u{index}", "parentUuid": f"u{index - 1}" if index else None, "cwd": "/work"}
        | {"message": {"role": role, "content": content}}
        | (fields[0] if fields else {})
        for index, (role, content, *fields) in enumerate(entries)
    ]


def make_claude_call(name, arguments, details=None, **fields):
    result = [{"type": "tool_result", "tool_use_id": "call", "content": "ok"}]
    call = [{"type": "tool_use", "id": "call", "name": name, "input": arguments}]
    return ("assistant", call, fields), ("user", result, {"toolUseResult": details, **fields})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.jsonl", CHAT_LINE),
        ("LOG.JSONL", "\ufeff\r\n" + CHAT_LINE.replace("\n", "\r\n") + "\r\n"),
        ("log.jsonl", CHAT_LINE.encode("utf-16")),
        ("log.jsonl", CHAT_LINE.encode("cp1252")),
        ("log.jsonl.gz", gzip.compress(CHAT_LINE.encode(), mtime=0)),
        ("log.jsonl.zst", zstandard.compress(CHAT_LINE.encode())),
        ("log.json", json.dumps(CHAT, indent=2)),
        ("log.json", json.dumps([CHAT], indent=2)),
        ("log.json", json.dumps([CHAT])),
        ("log.json", json.dumps(CHAT["messages"])),
        ("log.json", json.dumps(CHAT["messages"], indent=2)),
        ("log.jsonl", format_json_lines(CHAT["messages"])),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
@pytest.mark.slow
def test_chat_is_read_however_it_was_saved(tmp_path, name, content):
    [conversation] = read_content(tmp_path, content, name)
    [turn] = conversation.turns
    assert (turn.message, turn.replies) == ("Écris le résumé, s'il te plaît.", ["Done."])
    assert turn.events == [WriteFile("a.md", "x")]


def test_malformed_lines_are_reported_and_other_conversations_are_read(tmp_path):
    lines = ['{"messages": [secret', "7", '{"messages": [{"content": "x"}]}', '{"messages": 3}', "[" * 100_000]
    *errors, conversation = read_content(tmp_path, "\n".join([*lines, CHAT_LINE]))
    assert [error.source for error in errors] == [f"log.jsonl:{number}" for number in range(1, 6)]
    assert errors[2].reason == "a record lacks the key 'role'" and "secret" not in str(errors)
    assert conversation.id == "one"


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("log.jsonl", '{"type": "summary"}\n{"type": "us', "line 2 is not JSON"),
        ("log.json", '{"name": "package"}', "it is not ATIF"),
        ("log.json", '{\n"steps": [{"step_id": "x"}]}', "agent: Field required"),
        ("log.jsonl", '{"role": "bot", "content": "Done."}', "unknown role 'bot'"),
        ("log.jsonl.gz", b"not gzip", "Not a gzipped file"),
        ("log.jsonl", "x" * 2000, "larger than"),
    ],
    ids=["truncated", "other JSON", "invalid ATIF", "unknown role", "corrupt", "too large"],
)
def test_malformed_file_is_reported(tmp_path, monkeypatch, name, content, reason):
    monkeypatch.setattr(log_lines, "MAX_CONVERSATION_CHARACTERS", 1000)
    [error] = read_content(tmp_path, content, name)
    assert isinstance(error, MalformedLog) and reason in error.reason


def test_listing_skips_snapshots_subagents_and_other_files(tmp_path):
    names = ["a.jsonl", "b/c.JSON", "b/._c.JSON", "notes.txt", "s/subagents/agent-1.jsonl", "snapshots/package.json"]
    write_tree(tmp_path, dict.fromkeys(names, ""))
    assert list_log_files(tmp_path, [tmp_path / "snapshots"]) == [tmp_path / "a.jsonl", tmp_path / "b/c.JSON"]
    with pytest.raises(InputError, match="contains no"):
        list_log_files(tmp_path / "s")


def test_atif_attachments_are_read_only_from_the_log_directory(tmp_path):
    write_tree(tmp_path, {"private.png": b"private", "logs/images/mock.png": b"mock"})
    images = [{"type": "image", "source": {"path": path}} for path in ("images/mock.png", "../private.png")]
    call = {"tool_call_id": "1", "function_name": "write", "arguments": {"filePath": "/app/a", "content": "x"}}
    steps = [
        {"step_id": 1, "source": "system", "message": "You are an agent."},
        {"step_id": 2, "source": "user", "message": [{"type": "text", "text": "Match this."}, *images]},
        {"step_id": 3, "source": "agent", "message": "Done.", "reasoning_content": "Hidden.", "tool_calls": [call]},
    ]
    trajectory = {"session_id": "s", "agent": {"name": "a", "version": "1"}, "steps": steps}
    [conversation] = read_content(tmp_path / "logs", trajectory, "trajectory.json")
    [turn] = conversation.turns
    assert turn.attachments == [Attachment("mock.png", b"mock"), Attachment("private.png", None)]
    assert (conversation.id, turn.replies, turn.events) == ("s", ["Done."], [WriteFile("/app/a", "x")])


def test_claude_code_keeps_only_what_the_user_sent_and_saw(tmp_path):
    image = {"type": "image", "source": {"media_type": "image/png", "data": base64.b64encode(b"png").decode()}}
    records = make_claude_records(
        ("user", "<command-name>/model</command-name>"),
        ("user", [{"type": "text", "text": "<system-reminder>x</system-reminder>Add a <footer>."}, image]),
        ("assistant", [{"type": "thinking", "thinking": "Hidden."}, {"type": "text", "text": "Adding it."}]),
        ("user", "Instructions of a skill.", {"isMeta": True}),
        ("user", "A prompt for a subagent.", {"isSidechain": True}),
        ("assistant", "The subagent's reply.", {"isSidechain": True}),
        ("user", "[Request interrupted by user]"),
        ("system", None, {"parentUuid": None, "subtype": "compact_boundary"}),
        ("user", "A summary.", {"isCompactSummary": True}),
        *make_claude_call("AskUserQuestion", {"questions": [{"question": "Where?"}]}, {"answers": {"Where?": "Top"}}),
        ("attachment", None, {"attachment": {"type": "queued_command", "prompt": "Make it blue."}}),
    )
    [conversation] = read_content(tmp_path, format_json_lines(records))
    assert [(turn.message, turn.replies, turn.is_rewound) for turn in conversation.turns] == [
        ("Add a <footer>.", ["Adding it.", "Where?"], False),
        ("Top", [], False),
        ("Make it blue.", [], False),
    ]
    assert conversation.turns[0].attachments == [Attachment("attachment.png", b"png")]


@pytest.mark.parametrize(("parent", "expected"), [("u1", [False, True, False]), (None, [True, True, False])])
def test_claude_code_branch_rewinds_the_later_turns(tmp_path, parent, expected):
    entries = [("user", "A"), ("assistant", "a"), ("user", "B"), ("assistant", "b")]
    records = make_claude_records(*entries, ("user", "C", {"parentUuid": parent}))
    [conversation] = read_content(tmp_path, format_json_lines(records))
    assert [turn.is_rewound for turn in conversation.turns] == expected
    assert conversation.turns[1].events == [PossibleRestore(expected.index(True))]


@pytest.mark.parametrize(
    ("details", "expected_type"),
    [
        ({"agentId": "1"}, WriteFile),
        ({"agentId": "1", "isAsync": True}, UnknownChange),
        ({"agentId": "2"}, UnknownChange),
    ],
)
def test_claude_code_subagent_edits_come_from_its_log(tmp_path, details, expected_type):
    subagent_records = make_claude_records(
        *make_claude_call("Write", {"file_path": "a", "content": "x"}, isSidechain=True)
    )
    write_tree(tmp_path, {"log/subagents/agent-1.jsonl": format_json_lines(subagent_records)})
    records = make_claude_records(("user", "Delegate it."), *make_claude_call("Agent", {"prompt": "Write a."}, details))
    [conversation] = read_content(tmp_path, format_json_lines(records))
    assert list(map(type, conversation.turns[0].events)) == [expected_type]


def test_codex_log_without_item_events_uses_tool_calls(tmp_path):
    def make_message(text):
        return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}

    payloads = [
        make_message("<new_context>Added by Codex.</new_context>"),
        make_message("First"),
        {"type": "user_message", "message": "First"},
        {"type": "custom_tool_call", "name": "apply_patch", "call_id": "1", "input": PATCH},
        {"type": "custom_tool_call", "name": "apply_patch", "call_id": "2", "input": PATCH},
        {"type": "custom_tool_call_output", "call_id": "2", "output": "apply_patch verification failed: x"},
        {"type": "function_call", "name": "shell", "call_id": "3", "arguments": '{"command": ["bash", "-lc", "ls"]}'},
        {"type": "thread_rolled_back", "num_turns": 1},
        make_message("Second"),
        {"type": "user_message", "message": "Second"},
    ]
    records = [{"type": "session_meta", "payload": {"id": "s", "cwd": "/work", "git": {"commit_hash": "abc"}}}]
    [conversation] = read_content(tmp_path, format_json_lines(records + [{"payload": item} for item in payloads]))
    assert [(turn.message, turn.is_rewound) for turn in conversation.turns] == [("First", True), ("Second", False)]
    assert list(map(type, conversation.turns[0].events)) == [ApplyChunks, RunCommand]
    assert (conversation.id, conversation.commit, conversation.working_directory) == ("s", "abc", "/work")


@pytest.mark.parametrize(
    ("name", "arguments", "output", "expected_types"),
    [
        ("mcp__files__write_file", {"path": "a", "content": ""}, "", [WriteFile]),
        ("write_file", {"path": "a", "content": "x"}, "Error: read-only", []),
        ("write_file", {"path": "denied.html", "content": "x"}, "Wrote pages/denied.html", [WriteFile]),
        ("str_replace_editor", {"command": "str_replace", "path": "a", "old_str": "x"}, "", [ReplaceText]),
        ("str_replace_editor", {"command": "view", "path": "a"}, "", []),
        ("str_replace_editor", {"command": "insert", "path": "a"}, "", [UnknownChange]),
        ("shell", {"command": f"apply_patch <<'EOF'\n{PATCH}\nEOF"}, "", [ApplyChunks]),
        ("run_python", {"code": "print(1)"}, "", [UnknownChange]),
        ("run_python", {"code": "save(); fail()"}, "Error: NameError", [UnknownChange]),
        ("change_page", {"path": "a", "new_text": "x"}, "", [UnknownChange]),
        ("TodoWrite", {"todos": []}, "", []),
        ("Task", {"subagent_type": "Explore"}, "", []),
    ],
)
def test_tool_calls_become_events(name, arguments, output, expected_types):
    assert list(map(type, parse_tool_call(name, arguments, output))) == expected_types
