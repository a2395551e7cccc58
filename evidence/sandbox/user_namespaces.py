"""Finds what blocks the user namespaces that bubblewrap and Chromium's sandbox need."""

from pathlib import Path

_SYSCTL_REMEDIES = {
    ("kernel.apparmor_restrict_unprivileged_userns", "1"): "0",
    ("kernel.unprivileged_userns_clone", "0"): "1",
    ("user.max_user_namespaces", "0"): "15000",
}
"""By sysctl and its blocking value, a value that allows user namespaces."""
_CONTAINER_MARKER_FILES = (".dockerenv", "run/.containerenv")
_CONTAINER_REMEDY = (
    "start the container with `--security-opt` for each of `seccomp=unconfined`, `apparmor=unconfined` and "
    "`systempaths=unconfined`"
)


def describe_namespace_remedy(root: Path = Path("/")) -> str:
    """Return the sentences that say how to allow user namespaces on the system whose file system is at `root`."""
    is_container = any((root / name).exists() for name in _CONTAINER_MARKER_FILES)
    location = " on the container's host" if is_container else ""
    sentences = [
        f"{name} is {value}, which blocks user namespaces: run `sudo sysctl -w {name}={allowed_value}`{location}, and "
        "add that setting to /etc/sysctl.d/ to keep it."
        for (name, value), allowed_value in _SYSCTL_REMEDIES.items()
        if _read_sysctl(root, name) == value
    ]
    if is_container:
        sentences.append(f"A container blocks user namespaces by default: {_CONTAINER_REMEDY}.")
    return (
        " ".join(sentences) or f"It needs user namespaces, which no sysctl blocks. In a container, {_CONTAINER_REMEDY}."
    )


def _read_sysctl(root: Path, name: str) -> str | None:
    try:
        return (root / "proc/sys" / name.replace(".", "/")).read_text(encoding="ascii").strip()
    except OSError:
        return None
