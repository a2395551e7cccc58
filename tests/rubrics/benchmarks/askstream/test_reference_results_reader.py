import pytest

from refuto.errors import TaskError
from refuto.rubrics.benchmarks.askstream.reference_results_reader import read_results
from refuto.rubrics.benchmarks.askstream.scorecard import build_scorecard
from tests.support.askstream_files import make_sample_event, make_turn, write_annotations, write_jsonl, write_results

UNANSWERED_FIELDS = dict.fromkeys(["reveal_at_s", "answer_time_s", "answer_text", "answer_match_normalized"])


def test_read_results_uses_recorded_windows_and_skips_parts_directory(tmp_path):
    write_results(tmp_path / "open-ended/UPM", [make_sample_event()])
    write_results(tmp_path / "open-ended/UPM/parts/UPM_900001", [make_sample_event()])
    overall = build_scorecard(read_results([tmp_path]).turn_states).overall
    assert (overall.event_count, overall.s_ask, overall.s_ans) == pytest.approx((1, 28 / 31, 0.75))


def test_multi_choice_attempts_are_scored_by_option_id(tmp_path):
    event = make_sample_event(ask_option_id="k2", answer_option_id="n2", terminal_reason="wrong_answer")
    event["source_event"]["response_modes"] = {"ask": "choice", "answer": "choice"}
    (state,) = read_results([write_results(tmp_path, [event])]).turn_states
    assert [(attempt.text, attempt.correct) for attempt in state.attempts] == [("<ASK:B>", True), ("<ANSWER:D>", False)]


def test_reference_judge_failure_is_unjudged_but_wrong_as_published(tmp_path):
    event = make_sample_event(terminal_reason="wrong_ask", ask_judged_correct=None, **UNANSWERED_FIELDS)
    (state,) = read_results([write_results(tmp_path, [event])]).turn_states
    assert (state.reason, state.as_published().reason) == ("unjudged", "wrong_ask")


def test_aborted_turn_keeps_ask_credit(tmp_path):
    event = make_sample_event(terminal_reason="oom_aborted", **UNANSWERED_FIELDS)
    scorecard = build_scorecard(read_results([write_results(tmp_path, [event])]).turn_states)
    assert (scorecard.overall.s_ask, scorecard.overall.s_ans, scorecard.turns[0].error_type) == (
        pytest.approx(28 / 31),
        0,
        "other",
    )


def test_early_ask_time_is_read_from_ticks_file(tmp_path):
    event = make_sample_event(terminal_reason="early_ask", ask_time_s=None, **UNANSWERED_FIELDS)
    tick = {"active_event_id": event["event_id"], "transition": {"state_before": "WAITING"}}
    ticks = [{**tick, "timestamp_s": t, "raw_model_output": text} for t, text in enumerate(["<WAIT>", "<ASK:hm>"])]
    write_jsonl(tmp_path / "ticks.jsonl", [*ticks, {"timestamp_s": 2, "active_event_id": None, "transition": None}])
    turn_states = read_results([write_results(tmp_path, [event])]).turn_states
    assert (turn_states[0].outputs, build_scorecard(turn_states).overall.waiting_compliance) == ([(1, "<ASK:hm>")], 0.5)


def test_read_results_rejects_unfinished_mixed_duplicate_and_mismatched_results(tmp_path):
    def assert_rejected(message, *directories, annotations=()):
        with pytest.raises(TaskError, match=message):
            read_results(directories, annotations)

    valid_directory = write_results(tmp_path / "good", [make_sample_event()])
    assert_rejected("not 'complete'", write_results(tmp_path / "a", [make_sample_event()], "running"))
    assert_rejected(
        "not those that run.json expects",
        write_results(tmp_path / "b", [make_sample_event()], expected_event_counts={"x": 1}),
    )
    assert_rejected(
        "differ in mode or tolerances",
        valid_directory,
        write_results(tmp_path / "c", [make_sample_event()], config={"tick_seconds": 2}),
    )
    assert_rejected("more than once", valid_directory, write_results(tmp_path / "d", [make_sample_event()]))
    assert_rejected(
        "do not have UPM_900001",
        valid_directory,
        annotations=[write_annotations(tmp_path, "UPM", {"UPM_900001": [make_turn()]})],
    )
    assert_rejected("no events.jsonl", tmp_path / "UPM")
