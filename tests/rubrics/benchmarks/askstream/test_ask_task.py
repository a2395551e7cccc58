from refuto.rubrics.benchmarks.askstream.ask_task import AskTask
from refuto.rubrics.task_loader import load_task
from tests.support.askstream_files import make_turn, write_annotations


def test_ask_task_round_trips_through_json_and_hash_depends_on_annotations(tmp_path):
    def write_and_load_task(question, mode):
        annotations_path = write_annotations(tmp_path, "ICM", {"v": [make_turn((0, 2), (2, 9), question=question)]})
        annotations_path.with_name("v.mp4").touch()
        (tmp_path / "task.yaml").write_text(f"id: t\nasks: ICM\nmode: {mode}\n")
        return load_task(tmp_path)[0]

    task = write_and_load_task("Who?", "open-ended")
    assert AskTask.model_validate_json(task.model_dump_json(exclude_defaults=True)).videos == task.videos
    assert (task.list_paths(), write_and_load_task("Who?", "multi-choice").list_paths()) == (["ICM/v.mp4"], [])
    assert (
        write_and_load_task("Who?", "open-ended").compute_rubric_hash()
        == task.compute_rubric_hash()
        != write_and_load_task("What?", "open-ended").compute_rubric_hash()
    )
