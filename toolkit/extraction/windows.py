"""Divides a corpus into deterministic, numbered windows of rows that hold a target word."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from ...errors import GroundvecError
from ..console.progress import ProgressBar
from ..corpus.matching import Matcher, no_word_error
from ..corpus.reading import Corpus
from ..corpus.sampling import row_hashes
from ..images.features import Features
from ..images.locating import ImageLocator

# A window's size, in characters of text. A row, a region, and one staged state of a character cost about as much
# memory as this many.
WINDOW_SIZES = {"cpu": 500_000, "cuda": 4_000_000}
_ROW_COST, _REGION_COST, _STATE_COST = 16, 56, 2


@dataclass(frozen=True)
class Rows:
    """One window. `share` is how much of the corpus lies before its start and before its end."""

    frame: pl.DataFrame
    share: tuple[float, float]


def with_regions(rows: pl.DataFrame, features: Features) -> pl.DataFrame:
    return rows.with_columns(regions=features.counts[rows["position"].to_numpy()])


def image_windows(
    rows: pl.DataFrame, size: int, staged_states: int, shard: tuple[int, int] = (0, 1)
) -> list[pl.DataFrame]:
    """Windows in the order of the feature store. Shards take equal stretches of it, and never share an image."""
    rows = rows.sort("position", maintain_order=True)
    text = _STATE_COST * staged_states * pl.col("text").str.len_bytes().cast(pl.Int64) + _ROW_COST
    cost = text + _REGION_COST * pl.col("regions") * pl.col("position").is_first_distinct()
    rows = rows.with_columns(cost=cost).with_columns(before=pl.col("cost").cum_sum() - pl.col("cost"))
    image_start = pl.col("before").first().over("position")
    rows = rows.filter(image_start * shard[1] // pl.col("cost").sum() == shard[0])
    # An image stays whole unless its captions alone overfill a window.
    start = pl.when(pl.col("cost").sum().over("position") <= size).then(image_start).otherwise("before")
    numbered = rows.with_columns(window=(start - pl.col("before").first()) // size)
    return numbered.drop("cost", "before").partition_by("window", include_key=False) if rows.height else []


class Windows:
    """Reads the corpus once on creation, so that bad input shows before any inference, and the total is known."""

    def __init__(
        self,
        corpus: Corpus,
        matcher: Matcher,
        features: Features | None,
        skip_missing: bool,
        staged_states: int,
        shard: tuple[int, int],
    ) -> None:
        self._corpus, self._matcher, self._features, self._shard = corpus, matcher, features, shard
        self._skip_missing, self._staged_states, multimodal = skip_missing, staged_states, staged_states > 0
        self._captions: list[pl.DataFrame] | None = [] if multimodal else None
        self.rows, found, digest = 0, False, hashlib.sha256()
        locator = self._locator()
        with ProgressBar("Reading", None, "rows") as bar:
            for chunk in corpus.chunks():
                usable = locator.usable(chunk) if locator else chunk
                # The text alone, with the rows that need no image, so that every model on one sample agrees.
                counted = usable if skip_missing else chunk
                digest.update(counted.select((pl.col("text") + "\0").str.join()).item().encode())
                self.rows += counted.height
                if self._captions is not None and features:
                    held = usable.filter(matcher.holds_word(usable["text"])).select("text", "position")
                    self._captions.append(with_regions(held, features))
                found = found or bool(matcher.holds_word(usable["text"]).any())
                bar.update(self.rows)
        if locator:
            locator.report_skipped()
        if not found:
            raise no_word_error(len(matcher.words), corpus.name, locator is not None)
        self.fingerprint = digest.hexdigest()[:16]
        pairing = hashlib.sha256(b"".join(part["position"].to_numpy().tobytes() for part in self._captions or []))
        self.pairing = pairing.hexdigest()[:16] if multimodal else None

    def _locator(self) -> ImageLocator | None:
        # A text model needs no images, but must drop the rows that the other models of a study drop.
        needed = self._captions is not None or self._skip_missing
        return (
            ImageLocator(self._features.index, self._matcher, self._skip_missing) if self._features and needed else None
        )

    def _text_windows(self, size: int) -> Iterator[Rows]:
        """Cut by running cost, so that how the file happens to be chunked changes nothing."""
        held, read, spent, share = (
            pl.DataFrame(schema={"text": pl.String, "number": pl.Int64, "window": pl.Int64}),
            0,
            0,
            0.0,
        )
        locator = self._locator()
        for chunk in self._corpus.chunks():
            chunk = locator.usable(chunk) if locator else chunk
            numbers = np.arange(read, read := read + chunk.height)
            own = row_hashes(numbers, 0) % np.uint64(self._shard[1]) == self._shard[0]
            chunk = chunk.select("text", number=numbers).filter(own)
            chunk = chunk.filter(self._matcher.holds_word(chunk["text"]))
            costs = chunk["text"].str.len_bytes().to_numpy().astype(np.int64) + _ROW_COST
            held = pl.concat([held, chunk.with_columns(window=(spent + np.cumsum(costs) - costs) // size)])
            spent += int(costs.sum())
            *full, held = held.partition_by("window") if held.height else [held]
            for frame in full:
                yield Rows(frame.select("text"), (share, share := (frame["number"][-1] + 1) / self.rows))
        if read != self.rows:
            raise GroundvecError(f"{self._corpus.name} changed while it was being read.")
        if held.height:
            yield Rows(held.select("text"), (share, 1))

    def cut(self, size: int) -> Iterator[Rows]:
        if self._captions is None:
            return self._text_windows(size)
        return in_turn(image_windows(pl.concat(self._captions), size, self._staged_states, self._shard))


def windows_of(rows: pl.DataFrame, size: int, staged_states: int = 0) -> list[pl.DataFrame]:
    """Windows of rows that are all in memory."""
    if staged_states:
        return image_windows(rows, size, staged_states)
    numbers = (pl.col("text").str.len_bytes().cast(pl.Int64) + _ROW_COST).cum_sum() // size
    return rows.with_columns(window=numbers).partition_by("window", include_key=False) if rows.height else []


def in_turn(frames: list[pl.DataFrame]) -> Iterator[Rows]:
    total, done = sum(frame.height for frame in frames), 0
    for frame in frames:
        yield Rows(frame, (done / total, (done := done + frame.height) / total))


class WordsAlone:
    """Each word as a sentence of its own, in place of a corpus."""

    fingerprint, pairing = "the words alone", None

    def __init__(self, matcher: Matcher, shard: tuple[int, int]) -> None:
        frame = pl.DataFrame({"text": matcher.words, "word": np.arange(len(matcher.words), dtype=np.int32)})
        self._frame = frame.gather_every(shard[1], shard[0])
        self.rows = frame.height

    def cut(self, size: int) -> Iterator[Rows]:
        return in_turn(windows_of(self._frame, size))
