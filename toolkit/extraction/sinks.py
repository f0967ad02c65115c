"""Where pooled occurrences go: into word totals, or into a list of their own."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
import polars as pl

from ...errors import GroundvecError, NonFiniteError
from ..runtime.device import Device, OutOfMemoryError
from .running import Batch
from .settings import reduction
from .totals import Totals


class Sink(ABC):
    def __init__(self, device: Device) -> None:
        self.device = device
        self.broken = device.keep(np.zeros(1, np.int32))  # the kernels set it on a state that is not finite

    def check_finite(self) -> None:
        if self.device.fetch(self.broken)[0]:
            raise NonFiniteError

    @abstractmethod
    def add(self, batch: Batch) -> None:
        """Takes all of the batch, or raises and takes none of it."""


class WordSink(Sink):
    """Totals that stay on the device while batches are added to them."""

    def __init__(self, totals: Totals, device: Device) -> None:
        super().__init__(device)
        self._totals = totals
        try:
            self._values = device.keep(totals.values)
        except OutOfMemoryError as error:
            raise GroundvecError(
                f"The words' totals need {totals.values.nbytes / 1e9:.1f} GB, which the GPU does not have free. "
                "Choose fewer --layers, split the word list, or use --device cpu."
            ) from error

    def add(self, batch: Batch) -> None:
        words, weights = (column.to_numpy().astype(np.int64) for column in batch.occurrences["word", "weight"])
        if not len(words):
            return
        order = np.argsort(words, kind="stable")
        distinct, starts = np.unique(words[order], return_index=True)
        indices = {"order": order, "bounds": np.append(starts, len(words)), "words": distinct, "weights": weights}
        sent = self.device.send("scatter", indices)
        arguments = batch.pooled, *(sent[name] for name in indices), reduction(self._totals.contexts), self._values
        self.device.launch("scatter", len(distinct) * self._totals.values[0].size, *arguments)
        self._totals.counts[distinct] += np.add.reduceat(weights[order], starts)

    def totals(self) -> Totals:
        self.check_finite()
        return replace(self._totals, values=self.device.fetch(self._values))


class OccurrenceSink(Sink):
    """Each distinct occurrence's vector, in memory."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._vectors: list[np.ndarray] = []
        self._occurrences: list[pl.DataFrame] = []

    def add(self, batch: Batch) -> None:
        self._vectors.append(self.device.fetch(batch.pooled) if len(batch.plan) else batch.pooled)
        self._occurrences.append(batch.occurrences)

    def in_order(self) -> tuple[np.ndarray, pl.DataFrame]:
        """(occurrence, layer, dim), and each one's `sentence`, `word`, `start` and `stop`."""
        found = pl.concat(self._occurrences).with_row_index("vector").explode("sentence").drop_nulls("sentence")
        found = found.sort("sentence", "start", "stop")
        return np.concatenate(self._vectors)[found["vector"].to_numpy()], found.drop("vector", "weight")
