"""Polls a running sandbox's resource usage and compares it with the limits.

Polling is necessary because rlimits apply per process, or not at all for root, and cgroups require privileges.
"""

import asyncio
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from refuto.evidence.file_tree import MEGABYTE, measure_disk_usage
from refuto.evidence.sandbox.inspection import list_processes
from refuto.evidence.sandbox.spec import Sandbox

ResourceLimitKind = Literal["time", "memory", "processes", "disk"]

_POLL_INTERVAL_SECONDS = 0.2
_DISK_CHECK_DELAY_MULTIPLIER = 10
"""The interval between disk usage measurements, as a multiple of the last measurement's duration."""


async def wait_for_exceeded_limit(sandbox: Sandbox, init_pid: int) -> ResourceLimitKind:
    """Wait until the sandbox with init process `init_pid` exceeds a limit, and return the kind of that limit."""
    limits = sandbox.limits
    start_time, next_disk_check = time.monotonic(), 0.0
    while True:
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        now = time.monotonic()
        if limits.timeout_seconds is not None and now - start_time > limits.timeout_seconds:
            return "time"
        processes = list_processes(init_pid)
        if len(processes) > limits.processes:
            return "processes"
        if sum(map(_read_memory_bytes, processes)) > limits.memory_mb * MEGABYTE:
            return "memory"
        if now >= next_disk_check:
            if await asyncio.to_thread(_measure_disk_bytes, sandbox) > limits.disk_mb * MEGABYTE:
                return "disk"
            next_disk_check = now + (time.monotonic() - now) * _DISK_CHECK_DELAY_MULTIPLIER


def _read_memory_bytes(process: Path) -> int:
    with suppress(OSError):
        sizes = re.findall(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", (process / "status").read_bytes(), re.MULTILINE)
        return sum(map(int, sizes)) * 1024
    return 0


def _measure_disk_bytes(sandbox: Sandbox) -> float:
    try:
        return sum(measure_disk_usage(bind.source) for bind in sandbox.binds if bind.writable and bind.source.is_dir())
    except RecursionError:  # The directories are nested too deeply to measure.
        return float("inf")
    except OSError:  # The directories changed during the traversal.
        return 0
