"""Pools occurrences into words, in a form that can be saved, resumed and merged."""

from dataclasses import dataclass

import numpy as np

from ...errors import GroundvecError
from ..runtime import limits
from ..runtime.device import Array, Device
from ..runtime.machine import usable_memory
from .settings import reduction

_NEUTRAL = {"mean": 0.0, "min": np.inf, "max": -np.inf}


def check_size(words: int, layers: int, width: int) -> None:
    what = f"{words:,} words × {layers} layers"
    limits.check_limit(words * layers, limits.WORDS_TIMES_LAYERS, what, "words × layers")
    if (needed := words * layers * width * 8) > (memory := usable_memory()):
        raise GroundvecError(
            f"{what} need {needed / 1e9:.1f} GB, and this process may use {memory / 1e9:.1f} GB. "
            "Choose fewer --layers, or split the word list."
        )


@dataclass
class Totals:
    """float64 (word, layer, dim) sums, minima or maxima on the host, and each word's number of occurrences."""

    values: np.ndarray
    counts: np.ndarray
    contexts: str

    @classmethod
    def empty(cls, words: int, layers: int, width: int, contexts: str) -> "Totals":
        shape = words, layers, width
        values = np.zeros(shape) if contexts == "mean" else np.full(shape, _NEUTRAL[contexts])
        return cls(values, np.zeros(words, np.int64), contexts)

    def merge(self, words: np.ndarray, other: "Totals") -> None:
        """Take in `other`, whose rows are these distinct `words`."""
        combine = {"mean": np.add, "min": np.minimum, "max": np.maximum}[self.contexts]
        self.values[words] = combine(self.values[words], other.values)
        self.counts[words] += other.counts

    def layer(self, place: int) -> np.ndarray:
        """One layer's vectors, with NaN for a word never seen."""
        divisors = np.where(self.counts > 0, self.counts if self.contexts == "mean" else 1, np.nan)
        return np.divide(self.values[:, place], divisors[:, None], out=np.empty(self.values.shape[::2], np.float32))


class Accumulator:
    """Totals that stay on a device while batches are added to them."""

    def __init__(self, totals: Totals, device: Device) -> None:
        self._device, self._counts, self._contexts = device, totals.counts, totals.contexts
        self._values = device.keep(totals.values)

    def add(self, pooled: Array, words: np.ndarray, weights: np.ndarray) -> None:
        order = np.argsort(words, kind="stable")
        distinct, starts = np.unique(words[order].astype(np.int64), return_index=True)
        indices = {
            "order": order,
            "bounds": np.append(starts, len(words)),
            "words": distinct,
            "weights": weights.copy(),
        }
        sent = self._device.send("scatter", indices)
        threads = len(distinct) * pooled.shape[1] * pooled.shape[2]
        self._device.launch(
            "scatter", threads, pooled, *(sent[name] for name in indices), reduction(self._contexts), self._values
        )
        self._counts[distinct] += np.add.reduceat(weights[order], starts)

    def totals(self) -> Totals:
        return Totals(self._device.fetch(self._values), self._counts, self._contexts)
