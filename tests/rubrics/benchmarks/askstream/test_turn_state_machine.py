import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedVideo, read_annotations
from refuto.rubrics.benchmarks.askstream.ask_f1_metric import calculate_credit
from refuto.rubrics.benchmarks.askstream.outputs_file import replay_outputs
from refuto.rubrics.benchmarks.askstream.scorecard import build_scorecard
from refuto.rubrics.benchmarks.askstream.turn_state_machine import ProtocolRules, TickOutput, replay_video
from tests.support.askstream_files import make_choices, make_turn, write_annotations, write_jsonl

VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_text())["vectors"]
OPEN_ENDED_RULES = ProtocolRules(mode="open-ended")


def make_turn_from_vector(spec):
    answer = make_choices({name: name for name in spec["answer_options"]}, *filter(None, [spec["answer_gold"]]))
    return make_turn(
        spec["waiting"],
        spec["asking"],
        spec["answering"],
        ask=make_choices({name: name for name in spec["ask_options"]}, *spec["ask_gold"]),
        answer={**answer, "reference_text": spec.get("answer_reference")},
    )


def make_video(*turns, duration_s=200):
    numbered_turns = [{"turn_id": f"t{n}", **fields} for n, fields in enumerate(turns, 1)]
    return AnnotatedVideo(video_id="v", subtask="WUQ", uri="v.mp4", duration_s=duration_s, turns=numbered_turns)


def assert_fields_match(actual, expected):
    for key, value in expected.items():
        assert actual[key] == (value if value is None or isinstance(value, str) else pytest.approx(value, abs=1e-9)), (
            key
        )


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["id"])
def test_scorecard_matches_reference_evaluator_vectors(tmp_path, vector):
    videos, expected = vector["videos"], vector["expected"]
    files = [
        write_annotations(
            tmp_path,
            video["task"],
            {video["video_id"]: map(make_turn_from_vector, video["turns"])},
            video["duration_s"],
        )
        for video in videos
    ]
    outputs = write_jsonl(
        tmp_path / "o.jsonl",
        [{"video_id": video["video_id"], **output} for video in videos for output in video["outputs"]],
    )
    rules = ProtocolRules(mode=vector["mode"], **vector["config"])
    turn_states = replay_outputs(outputs, read_annotations(files, rules.mode).videos, rules)
    scorecard = build_scorecard([state.as_published() for state in turn_states]).model_dump(mode="json")
    for actual_fields, expected_fields in zip(scorecard["turns"], expected["turns"], strict=True):
        assert_fields_match(actual_fields, expected_fields)
    assert_fields_match(scorecard["overall"], expected["overall"])
    assert scorecard["per_task"].keys() == expected["per_task"].keys()
    for code, expected_fields in expected["per_task"].items():
        assert_fields_match(scorecard["per_task"][code], expected_fields)


@pytest.mark.parametrize(
    ("budget", "letters_by_tick", "reason", "ask_score"),
    [
        (1, {0: "A", 2: "B"}, "wrong_ask", 0),
        (2, {0: "A", 2: "B"}, "missed_answer", 9 / 11),
        (2, {0: "A", 1: "C", 2: "B"}, "wrong_ask", 0),
        (4, {0: "A"}, "wrong_ask", 0),
        (4, {0: "B", 1: "B"}, "redundant_ask", 1),
    ],
)
def test_wrong_asks_are_allowed_until_ask_budget_is_exhausted(budget, letters_by_tick, reason, ask_score):
    (state,) = replay_video(
        make_video(make_turn()),
        ProtocolRules(ask_budget=budget),
        {t: TickOutput(f"<ASK:{letter}>") for t, letter in letters_by_tick.items()},
    )
    assert (state.reason, calculate_credit(state, "linear").ask) == (reason, pytest.approx(ask_score))


def test_turns_after_video_end_get_cutoff_reasons():
    first, second = replay_video(
        make_video(make_turn((0, 20), (20, 25)), make_turn((30, 35), (35, 40)), duration_s=10), ProtocolRules(), {}
    )
    assert (first.reason, second.reason) == ("evaluation_cutoff", "evaluation_cutoff_before_activation")
    assert (second.ask_window, second.answer_window) == ((35, 40), (35, 40))


def test_turn_expired_at_activation_consumes_its_tick():
    turns = make_turn(asking=(0.2, 0.6)), make_turn(asking=(0.7, 9))
    first, second = replay_video(
        make_video(*turns), ProtocolRules(), {1: TickOutput("<ASK:A>"), 2: TickOutput("<ASK:B>")}
    )
    assert (first.reason, second.correct_ask.t) == ("missed_ask", 2)


def test_replay_supports_subsecond_ticks():
    (state,) = replay_video(
        make_video(make_turn()),
        ProtocolRules(tick_seconds=0.1),
        {3: TickOutput("<ASK:B>"), 4: TickOutput("<ANSWER:D>")},
    )
    assert (state.reason, calculate_credit(state, "linear").answer) == ("correct_answer", 1)


def test_judge_failure_leaves_turn_unjudged_and_overall_score_none():
    outputs = {0: TickOutput("<ASK:who?>", None, True), 20: TickOutput("<ASK:who?>", True, True)}
    overall = build_scorecard(
        replay_video(make_video(make_turn(), make_turn(asking=(20, 30))), OPEN_ENDED_RULES, outputs)
    ).overall
    assert (overall.judged_count, overall.ask_f1, overall.error_types["W-ASK"]) == (1, None, 0)


def test_apply_verdicts_gives_bounds_for_accepted_ask_and_exact_score_for_rejected_ask():
    outputs = {
        2: TickOutput("<ASK:a>", False, True),
        20: TickOutput("<ASK:b>", True, True),
        29: TickOutput("<ANSWER:c>", True, True),
    }
    turn_states = replay_video(
        make_video(make_turn(answering=(10.5, 15)), make_turn(asking=(20, 30))), OPEN_ENDED_RULES, outputs
    )
    scorecard = build_scorecard([state.apply_verdicts({"t1/ask": True, "t2/ask": False}) for state in turn_states])
    assert [(turn.terminal_reason, turn.answer_time_s) for turn in scorecard.turns] == [
        ("answer_unrecorded", None),
        ("wrong_ask", None),
    ]
    overall = scorecard.overall
    assert (overall.s_ask, overall.s_ans, overall.s_ans_upper) == pytest.approx((9 / 22, 0, 1 - 0.5 / 6.5))


OUTPUT_TEXTS = st.sampled_from(["<ASK:a>", "<ASK:b>", "<ANSWER:c>", "<WAIT>", "?"])
OUTPUTS_BY_TICK = st.dictionaries(st.integers(0, 45), st.tuples(OUTPUT_TEXTS, st.booleans()), max_size=12)


@given(OUTPUTS_BY_TICK, st.integers(0, 3), st.booleans())
def test_applying_verdicts_after_replay_equals_replay_with_verdicts(outputs, gap, is_type_two):
    """This equivalence allows judging all attempts in one batch, although each verdict affects later ticks."""
    turns = [
        make_turn((start, start + 3), (start + 3, start + 8), (start + 8, start + 12) if is_type_two else None)
        for start in (0, 12 + gap, 30.5)
    ]
    live = replay_video(
        make_video(*turns),
        OPEN_ENDED_RULES,
        {t: TickOutput(text, verdict, True) for t, (text, verdict) in outputs.items()},
    )
    assumed = replay_video(
        make_video(*turns), OPEN_ENDED_RULES, {t: TickOutput(text) for t, (text, _) in outputs.items()}
    )
    revised = [
        state.apply_verdicts({attempt.id: outputs[attempt.t][1] for attempt in state.attempts}) for state in assumed
    ]
    assert build_scorecard(revised) == build_scorecard(live)
