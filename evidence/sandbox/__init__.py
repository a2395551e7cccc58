"""Runs untrusted commands in bubblewrap.

Example:
    binds = [BindMount(app_directory, "/app", writable=True)]
    sandbox = Sandbox(binds, cwd="/app", tools=[find_toolchain("node")])
    result = await run_in_sandbox(sandbox, ["npm", "test"])
    async with start_in_sandbox(sandbox, ["npm", "start"], allow_connect=True) as process:
        connection = await process.connect(3000)
"""

from refuto.evidence.sandbox.bubblewrap import build_command_line
from refuto.evidence.sandbox.overlay import create_layered_mount
from refuto.evidence.sandbox.process import SandboxProcess, SandboxResult, run_in_sandbox, start_in_sandbox
from refuto.evidence.sandbox.spec import HOME, BindMount, Sandbox, SandboxLimits
from refuto.evidence.sandbox.toolchains import Toolchain, find_toolchain

__all__ = [
    "HOME",
    "BindMount",
    "Sandbox",
    "SandboxLimits",
    "SandboxProcess",
    "SandboxResult",
    "Toolchain",
    "build_command_line",
    "create_layered_mount",
    "find_toolchain",
    "run_in_sandbox",
    "start_in_sandbox",
]
