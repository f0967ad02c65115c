"""Draws a quota of rows for each word, in one pass over a corpus."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ...errors import GroundvecError
from ..console.progress import ProgressBar
from ..inputs.datasets import PairSets
from ..inputs.words import Vocabulary, normal_words
from ..runtime.threads import prefetched
from .chunks import CHUNK_SIZE, SCHEMA, TARGETS, detached, slices, text_size
from .matching import Matcher, no_word_error, warn_of_unmet
from .reading import Corpus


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
        self._kept_size = self._offered_size = 0

    def offer(self, chunk: pl.DataFrame, found: pl.DataFrame) -> None:
        rows, words = found["row"].to_numpy(), found["word"].to_numpy()
        keys = chunk["key"].to_numpy()[rows]
        wanted = keys <= self._cutoffs[words]
        self._claims.append(pl.DataFrame({"word": words[wanted], "key": keys[wanted]}))
        self._rows.append(chunk.select(*SCHEMA, "key")[np.unique(rows[wanted])])
        self._offered_size += text_size(chunk)
        # Pruning only once the claims or the text have doubled keeps the whole pass linear.
        many_claims = sum(map(len, self._claims)) > 2 * len(self._claims[0]) + 100_000
        if many_claims or self._offered_size > self._kept_size + 10 * CHUNK_SIZE:
            self.prune()

    def prune(self) -> pl.DataFrame:
        """Drop the rows that no word claims any more, and return the others in the corpus's order."""
        claims = pl.concat(self._claims).unique().sort("word", "key")
        claims = claims.filter(pl.int_range(pl.len()).over("word") < self._per_word)
        full = claims.group_by("word").agg(pl.col("key").max(), pl.len()).filter(pl.col("len") == self._per_word)
        self._cutoffs[full["word"].to_numpy()] = full["key"].to_numpy()
        rows = pl.concat(self._rows).join(claims, on="key", how="semi", maintain_order="left")
        self._claims, self._rows = [claims], [detached(rows)]
        self._kept_size, self._offered_size = text_size(rows), 0
        return self._rows[0].drop("key")

    def drawn_for(self, words: pl.Series) -> pl.Series:
        """For each row that `prune` left, the words that claim it."""
        claims = self._claims[0].with_columns(words.gather(self._claims[0]["word"]).alias(TARGETS))
        lists = claims.group_by("key").agg(pl.col(TARGETS).sort())
        return self._rows[0].select("key").join(lists, on="key", maintain_order="left")[TARGETS]


def only_for(rows: pl.DataFrame, words: pl.Series) -> pl.DataFrame:
    """The part of a capped sample that these words drew."""
    own = pl.col(TARGETS).list.filter(pl.element().is_in(words.implode()))
    return rows.with_columns(own).filter(pl.col(TARGETS).list.len() > 0)


def describe_sample(
    rows: pl.DataFrame, vocabulary: Vocabulary, pair_sets: PairSets, totals: dict[str, int]
) -> pl.DataFrame:
    """The paper's table 2: rows, images, words a sentence, and target words and pairs covered, per source."""
    matcher, words = Matcher(*vocabulary), vocabulary.words
    written = pl.concat(pair_sets.values())
    pairs = pl.DataFrame([normal_words(written[side], vocabulary.cased) for side in ("word1", "word2")])
    sources = rows.partition_by("source", as_dict=True)
    found = {
        source: {words[n] for run in slices(part["text"]) for n in matcher.pooled(part[run])["word"].unique()}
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
    capped: bool = False  # whether a word is pooled only over the rows drawn for it

    def __post_init__(self) -> None:
        if self.per_word < 1:
            raise GroundvecError(f"--per-word must be 1 or more, not {self.per_word}.")


def draw(
    corpus: Corpus, matcher: Matcher, quota: Quota, usable: Callable[[pl.DataFrame], pl.DataFrame] | None = None
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The sample, from the rows that `usable` keeps of each chunk, and the corpus's rows per source."""
    quotas, totals, read = _Quotas(len(matcher.words), quota.per_word), Counter[str](), 0
    unmet: list[str] = []
    with ProgressBar("Sampling", None, "rows") as bar:
        for chunk in prefetched(corpus.chunks(compare_images=True)):
            numbers = np.arange(read, read := read + chunk.height, dtype=np.uint64)
            totals.update(dict(chunk.group_by("source", maintain_order=True).len().iter_rows()))
            chunk = chunk.with_columns(key=numbers if quota.seed is None else row_hashes(numbers, quota.seed))
            chunk = usable(chunk).select(chunk.columns) if usable else chunk
            quotas.offer(chunk, matcher.pooled(chunk))
            unmet += matcher.unmet(chunk)
            bar.update(read)
    warn_of_unmet(unmet)
    corpus.watch.check()
    if not (rows := quotas.prune()).height:
        raise no_word_error(len(matcher.words), corpus.name, usable is not None)
    if quota.capped or TARGETS in chunk.columns:
        rows = rows.with_columns(quotas.drawn_for(pl.Series(matcher.words)))
    return rows, dict(totals)
