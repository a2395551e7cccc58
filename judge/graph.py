"""Builds and runs the pipeline graph, which is the same for every subject."""

from functools import cache
from typing import cast

from langgraph.graph import END, START, StateGraph
from langsmith import tracing_context

from refuto.judge import graph_edges as edges
from refuto.judge.nodes.aggregate import aggregate_results
from refuto.judge.nodes.attribute import (
    PipelineGraph,
    create_rejudge_node,
    finish_attribution,
    select_stubs,
    start_attribution,
)
from refuto.judge.nodes.audit import audit_findings, audit_rulings
from refuto.judge.nodes.collect import collect_evidence
from refuto.judge.nodes.judge import create_judges, run_judge
from refuto.judge.nodes.probe import run_probes
from refuto.judge.nodes.refute import create_refuters, run_refuter
from refuto.judge.state import PipelineContext, PipelineState, create_initial_state
from refuto.schema.run import Run


async def run_pipeline(context: PipelineContext, parent_run: Run | None = None) -> PipelineState:
    """Run the graph on one subject.

    Args:
        context: The dependencies of the run.
        parent_run: The run whose evidence is reused. None to collect evidence.

    Returns:
        The final state. If a node raised, the state after the last completed superstep, with `exception` set.
    """
    state = create_initial_state(parent_run)
    # LANGSMITH_TRACING may be set for another program. It must not upload hidden criteria and submissions.
    with tracing_context(enabled=False):
        try:
            async for snapshot in build_graph().astream(state, context=context, stream_mode="values"):
                state = cast(PipelineState, snapshot)
        except Exception as error:
            return {**state, "exception": error}
    return state


@cache
def build_graph() -> PipelineGraph:
    """Compile the judging stages followed by attribution, which runs the judging stages again as a subgraph."""
    subgraph_builder = _create_judging_builder()
    subgraph_builder.add_edge("aggregate_results", END)

    builder = _create_judging_builder()
    builder.add_node("start_attribution", start_attribution)
    builder.add_node("select_stubs", select_stubs)
    builder.add_node("rejudge_with_stubs", create_rejudge_node(subgraph_builder.compile()))
    builder.add_node("finish_attribution", finish_attribution)

    add_routes = builder.add_conditional_edges
    add_routes("aggregate_results", edges.route_after_aggregation, ["start_attribution", END])
    add_routes("start_attribution", edges.route_to_stub_selection, ["select_stubs", "finish_attribution", END])
    add_routes("select_stubs", edges.route_after_stub_selection, ["rejudge_with_stubs", "finish_attribution", END])
    add_routes("rejudge_with_stubs", edges.route_to_stub_selection, ["select_stubs", "finish_attribution", END])
    builder.add_edge("finish_attribution", END)
    return builder.compile()


def render_mermaid_diagram() -> str:
    """Return the Mermaid source of the compiled graph, including the subgraph. Conditional edges are dotted."""
    return build_graph().get_graph(xray=True).draw_mermaid()


def _create_judging_builder() -> StateGraph[PipelineState, PipelineContext, PipelineState, PipelineState]:
    """Create a builder with the nodes from `collect_evidence` to `aggregate_results`."""
    builder = StateGraph(PipelineState, context_schema=PipelineContext)
    builder.add_node("collect_evidence", collect_evidence)
    builder.add_node("create_judges", create_judges)
    builder.add_node("run_judge", run_judge)
    builder.add_node("audit_rulings", audit_rulings)
    builder.add_node("run_probes", run_probes)
    builder.add_node("create_refuters", create_refuters)
    builder.add_node("run_refuter", run_refuter)
    builder.add_node("audit_findings", audit_findings)
    builder.add_node("aggregate_results", aggregate_results)

    add_routes = builder.add_conditional_edges
    after_probes = ["create_refuters", "audit_findings", "aggregate_results"]
    builder.add_edge(START, "collect_evidence")
    add_routes("collect_evidence", edges.route_after_collection, ["create_judges", "audit_rulings"])
    add_routes("create_judges", edges.route_to_judges, ["run_judge", "audit_rulings"])
    builder.add_edge("run_judge", "audit_rulings")
    add_routes("audit_rulings", edges.route_after_ruling_audit, ["run_judge", "run_probes", *after_probes])
    add_routes("run_probes", edges.route_after_probes, [*after_probes, END])
    add_routes("create_refuters", edges.route_to_refuters, ["run_refuter", "audit_findings"])
    builder.add_edge("run_refuter", "audit_findings")
    add_routes("audit_findings", edges.route_after_finding_audit, ["run_refuter", "aggregate_results"])
    return builder
