"""Turns WebTestBench into tasks, submissions and, apart from both, labels: no judge ever sees `pass` or `bug`."""

import json
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field
from ruamel.yaml import YAML

from refuto.errors import TaskError
from refuto.rubrics.loaders.config_loader import read_json, read_json_lines
from refuto.schema.task import StrippedText

APPS_DIRECTORY = "web_applications_zip"


class ChecklistItem(BaseModel):
    """One line of an app's checklist."""

    id: int | str
    """Its number in the data set."""
    content: StrippedText
    """What must be true."""
    passes: bool = Field(alias="pass")
    """The authors' label."""
    bug: str | None = None
    """The authors' note on a failing item."""


class GeneratedApp(BaseModel):
    """One generated app."""

    index: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
    """Its name, such as WebTestBench_0001."""
    instruction: StrippedText
    """What its generator was asked for."""
    category: str | None = None
    """The kind of app."""
    checklist: Annotated[list[ChecklistItem], Field(min_length=1)]
    """What its testers checked."""

    def matches_name(self, name: str) -> bool:
        """Whether `name` is its index or its number, with or without leading zeros."""
        return name == self.index or name.lstrip("0") == self.index.rpartition("_")[2].lstrip("0")


@dataclass(frozen=True)
class DatasetImportResult:
    """What an import read and wrote."""

    checklists_path: Path
    """The file that the checklists came from."""
    app_count: int
    """How many tasks were written."""
    criterion_count: int
    """How many labels were written."""


def import_dataset(
    dataset_directory: Path, output_directory: Path, app_names: Sequence[str] = (), checklists_path: Path | None = None
) -> DatasetImportResult:
    """Write `tasks/`, `submissions/` and `labels.jsonl` in `out`. Nothing is written unless all can be read."""
    checklists_path = checklists_path or _find_checklists(dataset_directory)
    apps = _select_apps(_read_apps(checklists_path), app_names)
    if missing := [
        app.index for app in apps if not (dataset_directory / APPS_DIRECTORY / f"{app.index}.zip").is_file()
    ]:
        raise TaskError(
            f"{dataset_directory / APPS_DIRECTORY} has no zip for {', '.join(missing)}. Choose the apps with --only."
        )
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise TaskError(f"{output_directory} exists and is not an empty folder. Name a new one.")
    (output_directory / "submissions").mkdir(parents=True)
    for app in apps:
        _write_task(app, output_directory / "tasks" / app.index)
        shutil.copyfile(
            dataset_directory / APPS_DIRECTORY / f"{app.index}.zip",
            output_directory / "submissions" / f"{app.index}.zip",
        )
    labels = [json.dumps(label) + "\n" for app in apps for label in _build_labels(app)]
    (output_directory / "labels.jsonl").write_text("".join(labels), encoding="utf-8")
    return DatasetImportResult(checklists_path, len(apps), len(labels))


def _find_checklists(directory: Path) -> Path:
    # A copy that rewrites the checklists keeps the authors' own as *_original.
    for pattern in ("*_original.jsonl", "*.jsonl", "WebTestBench.json"):
        match sorted(directory.glob(pattern)):
            case [path]:
                return path
            case [_, *_] as paths:
                names = ", ".join(path.name for path in paths)
                raise TaskError(f"{directory} has several checklist files ({names}). Name one with --checklists.")
    raise TaskError(f"{directory} has no .jsonl file of checklists. Name one with --checklists.")


def _read_apps(path: Path) -> list[GeneratedApp]:
    if path.suffix.lower() == ".json":
        document = read_json(path)
        records = document.data if isinstance(document.data, list) else [document.data]
        apps = [document.validate_as(GeneratedApp, record) for record in records]
    else:
        apps = [line.validate_as(GeneratedApp) for line in read_json_lines(path)]
    if not apps or len({app.index for app in apps}) != len(apps):
        raise TaskError(f"{path} must list at least one app, and each app once.")
    return apps


def _select_apps(apps: list[GeneratedApp], app_names: Sequence[str]) -> list[GeneratedApp]:
    if unknown := [name for name in app_names if not any(app.matches_name(name) for app in apps)]:
        raise TaskError(f"The checklists have no app {', '.join(unknown)}.")
    return [app for app in apps if not app_names or any(map(app.matches_name, app_names))]


def _write_task(app: GeneratedApp, task_directory: Path) -> None:
    tags = {"tags": [app.category]} if app.category else {}
    task = {"id": app.index, "request": app.instruction, **tags, "criteria": [item.content for item in app.checklist]}
    task_directory.mkdir(parents=True)
    yaml = YAML()
    yaml.width = sys.maxsize  # A criterion to a line.
    yaml.dump(task, task_directory / "task.yaml")


def _build_labels(app: GeneratedApp) -> list[dict[str, object]]:
    return [
        {
            "task": app.index,
            "submission": app.index,
            "criterion": f"c{position}",
            "label": "PASS" if item.passes else "FAIL",
            "note": item.bug or "",
            "item": item.id,
        }
        for position, item in enumerate(app.checklist, start=1)
    ]
