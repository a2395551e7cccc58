import json

import pytest

from refuto.errors import SubmissionError
from refuto.rubrics.benchmarks.askstream.annotations import read_annotations
from refuto.rubrics.benchmarks.askstream.outputs_file import replay_outputs, write_outputs
from refuto.rubrics.benchmarks.askstream.turn_state_machine import ProtocolRules
from tests.support.askstream_files import make_turn, write_annotations, write_jsonl

ASK_LINE = {"video_id": "WUQ_1", "t": 2, "text": "<ASK:B>"}


def replay_lines(tmp_path, lines, **rules):
    videos = read_annotations([write_annotations(tmp_path, "WUQ", {"WUQ_1": [make_turn()]})], "multi-choice").videos
    return replay_outputs(write_jsonl(tmp_path / "o.jsonl", lines), videos, ProtocolRules(**rules))


def test_replay_ignores_line_order_duplicates_and_other_subtasks(tmp_path):
    answer = {**ASK_LINE, "t": "3.0", "text": "<ANSWER:D>", "latency_ms": 5}
    assert (
        replay_lines(tmp_path, [answer, {**ASK_LINE, "video_id": "UPM_7"}, ASK_LINE, ASK_LINE])[0].reason
        == "correct_answer"
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([ASK_LINE, {**ASK_LINE, "text": "<ASK:A>"}], r"o.jsonl:2: .* already has another output at 2 s"),
        ([{**ASK_LINE, "t": 2.5}], "2.5 is not a tick"),
        ([{**ASK_LINE, "t": True}], "t: must be a number"),
        ([{**ASK_LINE, "t": float("nan")}], "finite"),
        ([{**ASK_LINE, "video_id": "wuq_1"}], "Did you mean 'WUQ_1'"),
        ([{**ASK_LINE, "video_id": "UPM_7"}], "Neither is any other video"),
        ([{**ASK_LINE, "text": "x" * 200_000}], "at most 100000"),
    ],
)
def test_invalid_outputs_raise_submission_error(tmp_path, lines, message):
    with pytest.raises(SubmissionError, match=message):
        replay_lines(tmp_path, lines)


def test_second_open_ended_ask_requires_recorded_verdict_of_first(tmp_path):
    with pytest.raises(SubmissionError, match="asks again"):
        replay_lines(tmp_path, [ASK_LINE, {**ASK_LINE, "t": 3}], mode="open-ended", ask_budget=2)
    turn_states = replay_lines(
        tmp_path, [{**ASK_LINE, "verdict": False}, {**ASK_LINE, "t": 3}], mode="open-ended", ask_budget=2
    )
    write_outputs(tmp_path / "rewritten.jsonl", turn_states)
    lines = [json.loads(line) for line in (tmp_path / "rewritten.jsonl").read_text().splitlines()]
    assert lines == [{**ASK_LINE, "verdict": False}, {**ASK_LINE, "t": 3}]
