"""What this process may use, and the two ways in which it spreads work over threads."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import count, takewhile
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def _cgroup_settings(name: str) -> list[list[str]]:
    """The limits of that name on this process's control group and those above it."""
    root = Path("/sys/fs/cgroup")
    try:
        own = root / Path("/proc/self/cgroup").read_text().splitlines()[-1].split(":", 2)[2].lstrip("/")
        values = [(group / name).read_text().split() for group in (own, *own.parents) if (group / name).is_file()]
    except (OSError, IndexError):
        return []
    return [value for value in values if value[0] != "max"]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in _cgroup_settings("cpu.max"))])


def usable_memory() -> int:
    import psutil

    limits = [psutil.virtual_memory().total, *(int(value[0]) for value in _cgroup_settings("memory.max"))]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def ordered_map(pool: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int) -> Generator[R, None, None]:
    """Like `pool.map`, but takes only `ahead` items in advance, so that memory stays bounded."""
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def prefetched(items: Iterable[T], ahead: int = 1) -> Generator[T, None, None]:
    """The items, produced by a thread while the caller works on the earlier ones."""
    iterator = iter(items)
    end: Any = object()
    with ThreadPoolExecutor(1) as pool:
        produced = ordered_map(pool, lambda _: next(iterator, end), count(), ahead)
        try:
            yield from takewhile(lambda item: item is not end, produced)
        finally:
            produced.close()
