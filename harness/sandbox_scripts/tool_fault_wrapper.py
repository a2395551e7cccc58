"""Wraps a faulty or withheld tool, and applies the effect that `ToolFaultInjector` selects for the call.

Usage: `tool_fault_wrapper.py PORT WRAPPER_DIRECTORY TOOL_NAME ARGS...`

`REFUTO_TOOL_COMMAND`, a JSON list, is the command that starts the real tool. By default the tool is looked up on PATH.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path


def main(port: str, wrapper_directory: str, tool_name: str, *args: str) -> int:
    with socket.create_connection(("127.0.0.1", int(port))) as connection:
        connection.sendall(json.dumps([tool_name, *(arg[:200] for arg in args[:20])]).encode() + b"\n")
        effect = json.load(connection.makefile(encoding="utf-8"))
    time.sleep(effect["wait"])
    if effect["stderr"]:
        print(effect["stderr"], file=sys.stderr, flush=True)
    if effect["exit_code"] is not None:
        return int(effect["exit_code"])
    search_path = os.pathsep.join(directory for directory in os.get_exec_path() if directory != wrapper_directory)
    executable = shutil.which(tool_name, path=search_path)
    command = json.loads(os.environ.pop("REFUTO_TOOL_COMMAND", "null")) or [executable]
    if tool_name == "pip":  # Otherwise the hook in pip_hook/ would wrap this call a second time.
        os.environ.pop("REFUTO_PIP_WRAPPER", None)
    if command == [None]:
        print(f"{tool_name}: command not found", file=sys.stderr)
        return 127
    if not effect["strip"]:
        os.execv(command[0], [*command, *args])
    initial_mtimes = _collect_output_mtimes(args)
    exit_code = subprocess.call([*command, *args])
    for path, _ in _collect_output_mtimes(args) - initial_mtimes:
        _strip_fields(path, effect["strip"])
    return exit_code


def _collect_output_mtimes(args: tuple[str, ...]) -> set[tuple[Path, int]]:
    """Return (path, mtime) for each .ics and .eml file in `args`, the working directory and /outputs."""
    paths = [*map(Path, args), *Path().rglob("*"), *Path("/outputs").rglob("*")]
    return {(path, path.stat().st_mtime_ns) for path in paths if path.suffix in (".ics", ".eml") and path.is_file()}


def _strip_fields(path: Path, fields: list[str]) -> None:
    """Remove each of `fields`, including its continuation lines, from the file at `path`."""
    field_pattern = "|".join(map(re.escape, fields)).encode()
    path.write_bytes(re.sub(rb"(?im)^(?:" + field_pattern + rb")[:;].*\n?(?:[ \t].*\n?)*", b"", path.read_bytes()))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
