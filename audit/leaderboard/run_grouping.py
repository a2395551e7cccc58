"""Which runs count, and whose they are: the ground that comparisons and agreement share."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import PurePosixPath
from typing import TypeVar

from refuto.errors import InputError
from refuto.rubrics.suite_loader import split_submission_name
from refuto.schema.base_models import FrozenModel
from refuto.schema.model_spec import ModelSpec
from refuto.schema.run import JudgingOptions, Run

CLEAN_CONDITION = "clean"
"""The condition that others are measured against."""

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class LeaderboardKey(FrozenModel):
    """A row of a leaderboard: what made the submissions, under which condition, and who judged them."""

    agent: str = ""
    """The harness or, for runs with no labels, the submission's path with `*` for the task."""
    model: str = ""
    """The agent's model."""
    condition: str = CLEAN_CONDITION
    """The environment that it worked in."""
    judge: str
    """The judge models and their options."""

    @property
    def name(self) -> str:
        return " · ".join(filter(None, (self.agent, self.model)))


def get_leaderboard_key(run: Run) -> LeaderboardKey:
    labels = run.job.labels
    agent, model = labels.get("agent", ""), labels.get("model", "")
    if not agent and not model:
        agent = str(
            PurePosixPath(*("*" if part == run.task else part for part in split_submission_name(run.submission)))
        )
        agent = f"{run.job.owner}: {agent}" if run.job.owner else agent
    return LeaderboardKey(
        agent=agent, model=model, condition=labels.get("condition") or CLEAN_CONDITION, judge=get_judge_name(run)
    )


def get_judge_name(run: Run) -> str:
    return format_judge_name(run.job.options)


def format_judge_name(options: JudgingOptions) -> str:
    """Names the judging, so that runs judged in different ways are never pooled."""

    def format_model(model: ModelSpec) -> str:
        qualifiers = [model.effort, None if model.temperature is None else f"temperature {model.temperature:g}"]
        return " ".join([str(model), *(f"({qualifier})" for qualifier in qualifiers if qualifier)])

    parts = [" + ".join(map(format_model, options.models)) or "no model"]
    if options.refuter and options.refuter not in options.models[:1]:
        parts.append(f"refuter {format_model(options.refuter)}")
    if options.samples and options.models:
        parts.append(f"samples {options.samples}")
    return ", ".join(parts)


def get_attempt_key(run: Run) -> Hashable:
    """Equal for runs of one attempt at one task, whoever judged it."""
    seed = run.job.rollout.seed if run.job.rollout else None
    # A path names one submission, whose files may change. An upload's name is only a caption, which many may share.
    upload_key = (run.job.owner, run.job.submission.tree) if run.job.owner else None
    return run.task, split_submission_name(run.submission), frozenset(run.job.labels.items()), seed, upload_key


def select_latest_runs(runs: Iterable[Run], get_key: Callable[[Run], Hashable] = get_attempt_key) -> list[Run]:
    """One run for each attempt and judge: the newest, or the newest that is done if the same files failed later."""
    latest_runs = []
    for group in group_by(runs, lambda run: (get_key(run), get_judge_name(run))).values():
        group.sort(key=lambda run: (run.created_at, run.id), reverse=True)
        newest_run = group[0]
        input_key = (newest_run.job.submission.tree, _format_rubric_version(newest_run))
        done_runs = (
            run
            for run in group
            if run.status == "done" and (run.job.submission.tree, _format_rubric_version(run)) == input_key
        )
        latest_runs.append(next(done_runs, newest_run))
    reject_mixed_rubrics(latest_runs)
    return sorted(latest_runs, key=lambda run: (run.task, run.submission, run.id))


def reject_mixed_rubrics(runs: Sequence[Run]) -> None:
    for task_id, task_runs in group_by(runs, lambda run: run.task).items():
        run_id_by_rubric = {_format_rubric_version(run): run.id for run in task_runs}
        if len(run_id_by_rubric) > 1:
            rubric_list = " and ".join(
                f"{rubric_version} (run {run_id})" for rubric_version, run_id in run_id_by_rubric.items()
            )
            raise InputError(
                f"The runs of task {task_id!r} were judged on different rubrics: {rubric_list}. "
                "Choose runs of one rubric, or judge the others again."
            )


def _format_rubric_version(run: Run) -> str:
    return run.job.task.rubric_hash[:12] + (" as published" if run.job.options.as_published else "")


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
