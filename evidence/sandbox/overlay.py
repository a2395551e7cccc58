"""Gives a sandbox a private, writable view of shared directories."""

import asyncio
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from refuto.evidence.sandbox.spec import BindMount, Overlay

_support_by_device: dict[int, bool] = {}


async def create_layered_mount(
    lower_directories: Sequence[Path], upper_directory: Path, state_directory: Path, target: str
) -> BindMount:
    """Return a writable mount of `upper_directory` over `lower_directories`, which the sandbox cannot modify.

    overlayfs needs Linux 5.11, and rejects an upper directory on NFS or on another overlayfs, such as a container's
    root. There, the lower directories are copied into `upper_directory` instead.

    Args:
        lower_directories: In order of precedence.
        upper_directory: Receives all writes.
        state_directory: An empty directory on the file system of `upper_directory`, which must outlive the mount.
        target: The path in the sandbox.
    """
    if await asyncio.to_thread(is_overlay_supported, state_directory) and lower_directories:
        for index, directory in enumerate([upper_directory, *lower_directories]):
            (state_directory / str(index)).symlink_to(directory)  # A path in a mount option cannot contain , or :
        return BindMount(upper_directory, target, True, Overlay(tuple(lower_directories), state_directory))
    for directory in lower_directories:
        await asyncio.to_thread(_merge_directory, directory, upper_directory)
    return BindMount(upper_directory, target, True)


def build_mount_prefix(overlay: Overlay) -> list[str]:
    """Return the command line prefix that mounts `overlay` in a new mount namespace, and then executes the rest.

    bubblewrap's own `--overlay` is not used: it lacks `volatile`, without which each exit syncs the whole file system.
    """
    lower_names = ":".join(str(index + 1) for index in range(len(overlay.lower_directories)))
    options = f"lowerdir={lower_names},upperdir=0,workdir=work,userxattr,volatile"
    script = (
        f"cd {shlex.quote(str(overlay.state_directory))} && rm -rf work && mkdir -p work {overlay.mount_point.name} && "
        f'mount -n -t overlay overlay -o {options} {overlay.mount_point.name} && cd / && exec env -i "$@"'
    )
    return ["/usr/bin/unshare", "--map-root-user", "--mount", "/bin/sh", "-c", script, "sh"]


def is_overlay_supported(directory: Path) -> bool:
    """Return whether an overlay can have its upper directory on the file system of `directory`."""
    device = directory.stat().st_dev
    if device not in _support_by_device:
        with TemporaryDirectory(dir=directory) as name:
            for layer in ("0", "1"):
                Path(name, layer).mkdir()
            prefix = build_mount_prefix(Overlay((Path(name, "1"),), Path(name)))
            command = ["/usr/bin/env", *prefix, "/bin/true"]
            _support_by_device[device] = not subprocess.run(command, capture_output=True, check=False).returncode
    return _support_by_device[device]


def _merge_directory(source: Path, destination: Path) -> None:
    """Copy the entries of `source` that `destination` lacks. No symbolic link is followed on either side."""
    pending = [(source, destination)]
    while pending:
        source, destination = pending.pop()
        for entry in source.iterdir():
            target = destination / entry.name
            if not (target.exists() or target.is_symlink()):
                command = ["cp", "-a", "--reflink=auto", "--", str(entry), str(target)]
                if (result := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
                    raise OSError(result.stderr)
            elif all(path.is_dir() and not path.is_symlink() for path in (entry, target)):
                pending.append((entry, target))
