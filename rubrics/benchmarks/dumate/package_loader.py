"""Reads a DuMateBench package as a task."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

from refuto.errors import TaskError
from refuto.evidence.documents.file_formats import FAMILY_BY_SUFFIX, get_suffix
from refuto.evidence.file_tree import list_files
from refuto.rubrics.checks.checklist_parser import Check
from refuto.rubrics.checks.path_resolution import OUTPUTS_DIRECTORY, get_top_directory
from refuto.rubrics.loaders.config_loader import ConfigDocument, read_json, read_text, read_yaml
from refuto.rubrics.tasks.file_task import Artifact, FileTask, read_valid_checks, resolve_task_path

_WORKSPACE_DIRECTORIES = ("workspace_seed", "environment/workspace_seed")
_NAMED_OUTPUT = re.compile(r"(?:run_outputs|(?<![\w.])/outputs)/([^\s`'\"<>|*，。；：、（）()]+\.[A-Za-z0-9]{1,5})")
_PROSE_SUFFIXES = ("doc", "docx", "txt", "md", "json", "html", "htm", "pdf")
_PROSE_CRITERION_COUNTS = range(3, 17)
"""How many criteria the benchmark allows for text, code and PDF."""


def load_package(manifest: ConfigDocument) -> FileTask:
    directory, data = manifest.path.parent, manifest.data
    request = read_text(resolve_task_path(manifest, "instruction.md")).replace("\r\n", "\n")
    evaluation = data.get("evaluation")
    checks_file = evaluation.get("checks_file") if isinstance(evaluation, dict) else None
    checks = read_valid_checks(
        read_yaml(resolve_task_path(manifest, str(checks_file or "evaluator/checks.yaml"))), strict=False
    )
    workspace = next((name for name in _WORKSPACE_DIRECTORIES if (directory / name).is_dir()), None)
    entries = _list_artifact_entries(manifest, checks, request)
    references, absent_references = _list_references(manifest, entries, workspace)
    task = {
        **{key: data[key] for key in ("tags", "weights", "frozen") if data.get(key)},
        "id": data.get("task_id") or directory.resolve().name,
        "request": request,
        "is_package": True,
        "checks": checks,
        "references": references,
        "absent_references": absent_references,
        "workspace": workspace,
        "history": _read_history(resolve_task_path(manifest, f"{workspace}/session_chat_history.json")),
        "artifacts": list(
            {artifact.path: artifact for artifact in (_load_artifact(manifest, entry) for entry in entries)}.values()
        ),
    }
    return manifest.validate_as(FileTask, task)


def get_rubric_path(output: str) -> str:
    """Where a package keeps an artifact's criteria, unless it says otherwise."""
    return f"evaluator/criteria/{PurePosixPath(output).name}.json"


def _read_optional_json(path: Path) -> ConfigDocument | None:
    return read_json(path) if path.is_file() else None


def _get_list(document: ConfigDocument, key: str) -> list[Any]:
    """The list under a key, or the bare list that stands for it."""
    items = document.data.get(key) if isinstance(document.data, dict) else document.data
    if not isinstance(items, list) or not all(isinstance(item, dict | str) for item in items):
        raise TaskError(document.format_error([key], "expected a list here."))
    return items


def _list_artifact_entries(manifest: ConfigDocument, checks: list[Check], request: str) -> list[dict[str, Any]]:
    """What the package says about each artifact. With no list, they are the outputs that it names."""
    if listing := _read_optional_json(resolve_task_path(manifest, "evaluator/llm_judge_artifacts.json")):
        defaults = listing.data if isinstance(listing.data, dict) else {}
        items = _get_list(listing, "artifacts")
        return [{**defaults, **({"output_file": item} if isinstance(item, str) else item)} for item in items]
    outputs = [
        path
        for check in checks
        for path in check.list_target_paths()
        if get_top_directory(path) == OUTPUTS_DIRECTORY and get_suffix(path)
    ]
    requested_outputs = [f"{OUTPUTS_DIRECTORY}/{name}" for name in _NAMED_OUTPUT.findall(request)]
    return [{"output_file": path} for path in dict.fromkeys(outputs or requested_outputs)]


def _load_artifact(manifest: ConfigDocument, entry: dict[str, Any]) -> Artifact:
    path = next((str(entry[key]) for key in ("output_file", "path", "file") if entry.get(key)), None)
    if path is None:
        raise TaskError(f"{manifest.path.parent}/evaluator/llm_judge_artifacts.json: an artifact has no output_file.")
    if entry.get("criteria"):
        rubric: ConfigDocument | None = ConfigDocument(
            resolve_task_path(manifest, "evaluator/llm_judge_artifacts.json"), entry["criteria"]
        )
    elif rubric_path := entry.get("criteria_file") or entry.get("rubric_file"):
        rubric = read_json(resolve_task_path(manifest, str(rubric_path)))
    else:
        default_paths = (get_rubric_path(path), "evaluator/llm_judge_criteria.json")
        rubric = next(
            filter(None, (_read_optional_json(resolve_task_path(manifest, name)) for name in default_paths)), None
        )
    if rubric is None:
        return manifest.validate_as(Artifact, {"path": path})
    items = _get_list(rubric, "criteria")
    is_prose = get_suffix(path) in _PROSE_SUFFIXES or FAMILY_BY_SUFFIX.get(get_suffix(path)) == "code"
    if is_prose and len(items) not in _PROSE_CRITERION_COUNTS:
        raise TaskError(
            rubric.format_error(["criteria"], f"a package's rubric has 3 to 16 criteria, not {len(items)}.")
        )
    for index, item in enumerate(items):
        if isinstance(item, dict) and not (item.get("description") or item.get("text")):
            raise TaskError(rubric.format_error(["criteria", index, "description"], "this is required."))
    criteria = [_build_criterion(item, number, is_prose) for number, item in enumerate(items, 1)]
    return rubric.validate_as(Artifact, {"path": path, "criteria": criteria})


def _build_criterion(item: Any, number: int, needs_levels: bool) -> dict[str, Any]:
    fields = {"description": item} if isinstance(item, str) else item
    levels = {"levels": fields.get("levels")} if needs_levels or fields.get("levels") else {}
    text = fields.get("description") or fields.get("text")
    return {"id": fields.get("id") or f"criterion_{number}", "text": text, "weight": fields.get("weight", 1), **levels}


def _list_references(
    manifest: ConfigDocument, entries: list[dict[str, Any]], workspace: str | None
) -> tuple[list[str], list[str]]:
    """Those that are there, and those that are not. All count, even if the instruction names only some."""
    reference_files = {str(entry["reference_file"]) for entry in entries if entry.get("reference_file")}
    listings = [read_json(resolve_task_path(manifest, name)) for name in sorted(reference_files)]
    listings = listings or list(
        filter(None, [_read_optional_json(resolve_task_path(manifest, "evaluator/llm_judge_references.json"))])
    )
    if not listings:
        return _list_default_references(manifest, workspace), []
    items = [item for listing in listings for item in _get_list(listing, "references")]
    present, absent = [], []
    for name in dict.fromkeys(item if isinstance(item, str) else str(item.get("path")) for item in items):
        # Filling a package in moves its workspace.
        existing = [
            candidate for candidate in (name, f"environment/{name}") if resolve_task_path(manifest, candidate).exists()
        ]
        present += existing[:1]
        absent += [] if existing else [name]
    return present, absent


def _list_default_references(manifest: ConfigDocument, workspace: str | None) -> list[str]:
    directories = [name for name in (workspace, "web_reference") if name and resolve_task_path(manifest, name).is_dir()]
    paths = [
        f"{directory}/{name}"
        for directory in directories
        for name in list_files(resolve_task_path(manifest, directory))
    ]
    gold = [name for name in ["evaluator/gold_answer_reference.json"] if resolve_task_path(manifest, name).is_file()]
    return [*gold, *(path for path in paths if "/." not in path and "/uploads_raw/" not in path)]


def _read_history(path: Path) -> list[dict[str, str]]:
    document = _read_optional_json(path)
    messages = [item for item in _get_list(document, "messages") if isinstance(item, dict)] if document else []
    return [{"role": str(item.get("role", "user")), "content": str(item.get("content") or "")} for item in messages]
