"""Reads the processes and listening ports of a running sandbox from the host's /proc."""

from contextlib import suppress
from pathlib import Path

_LISTEN_STATE = "0A"


def list_processes(init_pid: int) -> list[Path]:
    """Return the /proc directory of each process in the sandbox whose init process is `init_pid`."""
    proc = Path(f"/proc/{init_pid}/root/proc")
    with suppress(OSError):
        if not proc.samefile("/proc"):  # Until the sandbox is set up, its root is the host's.
            return [path for path in proc.iterdir() if path.name.isdigit()]
    return []


def list_listening_ports(init_pid: int) -> set[int]:
    """Return the TCP ports that listen in the network namespace of `init_pid`."""
    ports = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError), Path(f"/proc/{init_pid}/net/{table}").open() as file:
            next(file, None)
            for fields in map(str.split, file):
                if fields[3] != _LISTEN_STATE:  # The kernel lists listening sockets first.
                    break
                ports.add(int(fields[1].rpartition(":")[2], 16))
    return ports


def has_runnable_thread(init_pid: int) -> bool:
    """Return whether a thread in the sandbox is running, or waiting for a CPU or a disk."""
    for process in list_processes(init_pid):
        with suppress(OSError):
            for thread in (process / "task").iterdir():
                if (thread / "stat").read_bytes().rpartition(b") ")[2][:1] in (b"R", b"D"):
                    return True
    return False
