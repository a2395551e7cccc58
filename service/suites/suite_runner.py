"""Judges a suite's remaining submissions, compares the runs and writes the output directory."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from refuto.audit.leaderboard.run_comparison import RunComparison, compare_runs
from refuto.audit.leaderboard.run_grouping import format_judge_name
from refuto.errors import InputError
from refuto.judge.engine import Engine
from refuto.rubrics.benchmarks.codesign.result_writer import ResultWriter
from refuto.schema.base_models import compute_sha256
from refuto.schema.run import Job, JudgingOptions, Run
from refuto.service.reports.comparison import render_comparison_html
from refuto.service.reports.comparison.csv_export import render_comparison_csv
from refuto.service.suites import suite_planning
from refuto.service.suites.concurrent_jobs import ProgressFactory, run_jobs_concurrently
from refuto.settings import Settings
from refuto.utilities.atomic_write import write_file_atomically


@dataclass(frozen=True)
class SuiteCallbacks:
    """The callbacks through which a suite reports while it runs."""

    on_run_finished: Callable[[Run], None]
    """Called with each run, in the order of the submissions."""
    on_warning: Callable[[str], None]
    track_progress: ProgressFactory
    on_jobs_planned: Callable[[Engine, Sequence[Job]], Awaitable[None]]
    """Called before any job starts or any output is written. It can raise to stop the suite."""


@dataclass(frozen=True)
class SuiteResult:
    """The runs of a suite, their comparison, and where they were written."""

    batch_id: str
    output_directory: Path
    runs: Sequence[Run]
    comparison: RunComparison


@dataclass(frozen=True)
class SuiteRunner:
    """Runs one suite, reusing the finished runs of its batch."""

    settings: Settings
    input_paths: Sequence[Path]
    """The path of the tasks, followed by the submission directories."""
    submission_groups: Sequence[Sequence[suite_planning.SuiteSubmission]]
    """The submissions, with one group per submission directory, or a single group for all directories."""
    options: JudgingOptions
    output_directory: Path | None = None
    """Defaults to a directory under `settings.store`."""
    batch_id: str | None = None
    """Defaults to an id derived from the path of the tasks."""
    use_batch_api: bool = False

    async def run_suite(
        self, max_concurrency: int, allow_partial: bool, callbacks: SuiteCallbacks, spending_cap_usd: float | None
    ) -> SuiteResult:
        """Judge the submissions, and write `runs.jsonl`, `comparison.csv` and `comparison.html`.

        Args:
            allow_partial: Compute the comparison's means even if some runs ended in an error.
            spending_cap_usd: The total cost after which no model call starts.

        Raises:
            InputError: `output_directory` is inside one of `input_paths`, or contains files that are not this suite's.
        """
        batch_id = self.batch_id or suite_planning.derive_batch_id(self.input_paths[0])
        output_directory = self._resolve_output_directory(batch_id)
        runs = await self._judge_submissions(batch_id, output_directory, max_concurrency, callbacks, spending_cap_usd)
        comparison = compare_runs(runs, allow_partial)
        run_lines = "".join(json.dumps(run.build_summary()) + "\n" for run in runs)
        write_file_atomically(output_directory / "runs.jsonl", run_lines)
        write_file_atomically(output_directory / "comparison.csv", render_comparison_csv(comparison))
        write_file_atomically(output_directory / "comparison.html", render_comparison_html(comparison))
        return SuiteResult(batch_id, output_directory, runs, comparison)

    def _resolve_output_directory(self, batch_id: str) -> Path:
        if self.output_directory is None:
            identity = suite_planning.serialize_suite_identity(self.input_paths, format_judge_name(self.options))
            directory_name = f"{suite_planning.make_slug(batch_id)}-{compute_sha256(identity)[:6]}"
            return self.settings.store / "suites" / directory_name
        for input_path in self.input_paths:
            if input_path.resolve() in self.output_directory.resolve().parents:
                raise InputError(f"--out must lie outside {input_path}.")
        return self.output_directory

    async def _judge_submissions(
        self,
        batch_id: str,
        output_directory: Path,
        max_concurrency: int,
        callbacks: SuiteCallbacks,
        spending_cap_usd: float | None,
    ) -> list[Run]:
        submissions = [submission for group in self.submission_groups for submission in group]
        async with Engine(self.settings, spending_cap_usd=spending_cap_usd, use_batch_api=self.use_batch_api) as engine:
            jobs = await suite_planning.plan_suite_jobs(engine, submissions, self.options, batch_id)
            await callbacks.on_jobs_planned(engine, jobs)
            suite_planning.claim_output_directory(output_directory, self.input_paths, format_judge_name(self.options))
            writers: list[ResultWriter | None] = []
            for group_index, group in enumerate(self.submission_groups):
                group_writer = self._create_result_writer(group_index, output_directory, engine, callbacks.on_warning)
                writers += [group_writer] * len(group)
            # Runs are reported in the order of `submissions`, which is also the order of `writers`.
            remaining_writers = iter(writers)

            def report_run(run: Run) -> None:
                if writer := next(remaining_writers):
                    writer.add_run(run)
                callbacks.on_run_finished(run)

            return await run_jobs_concurrently(engine, jobs, max_concurrency, report_run, callbacks.track_progress)

    def _create_result_writer(
        self, group_index: int, output_directory: Path, engine: Engine, on_warning: Callable[[str], None]
    ) -> ResultWriter | None:
        """Return the writer of a group's Co-Design Bench result files, or None if the group has no such cases."""
        cases = [
            (submission.suite_task.case, submission.path)
            for submission in self.submission_groups[group_index]
            if submission.suite_task.case and not submission.rollout
        ]
        if not cases:
            return None
        if group_index == 0:  # All groups have the same cases, so warn only once.
            for case, _ in cases:
                for name in case.missing_attachments:
                    on_warning(f"Case {case.task.id} references a missing attachment: {name}")
        if len(self.submission_groups) > 1:
            group_slug = suite_planning.make_slug(self.input_paths[group_index + 1].resolve().name)
            output_directory /= f"{group_index + 1}-{group_slug}"
        return ResultWriter(output_directory, cases, engine.archive.blobs.get_bytes)
