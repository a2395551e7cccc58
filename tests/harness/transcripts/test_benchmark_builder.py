"""Tests for building tasks from chat logs, with a scripted model."""

import base64
import io
import json
import random
import re

import pytest
from PIL import Image

from refuto.errors import InputError
from refuto.harness.rollouts.agent_task import load_agent_tasks
from refuto.harness.transcripts.output_directory import open_output_directory
from refuto.judge.engine import Engine
from refuto.rubrics.task_loader import load_task
from tests.support.chat_logs import (
    BuilderScript,
    build_tasks,
    make_chat,
    make_segment,
    make_turn,
    make_write_call,
    write_logs,
)
from tests.support.dummy_secrets import make_token
from tests.support.file_trees import read_tree
from tests.support.model_server import ModelServer, ScriptedReply

pytestmark = pytest.mark.sandbox

WRITE_CALL = make_write_call("result.md", "Text")


@pytest.fixture
async def engine(settings):
    async with Engine(settings) as engine:
        yield engine


def make_image_part(color):
    Image.new("RGB", (8, 8), color).save(buffer := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}, buffer.getvalue()


def read_solver_inputs(task_directory):
    """Return everything that a rollout gives an agent: its prompt, and the names and contents of its files."""
    [agent_task] = load_agent_tasks([task_directory])
    files = read_tree(task_directory).items()
    inputs = [
        (name, data)
        for name, data in files
        if any(f"{name}/".startswith(f"{path}/") for path in agent_task.input_paths)
    ]
    return agent_task.prompt + "".join(f"\n{name}\n{data.decode(errors='replace')}" for name, data in inputs)


def make_marked_chat(generator, number):
    """Return a chat in which everything that the agent produces in turn N has a marker with `turnN`."""
    turns, markers = [], []
    for turn_number in range(1, generator.randint(2, 7)):
        new_markers = [f"marker{generator.randrange(10**9)}turn{turn_number}x" for _ in range(5)]
        words = " ".join(f"w{generator.randrange(10**4)}" for _ in range(6))
        quotation = f" Change {generator.choice(markers)} too." if markers and generator.random() < 0.4 else ""
        calls = [
            make_write_call("result.md", new_markers[0]),
            make_write_call(f"notes/{new_markers[1]}.md", "Text"),
            (*make_write_call("result.md", new_markers[2]), "Error: the disk is full"),
            ("bash", {"command": f"echo {new_markers[3]}"}, new_markers[3]),
        ]
        chosen_calls = generator.sample(calls, generator.randint(1, 4))
        reply = f"I used {new_markers[4]}."
        turns.append(make_turn(f"Request{turn_number} {words}.{quotation}", *chosen_calls, reply=reply))
        visible_text = reply + json.dumps([call for call in chosen_calls if len(call) == 2 or call[0] == "bash"])
        markers += [marker for marker in new_markers if marker in visible_text]
    return make_chat(f"chat{number}", *turns)


def select_random_segments(numbers, prompt):
    generator, segments = random.Random(prompt), []
    while numbers:
        count = generator.randint(1, 3)
        segments.append(make_segment(*numbers[:count]))
        numbers = numbers[count:]
    return segments


def remove_quotations(messages, prompt):
    """Return the messages without the terms that the prompt forbids."""
    forbidden_terms = prompt.partition("must not contain")[2]
    return re.sub(r"marker\w+", lambda match: "it" if match[0] in forbidden_terms else match[0], "\n".join(messages))


@pytest.mark.parametrize("merge_messages", [None, remove_quotations], ids=["writer repeats", "writer complies"])
async def test_no_marker_from_after_the_cutoff_reaches_a_solver(tmp_path, engine, merge_messages):
    generator = random.Random(0)
    write_logs(tmp_path, *(make_marked_chat(generator, number) for number in range(12)))
    with ModelServer(BuilderScript(select_random_segments, merge_messages)) as server:
        drafts, drops = await build_tasks(engine, server, tmp_path)
    earlier_marker_count = 0
    for draft in drafts:
        inputs = read_solver_inputs(draft.directory)
        marker_turns = [int(number) for number in re.findall(r"marker\d+turn(\d+)x", inputs)]
        assert all(number < draft.record.turns[0] for number in marker_turns)
        assert re.findall(r"Request(\d+)", inputs) == [str(number) for number in range(1, draft.record.turns[-1] + 1)]
        earlier_marker_count += len(marker_turns)
    assert len(drafts) > 12 and earlier_marker_count > 12
    assert {drop["reason"] for drop in drops} <= {"depends_on_solution", "non_editing"}
    assert any(drop["reason"] == "depends_on_solution" for drop in drops) == (merge_messages is None)


async def test_models_that_write_the_task_never_see_the_work_after_the_cutoff(tmp_path, engine):
    turns = [
        make_turn(text, make_write_call("notes.md", "LATER-FILE"), reply="LATER-REPLY")
        for text in ("Write the notes.", "Shorter.")
    ]
    write_logs(tmp_path, make_chat("a", *turns))
    with ModelServer(BuilderScript(lambda *_: [make_segment(1, 2, rephrased=True)])) as server:
        [draft], _ = await build_tasks(engine, server, tmp_path)
    assert ["LATER" in request.text for request in server.requests] == [True, True, False, False]
    assert (draft.record.score, load_task(draft.directory)[0].tags) == (5, ["writing", "difficulty-2"])
    assert read_tree(draft.directory / "reference") == {"result.md": b"LATER-FILE"}


@pytest.mark.parametrize("independent_turns", [[], [2]])
async def test_later_image_is_kept_only_if_it_does_not_show_the_agents_work(tmp_path, engine, independent_turns):
    (first_part, first_image), (second_part, second_image) = make_image_part("red"), make_image_part("blue")
    turns = [
        make_turn([{"type": "text", "text": "Describe this."}, part], WRITE_CALL) for part in (first_part, second_part)
    ]
    write_logs(tmp_path, make_chat("a", *turns))
    script = BuilderScript(lambda *_: [make_segment(1, 2)], turns_with_independent_images=independent_turns)
    with ModelServer(script) as server:
        [draft], _ = await build_tasks(engine, server, tmp_path)
    images = [(draft.directory / path).read_bytes() for path in load_task(draft.directory)[0].attachments]
    assert images == [first_image, second_image][: 1 + len(independent_turns)]


async def test_secrets_and_personal_details_reach_no_model_and_no_task(tmp_path, engine):
    secret, address, name = make_token(1), "ann.lee@shop-domain.org", "Ann Lee"
    turns = [
        make_turn(f"I am {name}. Use {secret} in /home/annlee/site/.env", WRITE_CALL, reply=f"I mailed {address}."),
        make_turn(f"List the contacts, starting with {address}.", make_write_call("result.md", f"{address} {name}")),
    ]
    snapshots = {"a/1/.env": f"API_KEY={secret}\n", "a/1/contacts.csv": f"{name},{address}\n"}
    write_logs(tmp_path, make_chat("a", *turns, cwd="/home/annlee/site"), snapshots=snapshots)
    with ModelServer(BuilderScript(private_values=[name])) as server:
        drafts, _ = await build_tasks(engine, server, tmp_path)
    output = b"".join(read_tree(tmp_path / "tasks").values()).decode()
    prompts = [request.text for request in server.requests]
    assert not [value for value in (secret, address, "annlee") if value in output + "".join(prompts)]
    assert name not in output + "".join(prompts[2:])
    [draft] = [draft for draft in drafts if draft.record.turns == (2,)]
    assert re.fullmatch(
        r"[A-Z]\w\w [A-Z]\w\w,person1@example.com\n", (draft.directory / "baseline/contacts.csv").read_text()
    )
    assert "starting with person1@example.com" in load_task(draft.directory)[0].request


async def test_funnel_gives_a_reason_for_every_drop(tmp_path, engine):
    categories = ["chat", "vague", "non_editing", "needs_service", "unsupported"]
    missing_image = [{"type": "image_url", "image_url": {"url": "absent.png"}}]
    chats = [
        make_chat("kept", make_turn("Write the annual report.", WRITE_CALL)),
        make_chat("copy", make_turn("write the annual report", WRITE_CALL)),
        make_chat("greeting", make_turn("Hi")),
        make_chat("question", make_turn("What is a closure?")),
        make_chat("no files", make_turn("Edit the old page.", ("edit", {"path": "a", "old_string": "x"}))),
        make_chat("categories", *(make_turn(f"A request of the category {name}", WRITE_CALL) for name in categories)),
        make_chat(
            "mixed",
            make_turn("Write the annual report!", WRITE_CALL),
            make_turn(missing_image, WRITE_CALL),
            make_turn("Use your second idea.", ("bash", {"command": "make"})),
            make_turn("Write another report.", WRITE_CALL),
        ),
        {"messages": None},
    ]

    def select_segments(numbers, prompt):
        names = categories if "of the category" in prompt else ["files"] * len(numbers)
        return [make_segment(number, category=name) for number, name in zip(numbers, names, strict=True)]

    write_logs(tmp_path, *chats)
    script = BuilderScript(select_segments, lambda messages, _: None if "idea" in messages[0] else messages[0])
    with ModelServer(script) as server:
        [draft], drops = await build_tasks(engine, server, tmp_path)
    conversation_reasons = ["malformed", "trivial", "non_editing", "workspace_unrecoverable", "duplicate"]
    candidate_reasons = [
        *categories,
        "workspace_unrecoverable",
        "attachment_missing",
        "duplicate",
        "depends_on_solution",
    ]
    assert json.loads((tmp_path / "tasks/funnel.json").read_text()) == {
        "conversations": {"count": 8, "dropped": dict.fromkeys(conversation_reasons, 1)},
        "candidates": {"count": 10, "dropped": dict.fromkeys(candidate_reasons, 1)},
        "tasks": {"pending": 1},
    }
    assert len(drops) == 14 and all(drop["detail"] for drop in drops) and draft.record.source == "chats.jsonl:1"


async def test_limit_keeps_the_best_tasks_and_a_second_build_resumes(tmp_path, engine):
    write_logs(tmp_path, make_chat("a", *(make_turn(f"Write report number{n}.", WRITE_CALL) for n in range(1, 5))))
    script = BuilderScript(lambda numbers, _: [make_segment(n, difficulty=str(n)) for n in numbers])

    def fail_best_task(request):
        is_best = "request" in request.schema["properties"] and "number4" in request.text
        return ScriptedReply("Unavailable.", status=400) if is_best else script(request)

    with ModelServer(fail_best_task) as server:
        drafts, drops = await build_tasks(engine, server, tmp_path, max_task_count=2)
        assert [draft.record.turns for draft in drafts] == [(3,), (2,)]
        assert [(drop["turns"], drop["reason"]) for drop in drops] == [([4], "error"), ([1], "over_limit")]
        task_file = drafts[0].directory / "task.yaml"
        task_file.write_text(edited_text := task_file.read_text() + "# Edited\n")
        server.script, request_count = script, len(server.requests)
        drafts, drops = await build_tasks(engine, server, tmp_path)
    assert (len(drafts), drops, task_file.read_text()) == (4, [], edited_text)
    assert len(server.requests) - request_count == 4  # A request and its criteria, for each of the two new tasks.


@pytest.mark.browser
async def test_web_baseline_must_render_and_is_shown_to_the_drafter(tmp_path, engine):
    files = {"works": ("index.html", "<h1 id=title>Shop</h1>"), "blank": ("index.html", "<script>x(</script>")}
    files |= {"broken": ("package.json", "{"), "new": ("prices.csv", "1,2")}
    chats = [
        make_chat(name, make_turn(f"{name} needs a footer", make_write_call("footer.html", "x"))) for name in files
    ]
    write_logs(tmp_path, *chats, snapshots={f"{name}/1/{path}": text for name, (path, text) in files.items()})
    with ModelServer(BuilderScript(lambda *_: [make_segment(1, category="web")])) as server:
        drafts, drops = await build_tasks(engine, server, tmp_path)
    assert sorted(load_task(draft.directory)[0].request for draft in drafts) == [
        "new needs a footer",
        "works needs a footer",
    ]
    assert [drop["reason"] for drop in drops] == ["baseline_broken"] * 2
    [request] = [request for request in server.requests if request.images]
    assert "<h1 id=title>" in request.text and 'heading "Shop"' in request.text


def test_output_directory_must_be_empty_or_from_a_finished_build(tmp_path):
    (tmp_path / "notes.txt").write_text("")
    with pytest.raises(InputError, match="neither empty"), open_output_directory(tmp_path, print):
        pass
    with (
        open_output_directory(tmp_path / "tasks", print),
        pytest.raises(InputError, match="Another build"),
        open_output_directory(tmp_path / "tasks", print),
    ):
        pass
