"""Combines the analyses of a low score into an `Attribution`. The raw scores are never modified."""

from typing import Literal

from refuto.attribution.attribution_context import AttributionContext, Cause, CauseAnalysis, get_cited_evidence
from refuto.attribution.solvability_probe import StubProbeState, has_unstubbed_request, summarize_stub_probe
from refuto.attribution.trajectory_analysis import TrajectoryAnalysis
from refuto.evidence.apps.build_facts import BaselineFacts, BuildFacts
from refuto.schema.evidence import Evidence
from refuto.schema.run import Attribution
from refuto.schema.verdicts import CODE_AUTHOR

LOW_SCORE_THRESHOLD = 0.8

AttributionOutcome = Literal["model_limitation", "environment_blocked", "mixed", "baseline_defect"]
_OUTCOME_BY_SINGLE_CAUSE: dict[Cause, AttributionOutcome] = {
    "model": "model_limitation",
    "environment": "environment_blocked",
    "baseline": "baseline_defect",
}


def needs_attribution(context: AttributionContext) -> bool:
    """Return whether the score is below `LOW_SCORE_THRESHOLD`, and stubs or a rollout are available to analyze it."""
    graded = context.scores.get("graded", context.scores.get(context.subject.primary_metric))
    is_low = graded is not None and round(graded, 9) < LOW_SCORE_THRESHOLD
    return is_low and bool(context.subject.supports_stubs or context.subject.context.job.rollout)


def build_attribution(
    context: AttributionContext,
    trajectory_analysis: TrajectoryAnalysis | None,
    startup_analysis: CauseAnalysis | None,
    stub_probe: StubProbeState | None,
) -> Attribution:
    """Combine the analyses of the trajectory, the startup and the rounds with stubs. Each is None if it did not run."""
    if context.subject.supports_stubs:
        analysis = startup_analysis or _analyze_lost_points(context, stub_probe)
    else:
        analysis = CauseAnalysis(causes=trajectory_analysis.causes) if trajectory_analysis else CauseAnalysis()
    outcome = _OUTCOME_BY_SINGLE_CAUSE[next(iter(analysis.causes))] if len(analysis.causes) == 1 else "mixed"
    failure = trajectory_analysis.failure if trajectory_analysis else None
    if failure and failure != "budget_exhausted" and "model" not in analysis.causes:
        failure = "environment_or_dependency"
    adjusted_scores = None
    if context.subject.supports_stubs:
        adjusted_results = [analysis.credited_results.get(result.id, result) for result in context.results]
        adjusted_scores = context.subject.calculate_scores(adjusted_results, context.facts)
    analyses = [analysis, trajectory_analysis] if trajectory_analysis else [analysis]
    return Attribution(
        outcome=outcome,
        summary=" ".join(sentence for entry in analyses for sentence in entry.explanations),
        evidence=tuple(dict.fromkeys(item.id for entry in analyses for item in entry.evidence)),
        credited={criterion_id: result.score or 0 for criterion_id, result in analysis.credited_results.items()},
        adjusted_scores=adjusted_scores,
        failure=failure,
    )


def analyze_startup_failure(context: AttributionContext) -> CauseAnalysis | None:
    """Return the analysis if the baseline or the sandbox prevented the app from starting, else None."""
    evidence_store = context.subject.evidence_store
    baseline = BaselineFacts.parse(context.facts)
    if baseline.starts is False:
        explanation = "The baseline does not start, so the task is at fault and nothing was probed."
        log_text = explanation if baseline.startup_log is None else baseline.startup_log
        return CauseAnalysis({"baseline"}, [explanation], [context.add_evidence("Starting the baseline", log_text)])
    for build in evidence_store.filter_by_kind("build"):
        if restriction := BuildFacts.parse(build.facts).restriction:
            return _evaluate_restricted_build(context, build, restriction)
    return None


def _analyze_lost_points(context: AttributionContext, stub_probe: StubProbeState | None) -> CauseAnalysis:
    """Assign each criterion that lost points to the environment, the baseline or the model."""
    evidence_store = context.subject.evidence_store
    analysis = summarize_stub_probe(context, stub_probe) if stub_probe else CauseAnalysis()
    baseline = BaselineFacts.parse(context.facts)
    adjusted_results = (analysis.credited_results.get(result.id, result) for result in context.results_below_max)
    failed_results = [result for result in adjusted_results if (result.score or 0) < context.subject.scale.max_points]
    baseline_failure_ids = [result.id for result in failed_results if result.id in baseline.failed_criterion_ids]
    model_failure_ids = [result.id for result in failed_results if result.id not in baseline_failure_ids]
    if baseline_failure_ids:
        analysis.causes.add("baseline")
        analysis.explanations.append(
            f"To be preserved, but broken in the baseline already: {', '.join(baseline_failure_ids)}."
        )
    blocked_ids = [
        result.id
        for result in failed_results
        if result.id in model_failure_ids and stub_probe and has_unstubbed_request(stub_probe, result)
    ]
    if blocked_ids:
        analysis.causes |= {"model", "environment"}
        analysis.explanations.append(
            f"Failed while a request was blocked for which there is no stub, so either may be the cause: "
            f"{', '.join(blocked_ids)}."
        )
    if unblocked_ids := [criterion_id for criterion_id in model_failure_ids if criterion_id not in blocked_ids]:
        analysis.causes.add("model")
        analysis.explanations.append(f"Short for no reason found outside the submission: {', '.join(unblocked_ids)}.")
    analysis.evidence += [item for result in failed_results for item in get_cited_evidence(result, evidence_store)]
    return analysis


def _evaluate_restricted_build(
    context: AttributionContext, build_evidence: Evidence, restriction: str
) -> CauseAnalysis:
    """Analyze an app that a sandbox restriction prevented from starting. Only release 0.1.0 scored such a run.

    No stub can lift `restriction`, so the app was never observed to work and no criterion is credited.
    """
    analysis = CauseAnalysis({"environment"}, [f"The app did not start. {restriction}"], [build_evidence])
    model_judged_results = (result for result in context.results_below_max if result.rulings[0].author != CODE_AUTHOR)
    if model_failure_ids := [result.id for result in model_judged_results if result.rulings[0].claim == "static"]:
        analysis.causes.add("model")
        analysis.explanations.append(f"Short by its source alone: {', '.join(model_failure_ids)}.")
    return analysis
