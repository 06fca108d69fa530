"""What this process may use of the machine, within a container's limits."""

import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us") + _numbers("cpu/cpu.cfs_period_us")
    return min(cores, math.ceil(quota[0] / quota[1])) if len(quota) == 2 and quota[0] > 0 else cores


def available_memory() -> int:
    import psutil

    limits = _numbers("memory.max") + _numbers("memory/memory.limit_in_bytes")
    return min([int(psutil.virtual_memory().available), *limits])


def _numbers(name: str) -> list[int]:
    """Empty where there is no container, or no limit on it."""
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):
        return []
