"""Runs pip under its wrapper however it is started: as `pip3`, as `python -m pip`, or from a virtual environment.

Every Python interpreter in the sandbox imports this module at startup, because its directory is on PYTHONPATH.
"""

import json
import os
import re
import sys
from pathlib import Path


def redirect_pip() -> None:
    """Replace this process with the wrapper in `REFUTO_PIP_WRAPPER`, if it is about to run pip."""
    argv = [os.fsdecode(argument) for argument in Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1]]
    # `sys.argv[0]` is still "-m" at this point, so the module name comes from the process's command line.
    prefix_length = len(argv) - len(sys.argv) + 1
    program = argv[prefix_length - 1]
    pattern = r"(-\w*m)?pip" if sys.argv[0] == "-m" else r"(.*/)?pip[\d.]*"
    if re.fullmatch(pattern, program):
        wrapper = os.environ["REFUTO_PIP_WRAPPER"]
        os.environ["REFUTO_TOOL_COMMAND"] = json.dumps([sys.executable, *argv[1:prefix_length]])
        os.execv(wrapper, [wrapper, *sys.argv[1:]])


if "REFUTO_PIP_WRAPPER" in os.environ:
    redirect_pip()
