import pytest

from refuto.errors import TaskError
from refuto.rubrics.benchmarks.askstream.annotations import read_annotations
from tests.support.askstream_files import make_choices, make_turn, write_annotations


def test_read_annotations_expands_directory_and_deduplicates_files(tmp_path):
    write_annotations(tmp_path, "UPM", {"UPM_1": [make_turn()]})
    file = write_annotations(tmp_path, "KVEM", {"KVEM_1": [make_turn()]})
    dataset = read_annotations([tmp_path, file], "multi-choice")
    assert [dataset.root / video.resolve_uri(video.uri) for video in dataset.videos] == [
        tmp_path / "KVEM/v.mp4",
        tmp_path / "UPM/v.mp4",
    ]


@pytest.mark.parametrize(
    ("subtask", "mode", "waiting_end_s", "evidence_text"),
    [
        ("KVEM", "multi-choice", 8, "Miro wears green."),
        ("KVEM", "open-ended", 5, "open"),
        ("ICM", "open-ended", 2, "Miro wears green."),
    ],
)
def test_read_annotations_applies_overrides_only_in_open_ended_mode(
    tmp_path, subtask, mode, waiting_end_s, evidence_text
):
    overrides = {"waiting": {"start_s": 2, "end_s": 5}, "evidence": {"text": [{"content": "open"}], "visual": None}}
    fields = make_turn((2, 8), (8, 12), metadata={"mode_overrides": {"open_ended": overrides}})
    (turn,) = read_annotations([write_annotations(tmp_path, subtask, {"v": [fields]})], mode).videos[0].turns
    assert (turn.waiting.end_s, turn.delivery.text[0].content) == (waiting_end_s, evidence_text)


@pytest.mark.parametrize(
    ("turns", "message"),
    [
        ([make_turn(asking=(5, 2))], r"turns\[0\].windows.asking: ends before it starts"),
        ([make_turn(windows={"asking": {"start_s": 0, "end_s": 1}})], "windows.waiting: this is required"),
        ([make_turn(), make_turn(asking=(5, 20))], "turn_000002 starts before v_turn_000001 ends"),
        ([make_turn(ask=make_choices({"k1": "a"}, "k9"))], "must be among k1"),
        ([make_turn(answer=make_choices({}))], "needs options or a reference_text"),
        ([make_turn(ask=make_choices({str(n): "a" for n in range(24)}, "1"))], "at most 26"),
        ([make_turn(ask=make_choices({}, reference_text="Who?"))], "only be scored open-ended"),
        ([make_turn(evidence={"visual": [{"kind": "image", "uris": ["../x.png"]}]})], "stays inside its folder"),
        ([make_turn(turn_id="same"), make_turn(asking=(20, 30), turn_id="same")], "same appears more than once"),
    ],
)
def test_invalid_annotations_raise_descriptive_error(tmp_path, turns, message):
    with pytest.raises(TaskError, match=message):
        read_annotations([write_annotations(tmp_path, "WUQ", {"v": turns})], "multi-choice")
