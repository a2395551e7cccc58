"""Scripts that run inside an agent's sandbox. They import the standard library alone."""

from pathlib import Path

from refuto.evidence.sandbox import BindMount, find_toolchain

SCRIPTS_BIND = BindMount(Path(__file__).parent, "/refuto/scripts")


def build_script_command(name: str) -> list[str]:
    """The command that runs one of them, in a sandbox that has `SCRIPTS` and Python."""
    return [str(find_toolchain("python").program), "-I", "-S", f"{SCRIPTS_BIND.target}/{name}.py"]
