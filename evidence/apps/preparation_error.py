"""The error for an app that fails to install, build or start, and the format of its log."""

import re

from refuto.evidence.app_protocol import Restriction
from refuto.evidence.sandbox import Sandbox, SandboxResult

_ANSI_ESCAPE_PATTERN = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_TIMING_PATTERN = re.compile(r" (?:in|after|took) \d[\d.]* ?m?s\b| \(\d[\d.]* ?m?s\)|\.timestamp-[\w-]+")
_ERROR_LINE_PATTERN = re.compile(r"error|exception|ERR_|not found|no matching|cannot|could not|failed", re.IGNORECASE)
_NOISE_LINE_PATTERN = re.compile(r"\$ |> |at |throw |raise |File \"|\[Ended |npm (?:warn|error (?:code|A complete))")
_MAX_SUMMARY_LINES = 3
_MAX_SUMMARY_LINE_LENGTH = 200


class AppPreparationError(Exception):
    """An app did not install, build or start. The message is the log.

    Without a `restriction`, the submission caused the failure. `prepare_app` converts it to an `AppPreparation`.
    """

    def __init__(self, log: str, restriction: Restriction | None = None) -> None:
        super().__init__(log)
        self.restriction = restriction


def format_command_log(title: str, result: SandboxResult, sandbox: Sandbox) -> str:
    """Format a command's output and exit status without timings or host paths, so that prompts stay cacheable."""
    text = _TIMING_PATTERN.sub("", _ANSI_ESCAPE_PATTERN.sub("", result.stdout))
    tool_directories = [directory for tool in sandbox.tools for directory in tool.directories]
    for directory in {directory.parent for directory in tool_directories if len(directory.parts) > 2}:
        text = text.replace(f"{directory}/", "/usr/")
    if result.exceeded_limit:
        text += f"\n[Stopped at the limit on {result.exceeded_limit}.]"
    elif result.status:
        text += f"\n[Ended with status {result.status}.]"
    return f"$ {title}\n{text.strip()}\n"


def summarize_log(log: str) -> str:
    """Return the lines of the last command's output in `log` that best describe its failure."""
    output = log.rpartition("\n$ ")[2] if "\n$ " in log else log
    lines = [line.strip()[:_MAX_SUMMARY_LINE_LENGTH] for line in output.splitlines()[output != log :]]
    lines = [line for line in dict.fromkeys(lines) if line and not _NOISE_LINE_PATTERN.match(line)]
    error_indexes = [index for index, line in enumerate(lines) if _ERROR_LINE_PATTERN.search(line)]
    # A line that ends in a colon introduces the line with the cause.
    selected = {index + offset for index in error_indexes for offset in range(1 + lines[index].endswith(":"))}
    error_lines = [line for index, line in enumerate(lines) if index in selected]
    if "Traceback (most recent call last)" in output:
        return "\n".join(error_lines[-2:] or lines[-_MAX_SUMMARY_LINES:])
    return "\n".join(error_lines[:_MAX_SUMMARY_LINES] or lines[-_MAX_SUMMARY_LINES:])
