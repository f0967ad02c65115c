"""Divides a corpus into deterministic, numbered windows of rows that hold a target word."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from ...errors import GroundvecError
from ..artifacts.identity import Watch, fingerprint
from ..console.progress import ProgressBar
from ..corpus.chunks import TARGETS, detached
from ..corpus.matching import Matcher, no_word_error, warn_of_unmet
from ..corpus.reading import Corpus
from ..corpus.sampling import row_hashes
from ..images.features import Features
from ..images.locating import ImageLocator
from ..inputs.image_ids import refuse_clash
from .planning import Window
from .task import Task
from .templates import ALONE, needs_leading_space, template_rows

# A window's size, in characters of text. A row, a region, and one staged state of a character cost about as much
# memory as this many.
WINDOW_SIZES = {"cpu": 500_000, "cuda": 4_000_000}
_ROW_COST, _REGION_COST, _STATE_COST = 16, 56, 2
_GROUPED_SIZE = 64_000_000  # rows that name their targets are gathered by their text over so long a stretch


class RowChoice(NamedTuple):
    """Which rows a job pools. Without a corpus, they are the words in the templates."""

    corpus: Corpus | None
    features: Features | None = None
    skip_missing_images: bool = False
    shard: tuple[int, int] = (0, 1)
    templates: tuple[str, ...] = (ALONE,)


@dataclass(frozen=True)
class Rows:
    """All the rows of a job, read once and checked. `windows` cuts its shard of them into windows of a size."""

    count: int
    fingerprint: str
    pairing: str  # a digest of which row has which image
    shard: tuple[int, int]
    watch: Watch
    windows: Callable[[int], Iterator[Window]]
    name_targets: bool  # then a word's vector does not depend on the other words
    matching: str | None  # a rule that decides something here, and that release 0.1.0 lacked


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
        # Rows of one text stay together, so that it runs once.
        rows = rows.with_row_index("order").with_columns(pl.col("order").first().over("text").rank("dense") - 1)
        rows = rows.filter(pl.col("order") % shard[1] == shard[0]).sort("order", maintain_order=True)
        cost = (pl.col("text").str.len_bytes().cast(pl.Int64) + _ROW_COST) * pl.col("order").is_first_distinct()
        rows = rows.with_columns(window=cost.cum_sum() // size).drop("order")
        frames = rows.partition_by("window", include_key=False) if rows.height else []
    total, done = sum(frame.height for frame in frames), 0
    for frame in frames:
        yield Window(frame, (done / total, (done := done + frame.height) / total))


def _targeted(rows: pl.DataFrame, matcher: Matcher) -> pl.DataFrame:
    """The rows that hold a word or, if they name their targets, a row with its `word` for each of ours."""
    if TARGETS not in rows.columns:
        return rows.filter(matcher.holds_word(rows["text"]))
    named = matcher.named(rows)
    return rows.drop(TARGETS)[named["row"]].with_columns(named["word"])


def _streamed_windows(
    chunks: Iterator[pl.DataFrame], matcher: Matcher, count: int, size: int, shard: tuple[int, int]
) -> Iterator[Window]:
    """Cut by running cost, so that how the file happens to be chunked changes nothing."""
    held = pl.DataFrame()
    read, spent, share = 0, 0, 0.0
    for chunk in chunks:
        numbers = np.arange(read, read := read + chunk.height)
        chunk = chunk.select("text", *{TARGETS}.intersection(chunk.columns), number=numbers)
        chunk = _targeted(chunk.filter(row_hashes(numbers, 0) % np.uint64(shard[1]) == shard[0]), matcher)
        chunk = detached(chunk) if 2 * chunk.height < len(numbers) else chunk
        costs = chunk["text"].str.len_bytes().to_numpy().astype(np.int64) + _ROW_COST
        held = pl.concat([held, chunk.with_columns(window=(spent + np.cumsum(costs) - costs) // size)], how="diagonal")
        spent += int(costs.sum())
        *full, held = held.partition_by("window") if held.height else [held]
        for frame in full:
            yield Window(frame.drop("number", "window"), (share, share := (frame["number"][-1] + 1) / count))
    if held.height:
        yield Window(held.drop("number", "window"), (share, 1))


def _grouped_windows(stretches: Iterator[Window], task: Task, size: int, shard: tuple[int, int]) -> Iterator[Window]:
    for stretch in stretches:
        for window in table_windows(stretch.rows, task, size, shard):
            start, stop = np.interp(window.share, (0, 1), stretch.share).tolist()
            yield Window(window.rows, (start, stop))


def _content(rows: pl.DataFrame, matcher: Matcher) -> bytes:
    """The text alone, with the rows that need no image, so that every model on one sample agrees."""
    if TARGETS in rows.columns:
        rows = _targeted(rows, matcher)
        rows = rows.select(pl.col("text") + "\1" + pl.Series(matcher.words).gather(rows["word"]))
    return rows.select((pl.col("text") + "\0").str.join()).item().encode()


def read_rows(choice: RowChoice, task: Task) -> Rows:
    """Reads the corpus, so that bad input shows before any inference, and the total is known."""
    corpus, features, skip_missing, shard, templates = choice
    if not corpus:
        return _from_templates(templates, task, shard)
    matcher, digest, count, captions, unmet = task.matcher, hashlib.sha256(), 0, [], []
    found = needs_script_rules = name_targets = False
    # A text model needs no images, but must drop the rows that the other models of a study drop.
    index = features.index if features and (task.images or skip_missing) else []
    locator = ImageLocator(index, matcher, skip_missing) if index else None
    with ProgressBar("Reading", None, "rows") as bar:
        for chunk in corpus.chunks(compare_images=bool(locator)):
            usable = locator.usable(chunk) if locator else chunk
            counted = usable if skip_missing else chunk
            digest.update(_content(counted, matcher))
            if task.images:
                captions.append(_targeted(usable, matcher).drop("image", "source"))
            name_targets = TARGETS in chunk.columns
            unmet += matcher.unmet(usable)
            found = found or bool(matcher.pooled(usable).height)
            needs_script_rules = needs_script_rules or matcher.needs_script_rules(usable["text"])
            bar.update(count := count + counted.height)
    if locator:
        refuse_clash(corpus.image_clash)
        locator.report_skipped()
    warn_of_unmet(unmet)
    if not found:
        raise no_word_error(len(matcher.words), corpus.name, locator is not None)

    def windows(size: int) -> Iterator[Window]:
        if task.images:
            return table_windows(pl.concat(captions), task, size, shard)
        chunks = map(locator.usable, corpus.chunks()) if locator else corpus.chunks()
        if name_targets:
            return _grouped_windows(_streamed_windows(chunks, matcher, count, _GROUPED_SIZE, (0, 1)), task, size, shard)
        return _streamed_windows(chunks, matcher, count, size, shard)

    pairing = hashlib.sha256(b"".join(part["position"].to_numpy().tobytes() for part in captions)).hexdigest()[:16]
    watch = corpus.watch + features.watch if features and task.images else corpus.watch
    matching = "script rules" if needs_script_rules else None
    return Rows(count, digest.hexdigest()[:16], pairing, shard, watch, windows, name_targets, matching)


def _from_templates(templates: tuple[str, ...], task: Task, shard: tuple[int, int]) -> Rows:
    if task.images:
        raise GroundvecError(f"{task.model.manifest.origin.name} is multimodal, so it cannot run on words alone.")
    leading_space = needs_leading_space(task.model.folder, templates)
    rows = template_rows(templates, task.matcher.vocabulary, leading_space)
    name = "the words alone" if templates == (ALONE,) else f"templates {fingerprint(templates)}"
    windows = partial(table_windows, rows, task, shard=shard)
    return Rows(rows.height, name, "", shard, Watch(), windows, True, "leading space" if leading_space else None)
