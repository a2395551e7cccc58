"""Hashes of serialized tasks. A changed hash separates new runs from archived ones in comparisons."""

import shutil

import pytest
from ruamel.yaml import YAML

from refuto.judge.engine import Engine
from tests.compatibility.released_store import (
    DATA_DIRECTORY,
    find_differences,
    invoke_command,
    read_stored_record,
)

RUBRIC_HASHES = {
    "web": "e99b22c957b9af4ca8563abb8e3f49a4d2ed5fa2f0716488512dd0a8e6dda3d9",
    "files": "6768bcb53ac2da48acadc10f5243bbd5e58fbb354e210edce4084a289cda5c97",
    "package": "1cd4ceffc8398b697cfd498eaf89ae4d63fb812ba8ea095be3f81bd1c267d9f7",
    "asks": "6d739d3a142d0f963c9098206ed7b0f66ba7088ef1dadd6fc2dcd76d8ea5c349",
}


@pytest.mark.parametrize("task_name", RUBRIC_HASHES)
def test_rubric_hash_is_unchanged(tmp_path, task_name):
    task_directory = shutil.copytree(DATA_DIRECTORY / "tasks" / task_name, tmp_path / task_name)
    invoke_command("rubric", "freeze", task_directory)
    assert YAML().load(task_directory / "task.yaml")["frozen"] == RUBRIC_HASHES[task_name]


@pytest.mark.parametrize(
    ("run_name", "task_path"),
    [("web_finding", "tasks/web"), ("files", "tasks/files"), ("asks", "tasks/asks"), ("rollout", "matrix/tasks/first")],
)
async def test_task_is_stored_with_released_hashes(project_directory, settings, run_name, task_path):
    expected_task = read_stored_record(project_directory, run_name)["job"]["task"]
    async with Engine(settings) as engine:
        stored_task = await engine.add_task(project_directory / task_path)
    # `needs_model` is a message, not a hash.
    del expected_task["needs_model"]
    assert find_differences(expected_task, stored_task.model_dump(mode="json")) == []
