"""Builds bubblewrap's command line from a `Sandbox`."""

import resource
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from shutil import which

from refuto.errors import MissingToolError
from refuto.evidence.file_tree import MEGABYTE
from refuto.evidence.sandbox.overlay import build_mount_prefix
from refuto.evidence.sandbox.spec import HOME, Sandbox
from refuto.evidence.sandbox.user_namespaces import describe_namespace_remedy

# The rest of /usr is excluded: /usr/etc can contain a registry token, and containers put their application in /usr/src.
_PROGRAM_DIRECTORIES = [
    f"{prefix}/{name}"
    for prefix in ("/usr", "/usr/local", "")
    for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include")
]
_ETC_ENTRIES = ["ld.so.cache", "alternatives", "fonts", "ssl/certs", "ssl/openssl.cnf", "libreoffice", "os-release"]
_ETC_ENTRIES += ["mime.types", "protocols", "services", "php", *(path.name for path in Path("/etc").glob("java-*"))]
_SYSTEM_PATHS = [*_PROGRAM_DIRECTORIES, *(f"/etc/{name}" for name in _ETC_ENTRIES), "/var/cache/fontconfig"]
_THREADS_PER_PROCESS = 16
_RESERVED_MB = 4096
"""An allowance for address space that runtimes map without using it."""


def build_command_line(sandbox: Sandbox, command: Sequence[str], options: Sequence[str] = ()) -> list[str]:
    """Return the command line that runs `command` in `sandbox`. `options` are additional bubblewrap arguments.

    The command line alone applies only the looser rlimits. `start_in_sandbox` adds the bridges and enforces `limits`.
    """
    program, help_text = _verify_bubblewrap(which("bwrap"))
    limits = sandbox.limits
    arguments = [program, *options, "--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000"]
    arguments += ["--cap-drop", "ALL", "--die-with-parent", "--new-session", "--hostname", "sandbox", "--clearenv"]
    if sandbox.host_network:
        arguments.append("--share-net")
    if not sandbox.nested and "--disable-userns" in help_text:
        arguments.append("--disable-userns")
    size_arguments = ["--size", str(limits.disk_mb * MEGABYTE)] if "--size" in help_text else []
    arguments += _build_mount_arguments(sandbox, size_arguments)
    for name, value in _build_environment(sandbox).items():
        arguments += ["--setenv", name, value]
    return [
        *(argument for bind in sandbox.binds if bind.overlay for argument in build_mount_prefix(bind.overlay)),
        *arguments,
        *("--chdir", sandbox.cwd, "--", "/usr/bin/prlimit", "--core=0"),
        f"--fsize={(limits.disk_mb + 1) * MEGABYTE}",
        f"--data={(limits.memory_mb + _RESERVED_MB) * MEGABYTE}",
        f"--nproc={_clamp_task_limit(limits.processes * _THREADS_PER_PROCESS)}",
        *("--", *command),
    ]


def _clamp_task_limit(task_count: int) -> int:
    hard_limit = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    return task_count if hard_limit == resource.RLIM_INFINITY else min(task_count, hard_limit)


def _build_environment(sandbox: Sandbox) -> dict[str, str]:
    path = sandbox.search_path
    return {"HOME": HOME, "USER": "user", "LANG": "C.UTF-8", "TMPDIR": "/tmp", "PATH": ":".join(path), **sandbox.env}


def _build_mount_arguments(sandbox: Sandbox, size_arguments: list[str]) -> Iterator[str]:
    yield from _build_system_mounts()
    yield from ("--proc", "/proc", "--dev", "/dev")
    for tmpfs_path in ("/tmp", "/dev/shm", HOME):
        yield from (*size_arguments, "--tmpfs", tmpfs_path)
    for directory in dict.fromkeys(directory for tool in sandbox.tools for directory in tool.directories):
        if not any(directory.is_relative_to(system_directory) for system_directory in _PROGRAM_DIRECTORIES):
            yield from ("--ro-bind", str(directory), str(directory))
    for bind in sandbox.binds:
        source = bind.overlay.mount_point if bind.overlay else bind.source
        yield from ("--bind" if bind.writable else "--ro-bind", str(source.absolute()), bind.target)
    yield from ("--remount-ro", "/dev", "--remount-ro", "/")


@cache
def _build_system_mounts() -> tuple[str, ...]:
    arguments: list[str] = []
    for path in map(Path, _SYSTEM_PATHS):
        if path.is_symlink() and str(path) in _PROGRAM_DIRECTORIES:
            arguments += ["--symlink", str(path.readlink()), str(path)]
        elif path.exists():
            arguments += ["--ro-bind", str(path), str(path)]
    for file in (Path(__file__).parent / "etc").iterdir():
        arguments += ["--ro-bind", str(file), f"/etc/{file.name}"]
    return tuple(arguments)


@cache
def _verify_bubblewrap(program: str | None) -> tuple[str, str]:
    """Return `program` and its help text. Raise `MissingToolError` if it is None or cannot create a sandbox."""
    if program is None:
        raise MissingToolError(
            "This needs the bubblewrap sandbox, which runs on Linux. Install it, as with `apt install bubblewrap`."
        )
    test_command = [
        program,
        "--unshare-all",
        "--unshare-user",
        *_build_system_mounts(),
        "--proc",
        "/proc",
        "/usr/bin/prlimit",
    ]
    result = subprocess.run(test_command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise MissingToolError(
            f"The bubblewrap sandbox does not work here ({result.stderr.strip()}). {describe_namespace_remedy()}"
        )
    return program, subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout
