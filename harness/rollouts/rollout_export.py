"""Writes a rollout out of the archive as plain files, for people and for other tools."""

import json
import re
from pathlib import Path

from refuto.archive.blob_store import BlobStore
from refuto.harness.rollouts.matrix_planning import RolloutSpec
from refuto.harness.rollouts.rollout_execution import RolloutResult


def export_rollout(spec: RolloutSpec, result: RolloutResult, blobs: BlobStore, parent_directory: Path) -> None:
    """Make a folder, named for the cell, with the record, the trajectory, the fault log and the delivered files."""
    task_id, rollout = spec.agent_task.task.id, result.rollout
    name = re.sub(r"[^\w.-]+", "-", "__".join([task_id, *spec.labels.values()]))
    directory = parent_directory / f"{name.encode()[:200].decode(errors='ignore')}__{spec.key[:7]}"
    directory.mkdir(parents=True, exist_ok=True)
    record = {"task": task_id, "labels": spec.labels, **rollout.model_dump(mode="json")}
    (directory / "rollout.json").write_text(json.dumps(record, indent=2), encoding="utf-8")
    for file_name, sha256 in {"trajectory.json": rollout.trajectory, "faults.jsonl": rollout.faults}.items():
        (directory / file_name).write_bytes(blobs.get_bytes(sha256) if sha256 else b"")
    if result.tree:
        blobs.restore_tree(result.tree, directory / "delivered")
