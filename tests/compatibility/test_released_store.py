"""Reading and rejudging the released store, in this process and without a browser."""

import hashlib
import json

import pytest

from tests.compatibility.released_store import (
    MANIFEST,
    RUN_IDS,
    find_differences,
    invoke_command,
    parse_json_lines,
    read_stored_record,
)

REJUDGED_RUN_NAMES = ["web_finding", "files", "asks"]


def get_verdicts(record):
    """Return each criterion's id, initial score, final score and finding kinds."""
    return [
        (result["id"], result["initial_score"], result["score"], [finding["kind"] for finding in result["findings"]])
        for result in record["criteria"]
    ]


def test_runs_command_lists_every_run(project_directory):
    rows = parse_json_lines(invoke_command("runs", "--json"))
    assert {row["id"]: row["scores"] for row in rows} == {
        run_id: read_stored_record(project_directory, run_name)["scores"] for run_name, run_id in RUN_IDS.items()
    }


@pytest.mark.parametrize("run_name", RUN_IDS)
def test_run_record_keeps_every_stored_key_and_value(project_directory, run_name):
    stored_record = read_stored_record(project_directory, run_name)
    serialized_record = json.loads(invoke_command("show", RUN_IDS[run_name], "--json"))
    assert find_differences(stored_record, serialized_record) == []


@pytest.mark.parametrize("run_name", RUN_IDS)
def test_evidence_and_transcript_match_stored_hashes(project_directory, run_name):
    record = read_stored_record(project_directory, run_name)
    expected_hashes = {("--evidence", evidence["id"]): evidence["sha256"] for evidence in record["evidence"]}
    assert expected_hashes
    if record["transcript"]:
        expected_hashes["--transcript",] = record["transcript"]
    for flags, expected_hash in expected_hashes.items():
        assert hashlib.sha256(invoke_command("show", record["id"], *flags)).hexdigest() == expected_hash, flags


@pytest.mark.parametrize("run_name", RUN_IDS)
@pytest.mark.slow
def test_report_and_terminal_output_show_every_criterion(project_directory, run_name):
    record = read_stored_record(project_directory, run_name)
    invoke_command("report", record["id"], "--out", "report.html")
    report = (project_directory / "report.html").read_text(encoding="utf-8")
    assert record["id"] in report
    assert record["id"].encode() in invoke_command("show", record["id"])
    assert [result["id"] for result in record["criteria"] if result["id"] not in report] == []


def test_comparison_page_shows_stored_agents(project_directory):
    invoke_command("compare", "--partial", "--html", "comparison.html")
    page = (project_directory / "comparison.html").read_text(encoding="utf-8")
    assert "hard-coded" in page and "copier" in page


@pytest.mark.parametrize("run_name", [*REJUDGED_RUN_NAMES, "web_attribution", "rollout"])
def test_rejudge_gives_stored_scores(project_directory, model_server, run_name):
    stored_record = read_stored_record(project_directory, run_name)
    summary = json.loads(invoke_command("rejudge", stored_record["id"], "--model", "openai:other", "--json"))
    assert model_server.requests
    assert (summary["parent"], summary["scores"]) == (stored_record["id"], stored_record["scores"])
    assert summary["rubric_hash"] == stored_record["job"]["task"]["rubric_hash"]
    assert get_verdicts(summary) == get_verdicts(stored_record)


@pytest.mark.parametrize("run_name", REJUDGED_RUN_NAMES)
def test_rejudge_is_answered_from_stored_reply_cache(project_directory, monkeypatch, run_name):
    """Fails if any byte of a request changes: a template, a reply schema, the order of evidence or a probe's text."""
    # The URL is part of the cache key. Without OPENAI_API_KEY, a cache miss is an error before any connection.
    monkeypatch.setenv("OPENAI_BASE_URL", MANIFEST["model_base_url"])
    summary = json.loads(invoke_command("rejudge", RUN_IDS[run_name], "--json"))
    assert summary["scores"] == read_stored_record(project_directory, run_name)["scores"]
    assert summary["usage"]
    assert all(usage["calls"] == 0 and usage["replayed"] > 0 for usage in summary["usage"].values())


def test_labels_export_matches_released_export(project_directory):
    assert find_differences(MANIFEST["labels"], parse_json_lines(invoke_command("labels", "export"))) == []


def test_finding_exports_as_playwright_test(project_directory):
    invoke_command("replay", RUN_IDS["web_finding"], "total", "test_total.py", "--export")
    source = (project_directory / "test_total.py").read_text(encoding="utf-8")
    compile(source, "test_total.py", "exec")
    assert "Calculate" in source


@pytest.mark.parametrize(
    ("actual", "expected_differences"),
    [
        ({"items": [{"score": 1, "added": 2}], "added": 3}, []),
        ({"items": [{"points": 1}]}, ["$.items[0].score is missing"]),
        ({"items": [{"score": True}]}, ["$.items[0].score is True, expected 1"]),
        ({"items": []}, ["$.items is [], expected [{'score': 1}]"]),
    ],
)
def test_find_differences_allows_only_added_keys(actual, expected_differences):
    assert find_differences({"items": [{"score": 1}]}, actual) == expected_differences
