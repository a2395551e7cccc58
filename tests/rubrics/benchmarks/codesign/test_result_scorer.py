import json
from pathlib import Path

import pytest

from refuto.errors import TaskError
from refuto.rubrics.benchmarks.codesign.result_scorer import score_results
from tests.support.cli_runner import run_cli

VECTORS = json.loads((Path(__file__).parent / "vectors.json").read_text())["scoring"]
MESSAGE_BY_ERROR = {"missing_result": "1 of 2 judged", "criterion_text": "should read", "unknown_verdict": "verdict"}

CASES = [{"uuid": "01", "rubrics": [{"req": "é "}]}]
RESULT_WITHOUT_UUID = {"requirements": [{"req": "é ", "verdict": "PARTIAL"}]}
RESULT = {"uuid": "01", **RESULT_WITHOUT_UUID}
ENVELOPE = {"type": "result", "value": RESULT}


def write_and_score_results(directory, text, name="results.json", cases=CASES, encoding="utf-8"):
    (directory / "cases.json").write_text(json.dumps(cases), encoding=encoding)
    (directory / name).write_text(text, encoding=encoding)
    return score_results(directory / "cases.json", directory / name)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["id"])
def test_score_results_matches_reference_vectors_exactly(tmp_path, vector):
    arguments = (tmp_path, vector["results_text"], vector["results_name"], vector["cases"])
    expected = vector["expected"]
    if expected["ok"]:
        assert json.dumps(write_and_score_results(*arguments)) == json.dumps(expected["report"])
    else:
        with pytest.raises(TaskError, match=MESSAGE_BY_ERROR[expected["error"]]):
            write_and_score_results(*arguments)


@pytest.mark.parametrize(
    "results",
    [
        RESULT,
        ENVELOPE,
        [ENVELOPE],
        {"01": RESULT},
        {"01": {"type": "result", "result": RESULT_WITHOUT_UUID}},
        {**ENVELOPE, "result": 1},
    ],
)
def test_score_results_accepts_each_result_layout(tmp_path, results):
    assert write_and_score_results(tmp_path, json.dumps(results))["summary"]["graded"] == 50


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_score_results_reads_journal_with_windows_encoding_and_line_endings(tmp_path, encoding):
    lines = [{**ENVELOPE, "notes": "a\u2028b"}, RESULT, {"type": "error", "uuid": "other"}]
    text = "\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in lines)
    assert write_and_score_results(tmp_path, text, "journal.JSONL", encoding=encoding)["summary"]["graded"] == 50


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([RESULT, RESULT], "two results"),
        ([RESULT, {**RESULT, "uuid": "1"}], "does not list"),
        ([{**RESULT, "uuid": 1}], "uuid"),
        ({"02": RESULT}, "the result of task '01'"),
        ({"type": "result", "value": None, "result": RESULT}, "must be a JSON object"),
        ({**RESULT, "requirements": []}, "0 verdicts for 1"),
        ({**RESULT, "requirements": [{"req": "é", "verdict": "PASS"}]}, "should read"),
        ({**RESULT, "requirements": [{"req": "é ", "verdict": None}]}, "verdict"),
        ({**RESULT, "requirements": [{"req": "e\u0301 ", "verdict": "PASS"}]}, "u0301"),
        ([], "0 of 1 judged"),
        (None, "must be a JSON object"),
    ],
)
def test_invalid_results_raise_descriptive_error(tmp_path, results, message):
    with pytest.raises(TaskError, match=message):
        write_and_score_results(tmp_path, json.dumps(results))


def test_duplicate_task_key_raises_error(tmp_path):
    with pytest.raises(TaskError, match="twice"):
        write_and_score_results(
            tmp_path, f'{{"01": {json.dumps(RESULT_WITHOUT_UUID)}, "01": {json.dumps(RESULT_WITHOUT_UUID)}}}'
        )


@pytest.mark.parametrize("cases", [[], None, CASES * 2, [{"uuid": "01", "rubrics": []}], [{**CASES[0], "uuid": " "}]])
def test_malformed_cases_file_raises_error(tmp_path, cases):
    with pytest.raises(TaskError, match=r"cases\.json"):
        write_and_score_results(tmp_path, json.dumps(RESULT), cases=cases)


@pytest.mark.slow
def test_score_command_prints_report_and_refuses_to_overwrite_output(tmp_path):
    report = write_and_score_results(tmp_path, json.dumps(RESULT))
    arguments = ["score", "--cases", "cases.json", "--results", "results.json", "--out", "report.json"]
    printed_report = json.loads(run_cli(*arguments, cwd=tmp_path).stdout)
    assert printed_report == json.loads((tmp_path / "report.json").read_text()) == report
    assert run_cli(*arguments, cwd=tmp_path, status=2).stdout == ""
