"""The one loop of extraction: windows → plans → batches → a sink, from any position."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise

import numpy as np

from ..console.progress import Timings, log
from ..images.source import ImageBatches
from ..runtime.device import OutOfMemoryError
from ..runtime.threads import ordered_map, prefetched
from .planning import Plan, Window
from .running import Batch, Runner
from .sinks import Sink
from .task import Task

Windows = Callable[[], Iterable[Window]]  # the same ones at each call
_SMALLEST_BATCH = 16


@dataclass(frozen=True)
class Position:
    """How far a job is. It counts units, not batches, so the batch size may change at any point."""

    window: int = 0
    unit: int = 0
    share: float = 0
    tokens: int = 0
    skipped: int = 0

    def after(self, batch: Batch) -> "Position":
        plan, lengths = batch.plan, batch.plan.unit_lengths[batch.units]
        share = float(plan.unit_shares[batch.units.stop - 1]) if len(plan) else self.share
        moved = replace(self, unit=self.unit + len(lengths), share=share, tokens=self.tokens + int(lengths.sum()))
        if moved.unit < plan.window_units:
            return moved
        return replace(moved, window=self.window + 1, unit=0, skipped=self.skipped + plan.skipped)


def _plans(
    task: Task, windows: Iterable[Window], first_unit: int, parts: int, timings: Timings
) -> Generator[tuple[Plan, ImageBatches | None], None, None]:
    """Each window's plan, cut into so many `parts`, with its images. Threads prepare them while the device works."""
    device, images = task.model.device, task.images

    def prepare(number: int, window: Window) -> list[tuple[Plan, ImageBatches | None]]:
        with timings.stage("tokenising"):
            plan = task.model.planner.plan(window, task.matcher, task.pooling.subwords, images)
        edges = np.unique(np.linspace(0 if number else first_unit, len(plan), parts + 1, dtype=int))
        plans = [plan.part(start, stop) for start, stop in pairwise(edges)] or [plan.part(0, 0)]
        with timings.stage("feature I/O"):
            return [(part, images.load(part.images.places, device.host_array) if images else None) for part in plans]

    numbered = enumerate(timings.producing("reading", windows))
    if task.is_small:
        yield from chain.from_iterable(prepare(*item) for item in numbered)
        return
    with (
        ThreadPoolExecutor(device.planners) as pool,
        closing(prefetched(numbered)) as read,
        closing(ordered_map(pool, lambda item: prepare(*item), read, device.planners)) as prepared,
    ):
        yield from chain.from_iterable(prepared)


def encode(
    task: Task, windows: Windows, sink: Sink, position: Position, timings: Timings
) -> Generator[Position, None, None]:
    """Adds each batch after `position` to the sink, and yields how far that is.

    If memory runs out, batches are halved, and so are the parts of a window that wait on the device for their images.
    """
    tokens, parts = task.batch_tokens or task.model.device.batch_tokens, 1
    while True:
        try:
            with (
                closing(_plans(task, islice(windows(), position.window, None), position.unit, parts, timings)) as plans,
                closing(Runner(task, tokens, sink.broken, timings).run(plans)) as batches,
            ):
                for batch in batches:
                    with timings.stage("pooling"):
                        sink.add(batch)
                    position = position.after(batch)
                    if not position.unit:  # once a window, because it waits for a GPU
                        sink.check_finite()
                    yield position
            return
        except OutOfMemoryError:
            if tokens <= _SMALLEST_BATCH:
                raise
        task.model.release()
        tokens, parts = tokens // 2, parts * 2
        log.warning("The GPU ran out of memory; going on with batches of %d tokens.", tokens)
