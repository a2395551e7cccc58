import json

import pytest

from refuto.errors import InputError
from refuto.models.cost_estimate import PlannedCalls
from refuto.schema.model_spec import ModelSpec
from refuto.service.cli.cost_control import CostControl
from tests.support.cli_runner import run_cli
from tests.support.model_server import ModelServer
from tests.support.open_ended_task import AskModelScript, make_output_files, make_task_files

LOCAL_MODEL = ModelSpec.from_string("compatible:local", "http://127.0.0.1:1/v1")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server whose calls cost one dollar each. `tmp_path` has two tasks, and an agent's submissions to them."""
    monkeypatch.setenv("REFUTO_MODEL_PRICES", '{"scripted": [10000, 0]}')
    for task_id in ("first", "second"):
        for parent, files in {"tasks": make_task_files(task_id), "agent": make_output_files(task_id)}.items():
            (tmp_path / parent / task_id).mkdir(parents=True)
            for name, text in files.items():
                (tmp_path / parent / task_id / name).write_text(text)
    with ModelServer(AskModelScript()) as server:
        yield server


@pytest.mark.slow
def test_capped_suite_stops_and_resumes_with_estimate_of_remaining_runs(server, tmp_path):
    def run_suite(*flags, status=0):
        arguments = ["suite", "tasks", "agent", *server.get_cli_args(), "--json", "--jobs", 1, *flags]
        return [json.loads(line) for line in run_cli(*arguments, cwd=tmp_path, status=status).stdout.splitlines()]

    (full_estimate,) = run_suite("--estimate")
    assert (server.requests, full_estimate["cost_usd"]) == ([], full_estimate["input_tokens"] / 100)
    runs = run_suite("--spending-cap", 3, status=1)
    assert [(run["error_code"], bool(run["scores"])) for run in runs] == [(None, True), ("spending_cap_reached", False)]
    assert len(server.requests) == 3
    assert run_suite("--estimate")[0]["calls"] == full_estimate["calls"] / 2
    assert [run["status"] for run in run_suite("--spending-cap", 3)] == ["done", "done"]
    assert len(server.requests) == 4


@pytest.mark.slow
def test_rejudge_estimate_scales_recorded_usage(server, tmp_path):
    run_cli("judge", "tasks/first", "agent/first", *server.get_cli_args(), "--samples", 2, cwd=tmp_path)
    estimate = json.loads(run_cli("rejudge", "last", "--samples", 5, "--estimate", "--json", cwd=tmp_path).stdout)
    assert estimate == {"calls": 6, "input_tokens": 600, "output_tokens": 120, "cost_usd": 6}
    assert len(server.requests) == 3


@pytest.mark.parametrize(("call_count", "is_printed"), [(99, False), (100, True)])
def test_large_plan_prints_estimate_on_standard_error(capsys, call_count, is_printed):
    CostControl().review_plan([(LOCAL_MODEL, PlannedCalls(call_count, 10, 1))])
    output = capsys.readouterr()
    assert (output.out, "1,000 input and 100 output tokens, price unknown" in output.err) == ("", is_printed)


def test_cap_without_price_is_rejected():
    with pytest.raises(InputError, match="price of compatible:local"):
        CostControl(5).review_plan([(LOCAL_MODEL, PlannedCalls(1, 10, 1))])


@pytest.mark.parametrize("cap_usd", [0, -1, float("nan"), float("inf")])
def test_invalid_cap_is_rejected(cap_usd):
    with pytest.raises(InputError, match="--spending-cap"):
        CostControl(cap_usd)
