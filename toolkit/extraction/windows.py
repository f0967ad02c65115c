"""Divides a corpus into deterministic, numbered windows of rows that hold a target word."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from ...errors import GroundvecError
from ..artifacts.identity import Watch
from ..console.progress import ProgressBar
from ..corpus.matching import Matcher, no_word_error
from ..corpus.reading import Corpus
from ..corpus.sampling import row_hashes
from ..images.features import Features
from ..images.locating import ImageLocator
from .planning import Window
from .task import Task

# A window's size, in characters of text. A row, a region, and one staged state of a character cost about as much
# memory as this many.
WINDOW_SIZES = {"cpu": 500_000, "cuda": 4_000_000}
_ROW_COST, _REGION_COST, _STATE_COST = 16, 56, 2


class RowChoice(NamedTuple):
    """Which rows a job pools. Without a corpus, each word is a sentence of its own."""

    corpus: Corpus | None
    features: Features | None = None
    skip_missing_images: bool = False
    shard: tuple[int, int] = (0, 1)


@dataclass(frozen=True)
class Rows:
    """All the rows of a job, read once and checked. `windows` cuts its shard of them into windows of a size."""

    count: int
    fingerprint: str
    pairing: str  # a digest of which row has which image
    shard: tuple[int, int]
    watch: Watch
    windows: Callable[[int], Iterator[Window]]


def _image_windows(rows: pl.DataFrame, task: Task, size: int, shard: tuple[int, int]) -> list[pl.DataFrame]:
    """Windows in the order of the feature store. Shards take equal stretches of it, and never share an image."""
    assert task.images
    rows = rows.sort("position", maintain_order=True)
    text = _STATE_COST * task.staged_states * pl.col("text").str.len_bytes().cast(pl.Int64) + _ROW_COST
    regions = pl.lit(task.images.sizes(rows["position"].to_numpy()))
    cost = text + _REGION_COST * regions * pl.col("position").is_first_distinct()
    rows = rows.with_columns(cost=cost).with_columns(before=pl.col("cost").cum_sum() - pl.col("cost"))
    image_start = pl.col("before").first().over("position")
    rows = rows.filter(image_start * shard[1] // pl.col("cost").sum() == shard[0])
    # An image stays whole unless its captions alone overfill a window.
    start = pl.when(pl.col("cost").sum().over("position") <= size).then(image_start).otherwise("before")
    numbered = rows.with_columns(window=(start - pl.col("before").first()) // size)
    return numbered.drop("cost", "before").partition_by("window", include_key=False) if rows.height else []


def table_windows(rows: pl.DataFrame, task: Task, size: int, shard: tuple[int, int] = (0, 1)) -> Iterator[Window]:
    """Windows of rows that are all in memory."""
    if task.images:
        frames = _image_windows(rows, task, size, shard)
    else:
        numbers = (pl.col("text").str.len_bytes().cast(pl.Int64) + _ROW_COST).cum_sum() // size
        rows = rows.gather_every(shard[1], shard[0]).with_columns(window=numbers)
        frames = rows.partition_by("window", include_key=False) if rows.height else []
    total, done = sum(frame.height for frame in frames), 0
    for frame in frames:
        yield Window(frame, (done / total, (done := done + frame.height) / total))


def _streamed_windows(
    chunks: Iterator[pl.DataFrame], matcher: Matcher, count: int, size: int, shard: tuple[int, int]
) -> Iterator[Window]:
    """Cut by running cost, so that how the file happens to be chunked changes nothing."""
    held = pl.DataFrame(schema={"text": pl.String, "number": pl.Int64, "window": pl.Int64})
    read, spent, share = 0, 0, 0.0
    for chunk in chunks:
        numbers = np.arange(read, read := read + chunk.height)
        chunk = chunk.select("text", number=numbers).filter(row_hashes(numbers, 0) % np.uint64(shard[1]) == shard[0])
        chunk = chunk.filter(matcher.holds_word(chunk["text"]))
        costs = chunk["text"].str.len_bytes().to_numpy().astype(np.int64) + _ROW_COST
        held = pl.concat([held, chunk.with_columns(window=(spent + np.cumsum(costs) - costs) // size)])
        spent += int(costs.sum())
        *full, held = held.partition_by("window") if held.height else [held]
        for frame in full:
            yield Window(frame.select("text"), (share, share := (frame["number"][-1] + 1) / count))
    if held.height:
        yield Window(held.select("text"), (share, 1))


def read_rows(choice: RowChoice, task: Task) -> Rows:
    """Reads the corpus, so that bad input shows before any inference, and the total is known."""
    corpus, features, skip_missing, shard = choice
    if not corpus:
        return _words_alone(task, shard)
    matcher, digest, count, found, captions = task.matcher, hashlib.sha256(), 0, False, []
    # A text model needs no images, but must drop the rows that the other models of a study drop.
    index = features.index if features and (task.images or skip_missing) else []
    locator = ImageLocator(index, matcher, skip_missing) if index else None
    with ProgressBar("Reading", None, "rows") as bar:
        for chunk in corpus.chunks():
            usable = locator.usable(chunk) if locator else chunk
            # The text alone, with the rows that need no image, so that every model on one sample agrees.
            counted = usable if skip_missing else chunk
            digest.update(counted.select((pl.col("text") + "\0").str.join()).item().encode())
            if task.images:
                captions.append(usable.filter(matcher.holds_word(usable["text"])).select("text", "position"))
            found = found or bool(matcher.holds_word(usable["text"]).any())
            bar.update(count := count + counted.height)
    if locator:
        locator.report_skipped()
    if not found:
        raise no_word_error(len(matcher.words), corpus.name, locator is not None)

    def windows(size: int) -> Iterator[Window]:
        if task.images:
            return table_windows(pl.concat(captions), task, size, shard)
        chunks = map(locator.usable, corpus.chunks()) if locator else corpus.chunks()
        return _streamed_windows(chunks, matcher, count, size, shard)

    pairing = hashlib.sha256(b"".join(part["position"].to_numpy().tobytes() for part in captions)).hexdigest()[:16]
    watch = corpus.watch + features.watch if features and task.images else corpus.watch
    return Rows(count, digest.hexdigest()[:16], pairing, shard, watch, windows)


def _words_alone(task: Task, shard: tuple[int, int]) -> Rows:
    if task.images:
        raise GroundvecError(f"{task.model.manifest.origin.name} is multimodal, so it cannot run on words alone.")
    rows = pl.DataFrame({"text": task.matcher.words}).with_columns(word=pl.int_range(pl.len(), dtype=pl.Int32))
    count = rows.gather_every(shard[1], shard[0]).height
    return Rows(count, "the words alone", "", shard, Watch(), lambda size: table_windows(rows, task, size, shard))
