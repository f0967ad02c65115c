"""The loop of `encoding.py` on a Ray cluster: workers pool a few windows each, and their totals are merged here."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from ..console.progress import Timings
from ..corpus.matching import Matcher
from ..runtime.hardware import Hardware
from .encoding import Position, Windows, encode
from .model import Model
from .planning import Window
from .sinks import WordSink
from .task import Task
from .totals import Totals

if TYPE_CHECKING:
    from ..runtime.cluster import Cluster


def _pool_windows(task: Task, share: tuple[list[Window], int]) -> tuple[np.ndarray, Totals, Position]:
    """Runs on a worker, and returns only the words that it saw, unless the rows name their words by number."""
    windows, first_unit = share
    seen = np.arange(len(task.matcher.words))
    if "word" not in windows[0].rows.columns:
        seen = np.unique(np.concatenate([task.matcher.find(window.rows["text"])["word"] for window in windows]))
    words = [task.matcher.words[number] for number in seen.tolist()]
    task = replace(task, matcher=Matcher(*task.matcher.vocabulary.only(words)))
    sink = WordSink(Totals.empty(len(seen), *task.shape, task.pooling.contexts), task.model.device)
    *_, done = encode(task, lambda: windows, sink, Position(unit=first_unit), Timings())
    return seen, sink.totals(), done


def encode_on_cluster(
    task: Task, windows: Windows, totals: Totals, position: Position, cluster: "Cluster"
) -> Generator[Position, None, None]:
    """Yields how far `totals` are, also now and then while it waits."""
    hardware = Hardware(cluster.device, task.model.precision_on(cluster.device), cluster.threads)
    task = replace(task, model=Model(task.model.folder, hardware))

    def shares(left: Iterator[Window], first_unit: int) -> Iterator[tuple[list[Window], int]]:
        # A GPU finishes one window sooner than its totals can be sent.
        while group := list(islice(left, 8 if cluster.device == "cuda" else 1)):
            yield group, first_unit
            first_unit = 0

    left = shares(islice(windows(), position.window, None), position.unit)
    with closing(cluster.map(_pool_windows, task, left)) as results:
        for result in results:
            if result:
                words, more, done = result
                totals.merge(words, more)
                tokens, skipped = position.tokens + done.tokens, position.skipped + done.skipped
                position = Position(position.window + done.window, 0, done.share, tokens, skipped)
            yield position
