"""Tests of matrix file parsing and rollout planning."""

import os
import time

import pytest

from refuto.archive.blob_store import BlobStore
from refuto.errors import InputError
from refuto.harness.matrix_config import read_matrix
from refuto.harness.rollouts.matrix_checkpoint import MatrixCheckpoint
from refuto.harness.rollouts.matrix_planning import plan_matrix
from refuto.harness.rollouts.rollout_execution import RolloutResult
from refuto.rubrics.benchmarks.codesign.dataset_reader import PROJECT_DIRECTORY, QUERIES_FILE, RUBRIC_FILE
from refuto.rubrics.loaders.config_loader import read_yaml
from refuto.schema.rollout import Rollout
from tests.support.file_trees import write_tree
from tests.support.model_server import FAKE_API_KEYS
from tests.support.rollout_runner import make_matrix, write_web_task


def parse_matrix(directory, text):
    (directory / "task").mkdir(exist_ok=True)
    return read_matrix(read_yaml(write_tree(directory, {"matrix.yaml": f"tasks: task\n{text}"}) / "matrix.yaml"))


async def create_plan(directory, **fields):
    matrix = make_matrix(directory, **{"agents": [{"command": "true"}], **fields})
    return await plan_matrix(matrix, BlobStore(directory / "store"), directory / "store")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agents: [claude]", r"matrix.yaml:2: agents\[0\].*not one of claude-code, codex"),
        ("agents: [codex]\nbudget: {turn: 3}", "matrix.yaml:3.*Did you mean 'turns'"),
        ("agents: [codex]\nconditions: [noisy-hi]", "matrix.yaml:3.*Did you mean 'noisy-high'"),
        ("agents: [codex]\nconditions: [{name: a, withhold: [../b]}]", "withhold"),
        ("agents: [codex]\nconditions: [{name: a, network: absent.yaml}]", "absent.yaml cannot be read"),
        ("agents: [codex]\nmodels: [gpt]", "not PROVIDER:NAME"),
        ("agents: [codex]\nmodels: [compatible:x]", "needs `base_url`"),
        ("agents: [codex, Codex]", "'codex' is used 2 times"),
        ("agents: [steps]", "needs a `command`"),
        ("agents: [{command: a, folder: absent}]", "absent does not exist"),
    ],
)
def test_invalid_matrix_raises_descriptive_input_error(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_matrix(tmp_path, text)


def test_condition_extends_builtin_and_loads_fault_file(tmp_path):
    write_tree(tmp_path, {"faults.yaml": "startup_faults: [{kind: dns_fail, duration_seconds: 3}]"})
    text = "agents: codex\nconditions: [{name: both, like: insufficient, memory_mb: 99, network: faults.yaml}]"
    [condition] = parse_matrix(tmp_path, text).conditions
    assert (condition.name, condition.cpus, condition.memory_mb) == ("both", 1, 99)
    assert condition.network.startup_faults[0].duration_seconds == 3


@pytest.mark.sandbox
async def test_plan_contains_each_combination_once(tmp_path):
    for name in ("task/a", "task/deeper/b"):
        write_web_task(tmp_path / name)
    plan = await create_plan(tmp_path, tasks=["task", "task/a"], conditions=["clean", "noisy-low"], attempts=2)
    specs = plan.rollout_specs
    assert len({spec.key for spec in specs}) == len(specs) == 8
    assert (specs[-1].labels, specs[-1].seed) == ({"agent": "command", "condition": "noisy-low", "attempt": "2"}, 1)


@pytest.mark.sandbox
async def test_rollout_key_ignores_rubric_and_depends_on_inputs(tmp_path):
    async def calculate_key(**fields):
        return (await create_plan(tmp_path, **fields)).rollout_specs[0].key

    write_web_task(tmp_path / "task")
    original_key = await calculate_key()
    write_web_task(tmp_path / "task", criteria=["It is blue."])
    assert await calculate_key() == original_key
    other_keys = [
        await calculate_key(seed=1),
        await calculate_key(budget={"turns": 3}),
        await calculate_key(agents=[{"command": "false"}]),
    ]
    write_web_task(tmp_path / "task", request="Something else.")
    other_keys.append(await calculate_key())
    write_web_task(tmp_path / "task", {"baseline/more.js": ""})
    assert len({original_key, *other_keys, await calculate_key()}) == 6


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("agent_fields", "edited_path"),
    [
        ({"mounts": ["agent/main.py"]}, "main.py"),
        ({"mounts": ["agent"]}, "lib/new.py"),
        ({"path": ["agent"]}, "main.py"),
        ({"folder": "agent"}, "main.py"),
        ({"folder": "agent"}, "node_modules/tool/index.js"),
        ({"folder": "agent", "harness": "codex", "command": None, "path": ["programs"]}, "main.py"),
    ],
)
async def test_rollout_key_depends_on_content_of_mounted_files(tmp_path, agent_fields, edited_path):
    async def calculate_key(files):
        write_tree(tmp_path / "agent", files)
        models = [{"model": "compatible:x", "base_url": "http://127.0.0.1:9"}]
        plan = await create_plan(tmp_path, agents=[{"command": "true", **agent_fields}], models=models)
        return plan.rollout_specs[0].key

    write_web_task(tmp_path / "task")
    (write_tree(tmp_path / "programs", {"codex": "#!/bin/sh\necho 1.2.3"}) / "codex").chmod(0o755)
    original_key = await calculate_key({"main.py": "1"})
    assert await calculate_key({"main.py": "1", "__pycache__/main.pyc": "", ".git/index": ""}) == original_key
    assert await calculate_key({edited_path: "2"}) != original_key


@pytest.mark.sandbox
@pytest.mark.parametrize(("result_age_seconds", "is_reused"), [(-60, True), (60, False)])
async def test_released_result_is_reused_only_if_mounted_files_are_older(tmp_path, result_age_seconds, is_reused):
    write_web_task(tmp_path / "task")
    write_tree(tmp_path, {"agent/main.py": "1"})
    [spec] = (await create_plan(tmp_path, agents=[{"command": "true", "mounts": ["agent"]}])).rollout_specs
    checkpoint, result = MatrixCheckpoint(tmp_path, "key"), RolloutResult(rollout=Rollout(harness="command"), tree="a")
    with checkpoint.acquire_lock():
        checkpoint.save_result(spec.key_without_mounted_inputs, result)
        released_path = tmp_path / "rollouts/made" / spec.key_without_mounted_inputs
        os.utime(released_path, (time.time() - result_age_seconds,) * 2)
        assert checkpoint.load_result(spec) == (result if is_reused else None)
        released_path.unlink()
        assert checkpoint.load_result(spec) == (result if is_reused else None)


@pytest.mark.sandbox
async def test_plan_skips_agent_with_unsupported_provider(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", FAKE_API_KEYS["ANTHROPIC_API_KEY"])
    write_web_task(tmp_path / "task")
    model = {"model": "anthropic:claude-haiku-5-5", "base_url": "http://127.0.0.1:9"}
    plan = await create_plan(tmp_path, agents=["codex", {"command": "true"}], models=[model])
    assert [spec.labels["agent"] for spec in plan.rollout_specs] == ["command"]
    assert plan.skip_messages[0].startswith("codex is not run with anthropic:claude-haiku-5-5")


@pytest.mark.sandbox
async def test_plan_excludes_codesign_rubric_from_agent_inputs(tmp_path):
    rubric = {"uuid": "one", "task_id": "one", "criteria": ["SECRET"], "total_points": 1}
    case = {f"{PROJECT_DIRECTORY}/index.html": "", QUERIES_FILE: [{"text": "Make it blue."}], RUBRIC_FILE: rubric}
    write_tree(tmp_path / "task/cases/one", case)
    [spec] = (await create_plan(tmp_path)).rollout_specs
    assert spec.agent_task.input_paths == [PROJECT_DIRECTORY] and spec.agent_task.prompt.endswith("Make it blue.")


async def test_duplicate_task_id_raises_input_error(tmp_path):
    for name in ("task/a", "task/b"):
        write_web_task(tmp_path / name, id="same")
    with pytest.raises(InputError, match="same id"):
        await create_plan(tmp_path)
