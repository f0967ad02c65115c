"""Progress bars and timings. Both go to standard error, and bars show only when `log` is at INFO."""

import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

log = logging.getLogger("groundvec")
T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 30


class ProgressBar:
    """A bar with rate and time left on a terminal; a line now and then in a job's log."""

    def __init__(self, title: str, total: float | None, unit: str, done: float = 0) -> None:
        self._title, self._total, self._unit, self._initial = title, total, unit, done
        self._started = self._logged = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> "ProgressBar":
        if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            title, status = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[status]}")
            self._bar = Progress(title, BarColumn(), status, console=Console(stderr=True), transient=True)
            self._task = self._bar.add_task(self._title, total=self._total, status="")
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def update(self, done: float, units: float | None = None) -> None:
        """`done` is out of the total. The rate counts `units`, where those are something else."""
        now = time.monotonic()
        if not self._bar and now - self._logged < _SECONDS_BETWEEN_LINES:
            return
        seconds, advanced = max(now - self._started, 1e-9), done - self._initial
        rate = (advanced if units is None else units) / seconds
        status = f"{rate:,.{2 if rate < 10 else 0}f} {self._unit}/s"
        if self._total and advanced > 0:
            left = timedelta(seconds=round(max(self._total - done, 0) * seconds / advanced))
            status = f"{done / self._total:.0%}, {status}, {left} left"
        if self._bar:
            self._bar.update(self._task, completed=done, status=status)
        else:
            self._logged = now
            log.info("%s: %s", self._title, status)


class Timings:
    """Seconds spent on each stage of the work, summed over threads."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = Counter()  # type: ignore[assignment]
        self._lock = threading.Lock()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            with self._lock:
                self.seconds[name] += time.perf_counter() - started

    def producing(self, name: str, items: Iterable[T]) -> Iterator[T]:
        iterator = iter(items)
        end: Any = object()
        while True:
            with self.stage(name):
                item = next(iterator, end)
            if item is end:
                return
            yield item
