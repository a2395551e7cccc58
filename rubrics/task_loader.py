"""Finding out which kind of task a folder holds, and loading it."""

from pathlib import Path

from refuto.errors import TaskError
from refuto.rubrics.loaders.config_loader import read_yaml, suggest_close_match
from refuto.rubrics.tasks.task_file_lookup import find_task_file
from refuto.schema.task import Task


def load_task(path: Path) -> tuple[Task, Path]:
    """The task, and the folder that its paths are relative to."""
    file = find_task_file(path)
    task = parse_task(file)
    for relative_path in task.list_paths():
        if not (target := file.parent / relative_path).exists():
            siblings = [child.name for child in target.parent.iterdir()] if target.parent.is_dir() else []
            raise TaskError(f"{file}: {relative_path} does not exist.{suggest_close_match(target.name, siblings)}")
    if task.frozen and task.frozen != task.compute_rubric_hash():
        raise TaskError(
            f"{file}: the rubric has changed since it was frozen. Review it and run `refuto rubric freeze`."
        )
    return task, file.parent


def parse_task(file: Path) -> Task:
    """The task as written, without checking its files or its freeze."""
    document = read_yaml(file)
    keys = set(document.data) if isinstance(document.data, dict) else set()
    if "asks" in keys:
        from refuto.rubrics.benchmarks.askstream.ask_task import load_ask_task

        return load_ask_task(file.parent)
    if "criteria" not in keys and (keys & {"checks", "artifacts", "task_id"} or (file.parent / "evaluator").is_dir()):
        from refuto.rubrics.file_task_loader import load_file_task

        return load_file_task(file.parent)
    from refuto.rubrics.tasks.web_task import WebTask

    return document.validate_as(WebTask)
