"""Runs the integrations in their host tools, if `REFUTO_TEST_<TOOL>` is set. See docs/integrations.md."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli_runner import run_cli
from tests.support.file_trees import write_tree
from tests.support.greeter_app import HEADING_HTML, WORKING_HTML

pytestmark = [pytest.mark.service, pytest.mark.browser]

HOSTS_DIRECTORY = Path(__file__).parent / "hosts"
SAMPLES = [("greeter", WORKING_HTML), ("greeter", HEADING_HTML), ("broken", WORKING_HTML)]
OFFLINE_ENVIRONMENT = {
    **{f"PROMPTFOO_DISABLE_{name}": "1" for name in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")},
    "HARBOR_TELEMETRY": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}


def require_host_tool(name):
    variable = f"REFUTO_TEST_{name.upper()}"
    return pytest.mark.skipif(not os.environ.get(variable), reason=f"{variable} does not name the program")


def run_host_tool(name, directory, *args, **env):
    env = {**os.environ, **OFFLINE_ENVIRONMENT, "HOME": str(directory), **env}
    command = [os.environ[f"REFUTO_TEST_{name.upper()}"], *map(str, args)]
    process = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True, timeout=300, check=False)
    print(process.stdout, process.stderr)
    return process.stdout


def write_harbor_task(directory, config, solution):
    files = {
        "task.toml": f'{config}[task]\nname = "acme/{directory.name}"\n',
        "instruction.md": "Make a page that greets.",
        "environment/Dockerfile": "FROM scratch\n",
        "tests/test.sh": "",
        "solution/solve.sh": solution,
    }
    write_tree(directory, files)


def run_harbor_job(directory, verifier_argument):
    """Run the tasks in `directory`/tasks with their solutions, and return the trials' results, sorted by task."""
    arguments = ["-p", "tasks", "-a", "oracle", "--env", "bubblewrap_environment:Bubblewrap", "--job-name", "job"]
    arguments += ["--verifier", "refuto.integrations.harbor_verifier:RefutoVerifier"]
    arguments += ["--verifier-kwarg", verifier_argument]
    run_host_tool("harbor", directory, "run", *arguments, PYTHONPATH=str(HOSTS_DIRECTORY))
    return [json.loads(path.read_text()) for path in sorted(directory.glob("jobs/job/*/result.json"))]


@require_host_tool("inspect")
@pytest.mark.parametrize("task", ["judge_replies", "judge_sandboxes"])
def test_inspect_withholds_mean_after_judging_failure(service, tmp_path, task):
    (tmp_path / "samples.json").write_text(json.dumps(SAMPLES))
    (tmp_path / "tasks.py").write_text((HOSTS_DIRECTORY / "inspect_tasks.py").read_text())
    options = ["--model", "none", "--display", "none", "--log-format", "json", "-T", f"file={tmp_path}/samples.json"]
    run_host_tool("inspect", tmp_path, "eval", f"tasks.py@{task}", *options)
    (path,) = (tmp_path / "logs").glob("2*.json")
    assert service.get_token("submitter") not in path.read_text()
    log = json.loads(path.read_text(), parse_constant=str)
    scores = {sample["id"]: sample["scores"]["refuto_scorer"] for sample in log["samples"]}
    assert [scores[sample_id]["value"] for sample_id in (1, 2, 3)] == [1, 0.5, 0]
    assert (scores[3]["reason"], scores[3]["metadata"]) == ("grader_failed", {"unscored": "judging_failed"})
    metrics = {name: item["value"] for result in log["results"]["scores"] for name, item in result["metrics"].items()}
    assert metrics == {"mean": "NaN", "stderr": "NaN", "unscored": 1}


@require_host_tool("promptfoo")
def test_promptfoo_counts_judging_failure_as_error(service, tmp_path):
    (tmp_path / "check.py").write_text("from refuto.integrations.promptfoo import get_assert, get_transform\n")
    config = {
        "prompts": ["{{ html }}"],
        "providers": ["echo"],
        "defaultTest": {
            "vars": {"refuto": {"metric": "strict"}},
            "assert": [{"type": "python", "transform": "file://check.py", "value": "file://check.py"}],
        },
        "tests": [{"vars": {"refuto_task": task, "html": html}} for task, html in SAMPLES],
    }
    (tmp_path / "promptfooconfig.json").write_text(json.dumps(config))
    run_host_tool("promptfoo", tmp_path, "eval", "--no-cache", "-o", "out.json", PROMPTFOO_PYTHON=sys.executable)
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [results["stats"][name] for name in ("successes", "failures", "errors")] == [1, 1, 1]
    rows = sorted(results["results"], key=lambda row: row["testIdx"])
    assert [(row["score"], row["success"]) for row in rows] == [(1, True), (0.5, False), (0, False)]
    assert "was not judged" in rows[2]["error"]


@pytest.mark.sandbox
@require_host_tool("harbor")
def test_harbor_counts_judging_failure_in_mean_and_job_is_importable(service, tmp_path):
    for name in ("greeter", "broken"):
        solution = f"#!/bin/bash\nmkdir /app; echo {shlex.quote(HEADING_HTML)} > /app/index.html\n"
        write_harbor_task(tmp_path / "tasks" / name, 'artifacts = ["/app"]\n', solution)
    failed_trial, judged_trial = run_harbor_job(tmp_path, "metric=strict")
    assert judged_trial["verifier_result"]["rewards"] == {"reward": 0.5, "strict": 0.5, "graded": 0.5, "full_pass": 0}
    assert failed_trial["verifier_result"]["rewards"] == {"reward": 0, "unscored": 1}
    (evaluation,) = json.loads((tmp_path / "jobs/job/result.json").read_text())["stats"]["evals"].values()
    assert (evaluation["metrics"][0]["reward"], evaluation["metrics"][0]["unscored"]) == (0.25, 0.5)

    tasks = service.directory / "tasks"
    import_process = run_cli("import", "harbor", "jobs/job", "--tasks", tasks, "--offline", "--json", cwd=tmp_path)
    assert [json.loads(line)["scores"]["strict"] for line in import_process.stdout.splitlines()] == [0.5, 0.5]


@pytest.mark.sandbox
@require_host_tool("harbor")
def test_harbor_judges_collected_artifact_in_separate_container_or_raises(service, tmp_path):
    separate_mode = '[verifier]\nenvironment_mode = "separate"\n'
    task_configs = {
        "collected": f'artifacts = ["/app"]\n{separate_mode}',
        "not-listed": separate_mode,
        "one-file": f'artifacts = ["/app/index.html"]\n{separate_mode}',
        "shared": "",
    }
    create_venv = "mkdir -p /app/venv/bin; touch /app/venv/pyvenv.cfg /app/venv/bin/{1..99}"
    create_links = "ln -s /usr/bin/python3 /app/venv/bin/python; ln -s /etc/hosts /app/hosts"
    solution = f"#!/bin/bash\n{create_venv}; {create_links}; echo {shlex.quote(WORKING_HTML)} > /app/index.html\n"
    for name, config in task_configs.items():
        write_harbor_task(tmp_path / "tasks" / name, config, solution)
    outcomes = [
        trial["exception_info"]["exception_type"]
        if trial["exception_info"]
        else trial["verifier_result"]["rewards"]["reward"]
        for trial in run_harbor_job(tmp_path, "task_id=greeter")
    ]
    assert outcomes == [1, "InputError", "InputError", 1]


@require_host_tool("trl")
def test_trl_trains_with_reward(service, tmp_path):
    output = run_host_tool("trl", tmp_path, HOSTS_DIRECTORY / "trl_training.py")
    assert json.loads(output.splitlines()[-1])["rewards/refuto_reward/mean"] == 0.5


@require_host_tool("verl")
def test_verl_reward_manager_returns_scores(service, tmp_path):
    (tmp_path / "samples.json").write_text(json.dumps(SAMPLES[:2]))
    output = run_host_tool("verl", tmp_path, HOSTS_DIRECTORY / "verl_rewards.py", "samples.json")
    assert json.loads(output.splitlines()[-1]) == [1, 0.5]
