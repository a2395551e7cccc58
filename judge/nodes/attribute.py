"""The attribution stage: determines the cause of a low score, and rejudges blocked criteria with stubs."""

import logging
from dataclasses import replace
from functools import wraps
from typing import Protocol

from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime

from refuto.attribution.attribution_context import AttributionContext
from refuto.attribution.score_attribution import analyze_startup_failure, build_attribution
from refuto.attribution.solvability_probe import plan_stub_round, record_stub_round, start_stub_probe
from refuto.attribution.trajectory_analysis import review_trajectory
from refuto.errors import RefutoError
from refuto.judge.state import PipelineContext, PipelineState, PipelineUpdate, create_initial_state
from refuto.schema.error_info import describe_error
from refuto.schema.evidence import EvidenceStore

logger = logging.getLogger(__name__)

PipelineGraph = CompiledStateGraph[PipelineState, PipelineContext, PipelineState, PipelineState]


class PipelineNode(Protocol):
    """The signature of a node function."""

    async def __call__(self, state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate: ...


def create_attribution_context(state: PipelineState, context: PipelineContext) -> AttributionContext:
    return AttributionContext(
        context.run_context, state["results"], state["scores"] or {}, state["facts"], context.read_blob
    )


def _catch_attribution_errors(node: PipelineNode) -> PipelineNode:
    """Make `node` return any exception as `attribution_error`, so that the run keeps its raw scores."""

    @wraps(node)
    async def run_node(state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
        try:
            return await node(state, runtime)
        except Exception as error:
            if not isinstance(error, RefutoError):
                logger.exception("Attribution of run %s failed", runtime.context.subject.context.job.id)
            return {"attribution_error": describe_error(error)}

    return run_node


@_catch_attribution_errors
async def start_attribution(state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
    """Analyze the trajectory and the startup of the app, and find the criteria that stubs could improve."""
    attribution_context = create_attribution_context(state, runtime.context)
    subject = runtime.context.subject
    rollout = subject.context.job.rollout
    update: PipelineUpdate = {
        "trajectory_analysis": await review_trajectory(attribution_context, rollout) if rollout else None
    }
    if subject.supports_stubs:
        update["startup_analysis"] = analyze_startup_failure(attribution_context)
        if update["startup_analysis"] is None:
            update["stub_probe"] = await start_stub_probe(attribution_context)
    return update


@_catch_attribution_errors
async def select_stubs(state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
    """Select the stubs and criteria of the next round, if another round can improve a score."""
    stub_probe = state["stub_probe"]
    assert stub_probe, "route_to_stub_selection selects this node only if stub_probe is set."
    return {"stub_probe": await plan_stub_round(create_attribution_context(state, runtime.context), stub_probe)}


def create_rejudge_node(judging_graph: PipelineGraph) -> PipelineNode:
    """Create the node that runs `judging_graph` as a subgraph on the criteria and stubs of the planned round."""

    @_catch_attribution_errors
    async def rejudge_with_stubs(state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
        context, stub_probe = runtime.context, state["stub_probe"]
        assert stub_probe, "route_after_stub_selection selects this node only if stub_probe is set."
        context.subject.context.report_progress("probing with stubs")
        # Use a separate evidence store: evidence collected with stubs must not affect the raw scores.
        evidence_store = EvidenceStore()
        async with context.open_stubbed_context(evidence_store, stub_probe.stubs) as run_context:
            final_state = await judging_graph.ainvoke(
                create_initial_state(selected_criterion_ids=stub_probe.planned_criterion_ids),
                context=replace(context, run_context=run_context),
            )
        if final_state["exception"]:
            raise final_state["exception"]
        attribution_context = create_attribution_context(state, context)
        stub_probe = await record_stub_round(attribution_context, stub_probe, final_state["results"], evidence_store)
        return {"stub_probe": stub_probe}

    return rejudge_with_stubs


@_catch_attribution_errors
async def finish_attribution(state: PipelineState, runtime: Runtime[PipelineContext]) -> PipelineUpdate:
    """Combine the analyses into the run's attribution."""
    attribution = build_attribution(
        create_attribution_context(state, runtime.context),
        state["trajectory_analysis"],
        state["startup_analysis"],
        state["stub_probe"],
    )
    return {"attribution": attribution}
