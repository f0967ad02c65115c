"""Draws a quota of rows for each word, in one pass over a corpus."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ...errors import GroundvecError
from ..console.progress import ProgressBar
from ..inputs.datasets import PairSets
from ..runtime.threads import prefetched
from .matching import Matcher, no_word_error
from .reading import SCHEMA, Corpus


def row_hashes(numbers: np.ndarray, seed: int) -> np.ndarray:
    """SplitMix64 of each row number: the same on every machine and in every release, and never equal for two rows."""
    z = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z += np.uint64(seed * 0xD1342543DE82EF95 % 2**64)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


class _Quotas:
    """For each word, the rows with the smallest keys so far."""

    def __init__(self, words: int, per_word: int) -> None:
        self._per_word = per_word
        self._cutoffs = np.full(words, np.iinfo(np.uint64).max, np.uint64)
        self._claims = [pl.DataFrame(schema={"word": pl.Int32, "key": pl.UInt64})]
        self._rows = [pl.DataFrame(schema={**SCHEMA, "key": pl.UInt64})]

    def offer(self, chunk: pl.DataFrame, found: pl.DataFrame) -> None:
        rows, words = found["row"].to_numpy(), found["word"].to_numpy()
        keys = chunk["key"].to_numpy()[rows]
        wanted = keys <= self._cutoffs[words]
        self._claims.append(pl.DataFrame({"word": words[wanted], "key": keys[wanted]}))
        self._rows.append(chunk[np.unique(rows[wanted])])
        # Pruning only once the claims have doubled keeps the whole pass linear.
        if sum(map(len, self._claims)) > 2 * len(self._claims[0]) + 100_000:
            self.prune()

    def prune(self) -> pl.DataFrame:
        """Drop the rows that no word claims any more, and return the others in the corpus's order."""
        claims = pl.concat(self._claims).unique().sort("word", "key")
        claims = claims.filter(pl.int_range(pl.len()).over("word") < self._per_word)
        full = claims.group_by("word").agg(pl.col("key").max(), pl.len()).filter(pl.col("len") == self._per_word)
        self._cutoffs[full["word"].to_numpy()] = full["key"].to_numpy()
        rows = pl.concat(self._rows).join(claims, on="key", how="semi", maintain_order="left")
        # Filtered strings still point into their chunks' buffers, which would keep the whole corpus in memory.
        self._claims, self._rows = (
            [claims],
            [pl.read_ipc(rows.write_ipc(None, compat_level=pl.CompatLevel.oldest()).getvalue())],
        )
        return self._rows[0].drop("key")


def describe_sample(
    rows: pl.DataFrame, words: Sequence[str], pair_sets: PairSets, totals: dict[str, int]
) -> pl.DataFrame:
    """The paper's table 2: rows, images, words a sentence, and target words and pairs covered, per source."""
    matcher = Matcher(words)
    pairs = pl.concat(pair_sets.values())
    sources = rows.partition_by("source", as_dict=True)
    found = {
        source: {words[n] for chunk in part.iter_slices(50_000) for n in matcher.find(chunk["text"])["word"].unique()}
        for (source,), part in sources.items()
    }

    def line(name: str, part: pl.DataFrame, covered: set[str], total: int | None) -> dict[str, Any]:
        both = pl.all_horizontal(pl.col("word1", "word2").is_in(list(covered)))
        return {
            "source": name,
            "rows": part.height,
            "of": total,
            "images": part.drop_nulls("image").n_unique(["source", "image"]),
            "length": part["text"].str.count_matches(r"\S+").mean(),
            "words": len(covered),
            "pairs": pairs.filter(both).height,
        }

    lines = [line(source, part, found[source], totals.get(source)) for (source,), part in sources.items()]
    return pl.DataFrame([*lines, line("total", rows, set().union(*found.values()), sum(totals.values()) or None)])


@dataclass(frozen=True)
class Quota:
    per_word: int
    seed: int | None  # None for the corpus's own order

    def __post_init__(self) -> None:
        if self.per_word < 1:
            raise GroundvecError(f"--per-word must be 1 or more, not {self.per_word}.")


def draw(
    corpus: Corpus, matcher: Matcher, quota: Quota, usable: Callable[[pl.DataFrame], pl.DataFrame] | None = None
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The sample, from the rows that `usable` keeps of each chunk, and the corpus's rows per source."""
    quotas, totals, read = _Quotas(len(matcher.words), quota.per_word), Counter[str](), 0
    with ProgressBar("Sampling", None, "rows") as bar:
        for chunk in prefetched(corpus.chunks()):
            numbers = np.arange(read, read := read + chunk.height, dtype=np.uint64)
            totals.update(dict(chunk.group_by("source", maintain_order=True).len().iter_rows()))
            chunk = chunk.with_columns(key=numbers if quota.seed is None else row_hashes(numbers, quota.seed))
            chunk = usable(chunk).select(chunk.columns) if usable else chunk
            quotas.offer(chunk, matcher.find(chunk["text"]))
            bar.update(read)
    corpus.watch.check()
    if not (rows := quotas.prune()).height:
        raise no_word_error(len(matcher.words), corpus.name, usable is not None)
    return rows, dict(totals)
