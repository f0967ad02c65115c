"""Turns a window of rows into the distinct inputs to run, and the pieces to pool from each."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ...export.manifest import Manifest
from ...kernels.packing import common_prefixes
from ..corpus.matching import Matcher
from ..images.source import ImageSource
from .pieces import Splitter, bounds_of, ranges, text_starts

GROUP_SLOTS = 32  # short sentences attend in groups of this many places


@dataclass(frozen=True)
class Window:
    """`rows` have `text`, perhaps the `position` of an image, and perhaps the one `word` to pool.

    With `start` and `stop` too, the word is pooled there and nowhere else in its row.
    """

    rows: pl.DataFrame
    share: tuple[float, float]  # of the corpus that lies before its start, and before its end


class Distinct(NamedTuple):
    """The distinct texts or images of some units, by size. `owners` says which one each unit has."""

    sizes: np.ndarray
    places: np.ndarray
    owners: np.ndarray


def distinct(sizes: np.ndarray, places: np.ndarray) -> Distinct:
    keys, owners = np.unique(sizes << 40 | places, return_inverse=True)
    return Distinct(keys >> 40, keys & (1 << 40) - 1, owners)


@dataclass(frozen=True)
class Plan:
    """A *segment* is a sentence, or a stretch of one that is too long. A *unit* is a segment with its image, if any.

    Units are sorted by their image's size and their length, so that a batch is a run of them. Each has its occurrences
    together, and each occurrence its pieces. A decoder's units end at their last target, and are sorted by their ids.
    """

    ids: np.ndarray  # of all segments with their special tokens, end to end
    unit_starts: np.ndarray  # in `ids`
    unit_lengths: np.ndarray
    unit_shared: np.ndarray  # how many of its first states are those of the unit before
    unit_images: np.ndarray  # positions in the features
    unit_image_states: np.ndarray
    unit_shares: np.ndarray  # of the whole job that is done after each
    occurrence_bounds: np.ndarray  # per unit
    occurrences: pl.DataFrame  # `word`, `start`, `stop`, and as `weight` the number of rows that each stands for
    place_bounds: np.ndarray  # per occurrence
    places: np.ndarray  # of the pieces to pool, in their unit's input
    window_units: int  # which a part of the plan keeps, like the next
    skipped: int

    def __len__(self) -> int:
        return len(self.unit_starts)

    @cached_property
    def images(self) -> Distinct:
        return distinct(self.unit_image_states, self.unit_images)

    def part(self, start: int, stop: int) -> "Plan":
        units = {name: value[start:stop] for name, value in vars(self).items() if name.startswith("unit_")}
        return replace(self, occurrence_bounds=self.occurrence_bounds[start : stop + 1], **units)


class Planner:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._framing = framing = manifest.framing
        self._summary_place = manifest.summary_place or 0
        self.shares_prefixes = bool(manifest.stack and manifest.stack.causal)
        self._specials = len(framing.prefix) + len(framing.suffix)
        self._splitter = Splitter(folder)

    def _align(self, texts: pl.Series, found: pl.DataFrame) -> tuple[np.ndarray, np.ndarray, pl.DataFrame]:
        """All ids, the pieces of each occurrence end to end, and `found` with where to look for those."""
        ids, offsets, bounds = self._splitter.split(texts)
        row, base = found["row"].to_numpy(), text_starts(texts)
        start, stop = found["start"].to_numpy() + base[row], found["stop"].to_numpy() + base[row]
        # Offsets are nearly sorted. Their envelopes give a range of candidates, which the exact test then thins.
        low = np.searchsorted(np.maximum.accumulate(offsets[:, 1]), start, "right")
        high = np.searchsorted(np.minimum.accumulate(offsets[::-1, 0])[::-1], stop, "left")
        lengths = np.maximum(high - low, 0)
        owner, piece = np.repeat(np.arange(len(row)), lengths), ranges(low, lengths)
        overlaps = (offsets[piece, 0] < stop[owner]) & (offsets[piece, 1] > start[owner])
        pooled = overlaps & ~np.isin(ids[piece], self._framing.blank)
        owner, piece = owner[pooled], piece[pooled]
        counts = np.bincount(owner, minlength=len(row))
        unknown = np.bincount(owner, ids[piece] == self._framing.unknown, len(row)) > 0
        own = bounds_of(counts)
        padded = np.append(piece, 0)
        first, last = padded[own[:-1]], padded[own[1:] - 1]
        segment, length = self._segments(first, last, bounds[row], bounds[row + 1])
        usable = (counts > 0) & ~unknown & (last < segment + length)
        columns = {"first": own[:-1], "pieces": counts, "segment": segment, "length": length, "usable": usable}
        return ids, piece, found.with_columns(**columns)

    def _segments(
        self, first: np.ndarray, last: np.ndarray, begin: np.ndarray, end: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Long sentences are cut into half-overlapping segments. An occurrence takes the one that centres it best."""
        room = self._framing.max_length - self._specials
        stride, length = max(room // 2, 1), np.minimum(end - begin, room)
        centred = (first + last + 1 - room) // 2 - begin
        start = np.clip(begin + (centred + stride // 2) // stride * stride, begin, end - length)
        holds_it = (start <= first) & (last < start + length)
        return np.where(holds_it, start, np.clip(first, begin, end - length)), length

    def _framed(self, ids: np.ndarray, found: pl.DataFrame) -> tuple[np.ndarray, pl.DataFrame]:
        """The distinct segments as the model takes them, and each occurrence's `offset` and `length` among those."""
        framing, (counts, segments, owners) = self._framing, distinct(*found["length", "segment"].to_numpy().T)
        lengths = counts + self._specials if framing.padding is None else np.full_like(counts, framing.max_length)
        bounds = bounds_of(lengths)
        framed, inside = np.full(bounds[-1], framing.padding or 0), bounds[:-1] + len(framing.prefix)
        framed[ranges(inside, counts)] = ids[ranges(segments, counts)]
        for starts, tokens in (bounds[:-1], framing.prefix), (inside + counts, framing.suffix):
            framed[starts[:, None] + np.arange(len(tokens))] = tokens
        return framed, found.with_columns(offset=bounds[owners], length=lengths[owners])

    def _places(self, found: pl.DataFrame, pieces: np.ndarray, subwords: str) -> tuple[np.ndarray, pl.DataFrame]:
        """The places to pool, end to end, and each occurrence's `first` and number of `pieces` among those."""
        first, counts, segments, lengths = found["first", "pieces", "segment", "length"].to_numpy().T
        if subwords in ("first", "last", "summary"):
            first, counts = first + (counts - 1) * (subwords == "last"), np.ones_like(counts)
        places = pieces[ranges(first, counts)] - np.repeat(segments, counts) + len(self._framing.prefix)
        if subwords == "summary":
            places = self._summary_place % lengths
        return places, found.with_columns(first=bounds_of(counts)[:-1], pieces=counts)

    def plan(self, window: Window, matcher: Matcher, subwords: str, images: ImageSource | None) -> Plan:
        """If the rows are numbered as `sentence`, each occurrence lists the sentences that it stands for."""
        rows, listed = window.rows, {"sentence"}.intersection(window.rows.columns)
        if images:
            rows = rows.with_columns(regions=images.states(rows["position"].to_numpy()))
        else:
            rows = rows.with_columns(position=pl.lit(0, pl.Int64), regions=pl.lit(0, pl.Int64))
        inputs = rows.group_by(pl.exclude("sentence"), maintain_order=True).agg(*listed, weight=pl.len().cast(pl.Int64))
        texts = inputs["text"].unique(maintain_order=True)
        inputs = inputs.join(
            texts.to_frame().with_row_index("row").cast({"row": pl.Int32}), on="text", maintain_order="left"
        )
        keys = ["row", *(name for name in ("word", "start", "stop") if name in rows.columns)]
        spans = inputs.select(keys).unique(maintain_order=True) if "start" in keys else matcher.find(texts)
        ids, pieces, found = self._align(texts, spans)
        found = found.join(inputs.drop("text"), on=keys, maintain_order="left_right")
        ids, usable = self._framed(ids, found.filter("usable"))
        places, usable = self._places(usable, pieces, subwords)
        usable = _by_prefix(usable, ids, places) if self.shares_prefixes else usable.with_columns(order="length")
        occurrences = usable.sort("regions", "order", "offset", "position", maintain_order=True)
        starts, lengths, positions, regions, first, counts = (
            occurrences[name].to_numpy() for name in ("offset", "length", "position", "regions", "first", "pieces")
        )
        units = np.flatnonzero((np.diff(starts, prepend=-1) != 0) | (np.diff(positions, prepend=-1) != 0))
        starts, lengths = starts[units], lengths[units]
        return Plan(
            ids=ids,
            unit_starts=starts,
            unit_lengths=lengths,
            unit_shared=common_prefixes(ids, starts, lengths) if self.shares_prefixes else np.zeros_like(lengths),
            unit_images=positions[units],
            unit_image_states=regions[units],
            unit_shares=np.interp(np.cumsum(lengths), (0, lengths.sum()), window.share),
            occurrence_bounds=np.append(units, occurrences.height),
            occurrences=occurrences.select(*listed, "weight", "word", "start", "stop"),
            place_bounds=bounds_of(counts),
            places=places[ranges(first, counts)],
            window_units=len(units),
            skipped=int(found.filter(~pl.col("usable"))["weight"].sum()),
        )


def _by_prefix(found: pl.DataFrame, ids: np.ndarray, places: np.ndarray) -> pl.DataFrame:
    """A decoder's state depends only on what precedes it. So each segment's `length` ends at its last target, and
    their `order` is by their ids, which puts those with a common start together.

    Long segments come after the short ones, because attention is laid out for the longest of a batch.
    """
    ends = pl.lit(places[(found["first"] + found["pieces"] - 1).to_numpy()] + 1)
    found = found.with_columns(length=ends).with_columns(pl.col("length").max().over("offset"))
    starts, lengths = found["offset", "length"].unique(maintain_order=True).to_numpy().T
    each = pl.DataFrame({"offset": np.repeat(starts, lengths), "id": ids[ranges(starts, lengths)]})
    segments = each.group_by("offset").agg("id", size=pl.len().clip(GROUP_SLOTS).log(2).ceil())
    return found.join(
        segments.sort("size", "id", "offset").select("offset").with_row_index("order"),
        on="offset",
        maintain_order="left",
    )
