"""The two ways in which a job's windows become totals: on this machine's device, or on a Ray cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...choices import DeviceName, Precision
from ..console.progress import Timings
from ..corpus.matching import Matcher
from ..images.features import Features
from .accumulator import Accumulator, Totals
from .model import Model
from .running import Runner
from .settings import Pooling
from .windows import Rows
from .work import Position, Work

if TYPE_CHECKING:
    from ..runtime.cluster import Cluster

WindowSource = Callable[[], Iterable[Rows]]


class LocalEngine:
    def __init__(self, work: Work, runner: Runner, totals: Totals) -> None:
        self._work, self._runner = work, runner
        self._accumulator = Accumulator(totals, runner.device)

    def advance(self, windows: WindowSource, position: Position) -> Iterator[None]:
        """Yields whenever `totals` and `position` agree."""
        for step in self._work.steps(self._runner, windows, position):
            if step.pooled is not None:
                with self._work.timings.stage("pooling"):
                    occurrences = step.window.plan.occurrences[step.occurrences]
                    self._accumulator.add(step.pooled, occurrences["word"].to_numpy(), occurrences["weight"].to_numpy())
            yield

    def totals(self) -> Totals:
        self._runner.check_finite()
        return self._accumulator.totals()


@dataclass(frozen=True)
class _RemoteWork:
    folder: Path
    device: DeviceName
    precision: Precision
    threads: int
    matcher: Matcher
    pooling: Pooling
    features: Features | None
    batch_tokens: int | None


_worker_model = lru_cache(maxsize=1)(Model)


def _pool_windows(remote: _RemoteWork, task: tuple[list[Rows], int]) -> tuple[np.ndarray, Totals, Position]:
    """Runs on a worker, and returns only the words that it saw."""
    windows, first_unit = task
    model = _worker_model(remote.folder, remote.device, remote.precision, remote.threads)
    seen = np.unique(np.concatenate([remote.matcher.find(rows.frame["text"])["word"].to_numpy() for rows in windows]))
    # The accumulator holds those words alone, unless the rows name their words by number.
    if "word" in windows[0].frame.columns:
        seen = np.arange(len(remote.matcher.words))
    matcher = Matcher([remote.matcher.words[number] for number in seen])
    work = Work(model, matcher, remote.pooling, remote.features, Timings(), remote.batch_tokens)
    totals = Totals.empty(
        len(seen), len(remote.pooling.layers), remote.pooling.width(model.manifest), remote.pooling.contexts
    )
    pooling, position = (
        LocalEngine(work, model.runner(remote.pooling, remote.features), totals),
        Position(unit=first_unit),
    )
    for _ in pooling.advance(lambda: windows, position):
        pass
    return seen, pooling.totals(), position


class ClusterEngine:
    def __init__(self, work: Work, cluster: "Cluster", totals: Totals) -> None:
        precision = work.model.precision_on(cluster.device)
        settings = work.matcher, work.pooling, work.features, work.batch_tokens
        self._remote = _RemoteWork(work.model.folder, cluster.device, precision, cluster.threads, *settings)  # type: ignore[arg-type]
        self._cluster, self._totals = cluster, totals

    def advance(self, windows: WindowSource, position: Position) -> Iterator[None]:
        start = replace(position)
        # A GPU finishes one window sooner than its totals can be sent.
        per_task = 8 if self._cluster.device == "cuda" else 1

        def tasks() -> Iterator[tuple[list[Rows], int]]:
            left, first_unit = islice(windows(), start.window, None), start.unit
            while group := list(islice(left, per_task)):
                yield group, first_unit
                first_unit = 0

        with closing(self._cluster.map(_pool_windows, self._remote, tasks())) as results:
            for result in results:
                if result:
                    words, totals, done = result
                    self._totals.merge(words, totals)
                    position.window, position.unit, position.share = position.window + done.window, 0, done.share
                    position.tokens += done.tokens
                    position.skipped += done.skipped
                yield

    def totals(self) -> Totals:
        return self._totals
