"""Word vectors for one model, a set per layer."""

import difflib
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import polars as pl

from ...errors import GroundvecError, some
from ..inputs.words import Vocabulary, as_phrase, normal_word
from ..runtime.threads import uses_threads
from .transforms import parse_transform

if TYPE_CHECKING:
    import gensim
    import xarray


@dataclass(frozen=True)
class Summary:
    rows: int
    tokens: int
    skipped: int  # occurrences
    seconds: float
    tokens_per_second: float
    started: float | None = None


@dataclass(frozen=True)
class VectorsRecord:
    """What made extracted vectors. It is their `attrs`, and their store's attributes."""

    job: dict[str, Any]
    shard: tuple[int, int]
    model: dict[str, Any]
    random_detector: bool
    device: str
    precision: str
    summary: Summary

    def attrs(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))


@dataclass(frozen=True, eq=False)
class Vectors:
    """`vectors["dog", 8]` is a word at a layer, and `vectors["dog"]` is (layer, dim). Layer 0 is the embeddings."""

    label: str
    words: list[str] = field(repr=False)
    layers: list[int]
    width: int
    counts: np.ndarray = field(repr=False)  # occurrences of each word; 0 for one that has no vector
    attrs: dict[str, Any] = field(repr=False)  # what made them
    _read: Callable[[int], np.ndarray] = field(repr=False)  # a layer, by its place in `layers`

    @property
    def random_weights(self) -> bool:
        """Whether the model, or the detector that made its features, was untrained."""
        return bool(self.attrs["model"].get("random_weights") or self.attrs.get("random_detector"))

    @property
    def cased(self) -> bool:
        """Whether words that differ in case are different words."""
        return bool(self.attrs.get("job", self.attrs).get("cased"))

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.words, self.cased, self.attrs.get("job", {}).get("forms") or {})

    @cached_property
    def record(self) -> VectorsRecord:
        """Only vectors that groundvec extracted have one."""
        return msgspec.convert(self.attrs, VectorsRecord)

    @cached_property
    def rows(self) -> dict[str, int]:
        """The row of each word that has a vector."""
        return {word: row for row, word in enumerate(self.words) if self.counts[row]}

    @cached_property
    def _other_spellings(self) -> dict[str, int]:
        odd = ((word, row) for word, row in self.rows.items() if "_" in word or not word.isascii())
        return {as_phrase(normal_word(word, self.cased)): row for word, row in odd}

    def find(self, word: str) -> int | None:
        """The word's row, if it has a vector. A `_` stands for a space, on either side."""
        if (row := self.rows.get(word := normal_word(word, self.cased))) is not None:
            return row
        return self.rows.get(phrase := as_phrase(word), self._other_spellings.get(phrase))

    @cached_property
    def _recent(self) -> dict[int, np.ndarray]:
        return {}

    def _chosen(self, layer: int | None) -> int:
        if not isinstance(layer, int | np.integer | None):
            raise GroundvecError(f"A layer is one whole number, not {layer!r:.60}.")
        if layer is not None and layer not in self.layers:
            raise GroundvecError(f"{self.label} has no layer {layer}. It has {', '.join(map(str, self.layers))}.")
        return self.layers[-1] if layer is None else layer

    def layer(self, layer: int | None = None) -> np.ndarray:
        """(word, dim) float32, with NaN for a word never seen. The default is the last layer."""
        return self._read(self.layers.index(self._chosen(layer)))

    def _row(self, word: str) -> int:
        if not isinstance(word, str):
            raise GroundvecError(f"The word {word!r:.60} is not text.")
        if (row := self.find(word)) is not None:
            return row
        word = normal_word(word, self.cased)
        near = difflib.get_close_matches(word, self.rows, cutoff=0.7)
        cause = "it never occurred in the corpus" if word in self.words else "it is not among its words"
        advice = f" Near spellings: {', '.join(near)}." if near else f" It spells its words like {some(self.rows)}."
        raise GroundvecError(f"{self.label} has no vector for {word!r}: {cause}.{advice}")

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A copy holds its layers in memory, so that it can go to another process."""
        read = [self.layer(layer) for layer in self.layers].__getitem__
        return Vectors, (self.label, self.words, self.layers, self.width, self.counts, self.attrs, read)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self.find(word) is not None

    def __getitem__(self, key: str | tuple[str, int]) -> np.ndarray:
        if isinstance(key, str):
            return np.stack([self[key, layer] for layer in self.layers])
        if not (isinstance(key, tuple) and len(key) == 2 and isinstance(key[0], str)):
            raise GroundvecError(f'Look up one word, as vectors["dog"] or vectors["dog", 8], not {key!r:.60}.')
        row, layer = self._row(key[0]), self._chosen(key[1])
        if layer not in self._recent:  # looking words up one by one must not read a layer each time
            self._recent[layer] = self.layer(layer)
        return self._recent[layer][row].copy()

    @uses_threads
    def neighbours(self, word: str, layer: int | None = None, count: int = 10) -> pl.DataFrame:
        """The nearest other words, with their cosine `similarity`."""
        row, matrix = self._row(word), self.layer(layer)
        lengths = np.sqrt(np.einsum("wd,wd->w", matrix, matrix))
        with np.errstate(invalid="ignore"):
            cosines = (matrix @ matrix[row] / (lengths * lengths[row])).astype(np.float64)
        cosines[row] = np.nan
        frame = pl.DataFrame({"word": self.words, "similarity": cosines}).drop_nans()
        return frame.sort("similarity", descending=True, maintain_order=True).head(max(count, 0))

    def transformed(self, name: str | None) -> "Vectors":
        """With `center`, `standardize` or `drop:K` applied to each layer, fitted on that layer's words."""
        if not (transform := parse_transform(name)):
            return self
        attrs = self.attrs | {"transform": ", then ".join(filter(None, (self.attrs.get("transform"), name)))}
        return replace(self, attrs=attrs, _read=lambda place: transform(self._read(place)))

    def to_xarray(self) -> "xarray.Dataset":
        import xarray

        stacked = np.stack([self.layer(layer) for layer in self.layers])
        arrays = {"vectors": (("layer", "word", "dim"), stacked), "count": ("word", self.counts)}
        return xarray.Dataset(arrays, {"layer": self.layers, "word": self.words}, self.attrs)

    def to_gensim(self, layer: int | None = None) -> "gensim.models.KeyedVectors":
        """The words that have a vector. A space becomes `_`, as word2vec files need."""
        from gensim.models import KeyedVectors

        rows = np.flatnonzero(self.counts)
        keys = [self.words[row].replace(" ", "_") for row in rows]
        if len(set(keys)) < len(keys):
            twice = next(key for key, count in pl.Series(keys).value_counts().iter_rows() if count > 1)
            raise GroundvecError(
                f"{self.label} holds {twice!r} both with spaces and with `_`; word2vec has one spelling."
            )
        keyed = KeyedVectors(self.width)
        keyed.add_vectors(keys, self.layer(layer)[rows])
        keyed.allocate_vecattrs(["count"], [int])
        keyed.expandos["count"][:] = self.counts[rows]
        return keyed
