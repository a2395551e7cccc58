import pytest
from hypothesis import given
from hypothesis import strategies as st

from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedVideo
from refuto.rubrics.benchmarks.askstream.ask_f1_metric import (
    DECAY_FUNCTIONS,
    calculate_ask_f1,
    calculate_timeliness,
    summarize_turns,
)
from refuto.rubrics.benchmarks.askstream.turn_state_machine import (
    ProtocolRules,
    ScoringWindow,
    TickOutput,
    replay_video,
)
from tests.support.askstream_files import make_turn

PUBLISHED_SCORES = [
    (44.63, 62.80, 52.18),
    (23.34, 38.97, 29.19),
    (20.87, 24.37, 22.48),
    (15.88, 10.99, 12.99),
    (18.11, 23.62, 20.50),
    (12.05, 18.80, 14.69),
    (10.85, 5.41, 7.22),
    (2.77, 7.25, 4.01),
]


def replay_turn(video_id, texts_by_tick):
    video = AnnotatedVideo(
        video_id=video_id,
        subtask="WUQ",
        uri="v.mp4",
        duration_s=99,
        turns=[{"turn_id": video_id, **make_turn((0, 5), (5, 10))}],
    )
    return replay_video(video, ProtocolRules(), {t: TickOutput(text) for t, text in texts_by_tick.items()})[0]


@pytest.mark.parametrize(("s_ask", "s_ans", "published_f1"), PUBLISHED_SCORES)
def test_ask_f1_reproduces_published_scores(s_ask, s_ans, published_f1):
    assert calculate_ask_f1(s_ask, s_ans) == pytest.approx(published_f1, abs=0.0075)  # All three are rounded.


@pytest.mark.parametrize(
    ("decay", "midpoint_score"), [("linear", 0.5), ("logarithmic", 0.58496), ("exponential", 0.18243)]
)
def test_timeliness_decays_from_one_to_zero_over_window(decay, midpoint_score):
    scores = [calculate_timeliness(t, ScoringWindow(10, 20), decay) for t in (9, 10, 15, 19.9999, 20)]
    assert scores == pytest.approx([0, 1, midpoint_score, 0, 0], abs=1e-4)


@given(st.sampled_from(list(DECAY_FUNCTIONS)), st.floats(10, 20), st.floats(0, 10))
def test_timeliness_never_increases_with_delay(decay, t, delay):
    window = ScoringWindow(10, 20)
    assert 0 <= calculate_timeliness(t + delay, window, decay) <= calculate_timeliness(t, window, decay) <= 1


def test_summary_counts_each_failed_turn_under_one_error_type():
    ask = {5: "<ASK:B>"}
    turns = [
        {0: "<ASK:B>"},
        {5: "<ASK:A>"},
        {},
        {5: "<ANSWER:D>"},
        {**ask, 6: "<ANSWER:E>"},
        ask,
        {10: "<ASK:B>"},
        {1: "hm"},
    ]
    summary = summarize_turns(
        [replay_turn(f"v{n}", outputs) for n, outputs in enumerate([*turns, {**ask, 6: "<ANSWER:D>"}])]
    )
    assert summary.error_types == {"E-ASK": 1, "W-ASK": 1, "M-ASK": 1, "E-ANS": 1, "W-ANS": 1, "M-ANS": 2, "other": 1}


def test_interval_contains_ask_f1_and_narrows_with_more_videos():
    def calculate_interval(video_count):
        summary = summarize_turns(
            [replay_turn(f"v{n}", {4: "<ASK:B>", 5: "<ANSWER:D>"} if n % 2 else {}) for n in range(video_count)]
        )
        assert summary.ask_f1 == pytest.approx(2 / 3)
        return summary.intervals["ask_f1"]

    wide_interval, narrow_interval = calculate_interval(10), calculate_interval(400)
    assert wide_interval[0] < narrow_interval[0] < 2 / 3 < narrow_interval[1] < wide_interval[1]


def test_summary_of_no_turns_has_no_scores():
    assert (summarize_turns([]).s_ask, summarize_turns([]).ask_f1) == (None, None)
