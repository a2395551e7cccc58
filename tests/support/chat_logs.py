"""Builds chat logs, and scripts the models of `refuto task build`."""

import json
import re
from contextlib import closing, nullcontext

from refuto.harness.transcripts.benchmark_builder import BenchmarkBuilder
from refuto.harness.transcripts.candidate_builder import CandidateBuilder
from refuto.harness.transcripts.disk_list import DiskList
from refuto.harness.transcripts.draft_store import DraftRecord, DraftStore, TaskDraft
from refuto.harness.transcripts.log_scan import scan_logs
from refuto.harness.transcripts.logs.log_reader import list_log_files
from refuto.harness.transcripts.output_directory import open_output_directory
from refuto.harness.transcripts.workspaces.workspace_sources import WorkspaceSources
from refuto.schema.run import JudgingOptions
from tests.support.file_trees import write_tree

FILE_CRITERIA = [
    {"id": name, "text": f"It is {name}.", "weight": "1"} | {f"level_{level}": str(level) for level in range(5)}
    for name in ("correct", "complete", "clear")
]


def make_turn(message, *calls, reply="Done."):
    """Return the messages of one turn. Each call is a tool's name and its arguments, and optionally its result."""
    messages = [{"role": "user", "content": message}]
    for name, arguments, *result in calls:
        call = {"id": "call", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": "call", "content": result[0] if result else "ok"})
    return [*messages, {"role": "assistant", "content": reply}]


def make_write_call(path, content):
    return "write_file", {"path": path, "content": content}


def make_chat(conversation_id, *turns, **fields):
    return {"id": conversation_id, "messages": [message for turn in turns for message in turn], **fields}


def format_json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def write_logs(directory, *chats, snapshots=None):
    """Write `chats` to `directory`/logs, with `snapshots`, whose keys are `CONVERSATION/TURN/PATH`."""
    write_tree(directory / "logs/snapshots", snapshots or {})
    return write_tree(directory / "logs", {"chats.jsonl": format_json_lines(chats)})


def write_draft(directory, request="Add a footer.", **record_fields):
    """Write a web task as `refuto task build` does, and return its directory."""
    history = [{"role": "user", "content": "Make a shop."}]
    task = {"id": directory.name, "request": request, "history": history, "baseline": "baseline"}
    files = {"task.yaml": task | {"criteria": ["It has a footer."]}, "baseline/index.html": "<h1>Shop</h1>"}
    write_tree(directory, files | {"reference/index.html": f"<footer>{request}</footer>"})
    messages = [{"role": "user", "content": request}, {"role": "assistant", "content": request}]
    fields = {"source": "chats.jsonl:1", "turns": [2], "difficulty": 1, "verifiability": 2, "failure_signals": 0}
    TaskDraft(directory, DraftRecord(redactions={}, messages=messages, **fields | record_fields)).update_record()
    return directory


def make_segment(*turns, **fields):
    defaults = {"category": "files", "outcome": "accepted", "rephrased": False, "rolled_back": False}
    return (
        {"turns": list(turns), "difficulty": "2", "verifiability": "2", "capabilities": ["writing"]} | defaults | fields
    )


class BuilderScript:
    """Replies to the segmenter, the redactor, the request writer and the drafter.

    By default each turn is a segment, and the merged request is the concatenation of the user's messages.
    """

    def __init__(self, select_segments=None, merge_messages=None, private_values=(), **segmentation_fields):
        self.select_segments = select_segments or (lambda numbers, _: [make_segment(number) for number in numbers])
        self.merge_messages = merge_messages or (lambda messages, _: "\n".join(messages))
        self.private_values = list(private_values)
        self.segmentation_fields = segmentation_fields

    def __call__(self, request):
        properties = request.schema["properties"]
        if "segments" in properties:
            numbers = [int(number) for number in re.findall(r"^# Turn (\d+)", request.text, re.MULTILINE)]
            defaults = {"turns_with_independent_images": []}
            return {"segments": self.select_segments(numbers, request.text), **defaults, **self.segmentation_fields}
        if "values" in properties:
            return {"values": self.private_values}
        if "request" in properties:
            matches = re.findall(r"^Message \d:\n<(data-\w+)>\n(.*?)\n</\1>", request.text, re.MULTILINE | re.DOTALL)
            merged = self.merge_messages([message for _, message in matches], request.text)
            text = f"{merged}\nSave it as result.md."
            return {"self_contained": merged is not None, "request": text, "deliverables": ["result.md"]}
        if request.system.startswith("You write the rubric"):
            return {"criteria": FILE_CRITERIA}
        return {"criteria": [{"text": "It works.", "claim": "visual", "preserve": False}]}


async def build_tasks(engine, server, directory, max_task_count=None):
    """Build `directory`/logs into `directory`/tasks without validation. Return the drafts and the drops."""
    logs, output_directory = directory / "logs", directory / "tasks"
    sources, store = WorkspaceSources(logs / "snapshots"), DraftStore(output_directory)
    options = JudgingOptions(models=(server.get_model_spec(),), offline=True)
    with open_output_directory(output_directory, lambda _: None) as funnel, closing(DiskList()) as conversations:
        for conversation in scan_logs(logs, list_log_files(logs, [logs / "snapshots"]), sources, funnel, lambda: None):
            conversations.append(conversation)
        builder = CandidateBuilder(engine, store, sources, options, should_validate=False)
        await BenchmarkBuilder(
            builder, funnel, max_task_count, 4, lambda *_: nullcontext(lambda: None), lambda _: None
        ).build_tasks(conversations)
    drops = [json.loads(line) for line in (output_directory / "dropped.jsonl").read_text().splitlines()]
    return store.list_drafts(), drops
