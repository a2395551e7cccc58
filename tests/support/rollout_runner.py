"""Makes one rollout in the real sandbox, and opens what it left."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from refuto.archive.blob_store import BlobStore
from refuto.harness.matrix_config import read_matrix
from refuto.harness.rollouts.matrix_planning import plan_matrix
from refuto.harness.rollouts.rollout_execution import run_rollout
from refuto.rubrics.loaders.config_loader import ConfigDocument
from refuto.schema.rollout import FaultEvent, Rollout
from refuto.schema.trajectory import Trajectory
from tests.support.file_trees import write_tree

BASELINE_HTML = "<!doctype html><title>App</title><h1>Old</h1>"


def write_web_task(directory, files=(), **fields):
    """A task whose one criterion holds once the heading says New."""
    criteria = [{"id": "heading", "text": "The heading is changed.", "steps": [{"expect": {"text": "New"}}]}]
    task = {"id": directory.name, "request": "Change the heading.", "baseline": "baseline", "criteria": criteria}
    return write_tree(directory, {"task.yaml": {**task, **fields}, "baseline/index.html": BASELINE_HTML, **dict(files)})


def make_matrix(directory, **fields):
    """Agents get no internet unless a test says so."""
    return read_matrix(ConfigDocument(directory / "matrix.yaml", {"tasks": ["task"], "internet": False, **fields}))


@dataclass
class CompletedRollout:
    rollout: Rollout
    trajectory: Trajectory
    faults: list[FaultEvent]
    output_directory: Path
    """What was delivered."""

    @property
    def last_message(self):
        """The last message: for a command with no model, what it printed."""
        return self.trajectory.steps[-1].message

    @property
    def triggered_faults(self):
        return [fault.kind for fault in self.faults if fault.event == "hit"]

    @property
    def files(self):
        return sorted(
            str(path.relative_to(self.output_directory)) for path in self.output_directory.rglob("*") if path.is_file()
        )


async def execute_rollout(directory, agent, **fields):
    """Roll out `folder`/task, which is written if it is not there. A string is a command."""
    if not (directory / "task").exists():
        write_web_task(directory / "task")
    matrix = make_matrix(directory, agents=[{"command": agent} if isinstance(agent, str) else agent], **fields)
    blobs, temp_directory = BlobStore(directory / "store/blobs"), Path(tempfile.mkdtemp(dir=directory))
    [rollout_spec] = (await plan_matrix(matrix, blobs, directory / "store")).rollout_specs
    result = await run_rollout(rollout_spec, blobs, temp_directory / "stage")
    if result.tree:
        blobs.restore_tree(result.tree, temp_directory / "delivered")
    faults = [FaultEvent.model_validate_json(line) for line in blobs.get_bytes(result.rollout.faults).splitlines()]
    trajectory = Trajectory.model_validate_json(blobs.get_bytes(result.rollout.trajectory))
    return CompletedRollout(result.rollout, trajectory, faults, temp_directory / "delivered")
