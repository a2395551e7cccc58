"""Plans the jobs of a suite, so that a repeated run judges only new, changed or failed submissions."""

import asyncio
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from refuto.errors import InputError, TaskError
from refuto.judge.engine import Engine
from refuto.judge.submission_storage import store_rollout_logs
from refuto.rubrics.benchmarks.harbor.job_reader import HarborTrial
from refuto.rubrics.loaders.config_loader import suggest_close_match
from refuto.rubrics.suite_loader import SuiteMember, find_submissions
from refuto.schema.base_models import compute_sha256
from refuto.schema.rollout import Rollout
from refuto.schema.run import Job, JudgingOptions, StoredSubmission, StoredTask
from refuto.utilities.atomic_write import write_file_atomically

_MARKER_FILE = "suite.json"


@dataclass(frozen=True)
class SuiteSubmission:
    """One submission to one task of the suite."""

    suite_task: SuiteMember
    path: Path
    labels: Mapping[str, str]
    missing_reason: str | None = None
    """Why there is nothing to judge. The run then ends in an error, instead of scoring zero or being omitted."""
    rollout: Rollout | None = None
    trajectory: bytes | None = None
    agent_directory: Path | None = None
    """The directory whose path becomes the `agent` label."""


def collect_directory_submissions(
    directory: Path, suite_tasks: Sequence[SuiteMember], labels: Mapping[str, str]
) -> list[SuiteSubmission]:
    """Return a submission in `directory` for each task.

    The directory's path becomes the `agent` label, unless `labels` has `agent` or `model`.
    """
    agent_directory = None if labels.keys() & {"agent", "model"} else directory
    return [
        SuiteSubmission(
            suite_task,
            path or directory / suite_task.task.id,
            labels,
            None if path else "There is no such submission.",
            agent_directory=agent_directory,
        )
        for suite_task, path in zip(suite_tasks, find_submissions(suite_tasks, directory), strict=True)
    ]


def collect_harbor_submissions(
    trials: Sequence[HarborTrial], suite_tasks: Sequence[SuiteMember], labels: Mapping[str, str]
) -> list[SuiteSubmission]:
    """Return a submission for each Harbor trial, matched to a task by name."""
    tasks_by_name = {name: suite_task for suite_task in suite_tasks for name in suite_task.submission_names}
    tasks_by_name |= {suite_task.task.id.lower(): suite_task for suite_task in suite_tasks}
    submissions = []
    for trial in trials:
        name = trial.task.lower()
        if not (suite_task := tasks_by_name.get(name) or tasks_by_name.get(name.rpartition("/")[2])):
            suggestion = suggest_close_match(name, list(tasks_by_name))
            raise TaskError(f"No task is called {trial.task!r}, as in {trial.directory}.{suggestion}")
        missing_reason = None if trial.output else trial.rollout.detail
        path = trial.output or trial.directory
        merged_labels = {**trial.labels, **labels}
        submissions.append(
            SuiteSubmission(suite_task, path, merged_labels, missing_reason, trial.rollout, trial.trajectory)
        )
    return submissions


def derive_batch_id(tasks_directory: Path) -> str:
    """Return a batch id that is the same for every suite run on `tasks_directory`."""
    return f"{make_slug(tasks_directory.resolve().name)}-{compute_sha256(str(tasks_directory.resolve()))[:6]}"


def make_slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[-60:] or "suite"


async def plan_suite_jobs(
    engine: Engine, submissions: Sequence[SuiteSubmission], options: JudgingOptions, batch_id: str
) -> list[Job]:
    """Return a job for each submission. A job that the batch already finished keeps its id, so it is not rejudged."""
    stored_tasks: dict[str, StoredTask] = {}
    for suite_task in {submission.suite_task.task.id: submission.suite_task for submission in submissions}.values():
        if not options.models and (reason := suite_task.task.get_model_requirement()):
            raise InputError(f"Task {suite_task.task.id!r} needs a judge model: {reason}. Pass --model PROVIDER:NAME.")
        stored_tasks[suite_task.task.id] = await engine.store_task(suite_task.task, suite_task.directory)
    base_directory = _load_base_directory(engine.settings.store, batch_id)
    jobs = []
    for submission in submissions:
        stored_task = stored_tasks[submission.suite_task.task.id]
        labels = dict(submission.labels)
        if submission.agent_directory:
            labels = {"agent": _format_path(submission.agent_directory, base_directory), **labels}
        name = _format_path(submission.path, base_directory)
        job = Job(
            task=stored_task,
            submission=await _store_submission(engine, submission, name, stored_task),
            options=options,
            batch=batch_id,
            labels=labels,
            rollout=await _store_trajectory(engine, submission),
        )
        jobs.append(job)
    return reuse_finished_jobs(engine, jobs, batch_id)


def reuse_finished_jobs(engine: Engine, jobs: Sequence[Job], batch_id: str) -> list[Job]:
    """Replace each job that the batch has already finished with the archived one, whose id has a run."""
    # A missing or rejected submission counts as finished, because judging it again would repeat the same error.
    finished_runs = (
        run for run in engine.archive.iter_runs(batch=batch_id) if run.status == "done" or run.job.submission.refused
    )
    finished_jobs = {_compute_job_key(run.job): run.job for run in finished_runs}
    return [finished_jobs.get(_compute_job_key(job), job) for job in jobs]


def derive_rejudge_batch_id(jobs: Sequence[Job]) -> str:
    """Return a batch id that depends only on the set of rejudged runs and their options."""
    return f"rejudge-{compute_sha256(json.dumps(sorted(map(_compute_job_key, jobs))))[:12]}"


def claim_output_directory(output_directory: Path, input_paths: Sequence[Path], judge_name: str) -> None:
    """Create `output_directory` if necessary, and mark it as belonging to this suite.

    Raises:
        InputError: The path is a file, or a non-empty directory that is not marked with the same inputs and judge.
    """
    marker_path = output_directory / _MARKER_FILE
    identity = serialize_suite_identity(input_paths, judge_name)
    is_occupied = output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir()))
    if is_occupied and not (marker_path.is_file() and marker_path.read_bytes() == identity.encode()):
        raise InputError(
            f"{output_directory} holds other files, or results for other inputs or another judge. "
            "Pass a new directory with --out."
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    if not is_occupied:
        marker_path.write_bytes(identity.encode())


def serialize_suite_identity(input_paths: Sequence[Path], judge_name: str) -> str:
    return json.dumps({"inputs": [str(path.resolve()) for path in input_paths], "judge": judge_name}, indent=2)


async def _store_trajectory(engine: Engine, submission: SuiteSubmission) -> Rollout | None:
    """Store the redacted trajectory of `submission`, and return the rollout that references it."""
    if not (submission.rollout and submission.trajectory):
        return submission.rollout
    logs = {compute_sha256(submission.trajectory): submission.trajectory}
    return await asyncio.to_thread(store_rollout_logs, engine.archive.blobs, submission.rollout, logs)


async def _store_submission(
    engine: Engine, submission: SuiteSubmission, name: str, task: StoredTask
) -> StoredSubmission:
    if submission.missing_reason:
        return StoredSubmission(name=name, tree="", refused=submission.missing_reason)
    return await engine.store_submission_or_error(submission.path, name, task)


def _compute_job_key(job: Job) -> str:
    return json.dumps(job.model_dump(mode="json", exclude={"id"}), sort_keys=True)


def _load_base_directory(store_directory: Path, batch_id: str) -> Path:
    """Return the working directory of the batch's first suite, so that names do not depend on where it is resumed."""
    path = store_directory / "suite-directories" / compute_sha256(batch_id)
    if not (path.exists() and Path(json.loads(path.read_bytes())).is_dir()):
        write_file_atomically(path, json.dumps(str(Path.cwd())))
    return Path(json.loads(path.read_bytes()))


def _format_path(path: Path, base_directory: Path) -> str:
    """Return `path` relative to `base_directory` if it is inside it, otherwise as an absolute path."""
    absolute_path = Path(os.path.abspath(path))  # noqa: PTH100 - resolving would rename a linked submission
    return str(absolute_path.relative_to(base_directory) if base_directory in absolute_path.parents else absolute_path)
