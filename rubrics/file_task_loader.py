"""Loading of a file task from `task.yaml` or from a DuMateBench package."""

from pathlib import Path

from refuto.errors import TaskError
from refuto.rubrics.benchmarks.dumate.package_loader import load_package
from refuto.rubrics.loaders.config_loader import read_yaml
from refuto.rubrics.tasks.file_task import FileTask, read_valid_checks, resolve_task_path
from refuto.rubrics.tasks.task_file_lookup import find_task_file


def load_file_task(task_directory: Path) -> FileTask:
    """A native task or a DuMateBench package. Nothing in it is ever run."""
    document = read_yaml(find_task_file(task_directory))
    if not isinstance(document.data, dict):
        raise TaskError(document.format_error([], "expected keys and values here."))
    if "request" not in document.data and ("task_id" in document.data or (document.path.parent / "evaluator").is_dir()):
        return load_package(document)
    data = {key: value for key, value in document.data.items() if value is not None}
    if isinstance(data.get("checks"), str):
        data["checks"] = read_valid_checks(read_yaml(resolve_task_path(document, data["checks"])), strict=True)
    elif data.get("checks"):
        data["checks"] = read_valid_checks(document, strict=True)
    return document.validate_as(FileTask, {"id": document.path.resolve().parent.name, **data})
