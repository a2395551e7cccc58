"""Judges a job and archives the run. The command line, the service and the harnesses all use this engine."""

import asyncio
import logging
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from refuto.archive import Archive
from refuto.archive.transcript_writer import store_transcript
from refuto.errors import EVIDENCE_MISSING, INTERNAL_ERROR, ArchiveError, InputError, JudgingError, SubmissionError
from refuto.evidence.submission_unpacker import skip_wrapper_directories
from refuto.grading.conversation import RunContext
from refuto.grading.subject import ResponseStub, Subject, SubjectContext
from refuto.judge.graph import run_pipeline
from refuto.judge.nodes.aggregate import build_partial_results
from refuto.judge.state import PipelineContext, PipelineState
from refuto.judge.subject_registry import apply_decisions, get_subject_class
from refuto.judge.submission_storage import store_submission, store_task_files
from refuto.models.client import ModelClient
from refuto.rubrics.task_loader import load_task
from refuto.schema.error_info import describe_error
from refuto.schema.evidence import EvidenceStore
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.run import Job, JudgingOptions, Run, StoredSubmission, StoredTask
from refuto.schema.task import Task
from refuto.settings import Settings
from refuto.utilities.resource_registry import ResourceRegistry
from refuto.utilities.temporary_directories import register_process
from refuto.utilities.text_formatting import replace_surrogates

logger = logging.getLogger(__name__)


def create_rejudge_job(run: Run, options: JudgingOptions, live: bool = False) -> Job:
    """Create a job that rejudges `run` from its archived evidence or, if `live`, from its archived files."""
    job_fields = run.job.model_dump(exclude={"id", "options", "parent", "live", "batch"})
    return Job(**job_fields, options=options, parent=run.id, live=live)


@dataclass(frozen=True)
class UnarchivedRun:
    """A judged run, with the content that `Engine.archive_run` stores for it."""

    run: Run
    evidence_store: EvidenceStore
    call_log: ModelCallLog


class Engine:
    """Judges jobs concurrently. The jobs share one archive, one model client and resources such as the browser."""

    def __init__(
        self,
        settings: Settings,
        archive: Archive | None = None,
        model_client: ModelClient | None = None,
        *,
        spending_cap_usd: float | None = None,
        use_batch_api: bool = False,
    ) -> None:
        """Create an engine. The caller must close an `archive` or `model_client` that it passes.

        `spending_cap_usd` and `use_batch_api` configure the engine's `ModelClient`, unless `model_client` is passed.
        """
        self.settings = settings
        self.archive = archive or Archive(settings)
        self.model_client = model_client or ModelClient(
            settings, spending_cap_usd=spending_cap_usd, use_batch_api=use_batch_api
        )
        self.resources = ResourceRegistry()
        self._exit_stack = AsyncExitStack()
        self._exit_stack.enter_context(register_process())
        if archive is None:
            self._exit_stack.callback(self.archive.close)
        if model_client is None:
            self._exit_stack.push_async_exit(self.model_client)
        self._exit_stack.push_async_callback(self.resources.aclose)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit_stack.aclose()

    async def add_task(self, path: Path) -> StoredTask:
        """Load and archive the task at `path`."""
        return await self.store_task(*await asyncio.to_thread(load_task, path))

    async def store_task(self, task: Task, task_directory: Path) -> StoredTask:
        """Archive `task` and the files in `task_directory` that it references."""
        blobs = self.archive.blobs
        return StoredTask(
            id=task.id,
            kind=task.kind,
            spec=await asyncio.to_thread(blobs.put_bytes, task.model_dump_json(exclude_defaults=True).encode()),
            tree=await asyncio.to_thread(store_task_files, blobs, task, task_directory),
            rubric_hash=task.compute_rubric_hash(),
            tags=tuple(task.tags),
            needs_model=task.get_model_requirement(),
        )

    async def add_submission(
        self, path: Path, name: str | None = None, task: StoredTask | None = None, ref: str | None = None
    ) -> StoredSubmission:
        """Archive the submission at `path`, with its secrets replaced.

        Args:
            path: A directory, an archive, a git repository or bundle, a patch, a chat reply or any other single file.
            name: Defaults to `path`.
            task: The task whose initial files a patch or a reply changes. Without it, both are stored as they are.
            ref: The git revision to archive.

        Raises:
            SubmissionError: The submission cannot be unpacked, checked out or applied.
        """
        opened_task, task_directory = await self.open_task(task) if task else (None, Path())
        return await store_submission(self.archive.blobs, path, name or str(path), ref, opened_task, task_directory)

    async def store_submission_or_error(
        self, path: Path, name: str, task: StoredTask | None = None, ref: str | None = None
    ) -> StoredSubmission:
        """Call `add_submission`, and return a `SubmissionError` in the field `refused` instead of raising it.

        Judging such a submission produces a run with that error, and the rest of its batch is unaffected.
        """
        try:
            return await self.add_submission(path, name, task, ref)
        except SubmissionError as error:
            return StoredSubmission(name=replace_surrogates(name), tree="", refused=replace_surrogates(str(error)))

    async def open_task(self, stored_task: StoredTask) -> tuple[Task, Path]:
        """Return an archived task and a directory with its files. The directory exists until the engine is closed."""

        @asynccontextmanager
        async def restore_task() -> AsyncIterator[tuple[Task, Path]]:
            task_json = await asyncio.to_thread(self.archive.blobs.get_bytes, stored_task.spec)
            async with self.restore_tree(stored_task.tree) as task_directory:
                yield get_subject_class(stored_task.kind).task_type.model_validate_json(task_json), task_directory

        return await self.resources.get_or_open(("task", stored_task.spec, stored_task.tree), restore_task)

    @asynccontextmanager
    async def restore_tree(self, tree_hash: str, strip_root_directory: bool = False) -> AsyncIterator[Path]:
        """Restore an archived tree to a temporary directory, which is deleted on exit.

        If `strip_root_directory` is set, the yielded path skips the directories that only wrap the content.
        """
        with tempfile.TemporaryDirectory(prefix="refuto-", ignore_cleanup_errors=True) as temporary_directory:
            root = Path(temporary_directory)
            await asyncio.to_thread(self.archive.blobs.restore_tree, tree_hash, root)
            yield skip_wrapper_directories(root) if strip_root_directory else root

    async def run_job(self, job: Job, report_progress: Callable[[str], None] = lambda _: None) -> Run:
        """Judge `job` and archive the run, or return the archived run if `job.id` already has one.

        An exception during judging is not raised. It is archived as a run whose status is `error`.
        """
        if archived_run := await asyncio.to_thread(self.archive.find_run, job.id):
            return archived_run
        if job.parent:
            await asyncio.to_thread(self._pin_job_files, job)
        return await asyncio.to_thread(self.archive_run, await self.judge_job(job, report_progress))

    def _pin_job_files(self, job: Job) -> None:
        """Keep the files of a rejudge, even if its parent is deleted and the archive is pruned while it runs."""
        rollout_logs = (job.rollout.trajectory, job.rollout.faults) if job.rollout else ()
        with suppress(ArchiveError):  # Judging reports an unreadable blob.
            self.archive.blobs.put_all(map(self.archive.blobs.get_bytes, filter(None, (job.task.spec, *rollout_logs))))
            for tree_hash in filter(None, (job.task.tree, job.submission.tree)):
                self.archive.blobs.pin_tree(tree_hash)

    async def judge_job(self, job: Job, report_progress: Callable[[str], None]) -> UnarchivedRun:
        """Judge `job` without archiving the run. An exception during judging gives a run whose status is `error`.

        If the archived evidence of a rejudge cannot be used, the job becomes live.
        """
        call_log = ModelCallLog(batch_id=job.batch)
        result, is_evidence_missing = await self._run_pipeline(job, call_log, report_progress)
        if is_evidence_missing and not job.live:
            result, _ = await self._run_pipeline(job.model_copy(update={"live": True}), call_log, report_progress)
        report_progress("archiving")
        return result

    async def _run_pipeline(
        self, job: Job, call_log: ModelCallLog, report_progress: Callable[[str], None]
    ) -> tuple[UnarchivedRun, bool]:
        """Return the run, and whether it was aborted for lack of archived evidence."""
        created_at, start_time, evidence_store = datetime.now(UTC), time.monotonic(), EvidenceStore()

        def open_stubbed_context(
            evidence_store: EvidenceStore, stubs: Sequence[ResponseStub]
        ) -> AbstractAsyncContextManager[RunContext]:
            return self._open_run_context(job, evidence_store, call_log, report_progress, stubs)

        try:
            parent = None if job.live else await asyncio.to_thread(self.archive.find_run, job.parent or "")
            if not (parent or job.live):
                raise JudgingError(f"The parent run {job.parent} has been deleted.", error_code=EVIDENCE_MISSING)
            if parent:
                evidence_store = await asyncio.to_thread(self.archive.load_evidence_store, parent)
            async with self._open_run_context(job, evidence_store, call_log, report_progress) as run_context:
                pipeline_context = PipelineContext(run_context, self.archive.blobs.get_bytes, open_stubbed_context)
                state = await run_pipeline(pipeline_context, parent)
                exception = state["exception"]
                outcome = _build_outcome_fields(state, run_context.subject)
        except Exception as error:
            exception, outcome = error, _build_error_fields(error)
        error_code = describe_error(exception).code if exception else None
        if error_code == INTERNAL_ERROR:
            logger.error("Run %s failed", job.id, exc_info=exception)
        run = Run(
            id=job.id,
            task=job.task.id,
            submission=job.submission.name,
            status="error",
            created_at=created_at,
            seconds=round(time.monotonic() - start_time, 3),
            job=job,
            usage=call_log.sum_usage_by_role(),
            prompts=call_log.prompt_versions,
            evidence=tuple(evidence_store),
        )
        return UnarchivedRun(run.model_copy(update=outcome), evidence_store, call_log), error_code == EVIDENCE_MISSING

    @asynccontextmanager
    async def _open_run_context(
        self,
        job: Job,
        evidence_store: EvidenceStore,
        call_log: ModelCallLog,
        report_progress: Callable[[str], None],
        stubs: Sequence[ResponseStub] = (),
    ) -> AsyncIterator[RunContext]:
        if job.submission.refused:
            raise SubmissionError(job.submission.refused)
        task, task_directory = await self.open_task(job.task)
        parent = await asyncio.to_thread(self.archive.find_run, job.parent) if job.parent else None
        async with self.restore_tree(job.submission.tree, task.strips_root_directory) as submission_directory:
            context = SubjectContext(
                job,
                task_directory,
                submission_directory,
                evidence_store,
                self.settings,
                self.resources,
                report_progress,
                stubs,
                self.model_client,
                call_log,
                parent.evidence if parent else (),
            )
            yield RunContext(get_subject_class(task.kind)(task, context), self.model_client, call_log)

    def archive_run(self, result: UnarchivedRun) -> Run:
        """Store `result` and return its run, or the stored run if one has the same id."""
        self.archive.blobs.put_all(result.evidence_store.contents.values())
        transcript_hash = store_transcript(result.call_log.exchanges, self.archive.blobs)
        return self.archive.save_run(result.run.model_copy(update={"transcript": transcript_hash}), apply_decisions)


def _build_outcome_fields(state: PipelineState, subject: Subject[Any]) -> dict[str, object]:
    """Return the fields of `Run` that come from the pipeline's final state."""
    fields: dict[str, object] = {
        "criteria": tuple(state["results"]),
        "rubric": tuple(criterion_state.criterion for criterion_state in state["criteria"].values()),
        "facts": dict(state["facts"]),
    }
    if exception := state["exception"]:
        partial_results = build_partial_results(state, subject, describe_error(exception))
        return {**fields, **_build_error_fields(exception), "criteria": tuple(partial_results)}
    if failed_result := next((result for result in state["results"] if result.error_code), None):
        return {**fields, "status": "error", "error": failed_result.error, "error_code": failed_result.error_code}
    if attribution_error := state["attribution_error"]:
        fields |= {"attribution_error": attribution_error.message, "attribution_error_code": attribution_error.code}
    return {**fields, "status": "done", "scores": state["scores"], "attribution": state["attribution"]}


def _build_error_fields(exception: Exception) -> dict[str, object]:
    """Return the fields of `Run` for an exception that aborted the run."""
    error = describe_error(exception)
    is_input_error = isinstance(exception, InputError)
    return {"status": "error", "error": error.message, "error_code": error.code, "bad_input": is_input_error}
