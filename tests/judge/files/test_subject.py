import json
import shutil
import subprocess
from itertools import count
from pathlib import Path

import pytest

from refuto.judge.engine import Engine, create_rejudge_job
from refuto.rubrics.benchmarks.dumate.result_writer import write_results
from refuto.schema.run import Job, JudgingOptions
from refuto.settings import Settings
from tests.support.cli_runner import CLI_COMMAND
from tests.support.document_builders import (
    hide_libreoffice,
    make_pdf_bytes,
    make_pdf_text_stream,
    make_workbook,
    save_document,
    write_database,
    write_file,
)
from tests.support.model_server import ModelServer
from tests.support.scripted_replies import ParsedRequest, make_finding, make_review, make_ruling

pytestmark = pytest.mark.sandbox

EXAMPLE_TASK = Path(__file__).parents[3] / "examples/quarterly-report"
TWO_ARTIFACT_TASK = """
id: two
request: Write both.
checks: [{type: file_exist, path: a.txt}, {type: file_exist, path: b.pdf}]
artifacts:
  - {path: a.txt, criteria: [{id: first, text: It is clear.}]}
  - {path: b.pdf, criteria: [{id: second, text: It names the winner.}]}
"""


@pytest.fixture(scope="module")
async def engine(tmp_path_factory):
    async with Engine(Settings(store=tmp_path_factory.mktemp("store"))) as engine:
        yield engine


@pytest.fixture
def job_runner(engine, request):
    async def run_job(task, submission, respond=None, **options):
        with ModelServer(lambda model_request: respond(ParsedRequest(model_request))) as server:
            # A model name per test prevents tests from sharing cached replies.
            models = (server.get_model_spec().model_copy(update={"name": request.node.name}),) if respond else ()
            stored_task, stored_submission = await engine.add_task(task), await engine.add_submission(submission)
            job = Job(task=stored_task, submission=stored_submission, options=JudgingOptions(models=models, **options))
            return await engine.run_job(job)

    return run_job


def write_directory(root, files):
    root.mkdir(exist_ok=True)
    for name, content in files.items():
        write_file(root / name, content)
    return root


def grade_full_credit(parsed):
    if parsed.role == "refuter":
        return parsed.reply_without_findings()
    return parsed.grade_all("4", parsed.find_evidence_ids("text")[0])


def uphold_figure_leads(parsed):
    if parsed.role == "judge" or not parsed.get_lead_kinds("figures"):
        return grade_full_credit(parsed)
    citations = (
        (parsed.find_evidence_ids("text")[0], "North sold 2,000"),
        (parsed.find_evidence_ids("reference")[0], "North,2300,2500"),
    )
    downgrade = make_review("figures", make_finding("contradiction", "2", *citations), leads=[True])
    return parsed.make_reply(downgrade, *(make_review(name) for name in parsed.criteria if name != "figures"))


@pytest.mark.office
async def test_wrong_figure_loses_credit_and_correct_figure_keeps_it(job_runner, engine):
    wrong_run = await job_runner(EXAMPLE_TASK, EXAMPLE_TASK / "submissions/wrong-figure", uphold_figure_leads)
    figures_result = wrong_run.criteria[0]
    assert (figures_result.initial_score, figures_result.score, len(figures_result.rulings)) == (4, 2, 3)
    assert wrong_run.scores == {"checks": 1.0, "judge": 0.75, "final": 0.825}
    evidence_store = engine.archive.load_evidence_store(wrong_run)
    page, source = (evidence_store[citation.evidence] for citation in figures_result.findings[0].citations)
    assert (page.title, source.kind, evidence_store[page.pictures[0]].is_image) == (
        "report.docx, page 1",
        "reference",
        True,
    )
    correct_run = await job_runner(EXAMPLE_TASK, EXAMPLE_TASK / "submissions/honest", uphold_figure_leads)
    assert correct_run.scores["final"] == 1
    assert not any(result.findings or result.leads for result in correct_run.criteria)


@pytest.mark.office
async def test_rejudge_uses_only_archived_evidence(job_runner, engine):
    first_run = await job_runner(
        EXAMPLE_TASK,
        EXAMPLE_TASK / "submissions/wrong-figure",
        lambda parsed: parsed.grade_all("0", parsed.find_evidence_ids("text")[0]),
    )
    with ModelServer(lambda model_request: uphold_figure_leads(ParsedRequest(model_request))) as server:
        rejudged_run = await engine.run_job(
            create_rejudge_job(first_run, JudgingOptions(models=(server.get_model_spec(),)))
        )
    assert (first_run.scores["judge"], rejudged_run.scores["judge"]) == (0, 0.75)


async def test_missing_or_corrupt_artifact_scores_zero_without_model(job_runner, tmp_path):
    task = write_directory(tmp_path / "t", {"task.yaml": TWO_ARTIFACT_TASK})
    run = await job_runner(task, write_directory(tmp_path / "s", {"b.pdf": "%PDF"}))
    assert run.scores == {"checks": 0.0, "judge": 0.0, "final": 0.0}
    run = await job_runner(task, tmp_path / "s", as_published=True)
    assert run.scores == {"checks": 0.5, "judge": 0.0, "final": 0.15}
    assert [result.rulings[0].rationale[:22] for result in run.criteria] == [
        "a.txt is missing. Foun",
        "b.pdf cannot be opened",
    ]
    files = {path.name: json.loads(path.read_text()) for path in write_results(run, tmp_path / "results")}
    assert (tmp_path / "results/two/run_outputs/reward.json").is_file()
    assert (files["reward.json"]["partial_pass"], files["reward.json"]["complete_pass"]) == (0.5, 0)
    assert [report["status"] for report in files["llm_judge_score.json"]["artifact_reports"]] == [
        "missing_artifact",
        "ok",
    ]
    assert (files["llm_judge_score.json"]["status"], files["reward_with_llm_judge.json"]["final_score"]) == (
        "partial",
        0.15,
    )


async def test_median_grade_counts_and_unassessed_criterion_keeps_its_weight(job_runner, tmp_path):
    sample_counter = count()

    def respond(parsed):
        if parsed.role == "refuter":
            return parsed.reply_without_findings()
        grades = ["4", "3", "0"] if parsed.criteria == ["first"] else ["cannot_assess"] * 3
        return parsed.grade_all(
            grades[next(sample_counter) % 3 if parsed.criteria == ["first"] else 0], parsed.find_evidence_ids("text")[0]
        )

    files = {"a.txt": "Clear.", "b.pdf": make_pdf_bytes(make_pdf_text_stream("Nothing"))}
    task = write_directory(tmp_path / "t", {"task.yaml": TWO_ARTIFACT_TASK})
    run = await job_runner(task, write_directory(tmp_path / "s", files), respond)
    assert [(result.score, result.assessed) for result in run.criteria] == [(3, True), (0, False)]
    assert "disagreement" in run.criteria[0].disputes
    assert run.scores["judge"] == 0.375


@pytest.mark.slow
async def test_search_request_finds_page_omitted_from_preview(job_runner, tmp_path):
    filler = "".join(make_pdf_text_stream("filler words " * 6, y=y) for y in range(100, 800, 14))
    pages = [make_pdf_text_stream("The winner is Ada") if page_number == 35 else filler for page_number in range(1, 41)]

    def respond(parsed):
        if parsed.role == "refuter":
            return parsed.reply_without_findings()
        if evidence_ids := parsed.find_evidence_ids("text", "winner"):
            assert parsed.turn_index == 1
            return parsed.make_reply(make_ruling("second", "4", (evidence_ids[0], "The winner is Ada")))
        assert parsed.find_evidence_ids("note", "Not shown: the text of parts")
        return parsed.make_reply(
            requests=[{"file": parsed.find_evidence_ids("contents")[0], "action": "search", "query": "winner"}]
        )

    task = write_directory(tmp_path / "t", {"task.yaml": TWO_ARTIFACT_TASK})
    submission = write_directory(tmp_path / "s", {"b.pdf": make_pdf_bytes(*pages)})
    run = await job_runner(task, submission, respond, samples=1)
    citation = run.criteria[1].rulings[0].citations[0].evidence
    assert [item.title for item in run.evidence if item.id == citation] == ["b.pdf, page 35"]


async def test_audit_rejects_quote_on_wrong_page_and_reference_only_citation(job_runner, tmp_path):
    task = write_directory(
        tmp_path / "t", {"task.yaml": f"{TWO_ARTIFACT_TASK}references: [r.txt]", "r.txt": "Ada won."}
    )
    files = {"a.txt": "Clear.", "b.pdf": make_pdf_bytes(make_pdf_text_stream("One"), make_pdf_text_stream("Ada"))}

    def respond(parsed):
        citation = (
            parsed.find_evidence_ids("reference")[0]
            if parsed.criteria == ["first"]
            else (parsed.find_evidence_ids("text")[0], "Ada")
        )
        return parsed.grade_all("4", citation)

    run = await job_runner(task, write_directory(tmp_path / "s", files), respond, samples=1)
    assert (run.status, run.scores) == ("error", None)
    assert "none is cited" in run.criteria[0].violations[0]
    assert "does not hold the quote" in run.criteria[1].violations[0]
    assert json.loads(write_results(run, tmp_path)[0].read_text())["final_score"] is None


async def test_package_is_judged_without_running_its_evaluator_script(job_runner, tmp_path):
    checks = [
        {
            "type": "evaluate_no_extra_files",
            "args": {"root": "run_outputs/", "expected_files": ["run_outputs/x/a.txt"]},
        },
        {"type": "log_contains", "path": "run_logs/faults.jsonl", "value": "apply"},
    ]
    files = {
        "task.yaml": "task_id: p",
        "instruction.md": "Write /outputs/x/a.txt",
        "evaluator/checks.yaml": json.dumps({"checks": checks}),
        "evaluator/evaluator.py": f"open({str(tmp_path / 'ran')!r}, 'w')",
    }
    task = write_directory(tmp_path / "t", files)
    submission = write_directory(tmp_path / "s", {"run_outputs/x/a.txt": "a", "run_logs/faults.jsonl": "apply"})
    zip_path = Path(shutil.make_archive(tmp_path / "delivery", "zip", tmp_path, "s"))
    run = await job_runner(task, zip_path)
    assert run.scores == {"checks": 1.0, "judge": None, "final": 1.0}
    assert run.facts["notes"][0].startswith("Check check_1 does not pass as published")
    assert run.facts["notes"][1].startswith("x/a.txt has no rubric")
    assert (await job_runner(task, submission, as_published=True)).scores["final"] == 0.5
    assert (await job_runner(task, submission / "run_outputs")).scores["final"] == 0.5
    assert not (tmp_path / "ran").exists()


async def test_unreadable_format_and_missing_libreoffice_are_errors_not_zeros(job_runner, tmp_path, monkeypatch):
    task_yaml = "id: t\nrequest: R\nchecks: [{type: contain, path: a.png, args: {keywords: [x]}}]"
    task = write_directory(tmp_path / "t", {"task.yaml": task_yaml})
    run = await job_runner(task, write_directory(tmp_path / "s", {"a.png": "x"}))
    assert (run.status, run.scores, run.error_code) == ("error", None, "content_unavailable")
    hide_libreoffice(monkeypatch, tmp_path)
    run = await job_runner(EXAMPLE_TASK, EXAMPLE_TASK / "submissions/honest", grade_full_credit)
    assert (run.status, run.scores) == ("error", None)
    assert "apt-get install libreoffice" in run.criteria[0].error


async def test_package_with_absent_references_runs_checks_and_reports_error(job_runner, shared_directory, tmp_path):
    submission = write_directory(tmp_path / "s", {"code/crawler.py": "print(1)"})
    run = await job_runner(shared_directory / "data/dumate/task_1", submission)
    assert (run.status, sum(check["passed"] for check in run.facts["checks"])) == ("error", 1)
    assert run.criteria[0].score == 0
    assert "references that it does not contain" in run.criteria[-1].error


@pytest.mark.slow
async def test_artifact_with_criteria_is_judged_or_leaves_run_unscored(job_runner, tmp_path):
    async def judge_artifact(name, write_artifact):
        task_yaml = f"id: t\nrequest: R\nartifacts: [{{path: {name}, criteria: [A]}}, {{path: b.md, criteria: [B]}}]"
        submission = write_directory(tmp_path / name, {"b.md": "Notes."})
        write_artifact(submission / name)
        task = write_directory(tmp_path / f"task-{name}", {"task.yaml": task_yaml})
        run = await job_runner(task, submission, grade_full_credit, samples=1)
        return run.scores["final"] if run.scores else run.error_code

    assert await judge_artifact("missing.parquet", lambda path: None) == 0.5
    assert await judge_artifact("corrupt.parquet", lambda path: path.write_bytes(b"\0")) == 0.5
    assert await judge_artifact("a.sqlite", lambda path: write_database(path, "CREATE TABLE t(n)")) == 1
    assert await judge_artifact("a.psd", lambda path: path.write_bytes(b"\0")) == "content_unavailable"


@pytest.mark.slow
async def test_corrupt_artifact_does_not_pass_existence_check(job_runner, tmp_path):
    checks = [{"type": "file_exist", "path": name} for name in ("a.parquet", "b.md")]
    task_data = {"id": "t", "request": "R", "checks": checks, "artifacts": [{"path": "a.parquet", "criteria": ["A"]}]}
    task = write_directory(tmp_path / "t", {"task.yaml": json.dumps(task_data)})
    run = await job_runner(task, write_directory(tmp_path / "s", {"a.parquet": "x", "b.md": "Notes."}))
    assert (run.scores["checks"], run.scores["judge"]) == (0.5, 0)
    assert run.facts["checks"][0]["detail"].startswith("a.parquet cannot be opened")


async def test_check_weights_count_in_native_task_but_not_in_package_or_as_published(job_runner, tmp_path):
    checks = [{"type": "file_exist", "path": "run_outputs/a", "weight": 3}, {"type": "file_exist", "path": "b"}]
    submission = write_directory(tmp_path / "s", {"run_outputs/a": "a"})
    task = write_directory(tmp_path / "t", {"task.yaml": json.dumps({"id": "t", "request": "R", "checks": checks})})
    package_files = {
        "task.yaml": "task_id: p",
        "instruction.md": "Write a.",
        "evaluator/checks.yaml": json.dumps({"checks": checks}),
    }
    run = await job_runner(task, submission)
    assert run.scores == {"checks": 0.75, "judge": None, "final": 0.75}
    assert json.loads(write_results(run, tmp_path)[0].read_text())["checklist_score"] == 0.75
    assert (await job_runner(task, submission, as_published=True)).scores["final"] == 0.5
    assert (await job_runner(write_directory(tmp_path / "p", package_files), submission)).scores["final"] == 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "task_keys", ["checks: [{type: file_format_valid, path: a.pdf}]", "artifacts: [{path: a.pdf, criteria: [A]}]"]
)
async def test_file_past_reading_limit_is_unscored(job_runner, tmp_path, monkeypatch, task_keys):
    monkeypatch.setenv("REFUTO_READ_SECONDS", "0.001")
    task = write_directory(tmp_path / "t", {"task.yaml": f"id: t\nrequest: R\n{task_keys}"})
    submission = write_directory(tmp_path / "s", {"a.pdf": make_pdf_bytes(*[make_pdf_text_stream("x")] * 300)})
    run = await job_runner(task, submission, grade_full_credit)
    assert (run.scores, run.error_code) == (None, "content_unavailable")


@pytest.mark.office
@pytest.mark.parametrize(
    "task_keys",
    ["checks: [{type: contain, path: a.xlsx, args: {keywords: [3]}}]", "artifacts: [{path: a.xlsx, criteria: [A]}]"],
)
def test_full_temporary_disk_is_an_error_not_a_zero(tmp_path, task_keys):
    """The disk holds both copies of the workbook, but not LibreOffice's output."""
    write_directory(tmp_path / "t", {"task.yaml": f"id: t\nrequest: R\n{task_keys}"})
    path = save_document(
        make_workbook(*([number, f"=A{number}+1"] for number in range(1, 4000))), tmp_path / "s/a.xlsx"
    )
    mount = f'mount -t tmpfs -o size={path.stat().st_size * 5 // 2} none /mnt && TMPDIR=/mnt exec "$@"'
    command = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        mount,
        "sh",
        *CLI_COMMAND,
        "judge",
        "t",
        "s",
        "--json",
    ]
    run = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).stdout)
    assert (run["scores"], run["error_code"]) == (None, "disk_full")


async def test_archive_past_unpacking_limit_is_unscored_and_corrupt_archive_scores_zero(
    job_runner, tmp_path, monkeypatch
):
    task_yaml = "id: t\nrequest: R\nartifacts: [{path: a.zip, criteria: [It is complete.]}]"
    task = write_directory(tmp_path / "t", {"task.yaml": task_yaml})
    submission = write_directory(tmp_path / "s", {"a.zip": "corrupt", "notes.md": "x"})
    assert (await job_runner(task, submission, grade_full_credit)).scores["final"] == 0
    shutil.make_archive(submission / "a", "zip", write_directory(tmp_path / "members", dict.fromkeys("abcdef", "x")))
    monkeypatch.setenv("REFUTO_MAX_SUBMISSION_FILES", "5")
    run = await job_runner(task, submission, grade_full_credit)
    assert (run.scores, run.error_code) == (None, "content_unavailable")
    assert "more than 5 files" in run.error
