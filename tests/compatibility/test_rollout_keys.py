"""Rollout keys. A changed key repeats paid rollouts. Planning starts subprocesses to inspect the sandbox."""

from refuto.archive.blob_store import BlobStore
from refuto.harness.matrix_config import read_matrix
from refuto.harness.rollouts.matrix_planning import plan_matrix
from refuto.rubrics.loaders.config_loader import read_yaml
from tests.compatibility.released_store import DATA_DIRECTORY, load_pin


async def calculate_rollout_keys(store_directory):
    """Return the key of each rollout of `data/matrix.yaml`, by task id and rollout name."""
    matrix = read_matrix(read_yaml(DATA_DIRECTORY / "matrix.yaml"))
    rollout_plan = await plan_matrix(matrix, BlobStore(store_directory / "blobs"), store_directory)
    return {f"{rollout.agent_task.task.id} / {rollout.name}": rollout.key for rollout in rollout_plan.rollout_specs}


async def test_rollout_keys_are_unchanged(tmp_path):
    assert await calculate_rollout_keys(tmp_path) == load_pin("rollout_keys")
