"""Where rollouts are judged: in this process, or by a Refuto service."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress

from refuto.api import Judging
from refuto.client import Client
from refuto.errors import InputError
from refuto.harness.rollouts.agent_task import AgentTask
from refuto.judge.engine import Engine
from refuto.schema.run import Job, JudgingOptions, Run, StoredTask, generate_id
from refuto.submission_upload import Submission

_POLL_INTERVAL_SECONDS = 2


class JudgingBackend(ABC):
    """Turns the job of judging a rollout into a run."""

    options: JudgingOptions = JudgingOptions()
    """What goes into each job."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Differs for judges whose verdicts may differ."""

    @abstractmethod
    async def prepare_task(self, agent_task: AgentTask, stored_task: StoredTask) -> None:
        """Raise InputError now, before any agent is paid, if the task could not be judged."""

    @abstractmethod
    async def create_batch(self) -> str: ...

    @abstractmethod
    async def run_job(self, job: Job) -> Run:
        """A job whose id was given before is not judged again."""


class LocalJudgingBackend(JudgingBackend):
    """The engine of this process."""

    def __init__(self, engine: Engine, options: JudgingOptions) -> None:
        self._engine, self.options = engine, options

    @property
    def fingerprint(self) -> str:
        return self.options.model_dump_json()

    async def prepare_task(self, agent_task: AgentTask, stored_task: StoredTask) -> None:
        if stored_task.needs_model and not self.options.models:
            raise InputError(
                f"Task {stored_task.id} needs a judge model: {stored_task.needs_model}. Name one with --model."
            )

    async def create_batch(self) -> str:
        return generate_id()

    async def run_job(self, job: Job) -> Run:
        return await self._engine.run_job(job)


class ServiceJudgingBackend(JudgingBackend):
    """A Refuto service. The engine only holds the files until they are sent."""

    def __init__(self, engine: Engine, url: str, client: Client, judging: Judging) -> None:
        self._engine, self._url, self._client, self._judging = engine, url, client, judging

    @property
    def fingerprint(self) -> str:
        return self._url + self._judging.model_dump_json()

    async def prepare_task(self, agent_task: AgentTask, stored_task: StoredTask) -> None:
        allowed_models = await asyncio.to_thread(self._client.list_models)
        if unknown_models := {*self._judging.models, self._judging.refuter_model} - {*allowed_models, None}:
            raise InputError(
                f"The service does not offer {unknown_models.pop()}. It has: {', '.join(allowed_models) or 'none'}."
            )
        registered_task = next(
            (info for info in await asyncio.to_thread(self._client.list_tasks) if info.id == stored_task.id), None
        )
        if registered_task is None:
            await asyncio.to_thread(self._client.register_task, agent_task.directory)
        elif (registered_task.rubric_hash, registered_task.request) != (
            stored_task.rubric_hash,
            agent_task.task.request,
        ):
            raise InputError(
                f"The service has another version of task {stored_task.id}. Register this one, or rename it."
            )

    async def create_batch(self) -> str:
        return (await asyncio.to_thread(self._client.submit_batch, judging=self._judging)).id

    async def run_job(self, job: Job) -> Run:
        assert job.rollout and job.rollout.trajectory and job.rollout.faults
        get_blob = self._engine.archive.blobs.get_bytes
        blobs = [await asyncio.to_thread(get_blob, sha256) for sha256 in (job.rollout.trajectory, job.rollout.faults)]
        async with self._engine.restore_tree(job.submission.tree) as directory:
            submission = Submission(
                directory, name=job.submission.name, labels=job.labels, rollout=job.rollout, blobs=blobs
            )
            submit = self._client.submit
            run = await asyncio.to_thread(submit, job.task.id, submission, self._judging, batch=job.batch, key=job.id)
        # Short waits, so that no thread holds up an interrupt.
        while not run.is_finished:
            with suppress(TimeoutError):
                run = await asyncio.to_thread(self._client.wait, run.id, _POLL_INTERVAL_SECONDS)
        return await asyncio.to_thread(self._client.get_run_record, run.id)
