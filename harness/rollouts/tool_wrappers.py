"""Changes an agent's sandbox so that its faulty tools are wrapped and its withheld tools are missing."""

import os
import shlex
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from refuto.evidence.sandbox import BindMount, Sandbox, find_toolchain
from refuto.harness.conditions.fault_log import FaultLog
from refuto.harness.conditions.tool_faults import ToolFaultInjector
from refuto.harness.sandbox_scripts import SCRIPTS_BIND, build_script_command
from refuto.schema.base_models import compute_sha256

_MOUNT_POINT = "/refuto/tools"
_FAULTY_DIRECTORY, _WITHHELD_DIRECTORY = f"{_MOUNT_POINT}/faulty", f"{_MOUNT_POINT}/withheld"
_PREFIX_ENTRIES = ("lib", "libexec", "share", "include", "pyvenv.cfg")
"""What a program may locate relative to its own directory."""
_BASH_STARTUP_SCRIPT = f"""command_not_found_handle() {{
  if [ -f "{_WITHHELD_DIRECTORY}/$1" ]; then "{_WITHHELD_DIRECTORY}/$1" "${{@:2}}"; return; fi
  echo "bash: $1: command not found" >&2
  return 127
}}
"""
"""Logs an attempt to run a withheld tool, which is not on PATH."""


class ToolWrappers:
    """The wrapper scripts of one rollout, which report each call to the `ToolFaultInjector` on `port`."""

    def __init__(self, directory: Path, port: int, injector: ToolFaultInjector, fault_log: FaultLog) -> None:
        self._directory, self._port, self._injector, self._fault_log = directory, port, injector, fault_log

    def install_in_sandbox(self, sandbox: Sandbox) -> Sandbox:
        """Write the wrappers, and return a copy of `sandbox` that uses them."""
        self._directory.mkdir()
        search_path = sandbox.search_path
        binds, env = [*sandbox.binds, BindMount(self._directory, _MOUNT_POINT)], dict(sandbox.env)
        wrappers: dict[str, str] = {}
        for name in self._injector.faulty_tools.keys() - self._injector.withheld_tools:
            # DuMateBench's checks expect a logged fault even for a tool that is not installed.
            if self._injector.uses_published_seeds or _find_executables(name, search_path):
                wrappers[name] = self._write_wrapper(_FAULTY_DIRECTORY, name)
        withheld_paths: set[Path] = set()
        for name in self._injector.withheld_tools:
            self._fault_log.record_fault("resources", "apply", "withheld", name)
            if paths := _find_executables(name, [*search_path, "/usr/sbin"]):
                wrappers[name] = self._write_wrapper(_WITHHELD_DIRECTORY, name)
                withheld_paths |= paths
                # The mount covers absolute paths. Never mount over the Python interpreter that runs the wrappers.
                paths = paths - {find_toolchain("python").program}
                binds += [BindMount(self._get_host_path(wrappers[name]), str(path)) for path in paths]
        if withheld_paths:
            search_path = [self._hide_executables(directory, withheld_paths) for directory in search_path]
            (self._directory / "bash_env").write_text(_BASH_STARTUP_SCRIPT, encoding="utf-8")
            env.setdefault("BASH_ENV", f"{_MOUNT_POINT}/bash_env")
        if "pip" in wrappers:
            env["REFUTO_PIP_WRAPPER"] = wrappers["pip"]
            python_path = [f"{SCRIPTS_BIND.target}/pip_hook", *filter(None, [env.get("PYTHONPATH")])]
            env["PYTHONPATH"] = os.pathsep.join(python_path)
        env.setdefault("PATH", os.pathsep.join([_FAULTY_DIRECTORY, *search_path]))
        return replace(sandbox, binds=binds, env=env)

    def _write_wrapper(self, directory: str, name: str) -> str:
        """Write the wrapper of the tool `name` in `directory`, and return its path. Both are paths in the sandbox."""
        command = shlex.join([*build_script_command("tool_fault_wrapper"), str(self._port), _FAULTY_DIRECTORY, name])
        host_path = self._get_host_path(f"{directory}/{name}")
        host_path.parent.mkdir(exist_ok=True)
        host_path.write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
        host_path.chmod(0o755)
        return f"{directory}/{name}"

    def _hide_executables(self, directory: str, hidden_paths: Collection[Path]) -> str:
        """Return a replacement for the PATH entry `directory` that links to all its programs except `hidden_paths`.

        A mount cannot remove one file from a directory, and bash's `command -v` finds even a non-executable file.
        """
        source = Path(directory).resolve()
        programs = list(source.iterdir()) if source.is_dir() else []
        visible_programs = [path for path in programs if Path(os.path.realpath(path)) not in hidden_paths]
        if len(visible_programs) == len(programs):
            return directory
        # Each replacement has its own parent, so that no path passes through another replacement's links.
        replacement = f"{_MOUNT_POINT}/{compute_sha256(os.fsencode(source))[:8]}/bin"
        if not (host_directory := self._get_host_path(replacement)).exists():
            host_directory.mkdir(parents=True)
            for path in visible_programs:
                (host_directory / path.name).symlink_to(Path(directory, path.name))
            for name in _PREFIX_ENTRIES:
                (host_directory.parent / name).symlink_to(source.parent / name)
        return replacement

    def _get_host_path(self, sandbox_path: str) -> Path:
        return self._directory / Path(sandbox_path).relative_to(_MOUNT_POINT)


def _find_executables(name: str, directories: list[str]) -> set[Path]:
    return {path.resolve() for directory in directories if (path := Path(directory, name)).is_file()}
