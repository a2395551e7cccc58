"""Sets up the directories and the sandbox of one rollout, and collects the agent's output."""

import itertools
import json
import math
import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from refuto.archive.blob_store import BlobStore
from refuto.evidence.file_tree import list_files
from refuto.evidence.sandbox import HOME, BindMount, Sandbox, SandboxLimits
from refuto.evidence.submission_unpacker import unpack_submission
from refuto.harness.agents.harness_interface import MODEL_PROXY_PORT
from refuto.harness.conditions.decoy_files import add_decoys, remove_decoys
from refuto.harness.conditions.fault_log import FaultLog
from refuto.harness.conditions.tool_faults import ToolFaultInjector
from refuto.harness.rollouts.matrix_planning import RolloutSpec
from refuto.harness.rollouts.tool_wrappers import ToolWrappers
from refuto.harness.sandbox_scripts import SCRIPTS_BIND
from refuto.schema.rollout import Rollout

EGRESS_PROXY_PORT, TOOL_FAULT_PORT = MODEL_PROXY_PORT + 1, MODEL_PROXY_PORT + 2
DEFAULT_LIMITS = SandboxLimits(
    timeout_seconds=None, memory_mb=8192, processes=512, disk_mb=12_000, output_bytes=32 << 20
)
"""Used where neither the condition nor the task sets a limit. `BudgetTracker` enforces the time limit."""
_PROXY_ENVIRONMENT = {
    **dict.fromkeys(
        ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), f"http://127.0.0.1:{EGRESS_PROXY_PORT}"
    ),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost,::1"),
    "NODE_USE_ENV_PROXY": "1",
}
_cpu_counter = itertools.count()


class RolloutWorkspace:
    """The directories of one rollout, and the sandbox that mounts them."""

    def __init__(self, spec: RolloutSpec, directory: Path, fault_log: FaultLog) -> None:
        self._spec, self._directory, self._fault_log = spec, directory, fault_log
        self._agent_directory = directory / "workspace"
        self._decoys: dict[str, bytes] = {}
        self._initial_file_versions: dict[Path, int] = {}
        self._writable_mounts = {"/workspace": self._agent_directory, HOME: directory / "home"}
        if spec.agent_task.is_package:
            self._writable_mounts |= {f"/{name}": directory / "package" / f"run_{name}" for name in ("outputs", "logs")}

    def prepare_inputs(self, blobs: BlobStore) -> None:
        """Restore the task's input files, and add the condition's decoys to the workspace."""
        task, input_directory = self._spec.agent_task.task, self._directory / "given"
        blobs.restore_tree(self._spec.input_tree_hash, input_directory)
        if seed_path := task.get_workspace():
            unpack_submission(
                input_directory / seed_path, self._agent_directory, unwrap=not (input_directory / seed_path).is_dir()
            )
        for directory in self._writable_mounts.values():
            directory.mkdir(parents=True, exist_ok=True)
        if noise_level := self._spec.condition.noise:
            self._decoys = add_decoys(
                self._agent_directory, noise_level, f"{self._spec.seed}/{task.id}", self._fault_log
            )
        self._initial_file_versions = self._list_file_versions()

    def has_changed_files(self) -> bool:
        """Return whether the agent created, modified or deleted a file in /workspace or /outputs."""
        return self._list_file_versions() != self._initial_file_versions

    def build_sandbox(
        self, env: Mapping[str, str], bridges: Mapping[int, Path], tool_injector: ToolFaultInjector
    ) -> Sandbox:
        base = self._spec.installation.sandbox
        binds = [
            *base.binds,
            SCRIPTS_BIND,
            *(BindMount(source, target, True) for target, source in self._writable_mounts.items()),
        ]
        attachments = self._spec.agent_task.task.attachments
        binds += [BindMount(self._directory / "given" / path, f"/attachments/{path}") for path in attachments]
        sandbox = replace(
            base,
            binds=binds,
            cwd="/workspace",
            env={**_PROXY_ENVIRONMENT, **env, **self._spec.installation.agent.env},
            bridges=bridges,
            limits=replace(
                DEFAULT_LIMITS,
                memory_mb=self._resolve_limit("memory_mb") or DEFAULT_LIMITS.memory_mb,
                disk_mb=self._resolve_limit("storage_mb") or DEFAULT_LIMITS.disk_mb,
            ),
        )
        wrappers = ToolWrappers(self._directory / "wrappers", TOOL_FAULT_PORT, tool_injector, self._fault_log)
        return wrappers.install_in_sandbox(sandbox)

    def apply_cpu_affinity(self, argv: list[str]) -> list[str]:
        """Prefix `argv` with `taskset` if there is a CPU limit. CPUs are assigned to rollouts round-robin."""
        if not (cpu_count := self._resolve_limit("cpus")):
            return argv
        available_cpus, first_index = sorted(os.sched_getaffinity(0)), next(_cpu_counter) * cpu_count
        selected_cpus = {
            available_cpus[(first_index + offset) % len(available_cpus)]
            for offset in range(min(cpu_count, len(available_cpus)))
        }
        return ["/usr/bin/taskset", "--cpu-list", ",".join(map(str, selected_cpus)), *argv]

    def collect_outputs(self, rollout: Rollout) -> Path:
        """Copy the agent's output, as regular files, to a new directory and return its path."""
        output_directory = self._directory / "delivered"
        if not self._spec.agent_task.is_package:
            unpack_submission(self._agent_directory, output_directory, unwrap=False)
            remove_decoys(output_directory, self._decoys, keep_referenced=self._spec.agent_task.task.kind == "web")
            return output_directory
        unpack_submission(self._directory / "package", output_directory, unwrap=False)
        for name, text in {**self._fault_log.render_dumatebench_logs(), **_render_status_files(rollout)}.items():
            path = output_directory / "run_logs" / name
            shutil.rmtree(path, ignore_errors=True)  # The agent may have created a directory with this name.
            path.write_text(text, encoding="utf-8")
        return output_directory

    def _resolve_limit(self, name: str) -> int | None:
        """Return and log the lower of the condition's and the task's limit `name`. None if neither sets it."""
        limits = [getattr(source, name) for source in (self._spec.condition, self._spec.agent_task.config.environment)]
        if (limit := min(filter(None, limits), default=None)) is None:
            return None
        self._fault_log.record_fault("resources", "apply", name, limit=limit)
        return math.ceil(float(limit))

    def _list_file_versions(self) -> dict[Path, int]:
        directory = self._writable_mounts.get("/outputs")
        paths = [*list_files(self._agent_directory).values(), *(list_files(directory).values() if directory else ())]
        return {path: path.stat().st_ctime_ns for path in paths}


def _render_status_files(rollout: Rollout) -> dict[str, str]:
    """Return the text of the status files that DuMateBench's `log_budget` check reads, by file name."""
    usage = rollout.usage
    totals = {"elapsed_seconds": rollout.seconds, "total_tokens": usage.input_tokens + usage.output_tokens}
    status = {"agent_finished": rollout.ending == "finished", "timed_out": rollout.ending == "out_of_time"}
    return {
        "agent_status.json": json.dumps({**status, **totals}),
        "agent_cost.json": json.dumps({**totals, "cost_usd": usage.cost_usd}),
    }
