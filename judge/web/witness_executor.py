"""Operates a running app: captures its routes, executes witnesses, and probes the witnesses that pass."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from refuto.errors import JudgingError
from refuto.evidence.app_protocol import Restriction, WebApp
from refuto.evidence.browser.evidence_facts import CdnResponseFacts, ScreenshotFacts
from refuto.evidence.browser.execution_cache import ExecutionCache
from refuto.evidence.browser.interactive.session_messages import SessionChannel
from refuto.evidence.browser.interactive.session_runner import run_interactive_session
from refuto.evidence.browser.runtime.browser_pool import BrowserPool, open_browser
from refuto.evidence.browser.runtime.execution_types import AppEnvironment, ReplaySpec, WitnessRecording
from refuto.evidence.browser.runtime.external_request_policy import CdnCache, ExternalRequestPolicy, ExternalResponse
from refuto.evidence.browser.trace_evidence import describe_result, store_trace
from refuto.evidence.browser.witness_runner import (
    STRICT_VISIBILITY_OPTIONS,
    ExampleResult,
    WitnessEnvironment,
    WitnessRunner,
)
from refuto.evidence.secrets.surrogate_failures import detect_surrogate_restriction
from refuto.evidence.submission_diff import FileChange, diff_directories
from refuto.grading.subject import ProbeResult, SubjectContext
from refuto.judge.web import route_evidence
from refuto.judge.web.example_execution import run_example
from refuto.refuter.probes import run_probes
from refuto.refuter.probes.probe_session import ProbeEnvironment, ProbeSession
from refuto.rubrics.tasks.web_task import WebCriterion, WebTask
from refuto.schema.base_models import compute_sha256
from refuto.schema.evidence import Evidence, EvidenceStore
from refuto.schema.witness import Witness

_MAX_CAUSE_LENGTH = 200


@dataclass(frozen=True)
class LookScreenshot:
    """A screenshot that a `look` step captured, and the claim that a model must verify in it."""

    claim: str
    evidence: Evidence


@dataclass(frozen=True)
class WitnessResult:
    """The result of executing a witness with its example values."""

    trace: Evidence
    passed: bool
    """Whether every step passed as a script. The probes check visibility and usability separately."""
    action_failed: bool
    """Whether the failed step is an action rather than an expectation."""
    look_screenshots: Sequence[LookScreenshot]
    summary: str


class WitnessExecutor:
    """Executes witnesses on one submission's app and its baseline, in the shared browser."""

    def __init__(self, task: WebTask, context: SubjectContext, app: WebApp, baseline: WebApp | None) -> None:
        self._task = task
        self._context = context
        self._apps = (app, baseline)
        self._environment: WitnessEnvironment | None = None
        self._environment_lock = asyncio.Lock()
        self._example_results: dict[tuple[str, str, bool], ExampleResult] = {}
        self._changes: list[FileChange] = []

    async def capture_routes(self, routes: Sequence[str] | None = None) -> list[Evidence]:
        """Capture `routes`, or the entry page and its linked routes if None. See `collect_route_evidence`."""
        environment = await self._get_environment()
        evidence = await route_evidence.collect_route_evidence(
            environment.browser, environment.submission, self._context.evidence_store, routes
        )
        self._store_cdn_responses(environment)
        return evidence

    async def run_witness(self, criterion: WebCriterion, witness: Witness, is_model_authored: bool) -> WitnessResult:
        """Execute the example of `witness`, and store its trace.

        Raises:
            JudgingError: The task's author wrote `witness`, and a step is invalid regardless of the app. Or
                `witness` failed while a restriction affected the app's servers, or the app rejected a surrogate.
        """
        example_result = await self._get_example_result(criterion, witness, is_model_authored)
        recording, evidence_store = example_result.recording, self._context.evidence_store
        if recording.failed_step and recording.failed_step.fault == "witness" and not is_model_authored:
            raise JudgingError(f"The task's witness cannot be executed on any app: {recording.failure_message}")
        title = f"{'A model' if is_model_authored else 'The author'}'s witness"
        trace = store_trace(evidence_store, criterion.id, title, example_result.replay_spec, recording)
        if not recording.passed and (restriction := self._find_restriction(recording, trace)):
            raise JudgingError(restriction.message, error_code=restriction.error_code)
        screenshots = [
            evidence_store[image_id]
            for image_id in trace.pictures
            if ScreenshotFacts.parse(evidence_store[image_id].facts).is_look
        ]
        self._store_cdn_responses(example_result.runner.environment)
        return WitnessResult(
            trace,
            recording.passed,
            recording.action_failed,
            [LookScreenshot(item.title, item) for item in screenshots],
            _summarize_recording(recording),
        )

    async def probe_witness(self, criterion: WebCriterion, witness: Witness, is_model_authored: bool) -> ProbeResult:
        """Run the probes on `witness` if its example passes. If `is_model_authored`, the findings are leads."""
        example_result = await self._get_example_result(criterion, witness, is_model_authored)
        if not example_result.recording.passed:
            return ProbeResult()
        options = self._context.job.options
        probe_environment = ProbeEnvironment(
            self._context.evidence_store,
            seed=f"{options.seed}/{self._task.id}",
            has_refuter_model=options.refuter is not None,
        )
        session = ProbeSession(
            probe_environment,
            criterion.id,
            example_result,
            is_model_authored=is_model_authored,
            preserve=criterion.preserve,
        )
        result = await run_probes(session, self._context.submission_directory, self._changes)
        self._store_cdn_responses(example_result.runner.environment)
        return result

    async def fails_on_baseline(self, witness: Witness) -> bool:
        """Return whether `witness` fails on the baseline in both virtual and real time. False without a baseline."""
        runner = WitnessRunner(await self._get_environment(), witness)
        if (replay_spec := runner.create_baseline_spec()) is None:
            return False
        if (await runner.execute(replay_spec, STRICT_VISIBILITY_OPTIONS)).passed_for_user:
            return False
        real_time_options = replace(STRICT_VISIBILITY_OPTIONS, real_time=True)
        return not (await runner.execute(replay_spec, real_time_options)).passed_for_user

    async def replay_in_real_time(self, replay_spec: ReplaySpec) -> WitnessRecording:
        """Execute `replay_spec` in real time, with the visibility and liveness checks."""
        runner = WitnessRunner(await self._get_environment(), replay_spec.witness)
        return await runner.reproduce(replay_spec, replace(STRICT_VISIBILITY_OPTIONS, check_liveness=True))

    async def relay_app(self, replay_spec: ReplaySpec | None, channel: SessionChannel) -> None:
        """Let the user of `channel` operate the app, after executing `replay_spec` if it is set."""
        environment = await self._get_environment()
        await run_interactive_session(environment.browser, environment.submission, replay_spec, channel)

    def _find_restriction(self, recording: WitnessRecording, trace: Evidence) -> Restriction | None:
        event_log, context = recording.event_log, self._context
        output = f"{event_log.server_log}\n{context.evidence_store.read_text(trace)}"
        return event_log.server_restriction or detect_surrogate_restriction(context.job.submission, output)

    async def _get_environment(self) -> WitnessEnvironment:
        async with self._environment_lock:
            self._environment = self._environment or await self._create_environment()
            return self._environment

    async def _get_example_result(self, criterion: WebCriterion, witness: Witness, by_model: bool) -> ExampleResult:
        """Execute the example of `witness`, or return the result of an earlier call with equal arguments."""
        key = (criterion.id, witness.model_dump_json(), by_model)
        if key not in self._example_results:
            runner = WitnessRunner(await self._get_environment(), witness)
            has_refuter = self._context.job.options.refuter is not None
            example_result = await run_example(runner, by_model=by_model, capture_coverage=has_refuter)
            self._example_results.setdefault(key, example_result)
        return self._example_results[key]

    async def _create_environment(self) -> WitnessEnvironment:
        task, context, (app, baseline) = self._task, self._context, self._apps
        options, resources = context.job.options, context.resources
        browser = await resources.get_or_open(BrowserPool, open_browser)
        cdn = await resources.get_or_open(
            CdnCache, lambda: nullcontext(CdnCache(context.settings.cache_dir / "cdn", browser.settings.cdn_origins))
        )
        request_policy = ExternalRequestPolicy(
            None if options.offline else cdn, context.stubs, _load_cdn_responses(context.evidence_store)
        )
        app_environment = AppEnvironment(app, context.task_directory, task.setup, task.viewport, request_policy)
        if options.refuter:
            baseline_directory = context.task_directory / task.baseline if task.baseline else None
            self._changes = await asyncio.to_thread(diff_directories, baseline_directory, context.submission_directory)
        config = (context.job.task.tree, task.setup, task.viewport, options.offline, context.stubs)
        return WitnessEnvironment(
            browser,
            app_environment,
            replace(app_environment, app=baseline) if baseline else None,
            baseline_cache=await resources.get_or_open(ExecutionCache, lambda: nullcontext(ExecutionCache())),
            environment_hash=compute_sha256(repr(config)),
        )

    def _store_cdn_responses(self, environment: WitnessEnvironment) -> None:
        evidence_store = self._context.evidence_store
        stored_urls = {item.title for item in evidence_store.filter_by_kind("cdn")}
        for url, response in sorted(environment.submission.external_policy.cdn_responses.items()):
            if url not in stored_urls:
                facts = CdnResponseFacts(status=response.status, headers=response.headers)
                evidence_store.add_evidence(
                    "cdn", url, response.body, media_type="application/octet-stream", facts=facts
                )


def _load_cdn_responses(evidence_store: EvidenceStore) -> dict[str, ExternalResponse]:
    """Return the archived CDN responses by URL, so that a replay receives the same files as the original run."""
    responses = {}
    for item in evidence_store.filter_by_kind("cdn"):
        facts = CdnResponseFacts.parse(item.facts)
        responses[item.title] = ExternalResponse(
            status=facts.status, headers=facts.headers, body=evidence_store.read_bytes(item)
        )
    return responses


def _summarize_recording(recording: WitnessRecording) -> str:
    """Return the outcome. After a failure, add the first uncaught error and failed request, which may be its cause."""
    if recording.passed:
        return "The witness was played: every step passed."
    event_log = recording.event_log
    errors = [f"Uncaught error: {error}" for error in event_log.errors]
    failed_requests = [
        f"{method} {url} returned {status}."
        for method, url, status in sorted(event_log.requests)
        if int(status) >= (500 if method == "GET" else 400)
    ]
    causes = [text.splitlines()[0][:_MAX_CAUSE_LENGTH] for text in (*errors[:1], *failed_requests[:1])]
    return "\n".join([f"The witness was played: {describe_result(recording)}.", *causes])
