"""Tests for the `refuto askstream` commands."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from refuto.rubrics.benchmarks.askstream.annotations import SUBTASKS
from tests.support.askstream_files import (
    make_keyword_script,
    make_sample_event,
    make_turn,
    write_annotations,
    write_jsonl,
    write_results,
)
from tests.support.cli_runner import run_cli
from tests.support.model_server import ModelServer, ScriptedReply
from tests.support.service_process import ServiceProcess

pytestmark = pytest.mark.slow

EXAMPLE_DIRECTORY = Path(__file__).parents[3] / "examples/askstream"
HEAVY_MODULES = {"av", "sqlalchemy", "langgraph", "openai", "anthropic", "playwright", "scipy", "PIL"}


def write_score_inputs(directory, *tick_outputs):
    """Write annotations and an outputs file with one output per tick, and return the CLI arguments for them."""
    file = write_annotations(directory, "ICM", {"a": [make_turn()], "b": [make_turn()]})
    lines = [{"video_id": "a", "t": timestamp, **line} for timestamp, line in enumerate(tick_outputs)]
    return [str(file), "--outputs", str(write_jsonl(directory / "o.jsonl", lines))]


def test_multi_choice_scoring_imports_no_heavy_modules(tmp_path):
    arguments = write_score_inputs(tmp_path, {"text": "<ASK:B>"}, {"text": "<ANSWER:D>"})
    program = "from refuto.service.cli import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", program, "askstream", "score"]
    result = subprocess.run([*command, *arguments, "--json"], cwd=tmp_path, capture_output=True, text=True, check=True)
    scorecard = json.loads(result.stdout)
    assert [scorecard["overall"][name] for name in ("s_ask", "s_ans", "ask_f1")] == pytest.approx([0.5, 1, 2 / 3])
    assert [(turn["turn_id"], turn["terminal_reason"]) for turn in scorecard["turns"]] == [
        ("a_turn_000001", "correct_answer"),
        ("b_turn_000001", "missed_ask"),
    ]
    assert not HEAVY_MODULES & {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not (tmp_path / ".refuto").exists()


def test_report_escapes_outputs_and_notes_nonstandard_decay(tmp_path):
    arguments = write_score_inputs(tmp_path, {"text": "<script>alert(1)</script>"})
    result = run_cli("askstream", "score", *arguments, "--decay", "exponential", "--report", "r.html", cwd=tmp_path)
    page = (tmp_path / "r.html").read_text()
    assert "Refuto's own definition" in result.stdout
    assert ("<script" in page, "&lt;script&gt;" in page, page.count('role="img"')) == (False, True, 2)


def test_recorded_verdicts_are_used_only_with_trust_verdicts(tmp_path):
    command = [
        "askstream",
        "score",
        *write_score_inputs(tmp_path, {"text": "<ASK:hm>", "verdict": True}),
        "--mode",
        "open-ended",
    ]
    assert "need a judge" in run_cli(*command, cwd=tmp_path, status=2).stderr
    assert json.loads(run_cli(*command, "--trust-verdicts", "--json", cwd=tmp_path).stdout)["overall"]["s_ask"] == 0.5
    with ModelServer(make_keyword_script("Miro")) as server:
        result = run_cli(*command, *server.get_cli_args(), "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["overall"]["s_ask"] == 0


def test_judge_refusal_exits_with_1_and_leaves_turn_unjudged(tmp_path):
    with ModelServer(lambda _: ScriptedReply(refusal=True)) as server:
        arguments = [
            *write_score_inputs(tmp_path, {"text": "<ASK:Miro>"}),
            "--mode",
            "open-ended",
            *server.get_cli_args(),
        ]
        result = run_cli("askstream", "score", *arguments, "--report", "r.html", cwd=tmp_path, status=1)
    assert "1 of 2 turns judged" in result.stdout
    assert "refused to answer" in result.stderr


def test_import_with_model_rejudges_results_and_reports_upper_bound(tmp_path):
    unanswered = dict.fromkeys(["reveal_at_s", "answer_time_s", "answer_text", "answer_match_normalized"])
    event = make_sample_event(terminal_reason="wrong_ask", ask_judged_correct=False, **unanswered)
    event["source_event"]["task"] = "ICM"
    directory = write_results(tmp_path / "ICM", [event])
    assert json.loads(run_cli("askstream", "import", directory, "--json", cwd=tmp_path).stdout)["overall"]["s_ask"] == 0
    with ModelServer(make_keyword_script("Steel")) as server:
        scorecard = json.loads(
            run_cli("askstream", "import", directory, *server.get_cli_args(), "--json", cwd=tmp_path).stdout
        )
    metrics = [scorecard["overall"][name] for name in ("s_ask", "ask_f1", "ask_f1_upper")]
    assert metrics == pytest.approx([28 / 31, 0, 56 / 59])
    archived_scores = json.loads(run_cli("show", scorecard["run"], "--json", cwd=tmp_path).stdout)["scores"]
    assert archived_scores == {name: scorecard["overall"][name] for name in archived_scores}


@pytest.mark.service
def test_service_judges_ask_task_and_queues_review_item(tmp_path):
    outputs = write_score_inputs(tmp_path / "task", {"text": "<ASK:Tell me more.>"})[-1]
    (tmp_path / "task/task.yaml").write_text("id: names\nasks: ICM\nmode: open-ended\n")
    with (
        ModelServer(make_keyword_script("", uphold=True)) as server,
        ServiceProcess(tmp_path, *server.get_cli_args()) as service,
    ):
        admin = service.create_client("admin")
        admin.register_task(tmp_path / "task")
        run = admin.judge("names", outputs)
        (item,) = admin.review_items()
    assert (run.scores["s_ask"], item.criterion) == (0, "a_turn_000001/ask")


@pytest.fixture(scope="module")
def example_results(tmp_path_factory):
    """The output directory and the scorecards of running `examples/askstream`."""
    output_directory = tmp_path_factory.mktemp("example")
    result = subprocess.run(
        [sys.executable, EXAMPLE_DIRECTORY / "run.py", output_directory, "--json"],
        capture_output=True,
        text=True,
        check=True,
    )
    return output_directory, [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]


def test_example_covers_every_subtask_and_error_type_in_both_modes(example_results):
    output_directory, scorecards = example_results
    assert [scorecard["mode"] for scorecard in scorecards] == ["multi-choice", "open-ended"]
    for scorecard in scorecards:
        assert tuple(scorecard["per_task"]) == SUBTASKS
        assert all(summary["correct_answer_count"] for summary in scorecard["per_task"].values())
        assert list(scorecard["overall"]["error_types"].values()) == [1, 1, 1, 1, 1, 1, 0]
        assert (output_directory / scorecard["mode"] / "report.html").read_text().count('role="img"') == 16


def test_ablate_prints_scores_of_every_arm(example_results, tmp_path):
    dataset, adapter = example_results[0] / "dataset", f"{EXAMPLE_DIRECTORY / 'stand_ins.py'}:LampWatcher"
    command = ["askstream", "ablate", dataset / "VIM", "--adapter", adapter, "--out", "arms"]
    table = run_cli(*command, cwd=tmp_path).stdout
    s_ask = {cells[0]: float(cells[2]) for line in table.splitlines()[2:] if len(cells := line.split()) > 2}
    assert (s_ask["baseline"], s_ask["budget-2"], s_ask["when-and-what"]) == (0.438, 0.812, 0.875)
    assert len(s_ask) == 11


def test_score_uses_saved_mode_and_refuses_contradictions(example_results, tmp_path):
    output_directory, scorecards = example_results
    outputs_path = output_directory / "open-ended/outputs.jsonl"
    command = ["askstream", "score", output_directory / "dataset", "--trust-verdicts", "--json", "--outputs"]
    assert json.loads(run_cli(*command, outputs_path, cwd=tmp_path).stdout) == scorecards[1]
    for option, expected in [
        (["--mode", "multi-choice"], "mode open-ended, not multi-choice"),
        (["--ask-budget", "2"], "ask_budget 1, not 2"),
        (["--tolerance", "0"], "tolerance_s 1.0, not 0"),
    ]:
        assert expected in run_cli(*command, outputs_path, *option, cwd=tmp_path, status=2).stderr
    copied_path = shutil.copy(outputs_path, tmp_path)
    assert "Pass --mode open-ended" in run_cli(*command, copied_path, cwd=tmp_path, status=2).stderr


def test_score_of_filtered_rollout_equals_its_scorecard(example_results, tmp_path):
    dataset, adapter = example_results[0] / "dataset", f"{EXAMPLE_DIRECTORY / 'stand_ins.py'}:LampWatcher"
    command = ["askstream", "run", dataset, "--adapter", adapter, "--out", "out", "--json"]
    options = ["--video", "VIM_000001", "--video", "UP*", "--ask-budget", "2", "--tolerance", "0.5"]
    scorecard = json.loads(run_cli(*command, *options, cwd=tmp_path).stdout)
    assert list(scorecard["per_video"]) == ["VIM_000001", "UPM_000001", "UPC_000001"]
    result = run_cli("askstream", "score", dataset, "--outputs", "out/outputs.jsonl", "--json", cwd=tmp_path)
    assert json.loads(result.stdout) == scorecard
    assert "did not include them: 5" in result.stderr
    assert "No video id matches 'vim'" in run_cli(*command, "--video", "vim", cwd=tmp_path, status=2).stderr


def test_validate_lists_every_error_and_exits_with_2(example_results, tmp_path):
    dataset = shutil.copytree(example_results[0] / "dataset", tmp_path / "dataset")
    for name in ("VIM/top.mp4", "UPM/item0.png"):
        (dataset / name).unlink()
    assert run_cli("askstream", "validate", dataset, cwd=tmp_path, status=2).stdout.splitlines() == [
        "VIM_000001: VIM/top.mp4 is missing. The annotations reference it.",
        "UPM_000001: UPM/item0.png is missing. The annotations reference it. (Only in open-ended mode.)",
        "Checked 8 videos and 16 turns: 2 errors.",
    ]


def test_estimate_calls_no_model_and_spending_cap_leaves_rollout_unscored(example_results, tmp_path, monkeypatch):
    monkeypatch.setenv("REFUTO_MODEL_PRICES", '{"m": [10000, 0]}')  # Each scripted call costs $1.
    with ModelServer(lambda _: "<WAIT>") as server:
        model_flags = ["--agent-model", "compatible:m", "--agent-base-url", server.get_base_url()]
        command = ["askstream", "run", example_results[0] / "dataset/WUQ", "--out", "out", *model_flags, "--json"]
        estimate = json.loads(run_cli(*command, "--estimate", cwd=tmp_path).stdout)
        assert (estimate["cost_usd"], server.requests) == (pytest.approx(estimate["input_tokens"] / 100), [])
        assert not (tmp_path / "out").exists()
        result = run_cli(*command, "--spending-cap", "3", cwd=tmp_path, status=1)
    assert (len(server.requests), json.loads(result.stdout)["overall"]["ask_f1"]) == (3, None)
    assert "spending cap of $3" in result.stderr
