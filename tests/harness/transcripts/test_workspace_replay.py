"""Tests for rebuilding workspaces. The logs in data/ were written by the real CLIs, and stripped of their prompts."""

import difflib
import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.harness.transcripts.conversation import Conversation, Turn
from refuto.harness.transcripts.logs.log_reader import read_log
from refuto.harness.transcripts.logs.tool_calls import parse_tool_call
from refuto.harness.transcripts.patch_formats import apply_hunks, parse_hunks
from refuto.harness.transcripts.workspace_events import (
    ObserveFile,
    PossibleRestore,
    ReplyWithCode,
    RunCommand,
    UnknownChange,
    WriteFile,
)
from refuto.harness.transcripts.workspaces.shell_analysis import plan_replay
from refuto.harness.transcripts.workspaces.workspace_files import UnrecoverableError
from refuto.harness.transcripts.workspaces.workspace_replay import UnknownState, rebuild_workspaces
from refuto.harness.transcripts.workspaces.workspace_sources import WorkspaceSources
from tests.support.file_trees import write_tree
from tests.support.git_repositories import commit_files, run_git

DATA_DIRECTORY = Path(__file__).with_name("data")
INITIAL_FILES = {
    "index.html": "<h1>Old</h1>\n<p>x “q”</p>\n".encode(),
    "crlf.txt": b"a\r\nb\r\nc",
    "bom.txt": b"\xef\xbb\xbfa\nb\n",
    "del.txt": b"x\n",
}
FINAL_FILES = {
    "claude-code": {
        "index.html": "<p>y “r”</p>\n".encode(),
        "crlf.txt": b"1\n2\n",
        "bom.txt": b"\xef\xbb\xbf1\n2\n",
        "d/n.js": b"x  \r\ny",
    },
    "codex": {
        "index.html": "<h1>Newer</h1>\n<p>x “q”</p>\n".encode(),
        "c2.txt": b"a\r\nB\r\nB2\r\nc\r\n",
        "bom.txt": b"\xef\xbb\xbfa\nB\n",
        "d/n.js": b"x\n",
    },
}


def make_conversation(*turn_events, **fields):
    return Conversation("c", "c", [Turn("Request", events=list(events)) for events in turn_events], **fields)


async def rebuild_contents(conversation, snapshots_directory=None, repositories=()):
    """Return each state as contents by path, or None if it is unknown."""
    states = await rebuild_workspaces(conversation, WorkspaceSources(snapshots_directory, repositories))
    return [
        None if isinstance(state, UnknownState) else {name: file.content for name, file in state.items()}
        for state in states
    ]


@pytest.mark.sandbox
@pytest.mark.parametrize("name", FINAL_FILES)
async def test_recorded_cli_log_gives_the_true_files(tmp_path, name):
    [conversation] = read_log(DATA_DIRECTORY / f"{name}.jsonl", name)
    write_tree(tmp_path / conversation.id / "1", INITIAL_FILES)
    states = await rebuild_contents(conversation, tmp_path)
    assert (len(states), states[0], states[2]) == (3, INITIAL_FILES, FINAL_FILES[name])
    assert conversation.commit and not conversation.has_uncommitted_changes


@pytest.mark.parametrize("name", FINAL_FILES)
async def test_snapshot_from_after_the_cutoff_is_rejected(tmp_path, name):
    [conversation] = read_log(DATA_DIRECTORY / f"{name}.jsonl", name)
    write_tree(tmp_path / conversation.id / "1", FINAL_FILES[name])
    assert await rebuild_contents(conversation, tmp_path) == [None, None, None]


@settings(max_examples=40)
@given(*[st.lists(st.sampled_from(["a\n", "b\r\n", "\n", "-- c\n", "@@ d\n"]), max_size=8)] * 2, st.integers(0, 2))
def test_hunks_reproduce_any_diff(old_lines, new_lines, context_size):
    diff = "".join(difflib.unified_diff(old_lines, new_lines, n=context_size))
    assert apply_hunks("".join(old_lines), parse_hunks(diff)) == "".join(new_lines)


async def test_patch_tool_adds_moves_and_updates_files():
    sections = "*** Add File: new\n+n\n*** Update File: a\n*** Move to: d/b\n@@ two\n-x\n+y\n*** Delete File: old\n"
    events = parse_tool_call("apply_patch", f"*** Begin Patch\n{sections}*** End Patch")
    conversation = make_conversation([WriteFile("a", "one\nx\ntwo\nx"), WriteFile("old", "")], events)
    assert (await rebuild_contents(conversation))[2] == {"new": b"n\n", "d/b": b"one\nx\ntwo\ny\n"}


async def test_unrecorded_edit_discards_every_state_since_the_file_was_confirmed():
    conversation = make_conversation([WriteFile("a", "1")], [ObserveFile("a", "1")], [], [ObserveFile("a", "edited")])
    assert await rebuild_contents(conversation) == [{}, {"a": b"1"}, None, None, None]


async def test_file_that_the_log_never_created_discards_the_empty_start():
    conversation = make_conversation([WriteFile("a", "1")], parse_tool_call("read_file", {"path": "old.txt"}))
    assert await rebuild_contents(conversation) == [None, None, None]


async def test_reading_build_output_keeps_the_state():
    assert await rebuild_contents(make_conversation([ObserveFile("dist/app.js", "built")])) == [{}, {}]


async def test_snapshot_ends_an_unknown_state(tmp_path):
    shutil.make_archive(tmp_path / "c/3", "zip", write_tree(tmp_path / "files", {"src/a": "3"}))
    write_tree(tmp_path, {"c/final/a": "4", "c/final/node_modules/x": "", "c/notes.txt": ""})
    conversation = make_conversation([UnknownChange("x")], [], [])
    assert await rebuild_contents(conversation, tmp_path) == [{}, None, {"src/a": b"3"}, {"a": b"4"}]


@pytest.mark.parametrize(
    ("later_events", "expected"),
    [([ObserveFile("a", "1")], {"a": b"1"}), ([ObserveFile("a", "2")], {"a": b"2"}), ([WriteFile("a", "3")], None)],
)
async def test_later_events_decide_whether_a_rewind_restored_the_files(later_events, expected):
    conversation = make_conversation([WriteFile("a", "1")], [WriteFile("a", "2"), PossibleRestore(1)], later_events)
    assert (await rebuild_contents(conversation))[2] == expected


@pytest.mark.parametrize(
    ("root", "paths"),
    [
        ("/work", ["/work/src/a", "../outside", "/workspace/x", "node_modules/x", ".git/config"]),
        ("C:\\Users\\me\\app", ["c:\\Users\\me\\app\\src\\a"]),
        (None, ["/app/src/a", "/tmp/x"]),
    ],
)
async def test_only_paths_inside_the_workspace_are_written(root, paths):
    conversation = make_conversation([WriteFile(path, "x") for path in paths], working_directory=root)
    assert (await rebuild_contents(conversation))[1] == {"src/a": b"x"}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [("<h1>Two</h1>\n<p>Text</p>", b"<h1>Two</h1>\n<p>Text</p>\n"), ("<h1>Two</h1>\n<!-- rest of the page -->", None)],
)
async def test_code_blocks_are_files_only_if_they_are_complete(reply, expected):
    replies = [[ReplyWithCode(f"```html\n{html}\n```")] for html in ("<h1>One</h1>\n<p>Text</p>", reply)]
    assert (await rebuild_contents(make_conversation(*replies)))[2] == (expected and {"index.html": expected})


@pytest.mark.sandbox
async def test_initial_files_come_from_the_commit_at_the_start(tmp_path):
    repository = commit_files(tmp_path / "shop", {"web/a": "before", "README": ""})
    commit = run_git(repository, "rev-parse", "HEAD").decode().strip()
    conversation = make_conversation([], working_directory="/home/me/shop/web", started_at=datetime.now(UTC))
    repositories = [commit_files(tmp_path / "other", {"x": ""}), repository]

    async def load_initial_files(**fields):
        return (await rebuild_contents(replace(conversation, **fields), repositories=repositories))[0]

    assert await load_initial_files() == {"a": b"before"}
    assert await load_initial_files(started_at=datetime.now(UTC) - timedelta(days=1)) is None
    commit_files(repository, {"web/a": "the solution"})
    assert await load_initial_files(commit=commit[:7]) == {"a": b"before"}
    assert await load_initial_files(commit=commit, has_uncommitted_changes=True) is None
    assert await load_initial_files(commit="0" * 40) is None
    assert await load_initial_files(working_directory="/home/me/unknown", branch="main") is None


@pytest.mark.parametrize(
    "script",
    [
        "ls -la && cat a | head -3 2>/dev/null",
        "sed -n '1,20p' a; rg foo 2>&1",
        "cd web && npm run build > /tmp/build.log",
        "git add -A && git commit -m \"$(cat <<'EOF'\nAdd it\nEOF\n)\"",
        "curl -s -o /dev/null localhost:3000",
    ],
)
def test_command_that_changes_no_file_is_skipped(script):
    assert plan_replay(script) is None


@pytest.mark.parametrize(
    "script",
    [
        "npm install left-pad",
        "npm run lint -- --fix",
        "git checkout -- a",
        "git show HEAD:a > a",
        "python3 generate.py",
        "echo $(date) > a",
        "echo $RANDOM > a",
        "npm test || rm a",
        "ls | tee a",
        "curl -o a localhost",
        "curl -O localhost/a",
        "find . -name a -delete",
        "env X=1 make",
        "python3 -c 'import random'",
        "if then",
    ],
)
def test_command_with_unknown_effect_is_unrecoverable(script):
    with pytest.raises(UnrecoverableError):
        plan_replay(script)


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (RunCommand("sed -i s/1/2/ /home/me/app/a && npm test"), {"a": b"2"}),
        (RunCommand("mv ../a .", directory="/home/me/app/empty"), {"empty/a": b"1"}),
        (RunCommand("cat > b <<'EOF'\n$x\nEOF\ngit status"), {"a": b"1", "b": b"$x\n"}),
        (RunCommand("python3 - <<'EOF'\nopen('a', 'a').write('2')\nEOF"), {"a": b"12"}),
        (RunCommand("cp /tmp/made-earlier a && echo ok; true"), None),
        (RunCommand("python3 -c \"import os; os.symlink('a', 'b')\""), None),
        (RunCommand("rm a", has_failed=True), None),
    ],
)
async def test_file_command_is_executed_again_in_the_sandbox(command, expected):
    events = [WriteFile("a", "1"), RunCommand("mkdir empty"), command]
    assert (await rebuild_contents(make_conversation(events, working_directory="/home/me/app")))[1] == expected
