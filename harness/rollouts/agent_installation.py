"""Locates an agent's programs on this machine, builds its base sandbox and determines its version."""

import asyncio
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from refuto.errors import InputError, MissingToolError
from refuto.evidence.file_tree import hash_files, list_files
from refuto.evidence.sandbox import (
    BindMount,
    Sandbox,
    SandboxLimits,
    build_command_line,
    find_toolchain,
    run_in_sandbox,
)
from refuto.harness.agents import HARNESS_CLASSES
from refuto.harness.matrix_config import AgentConfig
from refuto.harness.rollouts.mounted_inputs import MountedInputs, scan_mounted_inputs
from refuto.schema.base_models import compute_sha256
from refuto.utilities.ignored_names import BYTECODE_DIRECTORY


@dataclass(frozen=True)
class AgentInstallation:
    """An agent whose programs have been located."""

    agent: AgentConfig
    sandbox: Sandbox
    """The base sandbox, with the agent's programs and files and no task files."""
    version: str
    """The CLI's version, or a hash of a user-defined agent's command and files."""
    mounted_inputs: MountedInputs | None
    """None if `version` covers every file that the agent mounts."""


async def find_installation(agent: AgentConfig, private_directories: Iterable[Path]) -> AgentInstallation:
    """Locate the programs of `agent`, and check that its CLI starts in the sandbox.

    Raises:
        MissingToolError: The CLI is not installed or does not start.
        InputError: A mounted path contains, or is inside, one of `private_directories`.
    """
    harness_class = HARNESS_CLASSES[agent.harness]
    search_path = os.pathsep.join([*map(str, agent.path), *os.get_exec_path()])
    programs = {name: shutil.which(name, path=search_path) for name in (harness_class.program, "node") if name}
    if harness_class.program and not programs[harness_class.program]:
        raise MissingToolError(
            f"{harness_class.program} is not on PATH. Install it: npm install -g {harness_class.npm_package}"
        )
    for name, package in harness_class.required_programs:
        programs[name] = shutil.which(name, path=search_path)
        if not programs[name]:
            raise MissingToolError(f"{harness_class.program} needs {name} on PATH. Install it: apt install {package}")
    has_custom_node = shutil.which("node") != programs["node"]
    tools = [
        find_toolchain(path if name != "node" or has_custom_node else name) for name, path in programs.items() if path
    ]
    binds = [BindMount(path, str(path)) for path in (*agent.path, *agent.mounts)]
    binds += [BindMount(agent.folder, "/agent")] if agent.folder else []
    # Put Node first on PATH: the CLI's directory may contain a different `node`.
    sandbox = Sandbox(binds=binds, tools=[*reversed(tools), find_toolchain("python")], path=list(map(str, agent.path)))
    _reject_private_mounts(agent, sandbox, private_directories)
    if harness_class.program:
        version, source_files = await _detect_version(sandbox, harness_class.program), {}
    else:
        files = list_files(agent.folder) if agent.folder else {}
        source_files = {name: path for name, path in files.items() if BYTECODE_DIRECTORY not in name}
        version = compute_sha256(f"{agent.command}\0{hash_files(source_files)}")[:12]
    mounted_inputs = await asyncio.to_thread(scan_mounted_inputs, agent, source_files.values())
    return AgentInstallation(agent, sandbox, version, mounted_inputs)


def _reject_private_mounts(agent: AgentConfig, sandbox: Sandbox, private_directories: Iterable[Path]) -> None:
    mounted_paths = {
        Path(source).resolve() for flag, source in pairwise(build_command_line(sandbox, [])) if flag == "--ro-bind"
    }
    for private_directory in map(Path.resolve, private_directories):
        for path in mounted_paths:
            if private_directory.is_relative_to(path) or path.is_relative_to(private_directory):
                raise InputError(
                    f"The agent {agent.label} would mount {path}, which exposes the judging data in "
                    f"{private_directory}. Move the agent's files to a separate directory."
                )


async def _detect_version(sandbox: Sandbox, program: str) -> str:
    result = await run_in_sandbox(replace(sandbox, limits=SandboxLimits(timeout_seconds=120)), [program, "--version"])
    version_match = re.search(r"\d+\.\d+[\w.+-]*", result.stdout)
    if not (result.ok and version_match):
        raise MissingToolError(
            f"{program} does not start in the sandbox. If it needs a newer Node.js, add that version's directory to "
            f"the agent's `path`.\n{result.stderr[-1000:]}"
        )
    return version_match[0]
