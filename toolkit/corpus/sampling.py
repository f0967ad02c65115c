"""Draws a quota of rows for each word, in one pass over a corpus."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ...errors import GroundvecError
from ..artifacts.identity import fingerprint
from ..artifacts.outputs import Output
from ..artifacts.resuming import Job, differences
from ..console.progress import ProgressBar, log
from ..images.features import ImageIndex
from ..images.locating import ImageLocator
from ..inputs.datasets import PairSets
from ..runtime.machine import prefetched
from .matching import Matcher, no_word_error
from .reading import SCHEMA, Corpus

_METADATA_KEY = "groundvec"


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


def _digest(rows: pl.DataFrame) -> str:
    return fingerprint(rows.select(pl.all().fill_null("").str.join("\0")).row(0))


def sample_record(path: Path) -> dict[str, Any] | None:
    """What a sample's file says of itself, or None if the file is no sample or its rows were edited."""
    try:
        record = json.loads(pl.read_parquet_metadata(path)[_METADATA_KEY])
        return record if record["rows"] == _digest(pl.read_parquet(path, glob=False)) else None
    except (pl.exceptions.PolarsError, OSError, KeyError, ValueError):
        return None


def sample_summary(path: Path) -> pl.DataFrame:
    """`describe_sample` of a sample's file, as it was drawn."""
    return pl.DataFrame((sample_record(path) or {})["summary"])


def warn_if_drawn_for_others(corpus: Corpus, words: list[str]) -> None:
    for path in corpus.paths:
        if (record := sample_record(path)) and record["job"]["words"] != fingerprint(words):
            log.warning("%s was drawn for other words than the default ones. Pass the same --words or -b here.", path)


def sample_output(path: Path, overwrite: bool, inputs: Iterable[Path]) -> Output:
    return Output(path, overwrite, lambda found: [] if sample_record(found) else [found], inputs)


@dataclass(frozen=True)
class Sampling:
    """A `sample` command whose inputs are known, so that `run` can ask whether a sample is current."""

    corpus: Corpus
    words: list[str]
    per_word: int
    seed: int | None  # None for the corpus's own order
    images: ImageIndex
    skip_missing_images: bool

    @cached_property
    def job(self) -> Job:
        # Features change which rows are drawn only by dropping some.
        dropping = [(tie, keys, (counts > 0).tolist()) for tie, keys, counts in self.images if self.skip_missing_images]
        settings = {"per_word": self.per_word, "seed": self.seed, "features": fingerprint(dropping)}
        return {"corpus": self.corpus.fingerprint(), "words": fingerprint(self.words)} | settings

    def changes(self, path: Path) -> list[str]:
        return differences(self.job, (sample_record(path) or {})["job"])

    def draw(self) -> tuple[pl.DataFrame, dict[str, int]]:
        """The sample, and the corpus's rows per source."""
        if self.per_word < 1:
            raise GroundvecError(f"--per-word must be 1 or more, not {self.per_word}.")
        matcher, quotas, totals, read = Matcher(self.words), _Quotas(len(self.words), self.per_word), Counter[str](), 0
        locator = ImageLocator(self.images, matcher, self.skip_missing_images) if self.images else None
        with ProgressBar("Sampling", None, "rows") as bar:
            for chunk in prefetched(self.corpus.chunks()):
                numbers = np.arange(read, read := read + chunk.height, dtype=np.uint64)
                totals.update(dict(chunk.group_by("source", maintain_order=True).len().iter_rows()))
                chunk = chunk.with_columns(key=numbers if self.seed is None else row_hashes(numbers, self.seed))
                chunk = locator.usable(chunk).drop("position") if locator else chunk
                quotas.offer(chunk, matcher.find(chunk["text"]))
                bar.update(read)
        if locator:
            locator.report_skipped()
        if not (rows := quotas.prune()).height:
            raise no_word_error(len(self.words), self.corpus.name, locator is not None)
        return rows, totals

    def write(self, output: Output, pair_sets: PairSets) -> pl.DataFrame:
        rows, totals = self.draw()
        summary = describe_sample(rows, self.words, pair_sets, totals).to_dicts()
        record = {"format_version": 1, "job": self.job, "corpus_rows": totals, "summary": summary}
        record["rows"] = _digest(rows)
        with output.staged() as staging, staging.path.open("wb") as file:
            rows.write_parquet(file, metadata={_METADATA_KEY: json.dumps(record)})
        return rows
