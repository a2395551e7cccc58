import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.errors import InputError
from refuto.rubrics.benchmarks.askstream.annotation_agreement import compare_annotations
from refuto.rubrics.benchmarks.askstream.annotations import AnnotatedVideo
from tests.support.askstream_files import make_turn

pytestmark = pytest.mark.slow  # Importing SciPy takes about a second.

ASK_WINDOWS = st.lists(st.integers(0, 100), min_size=2, max_size=10, unique=True).map(sorted)


def make_video(video_id, *turns):
    turns = [{"turn_id": f"turn{index}", **turn} for index, turn in enumerate(turns)]
    return AnnotatedVideo(video_id=video_id, subtask="ICM", uri="v.mp4", duration_s=200, turns=turns)


def test_turns_are_matched_by_overlap_and_unmatched_turns_count_as_zero():
    first = make_video("a", make_turn(asking=(0, 4)), make_turn(asking=(10, 20), answering=(20, 30)))
    second = make_video("a", make_turn(asking=(15, 20), answering=(22, 30)))
    report = compare_annotations([first, make_video("b", make_turn())], [second])
    assert [(turn.first_turn_id, turn.second_turn_id, turn.ask_tiou, turn.answer_tiou) for turn in report.turns] == [
        ("turn0", None, 0, None),
        ("turn1", "turn0", 0.5, 0.8),
    ]
    assert dict(report.overall) == pytest.approx(
        {"turn_count": 2, "matched_count": 1, "ask_tiou": 0.25, "answer_tiou": 0.8, "tiou": 1.3 / 3}
    )
    assert report.unpaired_video_ids == ["b"]


def test_annotations_without_common_video_raise_input_error():
    with pytest.raises(InputError, match="no video_id in common"):
        compare_annotations([make_video("a", make_turn())], [make_video("b", make_turn())])


@settings(max_examples=40)
@given(ASK_WINDOWS, ASK_WINDOWS)
def test_agreement_is_symmetric_and_one_for_identical_annotations(first_bounds, second_bounds):
    first, second = (
        [make_video("a", *(make_turn(asking=window) for window in zip(bounds[::2], bounds[1::2], strict=False)))]
        for bounds in (first_bounds, second_bounds)
    )
    assert compare_annotations(first, first).overall.tiou == 1
    assert compare_annotations(first, second).overall.tiou == pytest.approx(
        compare_annotations(second, first).overall.tiou
    )
