"""Tests archiving, reply caching and rejudging in the engine."""

import asyncio
import json
import shutil

import pytest

from refuto.judge.engine import create_rejudge_job
from refuto.judge.subject_registry import apply_decisions
from refuto.schema.run import Job, JudgingOptions
from tests.support.model_server import ScriptedReply
from tests.support.note_subject import NoteSubject, make_grade_script, make_model_script


async def test_archived_run_contains_evidence_prompts_and_replies(engine_fixture):
    run = await engine_fixture.run_job(make_model_script())
    archive = engine_fixture.engine.archive
    assert archive.load_run(run.id) == run
    evidence_store = archive.load_evidence_store(run)
    assert (
        evidence_store.read_text(evidence_store[run.criteria[0].rulings[0].citations[0].evidence]) == "The sky is blue."
    )
    lines = [json.loads(line) for line in archive.blobs.get_bytes(run.transcript).splitlines()]
    assert [line["role"] for line in lines] == ["judge", "refuter"]
    assert "The sky is blue." in str(lines[0]["messages"])
    assert {"judge/judge", "refuter/refuter", "notes"} <= set(run.prompts)


async def test_rejudge_needs_no_directory_and_leaves_parent_unchanged(engine_fixture, monkeypatch):
    lead = {"kind": "thin", "cap": 0.5, "binding": False}
    first_run = await engine_fixture.run_job(make_model_script(), probe=[lead])
    shutil.rmtree(engine_fixture.directory)
    monkeypatch.setattr(NoteSubject, "collect_evidence", None)
    monkeypatch.setattr(NoteSubject, "probe_criterion", None)
    engine_fixture.server.script = make_model_script(refuter=lambda parsed: parsed.reply_without_findings(uphold=True))
    second_run = await engine_fixture.engine.run_job(
        create_rejudge_job(first_run, JudgingOptions(models=[engine_fixture.server.get_model_spec(name="other")]))
    )
    assert (first_run.criteria[0].verdict, second_run.criteria[0].verdict) == ("PASS", "PARTIAL")
    assert second_run.job.parent == first_run.id
    assert engine_fixture.engine.archive.load_run(first_run.id) == first_run


async def test_rejudge_probes_new_credit(engine_fixture):
    first_run = await engine_fixture.run_job(
        lambda request: ScriptedReply(status=500), probe=[{"kind": "stub", "cap": 0}]
    )
    engine_fixture.server.script = make_model_script()
    second_run = await engine_fixture.engine.run_job(create_rejudge_job(first_run, first_run.job.options))
    assert (first_run.status, second_run.criteria[0].initial, second_run.criteria[0].verdict) == (
        "error",
        "PASS",
        "FAIL",
    )


async def test_each_sample_calls_model_once_and_rerun_uses_cache(engine_fixture):
    first_run = await engine_fixture.run_job(make_grade_script("PASS", "FAIL", "FAIL"), samples=3)
    second_run = await engine_fixture.run_job(None, samples=3)
    assert (first_run.usage["judge"].calls, second_run.usage["judge"].calls, second_run.usage["judge"].replayed) == (
        3,
        0,
        3,
    )
    assert second_run.criteria == first_run.criteria


async def test_changed_submission_or_criterion_misses_reply_cache(engine_fixture):
    await engine_fixture.run_job(make_grade_script("FAIL"))
    await engine_fixture.run_job(make_grade_script("FAIL"), note="The sky is red.")
    await engine_fixture.run_job(make_grade_script("FAIL"), criteria=[{"id": "a", "text": "It is short."}])
    assert len(engine_fixture.server.requests) == 3


async def test_repeated_job_archives_one_run(engine_fixture):
    engine_fixture.server.script = make_model_script()
    job = await engine_fixture.create_job()
    first_run, second_run = await asyncio.gather(engine_fixture.engine.run_job(job), engine_fixture.engine.run_job(job))
    assert first_run == second_run == await engine_fixture.engine.run_job(job)
    assert len(engine_fixture.engine.archive.list_runs()) == 1


@pytest.mark.slow
async def test_concurrent_jobs_share_one_model_concurrency_limit(engine_fixture):
    engine_fixture.server.capacity, script = 4, make_grade_script("FAIL")
    engine_fixture.server.script = lambda request: ScriptedReply(script(request), delay=0.02)
    jobs = [await engine_fixture.create_job(note=f"Note {index}.") for index in range(80)]
    runs = await asyncio.gather(*map(engine_fixture.engine.run_job, jobs))
    assert [run.scores for run in runs] == [{"mean": 0}] * 80
    assert len(engine_fixture.server.requests) == 80


async def test_internal_exception_produces_error_without_verdict(engine_fixture, monkeypatch):
    monkeypatch.setattr(NoteSubject, "probe_criterion", None)
    run = await engine_fixture.run_job(make_model_script())
    assert (run.status, run.scores, run.criteria[0].verdict) == ("error", None, None)
    assert run.error.startswith("Refuto itself failed")


async def test_unpack_failure_produces_bad_input_run(engine_fixture, tmp_path):
    (tmp_path / "bad.zip").write_bytes(b"PK no zip")
    engine, job = engine_fixture.engine, await engine_fixture.create_job()
    submission = await engine.store_submission_or_error(tmp_path / "bad.zip", "bad")
    run = await engine.run_job(Job(task=job.task, submission=submission))
    assert (run.status, run.bad_input) == ("error", True)
    assert "cannot be unpacked" in run.error


async def test_apply_decisions_fills_in_criterion_that_failed_audit(engine_fixture):
    run = await engine_fixture.run_job(make_model_script(lambda parsed: parsed.grade_all("PASS")))
    assert apply_decisions(run, {}).scores is None
    assert apply_decisions(run, {"a": 0.5}).scores == {"mean": 0.5}


async def test_rejudge_of_unprobed_credit_collects_and_probes_again(engine_fixture, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(NoteSubject, "probe_criterion", None)
        first_run = await engine_fixture.run_job(make_model_script())
    second_run = await engine_fixture.engine.run_job(create_rejudge_job(first_run, first_run.job.options))
    assert (first_run.status, second_run.status) == ("error", "done")
    assert (second_run.job.live, second_run.criteria[0].refutation) == (True, ("Probed.",))


async def test_rejudge_of_deleted_run_collects_again(engine_fixture):
    run = await engine_fixture.run_job(make_model_script())
    job = create_rejudge_job(run, run.job.options).model_copy(update={"parent": "deleted"})
    assert (await engine_fixture.engine.run_job(job)).scores == run.scores


async def test_attribution_exception_keeps_raw_scores(engine_fixture, monkeypatch):
    monkeypatch.setattr(NoteSubject, "supports_stubs", True)
    monkeypatch.setattr("refuto.judge.nodes.attribute.build_attribution", None)
    run = await engine_fixture.run_job(make_grade_script("FAIL"))
    assert (run.status, run.scores) == ("done", {"mean": 0}) and "TypeError" in run.attribution_error
    assert (run.error_code, run.attribution_error_code) == (None, "internal_error")


async def test_refused_submission_with_non_utf8_name_is_archived(engine_fixture):
    name = "caf\udce9.zip"
    (engine_fixture.directory.parent / name).write_text("no zip")
    submission = await engine_fixture.engine.store_submission_or_error(engine_fixture.directory.parent / name, name)
    job = (await engine_fixture.create_job()).model_copy(update={"submission": submission})
    run = await engine_fixture.engine.run_job(job)
    assert engine_fixture.engine.archive.load_run(run.id).submission == "caf?.zip" and run.bad_input
