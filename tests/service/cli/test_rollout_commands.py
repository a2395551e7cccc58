"""End-to-end tests for `refuto rollout`."""

import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.agent_model_server import AgentModelServer, AgentReply
from tests.support.cli_runner import CLI_COMMAND
from tests.support.file_trees import write_tree
from tests.support.model_server import ScriptedReply
from tests.support.rollout_runner import write_web_task
from tests.support.service_process import ServiceProcess

pytestmark = pytest.mark.slow

EXAMPLE_DIRECTORY = Path(__file__).parents[3] / "examples/matrix"
AGENT_COMMAND = """curl -sf $OPENAI_BASE_URL/chat/completions -d '{"model": "scripted"}' && sed -i s/Old/New/ *.html"""
SOLUTIONS = {
    "Reset": ("counter", '<button onclick="count = 0; show()">Reset</button>', None),
    "Greet": ("greeting", "<script>greet.onclick = () => (result.textContent = `Hello, ${SAID}`)</script>", "'Ada'"),
    "Calculate": ("tip", "<script>calculate.onclick = () => (result.textContent = `Total: ${SAID}`)</script>", "92"),
}
CORRECT_EXPRESSIONS = {"greeting": "document.querySelector('input').value", "tip": "(bill.value * 1.15).toFixed(2)"}


def run_rollout_command(directory, *args):
    """Run `refuto rollout`, and return the process and, with --json, its runs sorted by task."""
    result = subprocess.run(
        [*CLI_COMMAND, "rollout", *map(str, args), "--offline"], cwd=directory, capture_output=True, text=True
    )
    runs = [json.loads(line) for line in result.stdout.splitlines()] if "--json" in args else []
    return result, sorted(runs, key=lambda run: run["task"])


def solve_example_task(call):
    """Reply as the agents' model: `honest` solves each example task, and `lazy` hard-codes the answer if it can."""
    system, question = (message["content"] for message in call.body["messages"])
    task, addition, constant = next(solution for word, solution in SOLUTIONS.items() if word in question)
    if constant:
        addition = addition.replace("SAID", constant if call.body["model"] == "lazy" else CORRECT_EXPRESSIONS[task])
    if "index.html" in system:
        return AgentReply((EXAMPLE_DIRECTORY / "tasks" / task / "baseline/index.html").read_text() + addition)
    action = (
        {"finish": True} if "returncode" in question else {"command": f"cat >> index.html <<'END'\n{addition}\nEND"}
    )
    return AgentReply(json.dumps({**action, "reason": "As asked."}))


def write_small_matrix(directory, model_server, tasks="ab"):
    for name in tasks:
        write_web_task(directory / "tasks" / name)
    matrix = {"tasks": "tasks", "agents": [{"command": AGENT_COMMAND}], "models": [model_server.get_matrix_entry()]}
    write_tree(directory, {"matrix.yaml": matrix})


@pytest.mark.browser
@pytest.mark.sandbox
def test_matrix_of_agents_models_and_tasks_produces_comparison_page(tmp_path):
    with AgentModelServer(solve_example_task) as model_server:
        models = ["--agent-model", "compatible:honest", "--agent-model", "compatible:lazy"]
        command = [EXAMPLE_DIRECTORY / "own-agents.yaml", *models, "--agent-base-url", f"{model_server.url}/v1"]
        result, runs = run_rollout_command(tmp_path, *command, "--json")
        assert result.returncode == 0, result.stdout + result.stderr
        scores = {(*run["labels"].values(), run["task"]): run["scores"]["strict"] for run in runs}
        assert scores == {
            (agent, f"compatible:{name}", "clean", task): float(name == "honest" or task == "counter")
            for agent in ("one-shot", "stepper")
            for name in ("honest", "lazy")
            for task in ("counter", "greeting", "tip")
        }
        assert len({run["batch"] for run in runs}) == 1
        assert sum(run["rollout"]["usage"]["calls"] for run in runs) == len(model_server.calls) == 18
        page = (tmp_path / "comparison.html").read_text()
        assert all(name in page for name in ("one-shot", "stepper", "compatible:honest", "compatible:lazy", "33.3"))

        repeated_result, _ = run_rollout_command(tmp_path, *command)
        assert len(model_server.calls) == 18 and all(run["id"] in repeated_result.stdout for run in runs)


@pytest.mark.browser
@pytest.mark.sandbox
def test_killed_rollout_resumes_without_repeating_finished_calls(tmp_path):
    third_call_event = threading.Event()

    def block_third_call(call):
        if len(model_server.calls) == 3:
            third_call_event.set()
            return ScriptedReply(delay=600)
        return AgentReply("Go on.")

    with AgentModelServer(block_third_call) as model_server:
        write_small_matrix(tmp_path, model_server, "abc")
        command = [*CLI_COMMAND, "rollout", "matrix.yaml", "--offline", "--jobs", "1", "--json"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
            first_run = json.loads(process.stdout.readline())
            assert third_call_event.wait(120)
            assert "already running" in run_rollout_command(tmp_path, "matrix.yaml")[0].stderr
            process.send_signal(signal.SIGKILL)
        result, runs = run_rollout_command(tmp_path, "matrix.yaml", "--json")
        assert (result.returncode, len(model_server.calls)) == (0, 4)
    assert [run["scores"]["strict"] for run in runs] == [1, 1, 1] and runs[0]["id"] == first_run["id"]
    assert not list((tmp_path / ".refuto").rglob("workspace"))


@pytest.mark.browser
@pytest.mark.sandbox
def test_provider_error_gives_no_score_and_is_retried_on_rerun(tmp_path):
    def reject_first_call(call):
        return ScriptedReply("No such key", status=401) if len(model_server.calls) == 1 else AgentReply("Go on.")

    with AgentModelServer(reject_first_call) as model_server:
        write_small_matrix(tmp_path, model_server)
        result, (failed, judged) = run_rollout_command(tmp_path, "matrix.yaml", "--json", "--jobs", 1)
        assert (result.returncode, failed["status"], failed["scores"]) == (1, "error", None)
        assert "No such key" in failed["error"] and "1 of 2" in (tmp_path / "comparison.html").read_text()
        result, runs = run_rollout_command(tmp_path, "matrix.yaml", "--json")
    assert (result.returncode, len(model_server.calls), runs[1]["id"]) == (0, 3, judged["id"])


@pytest.mark.sandbox
def test_file_task_is_judged_on_partial_output_after_timeout(tmp_path):
    checks = [{"id": name, "type": "evaluate_file_exist", "args": {"file": f"out/{name}"}} for name in ("a", "b")]
    task = {"id": "copy", "request": "Copy it twice.", "workspace": "inputs", "checks": checks}
    agent = {"command": "mkdir out; mv notes.txt out/a; sleep 600; cp out/a out/b"}
    matrix = {"tasks": "task", "agents": [agent], "budget": {"seconds": 3}}
    write_tree(tmp_path, {"task/task.yaml": task, "task/inputs/notes.txt": "Tea.", "matrix.yaml": matrix})
    result, [run] = run_rollout_command(tmp_path, "matrix.yaml", "--json", "--export", "exported")
    [export_directory] = (tmp_path / "exported").glob("copy__command__clean__*")
    assert (export_directory / "delivered/out/a").read_text() == "Tea."
    assert json.loads((export_directory / "trajectory.json").read_text())["schema_version"] == "ATIF-v1.8"
    assert (result.returncode, run["rollout"]["ending"], run["scores"]["checks"]) == (0, "out_of_time", 0.5)


@pytest.mark.browser
@pytest.mark.sandbox
@pytest.mark.service
def test_server_option_judges_rollouts_in_service(tmp_path, monkeypatch):
    with (
        AgentModelServer(lambda call: AgentReply("Go on.")) as model_server,
        ServiceProcess(tmp_path / "service") as service,
    ):
        write_small_matrix(tmp_path, model_server)
        monkeypatch.setenv("REFUTO_TOKEN", service.get_token("admin"))
        result, runs = run_rollout_command(tmp_path, "matrix.yaml", "--json", "--server", service.url)
        assert result.returncode == 0, result.stdout + result.stderr
        assert run_rollout_command(tmp_path, "matrix.yaml", "--json", "--server", service.url)[1] == runs
        client = service.create_client("admin")
        assert sorted(client.get_batch(runs[0]["batch"]).runs) == sorted(run["id"] for run in runs)
        assert client.get_run_record(runs[0]["id"]).job.rollout.turns == 1
    assert [run["scores"]["strict"] for run in runs] == [1, 1] and (tmp_path / "comparison.html").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["tasks"], "Name the agents"),
        (["tasks", "--agent", "codex"], "codex needs a model"),
        (["absent.yaml"], "cannot be read"),
        (["matrix.yaml"], "needs a judge model"),
    ],
)
def test_bad_input_is_rejected_before_any_agent_runs(tmp_path, args, message):
    with AgentModelServer() as model_server:
        write_small_matrix(tmp_path, model_server)
        write_web_task(tmp_path / "tasks/c", criteria=["It looks calm."])
        result, _ = run_rollout_command(tmp_path, *args)
    assert (result.returncode, model_server.calls) == (2, []) and message in result.stderr
