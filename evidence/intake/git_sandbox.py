"""Runs git in the sandbox, where a repository's configuration and hooks cannot affect the host."""

import re
from collections.abc import Sequence

from refuto.errors import ArchiveError, SubmissionError
from refuto.evidence.sandbox import BindMount, Sandbox, SandboxLimits, SandboxResult, find_toolchain, run_in_sandbox
from refuto.evidence.submission_unpacker import UnpackSettings

WORK_TREE = "/work-tree"
"""The working directory of git, which the caller must mount."""

_TIMEOUT_SECONDS = 120
_OPTIONS = ("-c", "safe.directory=*", "-c", "core.sparseCheckout=false", "-c", "core.autocrlf=false")


async def run_git(binds: Sequence[BindMount], *arguments: str, stdin: bytes = b"") -> SandboxResult:
    """Run git with `arguments` in `WORK_TREE`.

    Raises:
        SubmissionError: git exceeded a resource limit.
        ArchiveError: The disk is full.
    """
    limits = SandboxLimits(_TIMEOUT_SECONDS, disk_mb=UnpackSettings().max_submission_mb, output_bytes=16 << 20)
    env = {"GIT_INDEX_FILE": "/tmp/index"}
    sandbox = Sandbox(binds, WORK_TREE, env, tools=[find_toolchain("git")], limits=limits)
    result = await run_in_sandbox(sandbox, ["git", *_OPTIONS, *arguments], stdin=stdin)
    if result.exceeded_limit:
        raise SubmissionError(f"git exceeded its limit of {result.exceeded_limit} while it read the submission.")
    if re.search(r": No space left on device$", result.stderr, re.MULTILINE):
        raise ArchiveError("There is not enough disk space to write the submission's files.")
    return result


def format_git_errors(result: SandboxResult) -> str:
    """Return git's first error messages, without the file content that it quotes after a hunk header."""
    messages = re.findall(r"^(?:error|fatal): (.*?)(?:: @@.*)?$", result.stderr, re.MULTILINE)
    return "; ".join(messages[:3])[:500] or f"git exited with status {result.status}"
