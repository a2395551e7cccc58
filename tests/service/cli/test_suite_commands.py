"""Tests for `refuto suite`, `refuto score` and `refuto import harbor`."""

import json
import subprocess
import threading

import pytest

from tests.support.cli_runner import CLI_COMMAND, run_cli
from tests.support.codesign_cases import write_case
from tests.support.file_trees import write_tree
from tests.support.greeter_app import HEADING_HTML, WORKING_HTML, write_app, write_task
from tests.support.harbor_trials import write_trial
from tests.support.model_server import ModelServer, ScriptedReply
from tests.support.scripted_replies import ParsedRequest, make_finding, make_review
from tests.support.service_process import wait_until

pytestmark = pytest.mark.slow


def parse_json_lines(text):
    return [json.loads(arguments) for arguments in text.splitlines()]


@pytest.mark.browser
def test_suite_rejudges_only_changes_and_does_not_score_missing_submission(tmp_path):
    for name in ("one", "two"):
        write_task(tmp_path / "tasks" / name)
        write_app(tmp_path / "good" / name, WORKING_HTML)
    write_app(tmp_path / "lazy" / "one", HEADING_HTML)
    arguments = ["tasks", "good", "lazy", "--offline", "--out", "out"]
    stdout = run_cli("suite", *arguments, cwd=tmp_path, status=2).stdout
    assert "2 of 2 judged" in stdout
    assert "1 of 2 judged" in (tmp_path / "out/comparison.html").read_text()
    first_runs = parse_json_lines((tmp_path / "out/runs.jsonl").read_text())
    assert [run["scores"] and run["scores"]["strict"] for run in first_runs] == [1, 1, 0.5, None]

    write_app(tmp_path / "lazy" / "two", WORKING_HTML)
    arguments[1] = tmp_path / "good"
    second_runs = parse_json_lines(run_cli("suite", *arguments, "--json", cwd=tmp_path).stdout)
    assert [old["id"] == new["id"] for old, new in zip(first_runs, second_runs, strict=True)] == [
        True,
        True,
        True,
        False,
    ]
    (leaderboard,) = json.loads(run_cli("compare", "--json", cwd=tmp_path).stdout)["boards"]
    scores = [(row["entrant"]["agent"], row["scores"]["strict"]["value"]) for row in leaderboard["standings"]]
    assert scores == [("good", 1), ("lazy", 0.75)]


@pytest.mark.sandbox
def test_suite_resumes_from_another_working_directory(tmp_path):
    for name in ("one", "two"):
        task = f"id: {name}\nrequest: Write.\nchecks: [{{id: exists, type: file_exist, args: {{file: a.txt}}}}]\n"
        write_tree(tmp_path, {f"tasks/{name}/task.yaml": task})
    write_tree(tmp_path, {"agents/first/one/a.txt": "Text."})
    flags = ["--store", tmp_path / "store", "--json"]
    first_runs = parse_json_lines(run_cli("suite", "tasks", "agents/first", *flags, cwd=tmp_path, status=2).stdout)
    write_tree(tmp_path, {"agents/first/two/a.txt": "Text."})
    second_runs = parse_json_lines(run_cli("suite", "../tasks", "first", *flags, cwd=tmp_path / "agents").stdout)
    assert second_runs[0]["id"] == first_runs[0]["id"]
    assert [run["submission"] for run in second_runs] == ["agents/first/one", "agents/first/two"]
    (leaderboard,) = json.loads(run_cli("compare", *flags, cwd=tmp_path).stdout)["boards"]
    assert [row["entrant"]["agent"] for row in leaderboard["standings"]] == ["agents/first"]


@pytest.mark.parametrize(("out", "message"), [("mine", "holds other files"), ("apps/results", "must lie outside")])
def test_suite_rejects_occupied_or_nested_output_directory(tmp_path, out, message):
    write_task(tmp_path / "tasks" / "one")
    write_app(tmp_path / "apps" / "one", WORKING_HTML)
    write_app(tmp_path / "mine" / "artifacts", "Keep me.")
    assert message in run_cli("suite", "tasks", "apps", "--out", out, cwd=tmp_path, status=2).stderr
    assert (tmp_path / "mine/artifacts/index.html").read_text() == "Keep me."


@pytest.mark.browser
def test_codesign_suite_resumes_after_kill_and_writes_benchmark_format(tmp_path):
    requirement_texts = [" The page has a heading. ", "It greets 你."]
    for uuid in ("00000001", "00000002", "00000003"):
        write_case(tmp_path / "dataset", uuid, requirement_texts, [{"text": f"Edit {uuid}."}])
        write_app(tmp_path / "apps" / uuid, WORKING_HTML + uuid)
    killed_event, healthy_event = threading.Event(), threading.Event()

    def build_model_reply(request):
        parsed_request = ParsedRequest(request)
        if "Edit 00000002" in request.text:
            killed_event.wait()
        if "Edit 00000003" in request.text and not healthy_event.is_set():
            return ScriptedReply("Out of order.", status=400)
        page_id = parsed_request.find_evidence_ids("page", "Greet")[0]
        if parsed_request.role == "judge":
            return parsed_request.grade_all("PASS", page_id, claim="visual")
        return parsed_request.make_reply(
            make_review("c1"), make_review("c2", make_finding("misaligned", "PARTIAL", page_id))
        )

    out = tmp_path / "out"
    score_arguments = ["score", "--cases", out / "cases.json", "--results", out / "journal.jsonl"]
    with ModelServer(build_model_reply) as model_server:
        arguments = [
            "suite",
            "dataset",
            "apps",
            "--out",
            "out",
            "--offline",
            "--jobs",
            "1",
            *model_server.get_cli_args(),
        ]
        with subprocess.Popen([*CLI_COMMAND, *arguments], cwd=tmp_path) as process:
            try:
                wait_until(lambda: (out / "journal.jsonl").exists() and (out / "journal.jsonl").read_text())
            finally:
                process.kill()
                killed_event.set()
        journal_before_resume = (out / "journal.jsonl").read_text()
        run_cli(*arguments, cwd=tmp_path, status=1)
        assert [event["type"] for event in parse_json_lines((out / "journal.jsonl").read_text())] == [
            "result",
            "result",
            "error",
        ]
        assert "2 of 3 judged" in run_cli(*score_arguments, cwd=tmp_path, status=2).stderr
        healthy_event.set()
        run_cli(*arguments, cwd=tmp_path)
        assert sum("Edit 00000001" in request.text for request in model_server.requests) == 2

    assert (out / "journal.jsonl").read_text().startswith(journal_before_resume)
    summary = json.loads(run_cli(*score_arguments, cwd=tmp_path).stdout)["summary"]
    assert summary == {"task_count": 3, "criterion_count": 6, "strict": 50, "graded": 75, "full_pass": 0}
    case = json.loads((out / "cases.json").read_text())[0]
    assert (case["ws"], case["rubrics"]) == (
        str(tmp_path / "apps/00000001"),
        [{"req": text} for text in requirement_texts],
    )
    assert json.loads((out / "render_status.json").read_text())["00000001"]["status"] == "RENDER_OK"
    for name, verdicts in (("judge/judge.json", ["PASS", "PASS"]), ("refute/verified.json", ["PASS", "PARTIAL"])):
        path = out / "artifacts/00000001" / name
        requirements = json.loads(path.read_text())["requirements"]
        assert [requirement["verdict"] for requirement in requirements] == verdicts
        for requirement in requirements:
            assert (requirement["verification_method"], bool(requirement["evidence"].strip())) == ("playwright", True)
            assert min((path.parent / file).stat().st_size for file in requirement["evidence_files"]) > 0


@pytest.mark.browser
def test_harbor_import_judges_trials_and_records_costs(tmp_path):
    write_task(tmp_path / "tasks" / "greeter")
    write_trial(tmp_path / "job", "greeter__a", "AgentTimeoutError")
    write_trial(tmp_path / "job", "greeter__b", "ApiRateLimitError")
    arguments = ["import", "harbor", "job", "--tasks", "tasks", "--offline", "--json"]
    judged, failed = parse_json_lines(run_cli(*arguments, cwd=tmp_path, status=2).stdout)
    assert (judged["scores"]["strict"], failed["scores"], failed["error"]) == (1, None, "ApiRateLimitError: Why.")
    job = json.loads(run_cli("show", judged["id"], "--json", cwd=tmp_path).stdout)["job"]
    assert (job["labels"]["agent"], job["rollout"]["usage"]["cost_usd"]) == ("codex", 0.25)
