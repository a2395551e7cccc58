import pytest

from refuto.rubrics.benchmarks.askstream.annotation_checks import list_annotation_errors
from refuto.rubrics.benchmarks.askstream.annotations import read_annotations
from refuto.rubrics.benchmarks.askstream.turn_state_machine import ProtocolRules
from tests.support.askstream_files import make_choices, make_turn, write_annotations


def make_reminder_turn(reminder, reply):
    return make_turn(answer={"reference_text": reminder}, evidence={"text": [{"content": reply}]})


@pytest.mark.parametrize(
    ("subtask", "turns", "expected"),
    [
        ("WUQ", [make_turn(), make_turn((10, 12), (12, 20))], None),
        ("AUQ", [make_reminder_turn("Go.", "Say: Go.")], None),
        ("WUQ", [make_turn(asking=(190, 230))], "after the duration_s of 200"),
        ("WUQ", [make_turn(asking=(0.2, 1.5)), make_turn(asking=(1.5, 9))], "leave no tick"),
        ("WUQ", [make_turn(ask=make_choices({"a": "Left", "b": "left "}, "a"))], "options have the text 'left'"),
        ("WUQ", [make_turn(answer=make_choices({"a": "Left"}, "a"))], "every answer option is correct"),
        ("WUQ", [make_turn(evidence=None)], "must deliver a reply"),
        ("KVEM", [make_turn(evidence={"visual": [{"kind": "video", "uris": ["v.mp4"]}]})], "a clear video"),
        ("VIM", [make_turn(evidence={"visual": [{"kind": "synchronized_view"}]})], "a camera view"),
        ("PACM", [make_turn()], "a demonstration"),
        ("AUQ", [make_reminder_turn("Go.", "The tall one.")], "contains the reminder"),
        ("AUQ", [make_reminder_turn("a < b", "Say: a < b")], "no model can output"),
    ],
)
def test_each_defect_gives_one_error(tmp_path, subtask, turns, expected):
    (video,) = read_annotations([write_annotations(tmp_path, subtask, {"v": turns})], None).videos
    errors = list_annotation_errors(video, ProtocolRules())
    assert [expected in error for error in errors] == ([True] if expected else [])
