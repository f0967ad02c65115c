"""Spreading work over threads, and what that asks of the rest of the process."""

import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import wraps
from itertools import count, takewhile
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
_threaded_process: int | None = None


@contextmanager
def quietly() -> Iterator[None]:
    """Hides a library's warnings, in one thread at a time: two at once would restore each other's settings."""
    with _settings, warnings.catch_warnings(action="ignore"):
        yield


def uses_threads(command: Callable[P, R]) -> Callable[P, R]:
    """A fork copies the thread pools of Polars and others without their threads, and would wait for them for ever."""

    @wraps(command)
    def guarded(*arguments: P.args, **options: P.kwargs) -> R:
        global _threaded_process
        if _threaded_process not in (None, os.getpid()):
            raise GroundvecError(
                "This process was forked from one that had already run groundvec, so it would hang. Start workers "
                'with `spawn`: multiprocessing.get_context("spawn").Pool().'
            )
        _threaded_process = os.getpid()
        return command(*arguments, **options)

    return guarded
