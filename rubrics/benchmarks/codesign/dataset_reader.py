"""The benchmark's dataset, read where it lies as web tasks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, RootModel, StrictInt, StrictStr

from refuto.errors import TaskError
from refuto.rubrics.benchmarks.codesign.result_scorer import NonBlankText
from refuto.rubrics.loaders.config_loader import read_json
from refuto.rubrics.tasks.web_task import WebTask
from refuto.utilities.path_containment import resolves_inside

PROJECT_DIRECTORY, QUERIES_FILE, RUBRIC_FILE = "project", "user_queries.json", "rubric.json"
_ASSET_DIRECTORIES = ("_attachments", "_annotations")


class _UserQuery(BaseModel):
    text: NonBlankText
    attachments: Any = None


class _UserQueries(RootModel[Annotated[list[_UserQuery], Field(min_length=1)]]):
    pass


class _CaseRubric(BaseModel):
    uuid: Annotated[StrictStr, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
    task_id: NonBlankText
    criteria: Annotated[list[NonBlankText], Field(min_length=1)]
    total_points: StrictInt
    case_id: StrictStr | None = None


@dataclass(frozen=True)
class CodesignCase:
    """One task of the dataset."""

    directory: Path
    """Holds `project/`, the queries and the rubric."""
    task: WebTask
    """Its paths are relative to the folder."""
    criteria: list[str]
    """Exactly as written, since results must repeat them to the character."""
    missing_attachments: list[str]
    """Attachments that a query names and the case does not hold."""


def list_case_directories(dataset: Path) -> list[Path]:
    """The cases of a dataset or of its `cases/` folder. None if it is not such a dataset."""
    root = dataset / "cases" if (dataset / "cases").is_dir() else dataset
    directories = sorted(child for child in root.glob("[!.]*") if child.is_dir())
    return directories if any((directory / QUERIES_FILE).is_file() for directory in directories) else []


def read_case(directory: Path) -> CodesignCase:
    if not (directory / RUBRIC_FILE).is_file():
        raise TaskError(f"{directory} has no {RUBRIC_FILE}. Judging needs the dataset with rubrics, eval_withrubric.")
    if not (directory / PROJECT_DIRECTORY).is_dir():
        raise TaskError(f"{directory} has no {PROJECT_DIRECTORY} folder, the app before the edit.")
    document = read_json(directory / RUBRIC_FILE)
    rubric = document.validate_as(_CaseRubric)
    if {rubric.uuid, rubric.case_id or rubric.uuid} != {directory.name}:
        raise TaskError(f"{document.path}: uuid and case_id must be the folder's name, {directory.name!r}.")
    if rubric.total_points != len(rubric.criteria):
        raise TaskError(f"{document.path}: total_points must be the number of criteria, {len(rubric.criteria)}.")
    queries = read_json(directory / QUERIES_FILE).validate_as(_UserQueries).root
    attachment_names = [
        str(name) for query in queries if isinstance(query.attachments, list) for name in query.attachments
    ]
    attachment_paths = {name: _locate_attachment(directory, name) for name in attachment_names}
    task = {
        "id": rubric.uuid,
        # The project is the app before any of the queries, so all of them are the request.
        "request": "\n\n".join(query.text for query in queries),
        "baseline": PROJECT_DIRECTORY,
        "attachments": list(dict.fromkeys([*filter(None, attachment_paths.values()), *_list_assets(directory)])),
        "criteria": rubric.criteria,
    }
    return CodesignCase(
        directory,
        document.validate_as(WebTask, task),
        rubric.criteria,
        [name for name in attachment_paths if not attachment_paths[name]],
    )


def _locate_attachment(directory: Path, name: str) -> str | None:
    """An attachment's path from the case folder. The dataset writes them from there or from the project."""
    for base in (directory, directory / PROJECT_DIRECTORY):
        path = (base / name.replace("\\", "/")).resolve()
        if resolves_inside(path, directory) and path.is_file() and path != directory.resolve() / RUBRIC_FILE:
            return path.relative_to(directory.resolve()).as_posix()
    return None


def _list_assets(directory: Path) -> list[str]:
    files = (
        path for name in _ASSET_DIRECTORIES for path in sorted((directory / PROJECT_DIRECTORY / name).rglob("[!.]*"))
    )
    return [path.relative_to(directory).as_posix() for path in files if path.is_file()]
