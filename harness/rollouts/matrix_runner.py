"""Runs and judges each rollout of a `MatrixPlan`, skipping the work that the checkpoint already records."""

import asyncio
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from refuto.errors import ROLLOUT_FAILED, NotFoundError, RefutoError
from refuto.harness.rollouts.judging_backends import JudgingBackend
from refuto.harness.rollouts.matrix_checkpoint import MatrixCheckpoint
from refuto.harness.rollouts.matrix_planning import MatrixPlan, RolloutSpec
from refuto.harness.rollouts.rollout_execution import RolloutResult, run_rollout
from refuto.harness.rollouts.rollout_export import export_rollout
from refuto.judge.engine import Engine
from refuto.schema.base_models import compute_sha256
from refuto.schema.run import Job, Run, StoredSubmission, StoredTask, generate_id


async def run_matrix(
    plan: MatrixPlan,
    engine: Engine,
    backend: JudgingBackend,
    *,
    max_concurrency: int = 1,
    export_directory: Path | None = None,
    on_run_finished: Callable[[Run], None] = lambda _: None,
) -> list[Run]:
    """Run and judge the rollouts of `plan` as one batch, and return their runs in plan order.

    At most `max_concurrency` agents run at a time. A rollout that ends with an error does not affect the others,
    and is retried by the next call.
    """
    stored_tasks: dict[str, StoredTask] = {}
    for agent_task in (spec.agent_task for spec in plan.rollout_specs):
        if (task_id := agent_task.task.id) not in stored_tasks:
            stored_tasks[task_id] = await engine.store_task(agent_task.task, agent_task.directory)
            await backend.prepare_task(agent_task, stored_tasks[task_id])
    key_parts = [
        backend.fingerprint,
        *(task.spec + task.tree for task in stored_tasks.values()),
        *(spec.key for spec in plan.rollout_specs),
    ]
    checkpoint = MatrixCheckpoint(engine.settings.store, compute_sha256("\n".join(key_parts))[:32])
    with checkpoint.acquire_lock():
        batch_id = checkpoint.load_id("batch") or checkpoint.save_id("batch", await backend.create_batch())
        runner = _MatrixRunner(engine, backend, checkpoint, batch_id, max_concurrency)

        async def run_and_judge_rollout(spec: RolloutSpec) -> Run:
            result = checkpoint.load_result(spec) or await runner.run_rollout(spec)
            if export_directory:
                await asyncio.to_thread(export_rollout, spec, result, engine.archive.blobs, export_directory)
            on_run_finished(run := await runner.judge_rollout(spec, result, stored_tasks[spec.agent_task.task.id]))
            return run

        async with asyncio.TaskGroup() as group:
            rollout_tasks = [group.create_task(run_and_judge_rollout(spec)) for spec in plan.rollout_specs]
    return [task.result() for task in rollout_tasks]


class _MatrixRunner:
    def __init__(
        self, engine: Engine, backend: JudgingBackend, checkpoint: MatrixCheckpoint, batch_id: str, max_concurrency: int
    ) -> None:
        self._archive, self._backend, self._checkpoint, self._batch_id = engine.archive, backend, checkpoint, batch_id
        self._rollout_semaphore = asyncio.Semaphore(max_concurrency)
        self._judging_semaphore = asyncio.Semaphore(max_concurrency)

    async def run_rollout(self, spec: RolloutSpec) -> RolloutResult:
        async with self._rollout_semaphore:
            scratch_directory = tempfile.TemporaryDirectory(
                dir=self._checkpoint.scratch_directory, ignore_cleanup_errors=True
            )
            try:
                result = await run_rollout(spec, self._archive.blobs, Path(scratch_directory.name))
                if result.rollout.ending != "error":
                    self._checkpoint.save_result(spec.key, result)
                return result
            finally:
                await asyncio.to_thread(scratch_directory.cleanup)

    async def judge_rollout(self, spec: RolloutSpec, result: RolloutResult, task: StoredTask) -> Run:
        job = Job(
            task=task,
            submission=StoredSubmission(name=spec.name, tree=result.tree, redactions=result.redactions),
            options=self._backend.options,
            batch=self._batch_id,
            labels=spec.labels,
            rollout=result.rollout,
        )
        if result.rollout.ending == "error":
            return await self._archive_failed_run(job, f"The rollout failed: {result.rollout.detail}", ROLLOUT_FAILED)
        try:
            async with self._judging_semaphore:
                return await self._resume_or_run_job(job, spec.key)
        except RefutoError as error:
            return await self._archive_failed_run(job, str(error), error.error_code)

    async def _resume_or_run_job(self, job: Job, rollout_key: str) -> Run:
        """Resume the saved job for `rollout_key`, or run `job`.

        The job id is saved before judging starts, so that a job that outlives this process can be resumed.
        """
        if previous_job_id := self._checkpoint.load_id(rollout_key):
            with suppress(NotFoundError):  # The job was cancelled on the service.
                run = await self._backend.run_job(job.model_copy(update={"id": previous_job_id}))
                if run.status == "done":
                    return run
        self._checkpoint.save_id(rollout_key, job.id)
        return await self._backend.run_job(job)

    async def _archive_failed_run(self, job: Job, error: str, error_code: str) -> Run:
        """Archive an error run for `job`, so that comparisons include it when counting unjudged rollouts."""
        job = job.model_copy(update={"id": generate_id()})
        run = Run(
            id=job.id,
            task=job.task.id,
            submission=job.submission.name,
            status="error",
            error=error,
            error_code=error_code,
            created_at=datetime.now(UTC),
            job=job,
        )
        return await asyncio.to_thread(self._archive.save_run, run)
