"""The solvability probe: rejudges failed criteria with stubs for the URLs that were blocked."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from refuto.attribution.attribution_context import AttributionContext, CauseAnalysis, get_cited_evidence
from refuto.attribution.stub_selection import BlockedResource, StubDecision, find_blocked_resources, select_stub
from refuto.attribution.url_reference_index import UrlReferenceIndex
from refuto.errors import EVIDENCE_MISSING, JudgingError
from refuto.grading.subject import ResponseStub
from refuto.schema.evidence import Evidence, EvidenceStore
from refuto.schema.verdicts import CODE_AUTHOR, CriterionResult

MAX_ROUNDS = 3
"""Several rounds are needed because a stub may expose the next blocked URL, or need a different response body."""
MAX_URLS = 40
_DISQUALIFYING_DISPUTES = {"vacuous", "flaky", "injection", "unsupported"}


@dataclass(frozen=True)
class StubProbeState:
    """The progress of the probe. The caller alternates `plan_stub_round`, judging and `record_stub_round`."""

    url_references: UrlReferenceIndex
    pending_results: Mapping[str, CriterionResult]
    """The latest result of each criterion that is still below the maximum score, by criterion id."""
    evidence_store: EvidenceStore
    """The evidence of the latest judging, which lists the requests that were blocked in it."""
    blocked_requests: Mapping[str, Sequence[BlockedResource]] = field(default_factory=dict)
    """By criterion id, accumulated over all rounds."""
    stub_decisions: Mapping[str, StubDecision] = field(default_factory=dict)
    """By URL."""
    stubs: Sequence[ResponseStub] = ()
    """The stubs of the planned or latest round."""
    planned_criterion_ids: Sequence[str] = ()
    """The criteria of the planned round. Empty if no round is planned."""
    round_count: int = 0
    body_index: int = 0
    """Selects among the alternative response bodies of each stub."""
    initial_score_improved: bool = False
    """Whether a judge's score rose with the current bodies, in which case the alternatives are not tried."""
    credited_results: Mapping[str, CriterionResult] = field(default_factory=dict)
    """The results that improved because of stubs, by criterion id."""
    evidence: Sequence[Evidence] = ()
    """The evidence that the rounds added to the run."""

    @property
    def can_continue(self) -> bool:
        return bool(self.pending_results) and self.round_count < MAX_ROUNDS


async def start_stub_probe(context: AttributionContext) -> StubProbeState | None:
    """Return the initial state, or None if no criterion lost points while a request was blocked."""
    pending_results = {result.id: result for result in context.results_below_max if result.blocked}
    if not pending_results:
        return None
    subject = context.subject
    url_references = await asyncio.to_thread(UrlReferenceIndex, subject.task, subject.context.task_directory)
    return StubProbeState(url_references, pending_results, subject.evidence_store)


async def plan_stub_round(context: AttributionContext, state: StubProbeState) -> StubProbeState:
    """Select stubs for newly blocked URLs, and set `planned_criterion_ids` to the criteria that they could improve.

    Raises:
        JudgingError: A round is needed, but the job reuses archived evidence.
    """
    blocked_requests = dict(state.blocked_requests)
    for criterion_id in state.pending_results:
        new_requests = find_blocked_resources(state.evidence_store, criterion_id)
        blocked_requests[criterion_id] = [*blocked_requests.get(criterion_id, ()), *new_requests]
    all_requests = [request for requests in blocked_requests.values() for request in requests]
    new_decisions = await _decide_new_stubs(context, state.url_references, all_requests, state.stub_decisions)
    has_new_stub = any(decision.bodies for decision in new_decisions.values())
    use_next_body = bool(state.stubs) and not state.initial_score_improved and not has_new_stub
    body_index = state.body_index + use_next_body
    decisions = {**state.stub_decisions, **new_decisions}
    stubs = tuple(decision.create_stub(body_index) for decision in decisions.values() if decision.bodies)
    criterion_ids = [
        criterion_id
        for criterion_id, result in state.pending_results.items()
        if _may_improve_with_stubs(result, blocked_requests[criterion_id], decisions)
    ]
    state = replace(state, blocked_requests=blocked_requests, stub_decisions=decisions, body_index=body_index)
    if not criterion_ids or stubs == state.stubs:
        return state
    if not context.subject.context.job.live:
        message = "Probing with stubs needs the running app. Judge again with --live."
        raise JudgingError(message, error_code=EVIDENCE_MISSING)
    return replace(state, stubs=stubs, planned_criterion_ids=criterion_ids)


async def record_stub_round(
    context: AttributionContext,
    state: StubProbeState,
    results: Sequence[CriterionResult],
    evidence_store: EvidenceStore,
) -> StubProbeState:
    """Credit the `results` that improved because of the stubs, and copy their evidence to the run.

    Raises:
        JudgingError: One of `results` has an error.
    """
    analysis = CauseAnalysis(evidence=list(state.evidence), credited_results=dict(state.credited_results))
    await _record_results(context, analysis, results, evidence_store, state.stubs)
    initial_score_improved = any(
        (result.initial_score or 0) > (state.pending_results[result.id].initial_score or 0) for result in results
    )
    return replace(
        state,
        pending_results={
            result.id: result for result in results if (result.score or 0) < context.subject.scale.max_points
        },
        evidence_store=evidence_store,
        planned_criterion_ids=(),
        round_count=state.round_count + 1,
        initial_score_improved=state.initial_score_improved or initial_score_improved,
        credited_results=analysis.credited_results,
        evidence=analysis.evidence,
    )


def summarize_stub_probe(context: AttributionContext, state: StubProbeState) -> CauseAnalysis:
    """Return the causes, summary and evidence of all rounds."""
    analysis = CauseAnalysis(evidence=list(state.evidence), credited_results=dict(state.credited_results))
    _finalize_analysis(context, analysis, state.stub_decisions)
    return analysis


def has_unstubbed_request(state: StubProbeState, result: CriterionResult) -> bool:
    """Return whether a request that could affect `result` was blocked, and the app was never tried with a response."""
    is_visual = any(ruling.claim == "visual" for ruling in result.rulings)
    requests = [*state.blocked_requests.get(result.id, ()), *find_blocked_resources(state.evidence_store, result.id)]
    return any(
        not ((decision := state.stub_decisions.get(request.url)) and decision.bodies)
        for request in requests
        if is_visual or request.kind != "image"
    )


async def _decide_new_stubs(
    context: AttributionContext,
    url_index: UrlReferenceIndex,
    blocked_requests: Sequence[BlockedResource],
    known_decisions: Mapping[str, StubDecision],
) -> dict[str, StubDecision]:
    new_requests = list(
        {request.url: request for request in blocked_requests if request.url not in known_decisions}.values()
    )
    new_requests.sort(key=lambda request: (request.kind == "image", request.url))
    return {
        request.url: await select_stub(request, url_index, context)
        for request in new_requests[: MAX_URLS - len(known_decisions)]
    }


def _may_improve_with_stubs(
    result: CriterionResult, blocked_requests: Sequence[BlockedResource], decisions: Mapping[str, StubDecision]
) -> bool:
    """Return whether a request that was blocked for `result` has a stub that could change the verdict.

    A cosmetic stub counts only for a visual claim or a ruling by code. Otherwise a model's nondeterministic second
    ruling could be attributed to that stub.
    """
    is_visual_or_executed = any(ruling.claim == "visual" or ruling.author == CODE_AUTHOR for ruling in result.rulings)
    relevant_decisions = [decisions[request.url] for request in blocked_requests if request.url in decisions]
    return any(
        decision.bodies and (is_visual_or_executed or not decision.is_cosmetic) for decision in relevant_decisions
    )


async def _record_results(
    context: AttributionContext,
    analysis: CauseAnalysis,
    results: Sequence[CriterionResult],
    evidence_store: EvidenceStore,
    stubs: Sequence[ResponseStub],
) -> None:
    """Add the evidence of one round to `analysis`, and credit each result that improved because of `stubs`."""
    raw_results = {result.id: result for result in context.results}
    for stub in stubs:
        analysis.evidence.append(
            context.add_evidence(f"Stub for {stub.url}", stub.body, _get_evidence_media_type(stub.media_type))
        )
    for result in results:
        if result.error:
            raise JudgingError(f"The probe with stubs failed: {result.error}", error_code=result.error_code)
        best_result = analysis.credited_results.get(result.id, raw_results[result.id])
        is_improved = (result.score or 0) > (best_result.score or 0)
        is_disqualified = not _DISQUALIFYING_DISPUTES.isdisjoint(result.disputes)
        if is_improved and not is_disqualified and await _is_caused_by_stubs(context, result, evidence_store):
            analysis.credited_results[result.id] = result
        lines = [f"{result.verdict} with stubs.", *(ruling.rationale for ruling in result.rulings[:1])]
        lines += [f"{finding.kind}: {finding.summary}" for finding in result.findings]
        analysis.evidence.append(context.add_evidence(f"Criterion {result.id} with stubs", "\n".join(lines)))
        cited_evidence = get_cited_evidence(result, evidence_store)
        last_images = [evidence_store[image_id] for item in cited_evidence for image_id in item.pictures[-1:]]
        for item in cited_evidence + last_images:
            analysis.evidence.append(
                context.add_evidence(f"With stubs: {item.title}", evidence_store.read_bytes(item), item.media_type)
            )


async def _is_caused_by_stubs(
    context: AttributionContext, result: CriterionResult, evidence_store: EvidenceStore
) -> bool:
    """Return whether the ruling is by code, or cites behavior or output that the app lacks without the stubs."""
    ruling, subject = result.rulings[0], context.subject
    if ruling.author == CODE_AUTHOR:
        return True
    cited_evidence = [evidence_store[citation.evidence] for citation in ruling.citations]
    cited_evidence = [item for item in cited_evidence if ruling.claim != "static" and ruling.claim in item.proves]
    cited_evidence = [item for item in cited_evidence if not await subject.can_reproduce(result.id, item)]
    unstubbed_hashes = {item.sha256 for item in subject.evidence_store if item.proves}
    return any(item.sha256 not in unstubbed_hashes for item in cited_evidence)


def _get_evidence_media_type(media_type: str) -> str:
    """Return a text type for JSON, so that reports display it, and a binary type for stubs that are only archived."""
    return "text/plain" if media_type == "application/json" else "application/octet-stream"


def _finalize_analysis(
    context: AttributionContext, analysis: CauseAnalysis, decisions: Mapping[str, StubDecision]
) -> None:
    if not decisions:
        return
    listing = "\n".join(f"{url}: {decision.reason}" for url, decision in decisions.items())
    analysis.evidence.insert(0, context.add_evidence("Blocked addresses", listing))
    stubbed_count = sum(bool(decision.bodies) for decision in decisions.values())
    analysis.explanations.append(f"Blocked addresses: {len(decisions)}, of which {stubbed_count} could be stubbed.")
    if analysis.credited_results:
        analysis.causes.add("environment")
        analysis.explanations.append(
            f"Better with stubs, after refuting and audit: {', '.join(analysis.credited_results)}."
        )
