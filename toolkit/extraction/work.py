"""Works through windows on one device, from any point, and keeps count of how far it is."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import polars as pl

from ...errors import GroundvecError
from ..console.progress import Timings, log
from ..corpus.matching import Matcher
from ..images.features import Features
from ..runtime.device import OutOfMemoryError
from ..runtime.machine import prefetched
from .model import Model
from .running import Runner, Step, Window, images_of
from .settings import Pooling
from .windows import Rows


@dataclass
class Position:
    """How far a job is. It counts units, not batches, so the batch size may change at any point."""

    window: int = 0
    unit: int = 0
    share: float = 0
    tokens: int = 0
    skipped: int = 0


@dataclass
class Work:
    """Everything that turns rows into occurrence vectors."""

    model: Model
    matcher: Matcher
    pooling: Pooling
    features: Features | None
    timings: Timings
    batch_tokens: int | None = None
    stretches: int = 1

    def prepare(self, rows: pl.DataFrame, first: int = 0) -> Window:
        with self.timings.stage("tokenising"):
            plan = self.model.planner.plan(rows, self.matcher, self.pooling.subwords)
        if not (self.features and self.model.manifest.region_input):
            return Window(plan, first)
        with self.timings.stage("feature I/O"):
            return Window(plan, first, self.features.read(images_of(plan, first)[1]))

    def steps(self, runner: Runner, windows: Callable[[], Iterable[Rows]], position: Position) -> Iterator[Step]:
        """The batches after `position`, which already counts each one as it is yielded.

        The next window is read and tokenised while the device works. If memory runs out, batches are halved.
        """
        while True:
            tokens = self.batch_tokens = self.batch_tokens or runner.device.batch_tokens
            try:
                yield from self._steps(runner, windows(), position, tokens)
                return
            except OutOfMemoryError as error:
                if tokens <= 16:
                    raise GroundvecError(
                        "The GPU is out of memory even for the smallest batch. Use --device cpu."
                    ) from error
                runner.device.release()
                self.batch_tokens, self.stretches = tokens // 2, self.stretches * 2
                log.warning("The GPU ran out of memory; going on with batches of %d tokens.", self.batch_tokens)

    def _steps(self, runner: Runner, windows: Iterable[Rows], position: Position, tokens: int) -> Iterator[Step]:
        shares: deque[tuple[float, float]] = deque()
        left, first = self.timings.producing("reading", islice(windows, position.window, None)), position.unit

        def prepared() -> Iterator[Window]:
            for number, rows in enumerate(left):
                shares.append(rows.share)
                yield self.prepare(rows.frame, 0 if number else first)

        ready = prepared() if runner.split_batches else prefetched(prepared())
        with closing(ready), closing(runner.run(ready, self.pooling, tokens, self.stretches, self.timings)) as steps:  # type: ignore[type-var]
            for step in steps:
                plan, (start, end) = step.window.plan, shares[0]
                if step.pooled is None:
                    runner.check_finite()
                    position.window, position.unit, position.share = position.window + 1, 0, shares.popleft()[1]
                    position.skipped += plan.skipped
                else:
                    done = plan.unit_lengths[: step.units.stop].sum() / plan.unit_lengths.sum()
                    position.unit, position.share = step.units.stop, start + (end - start) * float(done)
                    position.tokens += int(plan.unit_lengths[step.units].sum())
                yield step
