"""Routing, fan-out, ordering and partial results of the pipeline graph."""

import asyncio

import pytest
from langsmith import tracing_context
from langsmith.utils import tracing_is_enabled

from refuto.errors import BrowserError
from refuto.judge import graph_edges
from refuto.judge.engine import create_rejudge_job
from refuto.judge.graph import build_graph, render_mermaid_diagram
from refuto.judge.state import PipelineContext, create_initial_state
from refuto.schema.evidence import EvidenceStore
from refuto.schema.model_call_log import ModelCallLog
from tests.support.model_server import ScriptedReply
from tests.support.note_subject import NoteSubject, make_grade_script, make_model_script
from tests.support.scripted_replies import ParsedRequest, make_finding, make_review

JUDGE_NODES = ["collect_evidence", "create_judges", "run_judge", "audit_rulings"]
REFUTER_NODES = ["run_probes", "create_refuters", "run_refuter", "audit_findings"]


def make_separate_criteria(count):
    """Return criteria that each get their own conversation."""
    return [{"id": f"c{index}", "group": str(index)} for index in range(count)]


async def stream_graph(engine_fixture, script, stream_mode, **job_options):
    engine_fixture.server.script = script
    job = await engine_fixture.create_job(**job_options)
    engine = engine_fixture.engine
    async with engine._open_run_context(job, EvidenceStore(), ModelCallLog(), lambda _: None) as run_context:
        context = PipelineContext(run_context, engine.archive.blobs.get_bytes, open_stubbed_context=None)
        stream = build_graph().astream(create_initial_state(), context=context, stream_mode=stream_mode)
        return [chunk async for chunk in stream]


async def list_executed_nodes(engine_fixture, script, **job_options):
    updates = await stream_graph(engine_fixture, script, "updates", **job_options)
    return [node_name for update in updates for node_name in update]


def add_citation_on_retry(request):
    return request.grade_all("PASS", *(request.find_evidence_ids("text") if request.is_amendment else ()))


def fix_quote_on_retry(request):
    quote = "sky is blue" if request.is_amendment else "never written"
    return request.make_reply(
        make_review("a", make_finding("thin", "PARTIAL", (request.find_evidence_ids("text")[0], quote)))
    )


@pytest.mark.parametrize(
    ("script", "expected_nodes"),
    [
        (make_grade_script("FAIL"), JUDGE_NODES),
        (make_grade_script("PASS"), [*JUDGE_NODES, *REFUTER_NODES]),
        (make_model_script(add_citation_on_retry), [*JUDGE_NODES, "run_judge", "audit_rulings", *REFUTER_NODES]),
        (
            make_model_script(refuter=fix_quote_on_retry),
            [*JUDGE_NODES, *REFUTER_NODES, "run_refuter", "audit_findings"],
        ),
    ],
    ids=["no credit", "credit", "judge retry", "refuter retry"],
)
async def test_graph_executes_only_nodes_with_work(engine_fixture, script, expected_nodes):
    assert await list_executed_nodes(engine_fixture, script) == [*expected_nodes, "aggregate_results"]


@pytest.mark.parametrize(("max_sends", "expected_send_count"), [(32, 5), (2, 2)])
async def test_each_conversation_gets_a_send_up_to_the_limit(
    engine_fixture, monkeypatch, max_sends, expected_send_count
):
    monkeypatch.setattr(graph_edges, "MAX_SENDS", max_sends)
    node_names = await list_executed_nodes(
        engine_fixture, make_grade_script("FAIL"), criteria=make_separate_criteria(5)
    )
    assert (node_names.count("run_judge"), len(engine_fixture.server.requests)) == (expected_send_count, 5)


async def test_nodes_leave_earlier_states_unchanged(engine_fixture):
    states = await stream_graph(engine_fixture, make_model_script(add_citation_on_retry), "values")
    collected_state = next(state for state in states if state["criteria"])
    assert collected_state["criteria"]["a"].rulings == ()
    tasks = [state["judge_tasks"][0] for state in states if state["judge_tasks"]]
    entries_by_attempt = {task.attempt_count: task.conversation.history.messages.entries for task in tasks}
    assert {count: entries[-1].message_index for count, entries in entries_by_attempt.items()} == {0: 0, 1: 1, 2: 3}


async def test_result_order_is_independent_of_completion_order(engine_fixture):
    def respond_in_reverse_order(request):
        sample_index, criterion_index = request.seed or 0, int(ParsedRequest(request).criteria[0][1:])
        return ScriptedReply(
            make_grade_script("FAIL", "FAIL", "FAIL")(request), delay=0.05 * (4 - sample_index - criterion_index)
        )

    run = await engine_fixture.run_job(respond_in_reverse_order, criteria=make_separate_criteria(3), samples=3)
    assert [result.id for result in run.criteria] == ["c0", "c1", "c2"]
    assert [[ruling.sample for ruling in result.rulings] for result in run.criteria] == [[0, 1, 2]] * 3


async def test_first_conversation_determines_the_error_even_if_it_fails_last(engine_fixture):
    def fail_every_sample(request):
        return ScriptedReply(status=400) if request.seed else ScriptedReply("No.", refusal=True, delay=0.2)

    run = await engine_fixture.run_job(fail_every_sample, samples=2)
    assert run.error_code == run.criteria[0].error_code == "model_refused"


async def test_model_failure_in_a_shared_send_affects_only_its_criterion(engine_fixture, monkeypatch):
    def refuse_second_criterion(request):
        if request.criteria == ["c1"]:
            return ScriptedReply("No.", refusal=True)
        return request.grade_all("PASS", *request.find_evidence_ids("text"))

    monkeypatch.setattr(graph_edges, "MAX_SENDS", 1)
    run = await engine_fixture.run_job(make_model_script(refuse_second_criterion), criteria=make_separate_criteria(3))
    outcomes = [(result.verdict, result.error_code) for result in run.criteria]
    assert outcomes == [("PASS", None), (None, "model_refused"), ("PASS", None)]


async def test_exception_in_one_probe_keeps_the_other_probe_results(engine_fixture, monkeypatch):
    original_probe = NoteSubject.probe_criterion
    exceptions = {"c0": KeyError("bug"), "c1": BrowserError("Chromium crashed.")}

    async def probe_or_raise(subject, criterion, ruling):
        if criterion.id in exceptions:
            raise exceptions[criterion.id]
        return await original_probe(subject, criterion, ruling)

    monkeypatch.setattr(NoteSubject, "probe_criterion", probe_or_raise)
    run = await engine_fixture.run_job(make_model_script(), criteria=make_separate_criteria(3))
    assert (run.status, run.error_code, run.scores) == ("error", "internal_error", None)
    assert [(result.failed_stage, result.error_code, result.refutation) for result in run.criteria] == [
        ("probe", "internal_error", ()),
        ("probe", "browser_failed", ()),
        ("refute", "internal_error", ("Probed.",)),
    ]
    rejudged_run = await engine_fixture.engine.run_job(create_rejudge_job(run, run.job.options))
    assert [result.error_code for result in rejudged_run.criteria] == [
        "internal_error",
        "browser_failed",
        "internal_error",
    ]
    assert rejudged_run.job.live


@pytest.mark.parametrize("criterion_count", [1, 3])
async def test_exception_in_a_conversation_keeps_the_earlier_stages(engine_fixture, monkeypatch, criterion_count):
    monkeypatch.setattr(NoteSubject, "handle_requests", None)
    script = make_model_script(refuter=lambda request: request.make_reply(requests=[{"word": "sky"}]))
    run = await engine_fixture.run_job(script, criteria=make_separate_criteria(criterion_count))
    assert run.error_code == "internal_error" and "TypeError" in run.error and "ExceptionGroup" not in run.error
    outcomes = [(result.initial, result.failed_stage, result.refutation) for result in run.criteria]
    assert outcomes == [("PASS", "refute", ("Probed.",))] * criterion_count


async def test_missing_model_keeps_the_collected_rubric(engine_fixture):
    run = await engine_fixture.run_job(make_model_script(), models=[])
    assert (run.error_code, run.bad_input, [criterion.id for criterion in run.rubric]) == ("invalid_input", True, ["a"])


async def test_cancellation_stops_every_conversation_and_archives_nothing(engine_fixture, monkeypatch):
    started_count, cancelled_count, all_started = 0, 0, asyncio.Event()

    async def wait_for_cancellation(subject, role, requests):
        nonlocal started_count, cancelled_count
        started_count += 1
        if started_count == 3:
            all_started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled_count += 1

    monkeypatch.setattr(NoteSubject, "handle_requests", wait_for_cancellation)
    monkeypatch.setattr(graph_edges, "MAX_SENDS", 2)
    script = make_model_script(lambda request: request.make_reply(requests=[{"word": "sky"}]))
    run_task = asyncio.create_task(engine_fixture.run_job(script, criteria=make_separate_criteria(3)))
    await asyncio.wait_for(all_started.wait(), timeout=60)
    run_task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run_task
    assert (cancelled_count, len(engine_fixture.engine.archive.list_runs())) == (3, 0)


async def test_langsmith_tracing_is_disabled_inside_nodes(engine_fixture, monkeypatch):
    original_collect, tracing_flags = NoteSubject.collect_evidence, []

    async def collect_and_record_tracing(subject):
        tracing_flags.append(tracing_is_enabled())
        return await original_collect(subject)

    monkeypatch.setattr(NoteSubject, "collect_evidence", collect_and_record_tracing)
    # "local" enables tracing without uploading anything.
    with tracing_context(enabled="local"):
        await engine_fixture.run_job(make_grade_script("FAIL"))
    assert tracing_flags == [False]


async def test_failed_audit_has_its_own_error_code(engine_fixture):
    run = await engine_fixture.run_job(make_model_script(lambda request: request.grade_all("PASS")))
    summary = engine_fixture.engine.archive.load_run(run.id).build_summary()
    assert summary["error_code"] == summary["criteria"][0]["error_code"] == "audit_failed"


def test_mermaid_diagram_shows_the_retry_edges_and_the_subgraph():
    diagram = render_mermaid_diagram()
    assert "\taudit_rulings -.-> run_judge;" in diagram and "\taudit_findings -.-> run_refuter;" in diagram
    assert "(run_judge)" in diagram.partition("subgraph rejudge_with_stubs")[2]
