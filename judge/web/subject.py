"""The subject for web apps: starts the app, collects evidence, executes witnesses and runs the probes."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, cast

from pydantic import BaseModel, JsonValue

from refuto.errors import JudgingError, MissingToolError
from refuto.evidence.apps import AppPreparation
from refuto.evidence.apps.build_facts import BaselineFacts, BuildFacts
from refuto.evidence.apps.preparation_error import summarize_log
from refuto.evidence.browser.evidence_facts import BlockedRequestFacts, TraceFacts
from refuto.evidence.documents.task_file_indexer import index_attachment
from refuto.grading.subject import (
    CollectionResult,
    FindingKind,
    GraderRole,
    GradingInput,
    ProbeResult,
    Subject,
    SubjectContext,
)
from refuto.judge.web import app_startup, evidence_selection
from refuto.judge.web.app_resumption import NOT_PROBED_LOG_LINE, AppResumption
from refuto.judge.web.evidence_request_handler import EvidenceRequestHandler, Request
from refuto.judge.web.source_index import SourceIndex
from refuto.judge.web.witness_executor import WitnessExecutor
from refuto.models.cost_estimate import PlannedCalls
from refuto.models.prompt_templates import render_prompt
from refuto.rubrics.scoring.verdict_scores import calculate_verdict_scores
from refuto.rubrics.tasks.web_task import WebCriterion, WebTask
from refuto.schema.evidence import Evidence
from refuto.schema.grading_scales import FAIL, PASS, VERDICT_SCALE
from refuto.schema.run import PRIMARY_METRICS, Scores
from refuto.schema.task import Criterion
from refuto.schema.verdicts import Citation, CriterionResult, Ruling

MAX_CRITERIA_PER_CONVERSATION = 30
MAX_REQUESTS_PER_REPLY = 90


class WebSubject(Subject[WebTask]):
    """Rules on a criterion by executing its author's witness. For other criteria, the judge model writes witnesses."""

    task_type = WebTask
    scale = VERDICT_SCALE
    primary_metric = PRIMARY_METRICS["web"]
    request_type = Request
    max_rounds: ClassVar[Mapping[GraderRole, int]] = {"judge": 5, "refuter": 3}
    supports_stubs = True
    finding_kinds: ClassVar[Mapping[str, FindingKind]] = {
        "hardcoded": FindingKind("the result is fixed, or right only for the example.", ("FAIL",)),
        "input_fragile": FindingKind("it breaks on some ordinary input, or works only once.", ("PARTIAL",)),
        "unreachable": FindingKind("a person cannot get to it, use its control or see its result.", ("FAIL",)),
        "stub": FindingKind("a placeholder poses as the feature, or the app dies after the result.", ("FAIL",)),
        "state_lost": FindingKind("what the criterion says is kept is lost on leaving or on reload.", ("PARTIAL",)),
        "misaligned": FindingKind("only part of what was asked, or else something other.", ("PARTIAL", "FAIL")),
    }

    def __init__(self, task: WebTask, context: SubjectContext) -> None:
        super().__init__(task, context)
        self._source_index = SourceIndex(context.submission_directory, context.evidence_store, task.start)
        self._criteria = {criterion.id: criterion for criterion in task.criteria}
        self._executor: WitnessExecutor | None = None
        self._resumption: AppResumption | None = None
        self._rulings: dict[str, Ruling] = {}
        self._errors: dict[str, JudgingError] = {}
        self._baseline_failure_ids: list[str] = []

    async def collect_evidence(self) -> CollectionResult:
        context, task = self.context, self.task
        baseline_directory = context.task_directory / task.baseline if task.baseline else None
        preparation, baseline = await app_startup.start_apps(task, context)
        await asyncio.to_thread(self._source_index.store_sources, baseline_directory)
        await self._store_attachments()
        if preparation.app is None:
            self._record_startup_failure(preparation)
        else:
            self._executor = executor = WitnessExecutor(task, context, preparation.app, baseline.app)
            # Without a model, only the report uses the routes, and it needs only the entry page.
            route_capture = executor.capture_routes(None if context.job.options.refuter else ["/"])
            await asyncio.gather(
                route_capture, *(self._run_author_witness(executor, criterion) for criterion in task.criteria)
            )
        facts = BaselineFacts()
        if baseline_directory:
            facts = BaselineFacts(
                starts=baseline.app is not None,
                failed_criterion_ids=tuple(sorted(self._baseline_failure_ids)),
                startup_log=None if baseline.app else baseline.log,
            )
        criteria = [
            Criterion(id=criterion.id, text=criterion.text, claim=criterion.implied_claim)
            for criterion in task.criteria
        ]
        return CollectionResult(criteria, list(self._rulings.values()), self._errors, facts.to_json())

    async def prepare_rejudge(self, parent_results: Sequence[CriterionResult]) -> Sequence[CriterionResult]:
        if self.evidence_store.filter_by_kind("build"):  # The app did not start, and the archived log shows why.
            return parent_results
        self._resumption = AppResumption(self.task, self.context)
        self._executor, results = await self._resumption.prepare_judging(parent_results)
        return results

    def build_grading_inputs(self, role: GraderRole, criteria: Sequence[Criterion]) -> Sequence[GradingInput]:
        is_live = self._executor is not None
        requests_prompt = render_prompt("judge.web", "requests", live=is_live, attachments=bool(self.task.attachments))
        instructions = render_prompt("judge.web", role, live=is_live).append_prompt(requests_prompt)
        grading_inputs = []
        for start in range(0, len(criteria), MAX_CRITERIA_PER_CONVERSATION):
            criteria_chunk = criteria[start : start + MAX_CRITERIA_PER_CONVERSATION]
            criterion_ids = [criterion.id for criterion in criteria_chunk]
            preserved_ids = [criterion_id for criterion_id in criterion_ids if self._criteria[criterion_id].preserve]
            app_starts = not self.evidence_store.filter_by_kind("build")
            background = render_prompt(
                "judge.web", "background", task=self.task, preserved=preserved_ids, runs=app_starts
            )
            evidence = evidence_selection.select_initial_evidence(self.evidence_store, criterion_ids, role)
            required = evidence_selection.select_required_evidence(self.evidence_store, evidence, role)
            grading_inputs.append(GradingInput(criteria_chunk, instructions, background.text, evidence, required))
        return grading_inputs

    async def handle_requests(self, role: GraderRole, requests: Sequence[BaseModel]) -> Sequence[Evidence]:
        handler = EvidenceRequestHandler(self.evidence_store, self._source_index, self.task.criteria, self._executor)
        web_requests = cast(Sequence[Request], requests)
        responses = await asyncio.gather(
            *(handler.handle_request(request) for request in web_requests[:MAX_REQUESTS_PER_REPLY])
        )
        if web_requests[MAX_REQUESTS_PER_REPLY:]:
            message = f"The first {MAX_REQUESTS_PER_REPLY} were met."
            responses.append([self.evidence_store.add_evidence("note", "Too many requests", message)])
        return evidence_selection.select_response_evidence(
            self.evidence_store, [item for response in responses for item in response]
        )

    def can_request(self, evidence: Evidence) -> bool:
        return True

    def requires_image(self, criterion: Criterion, cited_evidence: Sequence[Evidence]) -> bool:
        """Return whether the author's witness, or a cited witness that passed, leaves a screenshot to be judged."""
        if any(step.look for step in self._criteria[criterion.id].steps or ()):
            return True
        cited_facts = (TraceFacts.parse_if_present(item.facts) for item in cited_evidence)
        return any(facts and facts.passed and facts.look_screenshot_ids for facts in cited_facts)

    async def probe_criterion(self, criterion: Criterion, ruling: Ruling) -> ProbeResult:
        if (prober := self._resumption or self._executor) is None:
            return ProbeResult(log_lines=[NOT_PROBED_LOG_LINE])
        if witness := self._criteria[criterion.id].witness:
            return await prober.probe_witness(self._criteria[criterion.id], witness, is_model_authored=False)
        cited_evidence = [
            self.evidence_store[evidence_id]
            for evidence_id in dict.fromkeys(citation.evidence for citation in ruling.citations)
        ]
        cited_facts = (TraceFacts.parse_if_present(item.facts) for item in cited_evidence)
        passing_witnesses = [facts.load_witness() for facts in cited_facts if facts and facts.passed]
        if not passing_witnesses:
            return ProbeResult(log_lines=[] if self._executor else [NOT_PROBED_LOG_LINE])
        # Probe only one witness: the refuter model reads the other traces, and can execute its own witnesses.
        selected_witness = max(passing_witnesses, key=lambda witness: (len(witness.given), witness.has_input))
        return await prober.probe_witness(self._criteria[criterion.id], selected_witness, is_model_authored=True)

    def has_blocked_requests(self, criterion_id: str) -> bool:
        if any(BuildFacts.parse(item.facts).restriction for item in self.evidence_store.filter_by_kind("build")):
            return True
        request_logs = self.evidence_store.list_with_facts(BlockedRequestFacts)
        return any(facts.blocked_urls for item, facts in request_logs if item.criterion in (criterion_id, None))

    async def can_reproduce(self, criterion_id: str, trace: Evidence) -> bool:
        facts = TraceFacts.parse_if_present(trace.facts)
        if self._executor is None or facts is None or not facts.passed:
            return False
        witness = facts.load_witness()
        result = await self._executor.run_witness(self._criteria[criterion_id], witness, is_model_authored=True)
        return result.passed and not result.look_screenshots

    @classmethod
    def estimate_calls(cls, task: WebTask) -> Mapping[GraderRole, PlannedCalls]:
        """The token counts are those that docs/figures.md reports for generated React apps."""
        conversation_count = math.ceil(len(task.criteria) / MAX_CRITERIA_PER_CONVERSATION)
        refuter_calls = PlannedCalls(conversation_count, 90_000, 1_500)
        if not task.get_model_requirement():
            return {"refuter": refuter_calls}
        return {"judge": PlannedCalls(2 * conversation_count, 75_000, 2_000), "refuter": refuter_calls}

    @classmethod
    def calculate_scores(cls, results: Sequence[CriterionResult], facts: Mapping[str, JsonValue]) -> Scores:
        return calculate_verdict_scores([result.verdict for result in results if result.verdict])

    async def _store_attachments(self) -> None:
        for name in self.task.attachments:
            try:
                await index_attachment(self.context.task_directory / name, name, self.context)
            except MissingToolError:
                # Without a model, attachments are stored only for a later rejudge, so this run can continue.
                if self.context.job.options.refuter:
                    raise

    def _record_startup_failure(self, preparation: AppPreparation) -> None:
        """Fail the visual and interactive criteria, or all if the task does not allow the app's stack.

        A judge model, if any, rules on the others from the source.
        """
        evidence = app_startup.store_startup_log(self.evidence_store, preparation)
        is_allowed = not preparation.has_disallowed_stack
        rationale = (
            f"The app does not build or start.\n{summarize_log(preparation.log)}" if is_allowed else preparation.log
        )
        for criterion in self.task.criteria:
            if criterion.implied_claim in ("visual", "interactive") or not (
                is_allowed and self.context.job.options.models
            ):
                self._record_ruling(criterion, FAIL, rationale.strip(), evidence)

    async def _run_author_witness(self, executor: WitnessExecutor, criterion: WebCriterion) -> None:
        """Execute the criterion's witness and record a ruling, unless it passes with `look` steps for a model."""
        if (witness := criterion.witness) is None:
            return
        try:
            result = await executor.run_witness(criterion, witness, is_model_authored=False)
            if not result.passed and criterion.preserve and await executor.fails_on_baseline(witness):
                self._baseline_failure_ids.append(criterion.id)
        except JudgingError as error:
            self._errors[criterion.id] = error
            return
        if not (result.passed and result.look_screenshots):
            self._record_ruling(criterion, PASS if result.passed else FAIL, result.summary, result.trace)

    def _record_ruling(self, criterion: WebCriterion, score: float, rationale: str, evidence: Evidence) -> None:
        self._rulings[criterion.id] = Ruling(
            criterion=criterion.id,
            score=score,
            rationale=rationale,
            citations=(Citation(evidence=evidence.id),),
            claim=criterion.implied_claim or "static",
        )
