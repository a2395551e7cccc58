"""Applies a unified diff as git, diff and chat models write it."""

import re
from itertools import product
from pathlib import Path

from refuto.errors import SubmissionError
from refuto.evidence.intake.git_sandbox import WORK_TREE, format_git_errors, run_git
from refuto.evidence.sandbox import BindMount

_FILE_HEADER_PATTERN = re.compile(rb"^--- (.*)\n\+\+\+ (.*)\n(?=@@)", re.MULTILINE)
_CRLF_HEADER_PATTERN = re.compile(rb"^(?:diff --git|\+\+\+) .*\r$", re.MULTILINE)


async def apply_patch(patch: bytes, name: str, directory: Path) -> None:
    """Apply `patch` to the files in `directory`.

    Context lines can differ in white space and position. Wrong line counts in hunk headers are recalculated.

    Raises:
        SubmissionError: The patch does not apply. `name` identifies it in the message.
    """
    if not patch.strip():
        return  # `git diff` prints nothing if no file changed.
    if _CRLF_HEADER_PATTERN.search(patch):
        patch = patch.replace(b"\r\n", b"\n")
    patch = patch if patch.endswith(b"\n") else patch + b"\n"
    strip_levels = (1, 0, 2) if _has_path_prefixes(patch) else (0, 1, 2)
    if not re.search(rb"^diff ", patch, re.MULTILINE):
        # Without this separator, `--recount` counts the next file's header as lines of the previous hunk.
        patch = _FILE_HEADER_PATTERN.sub(rb"diff \n\g<0>", patch)
    binds = [BindMount(directory, WORK_TREE, writable=True)]
    errors = []
    # `--recount` comes first, because git silently drops the added lines that exceed the count in a hunk header.
    for strip_level, count_option in product(strip_levels, ("--recount", "--no-recount")):
        options = [f"-p{strip_level}", count_option, "--unidiff-zero", "--ignore-whitespace", "--whitespace=nowarn"]
        result = await run_git(binds, "apply", *options, "-", stdin=patch)
        if result.ok:
            return
        errors.append(format_git_errors(result))
    raise SubmissionError(f"{name} does not apply to the task's initial files: {errors[0]}.")


def _has_path_prefixes(patch: bytes) -> bool:
    """Return whether the paths in `patch` start with a directory that is not part of the project, such as `b/`."""
    if git_header := re.search(rb'^diff --git "?([^/\s]*)\S* "?([^/\s]*)', patch, re.MULTILINE):
        return git_header[1] != git_header[2]
    for old_path, new_path in _FILE_HEADER_PATTERN.findall(patch):
        old_prefix, new_prefix = (path.partition(b"/")[0] if b"/" in path else b"" for path in (old_path, new_path))
        if old_prefix == b"a" or new_prefix == b"b" or (old_prefix and new_prefix and old_prefix != new_prefix):
            return True
    return False
