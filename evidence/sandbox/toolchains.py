"""Finds a program and its required directories, so that a sandbox can mount them without a whole home directory."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from refuto.errors import MissingToolError


@dataclass(frozen=True)
class Toolchain:
    """An installed program. Its paths are the same inside the sandbox."""

    program: Path
    directories: tuple[Path, ...]
    """The paths that must be mounted for `program` to run."""


def find_toolchain(name: str) -> Toolchain:
    """Find the program `name` on PATH. `python` means Refuto's interpreter, without its virtual environment."""
    if name == "python":
        return _build_toolchain(Path(sys.executable).resolve())
    executable = shutil.which(name)
    if executable is None:
        raise MissingToolError(f"The required program {name} is not on PATH. Install it.")
    return _build_toolchain(_resolve_node_executable(executable) if name == "node" else Path(executable).absolute())


@cache
def _resolve_node_executable(launcher: str) -> Path:
    """Return the real executable behind `launcher`, which may be a version manager's shim."""
    result = subprocess.run([launcher, "-p", "process.execPath"], capture_output=True, cwd="/", check=False)
    if result.returncode:
        raise MissingToolError(f"{launcher} exited with status {result.returncode}. Reinstall Node.js.")
    return Path(os.fsdecode(result.stdout.strip()))


def _build_toolchain(program: Path) -> Toolchain:
    directories = [
        directory
        for path in (program, program.resolve())
        for directory in _list_required_paths(path)
        if directory.exists()
    ]
    return Toolchain(program, tuple(dict.fromkeys(directories)))


def _list_required_paths(program: Path) -> list[Path]:
    if "node_modules" in program.parts:
        return [Path(*program.parts[: program.parts.index("node_modules") + 1])]
    if program.parent.name == "bin":  # The rest of a prefix, such as ~/.local, may contain settings and credentials.
        return [program.parent.parent / name for name in ("bin", "lib", "lib64", "libexec", "include")]
    return [program] if Path.home().is_relative_to(program.parent) else [program.parent]
