"""Tests of storing drafts and exporting them in the released format."""

import json

import pytest

from refuto.errors import InputError
from refuto.evidence.video_blur import FrameBox
from refuto.harness.stream.draft_export import export_draft
from refuto.rubrics.benchmarks.askstream.annotations import SUBTASKS, read_annotations
from refuto.rubrics.benchmarks.askstream.authoring.draft_store import DraftStore
from refuto.rubrics.benchmarks.askstream.authoring.video_draft import VideoDraft
from tests.support.askstream_files import make_turn, write_annotations
from tests.support.numbered_video import write_numbered_video

BOX = FrameBox(time_s=0, left=0, top=0, right=0.5, bottom=1)
OPTIONS = [{"text": "Right", "is_correct": True}, {"text": "Wrong"}]
TURN = {"question": "What?", "query_s": 0, "ask_start_s": 1, "ask_end_s": 3, "asks": OPTIONS, "answers": OPTIONS}


@pytest.fixture
def store(tmp_path):
    return DraftStore(tmp_path / "data")


def create_draft(store, subtask="WUQ", name="My clip.mp4"):
    return store.create_draft(subtask, write_numbered_video(store.directory.parent / name, 6, fps=2))


def save_turns(store, draft, *turns, **fields):
    return store.save_draft(VideoDraft.model_validate({**dict(draft), "turns": turns, **fields}))


@pytest.mark.slow
@pytest.mark.parametrize("subtask", SUBTASKS)
def test_each_subtask_exports_valid_case(store, tmp_path, subtask):
    draft = create_draft(store, subtask)
    video_name = store.add_media(draft, "video", write_numbered_video(tmp_path / "other.mp4", 6, first=100))
    image_names = [store.add_cropped_image(draft, BOX.model_copy(update={"time_s": time_s})) for time_s in (0, 1)]
    items = [{**option, "media": name} for option, name in zip(OPTIONS, image_names, strict=True)]
    fields = {
        "KVEM": {"clear_region_id": 1},
        "VIM": {"asks": [{**OPTIONS[0], "media": video_name}, OPTIONS[1]]},
        "ICM": {"images": image_names},
        "PACM": {"demonstration": video_name},
        "AUQ": {"reminder": "Now.", "answers": []},
        "WUQ": {"reply": "Yes."},
        "UPM": {"reply": "Yes.", "answers": items},
        "UPC": {"reply": "Yes.", "answers": items, "preference": "Tall ones."},
    }[subtask]
    turn_fields = {**TURN, "answer_start_s": 4, "answer_end_s": 6, **fields}
    path = export_draft(store, save_turns(store, draft, turn_fields, regions=[{"region_id": 1, "keyframes": [BOX]}]))
    (video,) = read_annotations([store.directory], "multi-choice").videos
    (turn,) = video.turns
    assert (video.video_id, video.duration_s, turn.ask.reference) == (f"{subtask}_My-clip", 6, "Right")
    assert (turn.answering is None) == (subtask in ("KVEM", "VIM", "WUQ"))
    assert all((store.directory / subtask / path).is_file() for path in video.iter_media_paths())
    if turn.option_images:
        assert turn.option_images[turn.answer.options.index(turn.answer.gold[0])].endswith(image_names[0])
    (case,) = json.loads(path.read_text())["cases"]
    assert case["media"]["fps"] == {"num": 2, "den": 1, "value": 2}
    assert case["turns"][0]["windows"]["asking"] == {"start_s": 1, "end_s": 3, "start_frame": 2, "end_frame": 6}


def test_export_replaces_own_case_and_keeps_other_cases(store):
    path = write_annotations(store.directory, "WUQ", {"WUQ_My-clip": [make_turn(provenance="kept")]})
    original_case, draft = json.loads(path.read_text())["cases"][0], create_draft(store)
    for question in ("First?", "第二?"):
        draft = save_turns(store, draft, {**TURN, "question": question, "reply": "Yes."})
        export_draft(store, draft)
    other_case, case = json.loads(path.read_text())["cases"]
    assert (other_case, case["video_id"], case["turns"][0]["query"]["text"]) == (
        original_case,
        "WUQ_My-clip-2",
        "第二?",
    )


def test_correct_option_index_varies_between_turns(store):
    draft, indices = create_draft(store), set()
    for question in "abcdef":
        draft = save_turns(store, draft, {**TURN, "question": question, "reply": "Yes."})
        (turn,) = read_annotations([export_draft(store, draft)], None).videos[0].turns
        indices.add(turn.ask.options.index(turn.ask.gold[0]))
    assert indices == {0, 1}


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([], "has no turns"),
        ([{**TURN, "ask_end_s": None}], "Turn 1: mark the ask end"),
        ([{**TURN, "ask_end_s": 1}], "must come after the ask start"),
        ([{**TURN, "query_s": 2, "ask_start_s": 4, "ask_end_s": 6}, TURN], "Turn 1 starts before turn 2 ends"),
        ([{**TURN, "asks": [*OPTIONS, {"text": "Other", "drafted_by": "openai:m"}]}], "confirm or remove"),
        ([{**TURN, "answers": [*OPTIONS, {"text": "Other", "is_correct": True}]}], "exactly one answer option"),
        ([TURN], "must deliver a reply"),
    ],
)
def test_invalid_draft_is_not_exported(store, turns, expected):
    with pytest.raises(InputError, match=expected):
        export_draft(store, save_turns(store, create_draft(store), *turns))
    assert not store.get_annotation_path("WUQ").exists()


def test_save_from_outdated_revision_is_rejected(store):
    draft = create_draft(store)
    saved_draft = save_turns(store, draft, TURN)
    with pytest.raises(InputError, match="changed in another tab"):
        save_turns(store, draft)
    assert store.list_drafts() == [saved_draft]
