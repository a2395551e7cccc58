"""The `refuto` command, in a process of its own."""

import subprocess
import sys

CLI_COMMAND = [sys.executable, "-c", "from refuto.service.cli import main; main()"]


def run_cli(*args, cwd, status=0):
    """Run it, and check its exit status."""
    result = subprocess.run([*CLI_COMMAND, *map(str, args)], cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result
