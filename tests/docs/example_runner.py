"""Runs the examples of one page in page order, in one working directory.

- A block with `title="path"` is written to that path and is not run. A `task.yaml` must also load.
- Each `$ command` in a `console` block runs in bash. Its stdout and stderr must match the lines below it. Exported
  variables and the current directory carry over. The exit status must be 0, unless the next command is `echo $?`.
  A command that ends in `&` is terminated at the end of the page.
- `make` targets and scripts in `benchmarks/` are never run: they need the checkout, and `make test` would recurse.
- A `python` block runs as a script in its own process. If the next block is `text`, the stdout must match that block.

Output is compared after collapsing white space and normalising run ids, durations, timestamps and ports. In the
expected output, `...` matches any text.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryFile

from refuto.rubrics.task_loader import load_task
from tests.docs.markdown_pages import parse_code_blocks, parse_console_commands

COMMAND_TIMEOUT_SECONDS = 300
SKIPPED_COMMAND_PATTERN = re.compile(r"^(\w+=\S* +)*(make |\.ci/run|\S*python\S* benchmarks/)")
NORMALIZATION_RULES = [
    (r"\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|\+00:00)?", "<timestamp>"),
    (r"\b[0-9a-f]{12,32}\b", "<id>"),
    (r"\b\d+(\.\d+)? ?m?s\b", "<duration>"),
    (r"\b(127\.0\.0\.1|localhost):\d+", r"\1:<port>"),
    (r"[─━]+", "─"),  # The width of a table's rule depends on the values above.
    (r"\s+", " "),
]


def normalize_output(output):
    for pattern, replacement in NORMALIZATION_RULES:
        output = re.sub(pattern, replacement, output)
    return output.strip()


def matches_output(expected_output, actual_output):
    literal_parts = [re.escape(part.strip()) for part in normalize_output(expected_output).split("...")]
    return re.fullmatch(".*".join(literal_parts), normalize_output(actual_output)) is not None


class ExampleRunner:
    """The state that the examples of one page share. A page's `set_up_page` function may change it first.

    Attributes:
        directory: The working directory.
        environment: The environment variables of every example.
        replacements: Maps text in the page, such as a URL, to the text that is run or written instead.
        failures: One message for each example that failed.
    """

    def __init__(self, directory, state_directory):
        self.directory = directory
        self.environment = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "COLUMNS": "120",
            "NO_COLOR": "1",
            "PYTHONUNBUFFERED": "1",
        }
        self.replacements = {}
        self.failures = []
        self._state_path = state_directory / "shell_state"
        self._exit_status = 0
        self._background_group_ids = []

    def run_page(self, markdown):
        blocks = parse_code_blocks(markdown)
        for block, next_block in zip_longest(blocks, blocks[1:]):
            if block.title:
                self._write_file(block)
            elif block.language == "console":
                self._run_console_block(block)
            elif block.language == "python":
                has_output = next_block and next_block.language == "text" and not next_block.title
                self._run_python_block(block, next_block.content if has_output else "...")

    def run_command(self, source):
        """Run `source` in bash, and return its exit status and its combined stdout and stderr."""
        save_state = f"{{ printf '%s\\0' \"$PWD\"; env -0; }} > {shlex.quote(str(self._state_path))}"
        script = f"trap {shlex.quote(save_state)} EXIT\n(exit {self._exit_status})\n{self._apply_replacements(source)}"
        # A file instead of a pipe: a background process would keep a pipe open.
        with TemporaryFile() as output_file:
            process = subprocess.Popen(
                ["bash", "-o", "pipefail", "-c", script],
                cwd=self.directory,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output_file,
                stderr=output_file,
                start_new_session=True,
            )
            self._background_group_ids.append(process.pid)
            self._exit_status = process.wait(COMMAND_TIMEOUT_SECONDS)
            if not source.rstrip().endswith("&"):
                self._background_group_ids.pop()
            output_file.seek(0)
            output = output_file.read().decode()
        directory, *variables = self._state_path.read_text().rstrip("\0").split("\0")
        self.directory = Path(directory)
        self.environment = dict(variable.split("=", 1) for variable in variables)
        return self._exit_status, output

    def close(self):
        """Terminate the commands that ran in the background or timed out."""
        for group_id in self._background_group_ids:
            with suppress(ProcessLookupError):
                os.killpg(group_id, signal.SIGTERM)

    def _apply_replacements(self, text):
        for documented_text, replacement in self.replacements.items():
            text = text.replace(documented_text, replacement)
        return text

    def _write_file(self, block):
        path = self.directory / block.title
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self._apply_replacements(block.content))
        if path.name == "task.yaml":
            load_task(path.parent)

    def _run_console_block(self, block):
        commands = parse_console_commands(block)
        for command, next_command in zip_longest(commands, commands[1:]):
            if SKIPPED_COMMAND_PATTERN.match(command.source):
                continue
            exit_status, output = self.run_command(command.source)
            is_status_shown = next_command is not None and next_command.source == "echo $?"
            if (exit_status and not is_status_shown) or not matches_output(command.expected_output, output):
                self._record_failure(command.line_number, f"$ {command.source}", exit_status, output)

    def _run_python_block(self, block, expected_output):
        # Outside the working directory, so that it does not appear in a later example's file list.
        script_path = self._state_path.with_name(f"example_{block.line_number}.py")
        script_path.write_text(self._apply_replacements(block.content))
        result = subprocess.run(
            [sys.executable, script_path],
            cwd=self.directory,
            env={**self.environment, "PYTHONPATH": str(self.directory)},
            capture_output=True,
            text=True,
            timeout=COMMAND_TIMEOUT_SECONDS,
            check=False,
        )
        if result.returncode or not matches_output(expected_output, result.stdout):
            self._record_failure(block.line_number, "Python block", result.returncode, result.stdout + result.stderr)

    def _record_failure(self, line_number, description, exit_status, output):
        self.failures.append(f"Line {line_number}: {description}\nExit status {exit_status}. Actual output:\n{output}")
