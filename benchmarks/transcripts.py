"""Measures `refuto task build --scan-only`: reading, filtering and de-duplicating 3,000 and 30,000 conversations.

A quarter of them is in each format, and the three session formats have one file for each. An editing conversation has
2 to 6 turns, each of which writes a file. 10% are chat, 10% nearly repeat an earlier one, and 1% are malformed.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.chat_logs import format_json_lines, make_chat, make_turn, make_write_call
from tests.support.cli_runner import CLI_COMMAND

VOCABULARY = [f"word{index}" for index in range(5000)]
CUMULATIVE_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))
FILE_CONTENT = "<p>A line of the page.</p>\n" * 100
REPLY = "I changed the page as you asked. " * 10


def format_claude_code_log(messages):
    records = []
    for message in messages:
        call = {"type": "tool_use", "id": "1", "name": "Write", "input": {"file_path": "a", "content": FILE_CONTENT}}
        result = {"type": "tool_result", "tool_use_id": "1", "content": "ok"}
        for role, content in [("user", message), ("assistant", [call]), ("user", [result]), ("assistant", REPLY)]:
            fields = {"type": role, "uuid": str(len(records)), "parentUuid": str(len(records) - 1), "cwd": "/app"}
            details = {"toolUseResult": {"filePath": "a", "content": FILE_CONTENT}} if content == [result] else {}
            records.append(fields | details | {"message": {"role": role, "content": content}})
    return format_json_lines(records)


def format_codex_log(messages):
    change = {"type": "FileChange", "id": "1", "changes": {"a": {"type": "add", "content": FILE_CONTENT}}}
    payloads = [
        payload
        for message in messages
        for payload in (
            {"type": "message", "role": "user", "content": message},
            {"type": "item_completed", "item": change},
            {"type": "message", "role": "assistant", "content": REPLY},
        )
    ]
    return format_json_lines(
        [{"type": "session_meta", "payload": {"cwd": "/app"}}, *({"payload": p} for p in payloads)]
    )


def format_trajectory(messages):
    call = {"tool_call_id": "1", "function_name": "write", "arguments": {"path": "a", "content": FILE_CONTENT}}
    agent_step = {"source": "agent", "message": REPLY, "tool_calls": [call]}
    steps = [step for message in messages for step in ({"source": "user", "message": message}, agent_step)]
    steps = [step | {"step_id": number} for number, step in enumerate(steps, 1)]
    return json.dumps({"agent": {"name": "agent", "version": "1"}, "steps": steps}, indent=1)


def write_corpus(directory, conversation_count):
    """Write the logs, and return the number of duplicates among them."""
    generator, last_messages, duplicate_count = random.Random(0), None, 0
    with (directory / "chats.jsonl").open("w") as chats_file:
        for index in range(conversation_count):
            messages = [
                " ".join(generator.choices(VOCABULARY, cum_weights=CUMULATIVE_WEIGHTS, k=generator.randint(15, 60)))
                for _ in range(generator.randint(2, 6))
            ]
            draw = generator.random()
            if draw < 0.01:
                chats_file.write('{"messages": [{"role": "us\n')
                continue
            if draw < 0.11:
                chats_file.write(format_json_lines([make_chat(index, *map(make_turn, messages))]))
                continue
            if draw < 0.21 and last_messages:
                messages, duplicate_count = [f"Please {last_messages[0]}", *last_messages[1:]], duplicate_count + 1
            else:
                last_messages = messages
            if format_log := [None, format_claude_code_log, format_codex_log, format_trajectory][index % 4]:
                (directory / f"{index}.jsonl").write_text(format_log(messages))
            else:
                turns = [make_turn(message, make_write_call("a", FILE_CONTENT), reply=REPLY) for message in messages]
                chats_file.write(format_json_lines([make_chat(index, *turns)]))
    return duplicate_count


def measure_scan(conversation_count):
    """Print the measurements of one scan, and return its CPU seconds."""
    with tempfile.TemporaryDirectory() as temp_directory:
        (logs := Path(temp_directory, "logs")).mkdir()
        duplicate_count = write_corpus(logs, conversation_count)
        megabytes = sum(path.stat().st_size for path in logs.iterdir()) / 2**20
        command = [*CLI_COMMAND, "task", "build", logs, "--out", logs.with_name("tasks"), "--scan-only", "--json"]
        start_time = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            output, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
        seconds, cpu_seconds = time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime
    dropped = json.loads(output)["conversations"]["dropped"]
    print(
        f"{conversation_count:>6,} conversations, {megabytes:.0f} MB: {seconds:.1f} s, {cpu_seconds:.1f} s of CPU, "
        f"{usage.ru_maxrss / 1024:.0f} MB of memory; {dropped['duplicate']:,} of {duplicate_count:,} duplicates found, "
        f"{dropped['malformed']} malformed"
    )
    return cpu_seconds


if __name__ == "__main__":
    small_seconds, large_seconds = measure_scan(3000), measure_scan(30_000)
    print(f"Ten times the conversations take {large_seconds / small_seconds:.1f} times the CPU.")
