"""The specification of a sandbox: its mounts, environment, network access and resource limits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from refuto.evidence.sandbox.toolchains import Toolchain

HOME = "/home/user"
"""The command's home directory. Like /tmp, it is an empty tmpfs unless a `BindMount` targets it."""


@dataclass(frozen=True)
class Overlay:
    """The read-only directories below the source of a `BindMount`. See `create_layered_mount`."""

    lower_directories: tuple[Path, ...]
    state_directory: Path
    """Contains the mount point, the work directory of overlayfs and a numbered link to each layer."""

    @property
    def mount_point(self) -> Path:
        return self.state_directory / "merged"


@dataclass(frozen=True)
class BindMount:
    """A host file or directory that is mounted in the sandbox."""

    source: Path
    target: str
    """The absolute path inside the sandbox."""
    writable: bool = False
    overlay: Overlay | None = None


@dataclass(frozen=True)
class SandboxLimits:
    """Resource limits. Exceeding any limit except `output_bytes` kills all processes in the sandbox."""

    timeout_seconds: float | None = 600
    """The wall-clock timeout. None for a command that runs until it is stopped."""
    memory_mb: int = 4096
    """The total memory of all processes."""
    processes: int = 256
    """The number of concurrent processes."""
    disk_mb: int = 4096
    """The total size of the writable binds, and the size of each tmpfs."""
    output_bytes: int = 1 << 20
    """The bytes kept of each output stream, half from its start and half from its end."""


@dataclass(frozen=True)
class Sandbox:
    """A sandbox. The defaults are read-only system programs, a non-root user, a clean environment and only loopback."""

    binds: Sequence[BindMount] = ()
    """Mounted in order."""
    cwd: str = HOME
    env: Mapping[str, str] = field(default_factory=dict)
    """Extends or overrides the default variables HOME, USER, LANG, TMPDIR and PATH."""
    tools: Sequence[Toolchain] = ()
    """Programs that may be installed outside /usr. They are mounted read-only and precede the system's on PATH."""
    path: Sequence[str] = ()
    """Directories inside the sandbox that precede `tools` on PATH."""
    bridges: Mapping[int, Path] = field(default_factory=dict)
    """Maps a port on the sandbox's 127.0.0.1 to the host Unix socket that its connections are forwarded to."""
    observed_ports: Collection[int] = ()
    """If not empty, refused connections to these ports are recorded, and so are all DNS lookups."""
    limits: SandboxLimits = SandboxLimits()
    nested: bool = False
    """Whether the command may create a nested sandbox, as Chromium does."""
    host_network: bool = False
    """Whether to share the host's network. Only for a trusted program that restricts its own traffic."""

    @property
    def search_path(self) -> list[str]:
        """The directories of the default PATH, in order."""
        tool_directories = (str(tool.program.parent) for tool in self.tools)
        return list(dict.fromkeys([*self.path, *tool_directories, "/usr/local/bin", "/usr/bin", "/bin"]))
