"""Words' running totals, in a form that can be saved, resumed and merged."""

from dataclasses import dataclass

import numpy as np

from ...errors import GroundvecError
from ..runtime import limits
from ..runtime.machine import usable_memory
from ..stores.vectors import Vectors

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

    def adopt(self, words: np.ndarray, vectors: Vectors) -> None:
        """Set these `words` so that `layer` gives back their finished vectors, bit for bit."""
        seen = vectors.counts > 0
        self.counts[words] = vectors.counts
        weights = vectors.counts[seen, None] if self.contexts == "mean" else 1
        for place, layer in enumerate(vectors.layers):
            self.values[words[seen], place] = vectors.layer(layer)[seen].astype(np.float64) * weights

    def layer(self, place: int) -> np.ndarray:
        """One layer's vectors, with NaN for a word never seen."""
        divisors = np.where(self.counts > 0, self.counts if self.contexts == "mean" else 1, np.nan)
        return np.divide(self.values[:, place], divisors[:, None], out=np.empty(self.values.shape[::2], np.float32))
