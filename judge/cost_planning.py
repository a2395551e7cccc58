"""Predicts the model calls of jobs, for a cost estimate."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from refuto.grading.subject import GraderRole
from refuto.judge.engine import Engine
from refuto.judge.subject_registry import get_subject_class
from refuto.models.cost_estimate import PlannedCalls
from refuto.schema.model_spec import ModelSpec
from refuto.schema.run import Job, JudgingOptions, Run
from refuto.schema.task import Task

_CallsByRole = Mapping[GraderRole, PlannedCalls]
"""The calls of one sample of one model, by role."""


async def plan_job_calls(engine: Engine, jobs: Iterable[Job]) -> list[tuple[ModelSpec, PlannedCalls]]:
    """Return the calls of the `jobs` that have no archived run.

    A rejudge is predicted from its parent's recorded usage, and any other job from its task.
    """
    plan: list[tuple[ModelSpec, PlannedCalls]] = []
    for job in jobs:
        if not job.options.refuter or job.submission.refused:
            continue
        if await asyncio.to_thread(engine.archive.find_run, job.id):
            continue
        parent = await asyncio.to_thread(engine.archive.find_run, job.parent) if job.parent else None
        task, _ = await engine.open_task(job.task)
        plan += plan_task_calls(task, job.options, _get_recorded_calls(parent) if parent else {})
    return plan


def plan_task_calls(
    task: Task, options: JudgingOptions, recorded_calls: _CallsByRole | None = None
) -> Iterator[tuple[ModelSpec, PlannedCalls]]:
    """Yield the calls that judge one submission to `task`. `recorded_calls` overrides the subject's typical calls."""
    calls_by_role = {**get_subject_class(task.kind).estimate_calls(task), **(recorded_calls or {})}
    if calls := calls_by_role.get("judge"):
        sample_calls = replace(calls, count=calls.count * _get_sample_count(task.kind, options))
        yield from ((model, sample_calls) for model in options.models)
    if options.refuter and (calls := calls_by_role.get("refuter")):
        yield options.refuter, calls


def _get_recorded_calls(run: Run) -> _CallsByRole:
    options = run.job.options
    judge_count = len(options.models) * _get_sample_count(run.job.task.kind, options)
    grader_counts: dict[GraderRole, int] = {"judge": judge_count, "refuter": 1}
    return {
        role: PlannedCalls(
            -(-(usage.calls + usage.replayed) // grader_count),
            usage.input_tokens // usage.calls,
            usage.output_tokens // usage.calls,
        )
        for role, grader_count in grader_counts.items()
        if run.status == "done" and (usage := run.usage.get(role)) and usage.calls
    }


def _get_sample_count(kind: str, options: JudgingOptions) -> int:
    return options.samples or get_subject_class(kind).default_sample_count
