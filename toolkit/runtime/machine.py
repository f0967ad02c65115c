"""What this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _cgroup_limits(controller: str, *names: str) -> list[list[int]]:
    """The numbers in these files of each control group above this process that sets a limit.

    Version 1 has a tree for each controller, and version 2 has one, with no name.
    """
    limits = []
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, own = line.split(":", 2)
        for group in (Path(own), *Path(own).parents) if controller in controllers.split(",") else ():
            with suppress(OSError, ValueError):  # no such group in a container, or `max`
                folder = _GROUPS / controller / group.relative_to("/")
                limits.append([int(value) for name in names for value in (folder / name).read_text().split()])
    return [limit for limit in limits if limit[0] > 0]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _cgroup_limits("", "cpu.max") + _cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory() -> int:
    import psutil

    groups = _cgroup_limits("", "memory.max") + _cgroup_limits("memory", "memory.limit_in_bytes")
    limits = [psutil.virtual_memory().total, *(limit for (limit,) in groups)]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)
