"""Has the real Claude Code and Codex make random edits, and rebuilds the files from their own logs.

`tests/harness/agents/test_real_clis.py` says how to enable these tests.
"""

import json
import os
import random
import shutil
import subprocess

import pytest

from refuto.harness.transcripts.logs.log_reader import list_log_files, read_log
from refuto.harness.transcripts.workspaces.workspace_files import read_workspace
from refuto.harness.transcripts.workspaces.workspace_replay import rebuild_workspaces
from refuto.harness.transcripts.workspaces.workspace_sources import WorkspaceSources
from tests.support.agent_model_server import AgentModelServer, AgentReply
from tests.support.git_repositories import commit_files
from tests.support.rollout_runner import execute_rollout

AGENT_PATH = os.environ.get("REFUTO_TEST_AGENT_PATH")
pytestmark = [pytest.mark.skipif(not AGENT_PATH, reason="REFUTO_TEST_AGENT_PATH is not set"), pytest.mark.sandbox]

TURN_COUNT, EDITS_PER_TURN = 4, 5
LINE_FORMATS = {"plain.js": "{}\n", "src/tabs.js": "\t\t{}\t// é\n", "crlf.txt": "{}\r\n", "spaces.md": "  {}  \n"}
NEW_TEXTS = ["", "one", "two\n\tlines", "$& \\1 “quoted” 'plain'", "中文 \U0001f600  "]


def make_initial_files():
    files = {name: "".join(line.format(f"word{n}.") for n in range(30)) for name, line in LINE_FORMATS.items()}
    return files | {"bom.txt": "\ufeff" + files["plain.js"].rstrip(), "image.bin": bytes(range(256))}


def choose_edit(generator, directory):
    """Return a file, one of its lines that occurs once, and a replacement."""
    path = directory / generator.choice([*LINE_FORMATS, "bom.txt"])
    lines = [line for line in path.read_text().split("\n")[1:] if "word" in line]
    return path, generator.choice(lines), generator.choice(NEW_TEXTS)


def make_shell_command(generator, number):
    return generator.choice(
        [
            f"mkdir -p new && cat > new/{number}.txt <<'EOF'\n$text {number}\nEOF",
            f"cp image.bin {number}.bin && chmod +x {number}.bin && ls",
            f"sed -i '1s/$/ {number}/' plain.js; git status",
        ]
    )


def iter_claude_replies(generator, directory):
    for _ in range(EDITS_PER_TURN):
        path, line, new_text = choose_edit(generator, directory)
        old_text, number = generator.choice([line, line.split()[0]]), generator.randrange(10**6)
        yield AgentReply("Reading.", "Read", {"file_path": str(path)})
        yield AgentReply("Editing.", "Edit", {"file_path": str(path), "old_string": old_text, "new_string": new_text})
    yield AgentReply("Failing.", "Edit", {"file_path": str(path), "old_string": "absent", "new_string": "x"})
    yield AgentReply("Writing.", "Write", {"file_path": str(directory / f"d/{number}.txt"), "content": new_text})
    yield AgentReply("Running.", "Bash", {"command": make_shell_command(generator, number)})


def iter_codex_replies(generator, directory):
    def make_patch_reply(section):
        patch = json.dumps(f"*** Begin Patch\n{section}*** End Patch")
        return AgentReply("Patching.", "exec", f"text(await tools.apply_patch({patch}))")

    for _ in range(EDITS_PER_TURN):
        path, line, new_text = choose_edit(generator, directory)
        added_lines = "".join(f"+{text}\n" for text in new_text.splitlines())
        yield make_patch_reply(f"*** Update File: {path}\n@@\n-{line}\n{added_lines}")
    number = generator.randrange(10**6)
    yield make_patch_reply(f"*** Update File: {path}\n@@\n-absent\n+x\n")
    yield make_patch_reply(f"*** Add File: d/{number}.txt\n+x\n*** Add File: deleted.txt\n+x\n")
    yield make_patch_reply(
        f"*** Update File: d/{number}.txt\n*** Move to: {number}.txt\n@@\n-x\n+y\n*** Delete File: deleted.txt\n"
    )
    command = json.dumps({"cmd": make_shell_command(generator, number)})
    yield AgentReply("Running.", "exec", f"text(await tools.exec_command({command}))")


def build_command(agent, url, is_resumed):
    if agent == "claude":
        options = ["--model", "claude-sonnet-5-6", "--permission-mode", "acceptEdits", "--allowedTools", "Bash"]
        return ["claude", *options, *["--continue"] * is_resumed, "-p"]
    provider = {"name": "test", "base_url": f"{url}/v1", "env_key": "OPENAI_API_KEY", "wire_api": "responses"}
    config = {f"model_providers.test.{key}": value for key, value in provider.items()}
    config |= {"model_provider": "test", "analytics.enabled": False, "features.plugins": False}
    options = [f"--config={key}={json.dumps(value)}" for key, value in config.items()]
    options += ["--model", "gpt-6.2-sol", "--dangerously-bypass-approvals-and-sandbox"]
    return ["codex", "exec", *["resume", "--last"] * is_resumed, *options]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("agent", "iter_replies", "logs_name"),
    [("claude", iter_claude_replies, ".claude/projects"), ("codex", iter_codex_replies, ".codex/sessions")],
    ids=["claude", "codex"],
)
async def test_rebuilt_workspaces_equal_the_true_ones(tmp_path, agent, iter_replies, logs_name, seed):
    directory, generator = commit_files(tmp_path / "project", make_initial_files()), random.Random(seed)
    (home_directory := tmp_path / "home").mkdir()
    true_states = [read_workspace(directory, {})]
    with AgentModelServer() as server:
        env = {"HOME": str(home_directory), "PATH": f"{AGENT_PATH}{os.pathsep}{os.environ['PATH']}"}
        env |= {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "unused", "OPENAI_API_KEY": "unused"}
        env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        for index in range(TURN_COUNT):
            replies = iter_replies(generator, directory)
            server.script = lambda _, replies=replies: next(replies, AgentReply("Done."))
            command = [*build_command(agent, server.url, index > 0), f"Make change {index}."]
            subprocess.run(command, cwd=directory, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)
            true_states.append(read_workspace(directory, {}))
            assert true_states[-1] != true_states[-2]
    [conversation] = [item for path in list_log_files(home_directory / logs_name) for item in read_log(path, path.name)]
    assert [turn.message for turn in conversation.turns] == [f"Make change {index}." for index in range(TURN_COUNT)]
    assert await rebuild_workspaces(conversation, WorkspaceSources(repositories=[directory])) == true_states


@pytest.mark.parametrize(
    ("agent", "shell_tool", "key"), [("claude-code", "Bash", "command"), ("codex", "exec_command", "cmd")]
)
async def test_trajectory_of_a_rollout_gives_the_delivered_files(tmp_path, agent, shell_tool, key):
    replies = [AgentReply("Running.", shell_tool, {key: "sed -i s/Old/New/ index.html && echo é > notes.txt"})]
    if agent == "claude-code":
        arguments = {"file_path": "/workspace/index.html"}
        replies.append(AgentReply("Reading.", "Read", arguments))
        replies.append(AgentReply("Editing.", "Edit", arguments | {"old_string": "App", "new_string": "Shop"}))
    with AgentModelServer(lambda _: replies.pop(0) if replies else AgentReply("Done.")) as server:
        config = {"harness": agent, "path": AGENT_PATH.split(os.pathsep)}
        rollout = await execute_rollout(tmp_path, config, models=[server.get_matrix_entry()])
    (path := tmp_path / "trajectory.json").write_bytes(rollout.trajectory.to_json())
    [conversation] = read_log(path, path.name)
    shutil.copytree(tmp_path / "task/baseline", tmp_path / "snapshots" / conversation.id / "1")
    before, after = await rebuild_workspaces(conversation, WorkspaceSources(tmp_path / "snapshots"))
    assert before != after == read_workspace(rollout.output_directory, {})
