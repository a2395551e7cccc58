"""Checks that a task's criteria separate a reference solution from the task's initial files."""

import asyncio
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from refuto.errors import InputError, TaskError
from refuto.evidence.apps.build_facts import BaselineFacts
from refuto.evidence.apps.planning.project_files import ProjectFiles
from refuto.evidence.apps.planning.stack_detection import may_contain_app
from refuto.evidence.apps.preparation_error import summarize_log
from refuto.evidence.apps.static_app import find_entry_page
from refuto.evidence.file_tree import list_files
from refuto.judge.engine import Engine
from refuto.rubrics.task_loader import load_task
from refuto.rubrics.tasks.file_task import FileTask
from refuto.rubrics.tasks.web_task import WebTask
from refuto.schema.base_models import FrozenModel
from refuto.schema.run import Job, JudgingOptions, Run, StoredTask
from refuto.schema.task import Task
from refuto.schema.verdicts import CriterionResult

REFERENCE_DIRECTORY = "reference"
_BLANK_PAGE = "<!doctype html><title></title>"

DefectKind = Literal[
    "invalid", "reference_fails", "baseline_passes", "preserve_fails", "baseline_broken", "vacuous", "flaky"
]


class Defect(FrozenModel):
    """A fault of a task."""

    kind: DefectKind
    criterion: str | None = None
    """The id of the criterion or the check."""
    detail: str


class ValidationReport(FrozenModel):
    """The result of validating one task."""

    has_reference: bool = False
    defects: tuple[Defect, ...] = ()
    errors: tuple[str, ...] = ()
    """Why a part of the task could not be validated. These are not defects of the task."""

    @property
    def is_valid(self) -> bool:
        return not (self.defects or self.errors)


def has_app_files(directory: Path) -> bool:
    """Return whether `directory` has an app, as opposed to only the inputs for a new one."""
    files = ProjectFiles(list_files(directory))
    return bool(find_entry_page(files.paths) or files.list_directories_with("package.json") or may_contain_app(files))


async def validate_task(
    engine: Engine, path: Path, options: JudgingOptions, reference_path: Path | None = None
) -> ValidationReport:
    """Judge the reference and the initial files of the task at `path`. The runs are not archived.

    Args:
        reference_path: A correct submission. Defaults to the task's `reference` directory, if it has one.

    Raises:
        InputError: The task needs a judge model and `options` has none, or the reference cannot be opened.
    """
    try:
        task, directory = await asyncio.to_thread(load_task, path)
    except TaskError as error:
        return ValidationReport(defects=(Defect(kind="invalid", detail=str(error)),))
    if (requirement := task.get_model_requirement()) and not options.models:
        raise InputError(f"The task {task.id!r} needs a judge model: {requirement}. Pass --model PROVIDER:NAME.")
    is_task_input = any(Path(name).parts[0] == REFERENCE_DIRECTORY for name in task.list_paths())
    if reference_path is None and (directory / REFERENCE_DIRECTORY).is_dir() and not is_task_input:
        reference_path = directory / REFERENCE_DIRECTORY
    stored_task = await engine.store_task(task, directory)
    with tempfile.TemporaryDirectory(prefix="refuto-") as temporary_directory:
        paths = {"reference": reference_path, "baseline": _prepare_baseline(task, directory, Path(temporary_directory))}
        runs = {name: await _judge_path(engine, stored_task, path, options) for name, path in paths.items() if path}
    defects = list(_iter_reference_defects(runs["reference"])) if "reference" in runs else []
    if isinstance(task, WebTask):
        defects += _iter_web_baseline_defects(task, directory, runs["baseline"])
    elif isinstance(task, FileTask):
        defects += _iter_file_baseline_defects(runs["baseline"])
    errors = [f"The {name} was not judged: {run.error}" for name, run in runs.items() if run.status == "error"]
    errors += [] if runs else ["A task of this kind can only be validated with a reference."]
    return ValidationReport(has_reference="reference" in runs, defects=tuple(defects), errors=tuple(errors))


def _prepare_baseline(task: Task, task_directory: Path, empty_directory: Path) -> Path | None:
    """Return the submission of an agent that did nothing. For a new web app, it is a blank page."""
    if workspace := task.get_workspace():
        return task_directory / workspace
    if isinstance(task, WebTask):
        (empty_directory / "index.html").write_text(_BLANK_PAGE)
    return empty_directory if isinstance(task, WebTask | FileTask) else None


async def _judge_path(engine: Engine, task: StoredTask, path: Path, options: JudgingOptions) -> Run:
    job = Job(task=task, submission=await engine.add_submission(path, task=task), options=options)
    return (await engine.judge_job(job, lambda _: None)).run


def _iter_reference_defects(run: Run) -> Iterator[Defect]:
    for check in run.checks:
        if not check.passed:
            yield Defect(kind="reference_fails", criterion=check.id, detail=check.detail)
    for result in run.criteria:
        if result.verdict not in ("PASS", None):
            yield Defect(kind="reference_fails", criterion=result.id, detail=_explain_verdict(result))
        yield from _iter_witness_defects(result, "vacuous")
        yield from _iter_witness_defects(result, "flaky")


def _iter_web_baseline_defects(task: WebTask, task_directory: Path, run: Run) -> Iterator[Defect]:
    facts = BaselineFacts.parse(run.facts)
    if facts.starts is False and has_app_files(task_directory / (task.baseline or "")):
        yield Defect(kind="baseline_broken", detail=summarize_log(facts.startup_log or "") or "It does not start.")
        return
    preserved_ids = {criterion.id for criterion in task.criteria if criterion.preserve}
    for result in (result for result in run.criteria if result.verdict):
        if result.id not in preserved_ids and result.verdict != "FAIL":
            yield Defect(kind="baseline_passes", criterion=result.id, detail=_explain_verdict(result))
        elif result.id in preserved_ids and task.baseline:
            if result.verdict != "PASS":
                yield Defect(kind="preserve_fails", criterion=result.id, detail=_explain_verdict(result))
            yield from _iter_witness_defects(result, "flaky")


def _iter_file_baseline_defects(run: Run) -> Iterator[Defect]:
    """A file task has no `preserve`, so its initial files may meet some criteria of an artifact, but not all."""
    if run.status == "error":
        return
    for artifact in dict.fromkeys(result.group for result in run.criteria):
        if all(result.verdict == "PASS" for result in run.criteria if result.group == artifact):
            yield Defect(kind="baseline_passes", detail=f"The initial {artifact} passes all of its criteria.")
    if not run.criteria and all(check.passed for check in run.checks):
        yield Defect(kind="baseline_passes", detail="The initial files pass every check.")


def _iter_witness_defects(result: CriterionResult, kind: Literal["vacuous", "flaky"]) -> Iterator[Defect]:
    if summaries := [finding.summary for finding in result.findings if finding.dispute == kind]:
        yield Defect(kind=kind, criterion=result.id, detail=" ".join(summaries))


def _explain_verdict(result: CriterionResult) -> str:
    reasons = [finding.summary for finding in result.findings if finding.cap is not None]
    return f"{result.verdict}: {' '.join(reasons or [ruling.rationale for ruling in result.rulings[:1]])}"
