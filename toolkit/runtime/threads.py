"""Spreading work over threads, and what that asks of the rest of the process."""

import os
import re
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import wraps
from itertools import count, takewhile
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from ...errors import GroundvecError

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")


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


_settings = threading.RLock()
_has_threads = _lost_threads = False


def _before_fork() -> None:
    """The user's own work with Polars starts its threads too."""
    global _has_threads
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # a thread that has just ended
            _has_threads |= bool(re.match(rb"polars-\d", name.read_bytes()))


def _in_fork() -> None:
    global _lost_threads
    _lost_threads = _has_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_fork)


@contextmanager
def quietly() -> Iterator[None]:
    """Hides a library's warnings, in one thread at a time: two at once would restore each other's settings."""
    with _settings, warnings.catch_warnings(action="ignore"):
        yield


def uses_threads(command: Callable[P, R]) -> Callable[P, R]:
    """A fork copies the thread pools of Polars and others without their threads, and would wait for them for ever."""

    @wraps(command)
    def guarded(*arguments: P.args, **options: P.kwargs) -> R:
        global _has_threads
        if _lost_threads:
            raise GroundvecError(
                "This process was forked from one that had already run groundvec or Polars, so it would hang. Start "
                'workers with `spawn`: multiprocessing.get_context("spawn").Pool().'
            )
        _has_threads = True
        return command(*arguments, **options)

    return guarded
