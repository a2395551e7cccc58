"""Checks out one ref of a git repository or bundle."""

from collections.abc import Sequence
from pathlib import Path

from refuto.errors import SubmissionError
from refuto.evidence.intake.git_sandbox import WORK_TREE, format_git_errors, run_git
from refuto.evidence.sandbox import BindMount
from refuto.utilities.git_directory import GitDirectory

_BUNDLE_SIGNATURES = (b"# v2 git bundle\n", b"# v3 git bundle\n")
_LFS_POINTER_PATTERN = r"^version https://git-lfs\.github\.com/spec/v1$"
_SUBMODULE_MODE = "160000"


def is_git_bundle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_BUNDLE_SIGNATURES[0])) in _BUNDLE_SIGNATURES


async def clone_bundle(bundle_path: Path, destination: Path) -> GitDirectory:
    """Clone the bundle at `bundle_path` into the empty directory `destination`, as a bare repository."""
    binds = [BindMount(bundle_path, "/input.bundle"), BindMount(destination, WORK_TREE, writable=True)]
    result = await run_git(binds, "clone", "--mirror", "/input.bundle", ".")
    if not result.ok:
        raise SubmissionError(f"The git bundle cannot be cloned: {format_git_errors(result)}.")
    return GitDirectory(destination, destination)


async def check_out_ref(repository: GitDirectory, ref: str | None, destination: Path) -> str:
    """Write the files of `ref` to the empty directory `destination`, and return the id of its commit or tree.

    Args:
        ref: Any git revision. Defaults to `HEAD` or, if that does not exist, to the repository's only ref.

    Raises:
        SubmissionError: `ref` does not exist, or some of its files are not stored in the repository.
    """
    binds = [BindMount(repository.common, "/repository"), BindMount(destination, WORK_TREE, writable=True)]
    git_directory = Path("/repository", repository.private.relative_to(repository.common))

    async def read_lines(*arguments: str, allowed_statuses: Sequence[int] = (0,)) -> list[str]:
        result = await run_git(binds, f"--git-dir={git_directory}", f"--work-tree={WORK_TREE}", *arguments)
        if result.status not in allowed_statuses:
            raise SubmissionError(f"The git repository cannot be read: {format_git_errors(result)}.")
        return result.stdout.splitlines()

    revision = ("rev-parse", "--verify", "--quiet", "--end-of-options", ref or "HEAD")
    if not (object_ids := await read_lines(*revision, allowed_statuses=(0, 1))):
        ref_names = await read_lines("for-each-ref", "--count=10", "--format=%(refname:short)")
        if ref or len(ref_names) != 1:
            available_refs = ", ".join(ref_names) or "none"
            raise SubmissionError(f"The git repository has no ref {ref or 'HEAD'!r}. Its refs are: {available_refs}.")
        return await check_out_ref(repository, ref_names[0], destination)
    object_id = object_ids[0]
    entries = await read_lines("ls-tree", "-r", "--end-of-options", object_id)
    submodules = [entry.partition("\t")[2] for entry in entries if entry.startswith(_SUBMODULE_MODE)]
    lfs_files = await read_lines("grep", "-l", "-e", _LFS_POINTER_PATTERN, object_id, allowed_statuses=(0, 1))
    if external_paths := submodules + [line.partition(":")[2] for line in lfs_files]:
        raise SubmissionError(
            f"{external_paths[0]!r} is a submodule or a Git LFS file, so the repository does not contain it. "
            "Submit a checked-out directory without a ref."
        )
    await read_lines("read-tree", "--reset", "-u", "--end-of-options", object_id)
    return object_id
