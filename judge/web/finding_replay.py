"""Replays a finding or witness of an archived run, or exports it as a Playwright test."""

from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from refuto.errors import InputError, NotFoundError, SubmissionError
from refuto.evidence.apps import LaunchOptions, prepare_app
from refuto.evidence.browser.evidence_facts import TraceFacts
from refuto.evidence.browser.interactive.session_messages import SessionChannel
from refuto.evidence.browser.playwright_test_export import export_playwright_test
from refuto.evidence.browser.runtime.execution_types import ReplaySpec, WitnessRecording
from refuto.evidence.browser.trace_evidence import format_trace_lines
from refuto.grading.subject import SubjectContext
from refuto.judge.engine import Engine
from refuto.judge.web.app_startup import load_launch_plan, raise_for_restriction
from refuto.judge.web.witness_executor import WitnessExecutor
from refuto.rubrics.tasks.web_task import WebTask
from refuto.schema.evidence import Evidence, EvidenceStore
from refuto.schema.run import Run
from refuto.schema.verdicts import Finding
from refuto.utilities.resource_registry import ResourceRegistry


@dataclass(frozen=True)
class ReplayTarget:
    """The execution to replay: that of `finding`, or of the criterion's witness if `finding` is None."""

    replay_spec: ReplaySpec
    finding: Finding | None


@dataclass(frozen=True)
class ReplayResult:
    """The outcome of a replay."""

    holds: bool
    """Whether the execution had no failure."""
    is_reproduced: bool
    """Whether the archived run had the same outcome."""
    trace_lines: list[str]


def select_replay_target(run: Run, criterion_id: str, finding_kind: str | None = None) -> ReplayTarget:
    """Select the replayable finding with the lowest cap, or the criterion's witness if there is none.

    Args:
        finding_kind: If set, only findings and leads of this kind are considered, and the witness is not.

    Raises:
        NotFoundError: `criterion_id` is unknown, or it has no replayable finding of `finding_kind`.
        InputError: No ruling on the criterion cites a witness.
    """
    results = {result.id: result for result in run.criteria}
    if criterion_id not in results:
        raise NotFoundError(f"The run has no criterion {criterion_id!r}. It has: {', '.join(results) or 'none'}.")
    result = results[criterion_id]
    findings = [candidate for candidate in result.findings if finding_kind in (None, candidate.kind)]
    findings += [candidate for candidate in result.leads if finding_kind == candidate.kind]
    for finding in sorted(findings, key=lambda candidate: 2 if candidate.cap is None else candidate.cap):
        if finding.replay:
            return ReplayTarget(ReplaySpec.model_validate(finding.replay), finding)
        if replay_spec := _find_cited_replay_spec(run, [citation.evidence for citation in finding.citations]):
            return ReplayTarget(replay_spec, finding)
    if finding_kind:
        raise NotFoundError(
            f"The criterion {criterion_id!r} has no finding of the kind {finding_kind!r} that can be replayed."
        )
    cited_ids = [citation.evidence for ruling in result.rulings for citation in ruling.citations]
    if replay_spec := _find_cited_replay_spec(run, cited_ids):
        return ReplayTarget(replay_spec, None)
    raise InputError(f"The verdict on {criterion_id!r} cites no witness, so there is nothing to replay.")


async def replay_target(
    engine: Engine, run: Run, target: ReplayTarget, submission_path: Path | None = None
) -> ReplayResult:
    """Execute `target` in real time on the archived submission, or on the one at `submission_path`, such as a fix.

    Raises:
        SubmissionError: The app does not build or start.
    """
    async with _start_app(engine, engine.resources, run, target, submission_path) as executor:
        recording = await executor.replay_in_real_time(target.replay_spec)
    passed = not recording.failure_message
    trace_lines = list(format_trace_lines(target.replay_spec, recording))
    return ReplayResult(passed, _matches_archived_outcome(run, target, recording), trace_lines)


async def relay_archived_app(engine: Engine, run: Run, target: ReplayTarget | None, channel: SessionChannel) -> None:
    """Let the user of `channel` operate the archived app, after replaying `target` if it is set.

    The session has its own browser and app servers, so it takes no tab from the runs that are being judged.

    Raises:
        SubmissionError: The app does not build or start.
    """
    async with aclosing(ResourceRegistry()) as resources, _start_app(engine, resources, run, target) as executor:
        await executor.relay_app(target.replay_spec if target else None, channel)


async def export_test_source(engine: Engine, run: Run, criterion_id: str, target: ReplayTarget) -> str:
    """Return the source code of a standalone Playwright test that executes `target`."""
    task, task_directory = await _open_web_task(engine, run)
    header_lines = [f"Criterion: {next(result.text for result in run.criteria if result.id == criterion_id)}"]
    if finding := target.finding:
        header_lines.append(f"Finding ({finding.kind}): {finding.summary}")
    return export_playwright_test(target.replay_spec, task.setup, task.viewport, task_directory, header_lines)


@asynccontextmanager
async def _start_app(
    engine: Engine,
    resources: ResourceRegistry,
    run: Run,
    target: ReplayTarget | None,
    submission_path: Path | None = None,
) -> AsyncIterator[WitnessExecutor]:
    on_baseline = target is not None and target.replay_spec.on_baseline
    task, task_directory = await _open_web_task(engine, run)
    stored_submission = (
        await engine.add_submission(submission_path, task=run.job.task) if submission_path else run.job.submission
    )
    blobs = engine.archive.blobs
    cdn_evidence = EvidenceStore(run.evidence).filter_by_kind("cdn")
    evidence_store = EvidenceStore(cdn_evidence, {item.sha256: blobs.get_bytes(item.sha256) for item in cdn_evidence})
    async with engine.restore_tree(stored_submission.tree, task.strips_root_directory) as submission_directory:
        app_directory = task_directory / task.baseline if on_baseline and task.baseline else submission_directory
        plan = load_launch_plan(run.evidence)
        is_archived_app = app_directory == submission_directory and not submission_path
        # A model's plan cannot be derived again, so a fix or the baseline is started with it too.
        options = LaunchOptions(plan=plan if plan and (is_archived_app or plan.source == "model") else None)
        preparation = await prepare_app(app_directory, task.start, engine.settings, resources, options)
        raise_for_restriction(preparation)
        if preparation.app is None:
            raise SubmissionError(f"The app does not build or start:\n{preparation.log[-2000:]}")
        context = SubjectContext(
            run.job,
            task_directory,
            submission_directory,
            evidence_store,
            engine.settings,
            resources,
            lambda _: None,
        )
        yield WitnessExecutor(task, context, preparation.app, None)


async def _open_web_task(engine: Engine, run: Run) -> tuple[WebTask, Path]:
    task, task_directory = await engine.open_task(run.job.task)
    if not isinstance(task, WebTask):
        raise InputError("Only runs of web tasks can be replayed.")
    return task, task_directory


def _find_cited_replay_spec(run: Run, evidence_ids: list[str]) -> ReplaySpec | None:
    """Return the replay spec of the first failed trace in `evidence_ids`, else of the first trace, else None."""
    traces = _parse_trace_facts(item for evidence_id in evidence_ids for item in run.evidence if item.id == evidence_id)
    return min(traces, key=lambda facts: facts.passed).load_replay_spec() if traces else None


def _matches_archived_outcome(run: Run, target: ReplayTarget, recording: WitnessRecording) -> bool:
    replay_spec = target.replay_spec.model_dump(mode="json", exclude_defaults=True)
    return any(
        facts.replay_spec_json == replay_spec and facts.passed_user_checks != bool(recording.failure_message)
        for facts in _parse_trace_facts(run.evidence)
    )


def _parse_trace_facts(evidence: Iterable[Evidence]) -> list[TraceFacts]:
    """Return the facts of each trace in `evidence`, skipping other kinds."""
    return [facts for item in evidence if (facts := TraceFacts.parse_if_present(item.facts))]
