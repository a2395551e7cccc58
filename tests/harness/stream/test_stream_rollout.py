"""Tests of AskStream rollouts, using videos whose frames encode their own number."""

import json
import re
import subprocess
import threading

import pytest
from PIL import Image

from refuto.errors import InputError
from refuto.harness.stream.rollout_config import ABLATION_ARMS, StreamRolloutConfig
from refuto.harness.stream.stream_rollout import StreamHarness
from refuto.judge.engine import Engine
from refuto.rubrics.benchmarks.askstream.annotations import read_annotations
from refuto.rubrics.benchmarks.askstream.outputs_file import replay_outputs
from refuto.rubrics.benchmarks.askstream.scorecard import build_scorecard
from refuto.schema.run import JudgingOptions
from tests.support.askstream_files import make_choices, make_keyword_script, make_turn, write_annotations
from tests.support.cli_runner import CLI_COMMAND, run_cli
from tests.support.model_server import PROVIDERS, ModelServer, ScriptedReply
from tests.support.numbered_video import read_frame_number, write_numbered_video

OTHER_FIRST_FRAME, WHITE_FRAME = 1000, 65535
REVEALED_EVIDENCE = {
    "text": [{"content": "Secret reply."}],
    "visual": [{"kind": "video", "uris": ["other.mp4"], "timebase": "absolute"}],
}
TWO_TURNS = [make_turn((0, 3), (3, 8), evidence=REVEALED_EVIDENCE), make_turn(asking=(9, 13), question="And now?")]
CORRECT_OUTPUTS = {3: "<ASK:B>", 6: "<ANSWER:D>"}


def parse_time(request):
    match = re.search(r"^Time: (\d+) s", request.text, re.M)
    return match and int(match[1])


def make_agent_script(outputs_by_time, judge=None):
    """Return a script that outputs `outputs_by_time[t]`, or <WAIT>, and also answers summary and judge requests."""

    def respond(request):
        if request.schema:
            return judge(request)
        if parse_time(request) is not None:
            return outputs_by_time.get(parse_time(request), "<WAIT>")
        return f"saw {read_frame_number(request.images[0])}" if request.images else "merged"

    return respond


class RolloutFixture:
    """An engine, a scripted model server and a dataset directory with two videos."""

    def __init__(self, directory, engine, server):
        self.directory, self.engine, self.server = directory, engine, server
        write_numbered_video(directory / "KVEM/v.mp4", 60, fps=1)
        write_numbered_video(directory / "KVEM/other.mp4", 20, fps=1, first=OTHER_FIRST_FRAME)

    async def run_rollout(
        self, turns, outputs_by_time, model=None, judge=None, videos=("v",), output_name="out", views=(), **options
    ):
        self.server.script = (
            make_agent_script(outputs_by_time, judge) if isinstance(outputs_by_time, dict) else outputs_by_time
        )
        config = StreamRolloutConfig(**options)
        file = write_annotations(self.directory, "KVEM", dict.fromkeys(videos, turns), views=views)
        self.dataset = read_annotations([file], config.mode)
        harness = StreamHarness(
            self.engine,
            model or self.server.get_model_spec(),
            JudgingOptions(models=[self.server.get_model_spec(name="judge")]),
        )
        self.plan = await harness.plan_calls(self.dataset, config, self.directory / output_name)
        return await harness.run_rollout(self.dataset, config, self.directory / output_name)

    def get_request(self, timestamp):
        return next(request for request in reversed(self.server.requests) if parse_time(request) == timestamp)

    def get_frame_numbers(self, timestamp):
        return [read_frame_number(image) for image in self.get_request(timestamp).images]


@pytest.fixture
async def rollouts(tmp_path, settings, monkeypatch):
    monkeypatch.setenv("REFUTO_MODEL_BACKOFF", "0.001")
    with ModelServer() as server:
        async with Engine(settings) as engine:
            yield RolloutFixture(tmp_path, engine, server)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.slow
async def test_evidence_is_visible_from_next_tick_until_turn_ends(rollouts, provider):
    result = await rollouts.run_rollout(TWO_TURNS, CORRECT_OUTPUTS, rollouts.server.get_model_spec(provider))
    assert [turn_state.reason for turn_state in result.turn_states] == ["correct_answer", "missed_ask"]
    assert (rollouts.get_frame_numbers(3), rollouts.get_frame_numbers(5)) == (
        [0, 1, 2, 3],
        [0, 1, 2, 3, OTHER_FIRST_FRAME + 4, OTHER_FIRST_FRAME + 5],
    )
    assert rollouts.get_frame_numbers(12) == list(range(3, 13))
    assert [timestamp for timestamp in (3, 4, 9) if "Secret reply." in rollouts.get_request(timestamp).text] == [4]
    summary_images = [
        image for request in rollouts.server.requests if parse_time(request) is None for image in request.images
    ]
    assert max(map(read_frame_number, summary_images)) == 9
    rescored = replay_outputs(rollouts.directory / "out/outputs.jsonl", rollouts.dataset.videos, StreamRolloutConfig())
    assert build_scorecard(rescored) == build_scorecard(result.turn_states)


async def test_rollout_delivers_view_definition_and_demonstration(rollouts):
    Image.new("RGB", (128, 16), "white").save(rollouts.directory / "KVEM/white.png")
    ask = make_choices({"k1": "Left", "k2": "Top"}, "k2")
    ask["options"][1]["target_view_id"] = "top"
    visuals = [
        {"kind": "synchronized_view"},
        {"kind": "image", "uris": ["white.png"]},
        {"kind": "video", "uris": ["other.mp4"], "timebase": "relative", "start_s": 18},
    ]
    turns = [
        make_turn(asking=(10 * index, 10 * index + 6), ask=ask, evidence={"visual": [visual]})
        for index, visual in enumerate(visuals)
    ]
    await rollouts.run_rollout(
        turns, dict.fromkeys((0, 10, 20), "<ASK:B>"), views=[{"view_id": "top", "uri": "other.mp4"}]
    )
    assert (rollouts.get_frame_numbers(1), rollouts.get_frame_numbers(11)) == (
        [0, OTHER_FIRST_FRAME + 1],
        [WHITE_FRAME, *range(2, 12)],
    )
    assert [rollouts.get_frame_numbers(timestamp)[:-10] for timestamp in (20, 21, 22, 25)] == [
        [],
        [OTHER_FIRST_FRAME + 18],
        *[[OTHER_FIRST_FRAME + 18, OTHER_FIRST_FRAME + 19]] * 2,
    ]


async def test_only_hierarchical_memory_summarises_idle_ticks(rollouts):
    late_turns = [make_turn(asking=(54, 55))]
    await rollouts.run_rollout(late_turns, {})
    assert re.findall(r"From (\d+) s to (\d+) s: (.*)", rollouts.get_request(54).text) == [
        ("0", "39", "merged"),
        ("40", "49", "saw 40"),
    ]
    for memory, get_frame_numbers in [("sliding", list(range(45, 55))), ("uniform", list(range(0, 55, 6)))]:
        result = await rollouts.run_rollout(late_turns, {}, memory=memory, output_name=memory)
        assert (rollouts.get_frame_numbers(54), result.usage.calls) == (get_frame_numbers, 2)


async def test_plan_counts_calls_of_waiting_model_until_video_is_finished(rollouts):
    turns = [make_turn((0, 3), (3, 5)), make_turn(asking=(41, 43))]
    result = await rollouts.run_rollout(turns, {})
    assert sum(calls.count for _, calls in rollouts.plan) == result.usage.calls == 14
    await rollouts.run_rollout(turns, {})
    assert rollouts.plan == []


async def test_keep_history_includes_earlier_turns_in_prompt(rollouts):
    await rollouts.run_rollout(TWO_TURNS, CORRECT_OUTPUTS, keep_history=True)
    assert all(text in rollouts.get_request(9).text for text in ("holding?", "<ASK:B>", "Secret reply."))


@pytest.mark.parametrize(
    ("windows", "options", "expected_times"),
    [
        ([(0, 3), (3, 6), (7, 9)], {}, [3, 7]),
        ([(0, 2.96), (3.04, 8)], {}, [4, 5]),
        ([(0, 3), (3, 6), (7, 9)], {"ask_start_tolerance_s": 3, "answer_start_tolerance_s": 3}, [3, 7]),
        ([(0, 3.2), (3.2, 3.8)], {}, [3, 4]),  # From tick 4, no tick would remain for the answer.
    ],
)
async def test_oracles_fire_at_annotated_windows_and_reveal_correct_ask(rollouts, windows, options, expected_times):
    def follow_oracles(request):
        letter = re.search(r"right ask is option (\w)", request.text)
        return f"<ASK:{letter[1]}>" if "moment to ask" in request.text else "<ANSWER:D>"

    oracles = ["when-to-ask", "what-to-ask", "when-to-answer"]
    result = await rollouts.run_rollout([make_turn(*windows)], follow_oracles, oracles=oracles, **options)
    assert result.turn_states[0].reason == "correct_answer"
    assert list(map(parse_time, rollouts.server.requests)) == expected_times


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["uniform-64", "uniform-128"])
async def test_uniform_arms_send_their_frame_count_and_keep_revealed_frames(rollouts, arm):
    write_numbered_video(rollouts.directory / "KVEM/v.mp4", 160, fps=1)
    write_numbered_video(rollouts.directory / "KVEM/other.mp4", 160, fps=1, first=OTHER_FIRST_FRAME)
    turn = make_turn(asking=(130, 132), answering=(150, 152), evidence=REVEALED_EVIDENCE)
    await rollouts.run_rollout([turn], {130: "<ASK:B>"}, oracles=["when-to-answer"], **ABLATION_ARMS[arm])
    numbers = rollouts.get_frame_numbers(150)
    assert (len(set(numbers)), numbers[0], numbers[-1]) == (int(arm.partition("-")[2]), 0, OTHER_FIRST_FRAME + 150)
    assert all((number >= OTHER_FIRST_FRAME) == (number % OTHER_FIRST_FRAME > 130) for number in numbers)


async def test_open_ended_attempts_are_judged_archived_and_restored(rollouts):
    outputs_by_time = {2: "<ASK:the hat>", 3: "<ASK:the shelf>", 4: "<ANSWER:a cup>"}
    options = {"mode": "open-ended", "ask_budget": 2, "judge": make_keyword_script("shelf", "cup")}
    first = await rollouts.run_rollout(TWO_TURNS[:1], outputs_by_time, **options)
    assert [attempt.correct for attempt in first.turn_states[0].attempts] == [False, True, True]
    assert "not the right ask" in rollouts.get_request(3).text
    assert len(rollouts.engine.archive.list_runs()) == 3
    request_count, second = (
        len(rollouts.server.requests),
        await rollouts.run_rollout(TWO_TURNS[:1], outputs_by_time, **options),
    )
    assert (second, len(rollouts.server.requests)) == (first, request_count)


async def test_judge_failure_leaves_video_unjudged_until_resumed(rollouts):
    outputs_by_time = {3: "<ASK:the shelf>"}
    failed = await rollouts.run_rollout(
        TWO_TURNS, outputs_by_time, judge=lambda _: ScriptedReply("down", status=500), mode="open-ended"
    )
    assert [turn_state.reason for turn_state in failed.turn_states] == ["unjudged", "unjudged"]
    assert list(failed.errors_by_video) == ["v"]
    assert not (rollouts.directory / "out/outputs.jsonl").exists()
    resumed = await rollouts.run_rollout(
        TWO_TURNS, outputs_by_time, judge=make_keyword_script("shelf"), mode="open-ended"
    )
    assert [turn_state.reason for turn_state in resumed.turn_states] == ["missed_answer", "missed_ask"]


async def test_refusal_is_invalid_action_and_outage_is_unjudged(rollouts):
    refused = await rollouts.run_rollout([make_turn()], {0: ScriptedReply(refusal=True)})
    outage = await rollouts.run_rollout([make_turn()], {0: ScriptedReply("down", status=500)}, output_name="other")
    assert (refused.turn_states[0].reason, outage.turn_states[0].reason) == ("invalid_action", "unjudged")


async def test_all_unusable_media_are_reported_before_first_model_call(rollouts):
    (rollouts.directory / "KVEM/damaged.png").write_text("not an image")
    visuals = [{"kind": "image", "uris": ["damaged.png"]}, {"kind": "video", "uris": ["absent.mp4"]}]
    turns = [make_turn(), make_turn(asking=(59, 70), evidence={"visual": visuals})]
    with pytest.raises(InputError) as raised:
        await rollouts.run_rollout(turns, {})
    assert str(raised.value).splitlines()[1:] == [
        "v: absent.mp4 is missing. The annotations reference it.",
        "v: damaged.png cannot be read as an image.",
        "v: v.mp4 ends before 70 s, which its annotations need.",
    ]
    assert not rollouts.server.requests


async def test_changed_media_content_or_endpoint_is_rolled_out_again(rollouts):
    def ask_if_first_frame_is_zero(request):
        return "<ASK:A>" if read_frame_number(request.images[0]) == 0 else "<ANSWER:D>"

    async def get_reason(model=None):
        return (await rollouts.run_rollout([make_turn()], ask_if_first_frame_is_zero, model)).turn_states[0].reason

    assert (await get_reason(), await get_reason(), len(rollouts.server.requests)) == ("wrong_ask", "wrong_ask", 1)
    write_numbered_video(rollouts.directory / "KVEM/v.mp4", 60, fps=1, first=7)
    assert await get_reason() == "premature_answer"
    with ModelServer(lambda _: "invalid") as other_server:
        assert await get_reason(other_server.get_model_spec()) == "invalid_action"


async def test_videos_run_concurrently(rollouts, monkeypatch):
    barrier = threading.Barrier(3, timeout=120)

    def respond(_):
        barrier.wait()
        return "<ASK:A>"

    monkeypatch.setenv("REFUTO_REPLY_CACHE", "0")
    async with Engine(rollouts.engine.settings) as rollouts.engine:
        result = await rollouts.run_rollout([make_turn()], respond, videos="abc")
    assert [turn_state.reason for turn_state in result.turn_states] == ["wrong_ask"] * 3


async def test_resume_with_changed_config_raises_input_error(rollouts):
    await rollouts.run_rollout([make_turn()], {0: "<ASK:A>"})
    with pytest.raises(InputError, match="differs in ask_budget"):
        await rollouts.run_rollout([make_turn()], {}, ask_budget=2)


ADAPTER_SOURCE = """
from pathlib import Path
from tests.support.numbered_video import read_frame_number

class Model:
    def observe(self, t, jpeg, source):
        self.t = t
        self.append_log(f"{source[0]}{read_frame_number(jpeg)}")
    def decide(self, prompt):
        return {3: "<ASK:B>", 5: "<ANSWER:D>", 9: "<ASK:A>"}.get(self.t, "<WAIT>")
    def reset(self):
        self.append_log("reset")
    def close(self):
        self.append_log("close")
    def append_log(self, word):
        with Path(__file__).with_suffix(".log").open("a") as log:
            print(word, file=log, end=" ")
"""


async def test_adapter_is_reset_at_turn_boundaries_and_replayed_plain_frames(rollouts):
    (adapter := rollouts.directory / "adapter.py").write_text(ADAPTER_SOURCE)
    await rollouts.run_rollout(TWO_TURNS, {}, f"{adapter}:Model")
    assert adapter.with_suffix(".log").read_text() == (
        "reset s0 s1 s2 s3 s1004 s1005 reset p0 p2 p3 p5 s6 s7 s8 reset p0 p3 p5 p8 s9 close "
    )
    assert not rollouts.server.requests


async def test_adapter_exception_leaves_turn_unjudged(rollouts):
    (adapter := rollouts.directory / "adapter.py").write_text(ADAPTER_SOURCE.replace("return {", "return 1 / 0, {"))
    result = await rollouts.run_rollout([make_turn()], {}, f"{adapter}:Model")
    assert result.turn_states[0].reason == "unjudged"
    assert "ZeroDivisionError" in str(result.errors_by_video["v"])


DEPENDENT_ADAPTER_SOURCE = """
from pathlib import Path

class Model:
    def observe(self, *_): pass
    def reset(self): pass
    def close(self): pass
    def decide(self, prompt):
        from verbs import VERB
        with open("calls.log", "a") as log:
            log.write(".")
        Path("calls.log").read_text()
        return "<" + VERB + ":" + Path("letter.txt").read_text() + ">"
"""


@pytest.mark.slow
def test_editing_any_file_that_adapter_reads_rolls_out_again(tmp_path):
    adapter_name = "model/adapter.py:Model"
    write_numbered_video(tmp_path / "WUQ/v.mp4", 12, fps=1)
    file = write_annotations(tmp_path, "WUQ", {"v": [make_turn()]})
    (tmp_path / "model").mkdir()

    def run_after_editing(files):
        for name, content in files.items():
            (tmp_path / name).write_text(content)
        result = run_cli("askstream", "run", file, "--out", "out", "--adapter", adapter_name, "--json", cwd=tmp_path)
        return json.loads(result.stdout)["turns"][0]["terminal_reason"], len((tmp_path / "calls.log").read_text())

    files = {"model/adapter.py": DEPENDENT_ADAPTER_SOURCE, "model/verbs.py": "VERB = 'ASK'", "letter.txt": "A"}
    assert run_after_editing(files) == ("wrong_ask", 1)
    assert run_after_editing({"model/unrelated.py": ""}) == ("wrong_ask", 1)
    assert run_after_editing({"letter.txt": "B"}) == ("redundant_ask", 3)
    assert run_after_editing({"model/verbs.py": "VERB = 'ANSWER'"}) == ("premature_answer", 4)
    edited_source = DEPENDENT_ADAPTER_SOURCE.replace('"<"', '""')
    assert run_after_editing({"model/adapter.py": edited_source}) == ("invalid_action", 5)


@pytest.mark.slow
def test_killed_rollout_resumes_without_repeating_calls(tmp_path, monkeypatch):
    monkeypatch.setenv("REFUTO_REPLY_CACHE", "0")
    write_numbered_video(tmp_path / "WUQ/v.mp4", 20, fps=1)
    file = write_annotations(tmp_path, "WUQ", {"v": [make_turn((0, 12), (12, 16))]})
    respond = make_agent_script({12: "<ASK:B>", 13: "<ANSWER:D>"})

    def kill_at_tick_11(request):
        if parse_time(request) == 11:
            process.kill()
        return respond(request)

    with ModelServer(kill_at_tick_11) as server:
        model_flags = ["--agent-model", "compatible:m", "--agent-base-url", server.get_base_url()]
        command = ["askstream", "run", file, "--out", "out", *model_flags]
        process = subprocess.Popen([*CLI_COMMAND, *command], cwd=tmp_path)
        assert process.wait() == -9
        with next((tmp_path / "out/journals").iterdir()).open("a") as checkpoint_file:
            checkpoint_file.write('{"key": "output 11", "va')
        server.script, server.requests[:] = respond, []
        assert "15 model calls" in run_cli(*command, cwd=tmp_path).stdout
    assert list(map(parse_time, server.requests)) == [11, 12, 13]
    assert (tmp_path / "out/outputs.jsonl").read_text().count("\n") == 2
