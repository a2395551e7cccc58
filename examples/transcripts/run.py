"""Builds tasks from the example's logs, runs two agents on them, and prints a leaderboard.

    python examples/transcripts/run.py OUT [--model PROVIDER:NAME] [--base-url URL]

Without --model, a scripted model builds the tasks and judges.
"""

import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from scripted_model import serve_scripted_model

EXAMPLE_DIRECTORY = Path(__file__).parent
REFUTO_COMMAND = [sys.executable, "-c", "from refuto.service.cli import main; main()"]


def main(output_directory, options):
    output_directory.mkdir(parents=True, exist_ok=True)
    matrix_path = shutil.copy(EXAMPLE_DIRECTORY / "matrix.yaml", output_directory)
    commands = [
        ["task", "build", EXAMPLE_DIRECTORY / "logs", "--out", output_directory / "tasks"],
        ["rollout", matrix_path, "--page", output_directory / "leaderboard.html"],
    ]
    with ExitStack() as stack:
        if not any(option.startswith("--model") for option in options):
            options += ["--model", "compatible:scripted", "--base-url", stack.enter_context(serve_scripted_model())]
        for command in commands:
            if status := subprocess.call([*REFUTO_COMMAND, *command, "--store", output_directory / "store", *options]):
                return status
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]) if sys.argv[1:] and sys.argv[1][0] != "-" else __doc__)
