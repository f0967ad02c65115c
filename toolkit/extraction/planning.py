"""Turns a window of rows into the distinct inputs to run, and the pieces to pool from each."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ...export.manifest import Framing
from ..corpus.matching import Matcher
from ..images.source import ImageSource
from .pieces import Splitter, bounds_of, ranges, text_starts


@dataclass(frozen=True)
class Window:
    """`rows` have `text`, perhaps the `position` of an image, and perhaps the one `word` to pool."""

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
    together, and each occurrence its pieces.
    """

    pieces: np.ndarray  # the ids of all distinct sentences, end to end
    unit_starts: np.ndarray  # in `pieces`
    unit_lengths: np.ndarray  # special tokens included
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
    def __init__(self, folder: Path, framing: Framing) -> None:
        self._framing = framing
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

    def plan(self, window: Window, matcher: Matcher, subwords: str, images: ImageSource | None) -> Plan:
        """If the rows are numbered as `sentence`, each occurrence lists the sentences that it stands for."""
        rows, listed = window.rows, {"sentence"}.intersection(window.rows.columns)
        if images:
            rows = rows.with_columns(regions=images.states(rows["position"].to_numpy()))
        else:
            rows = rows.with_columns(position=pl.lit(0, pl.Int64), regions=pl.lit(0, pl.Int64))
        inputs = rows.group_by(pl.exclude("sentence"), maintain_order=True).agg(*listed, weight=pl.len().cast(pl.Int64))
        texts = inputs["text"].unique(maintain_order=True)
        ids, pieces, found = self._align(texts, matcher.find(texts))
        inputs = inputs.join(
            texts.to_frame().with_row_index("row").cast({"row": pl.Int32}), on="text", maintain_order="left"
        )
        found = found.join(
            inputs.drop("text"), on=["row", "word"] if "word" in rows.columns else "row", maintain_order="left_right"
        )
        occurrences = found.filter("usable").sort("regions", "length", "segment", "position", maintain_order=True)
        column = {
            name: occurrences[name].to_numpy()
            for name in ("first", "pieces", "segment", "length", "position", "regions")
        }
        changes = (np.diff(column["segment"], prepend=-1) != 0) | (np.diff(column["position"], prepend=-1) != 0)
        units = np.flatnonzero(changes)
        first, counts = column["first"], column["pieces"]
        if subwords in ("first", "last"):
            first, counts = first + (counts - 1) * (subwords == "last"), np.ones_like(counts)
        lengths = column["length"][units] + self._specials
        return Plan(
            pieces=ids,
            unit_starts=column["segment"][units],
            unit_lengths=lengths,
            unit_images=column["position"][units],
            unit_image_states=column["regions"][units],
            unit_shares=np.interp(np.cumsum(lengths), (0, lengths.sum()), window.share),
            occurrence_bounds=np.append(units, occurrences.height),
            occurrences=occurrences.select(*listed, "weight", "word", "start", "stop"),
            place_bounds=bounds_of(counts),
            places=pieces[ranges(first, counts)] - np.repeat(column["segment"], counts) + len(self._framing.prefix),
            window_units=len(units),
            skipped=int(found.filter(~pl.col("usable"))["weight"].sum()),
        )
