"""Turns a window of rows into the distinct inputs to run, and the pieces to pool from each."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from tokenizers import Tokenizer

from ...export.manifest import TOKENIZER_FILE, Framing
from ..corpus.matching import Matcher


def bounds_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges [start, start + length), end to end."""
    bounds = bounds_of(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


@dataclass(frozen=True)
class Plan:
    """A *segment* is a sentence, or a stretch of one that is too long. A *unit* is a segment with its image, if any.

    Units are sorted by region count and length, so that a batch is a run of them. Each has its occurrences
    together, and each occurrence its pieces.
    """

    pieces: np.ndarray  # the ids of all distinct sentences, end to end
    unit_starts: np.ndarray  # in `pieces`
    unit_lengths: np.ndarray  # special tokens included
    unit_images: np.ndarray  # positions in the features
    unit_regions: np.ndarray
    occurrence_bounds: np.ndarray  # per unit
    occurrences: (
        pl.DataFrame
    )  # `rows` of the window that it stands for, their number as `weight`, `word`, `start`, `stop`
    place_bounds: np.ndarray  # per occurrence
    places: np.ndarray  # of the pieces to pool, in their unit's input
    skipped: int

    def __len__(self) -> int:
        return len(self.unit_starts)


class Planner:
    def __init__(self, folder: Path, framing: Framing) -> None:
        self._framing = framing
        self._specials = len(framing.prefix) + len(framing.suffix)
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._tokenizer.encode_special_tokens = True  # "[MASK]" in a corpus is text

    def _tokenize(self, texts: pl.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All ids, their (start, stop) in their sentence, and each sentence's bounds among them."""
        encodings = self._tokenizer.encode_batch(texts.to_list(), add_special_tokens=False)
        bounds = bounds_of(np.fromiter(map(len, encodings), np.int64, len(encodings)))
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int64, bounds[-1])
        pairs = chain.from_iterable(encoding.offsets for encoding in encodings)
        return ids, np.fromiter(chain.from_iterable(pairs), np.int64, 2 * bounds[-1]).reshape(-1, 2), bounds

    def _align(self, texts: pl.Series, found: pl.DataFrame) -> tuple[np.ndarray, np.ndarray, pl.DataFrame]:
        """All ids, the pieces of each occurrence end to end, and `found` with where to look for those."""
        ids, offsets, bounds = self._tokenize(texts)
        row = found["row"].to_numpy()
        base = bounds_of(texts.str.len_chars().to_numpy() + 1)
        offsets += np.repeat(base[:-1], np.diff(bounds))[:, None]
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

    def plan(self, rows: pl.DataFrame, matcher: Matcher, subwords: str) -> Plan:
        """`rows` have `text`, perhaps `position` and `regions` of an image, and perhaps the one `word` to pool."""
        absent = [pl.lit(0, pl.Int64).alias(name) for name in ("position", "regions") if name not in rows.columns]
        rows = rows.with_columns(absent)
        inputs = (
            rows.with_row_index("rows")
            .group_by(rows.columns, maintain_order=True)
            .agg("rows", weight=pl.len().cast(pl.Int64))
        )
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
        return Plan(
            pieces=ids,
            unit_starts=column["segment"][units],
            unit_lengths=column["length"][units] + self._specials,
            unit_images=column["position"][units],
            unit_regions=column["regions"][units],
            occurrence_bounds=np.append(units, occurrences.height),
            occurrences=occurrences.select("rows", "weight", "word", "start", "stop"),
            place_bounds=bounds_of(counts),
            places=pieces[ranges(first, counts)] - np.repeat(column["segment"], counts) + len(self._framing.prefix),
            skipped=int(found.filter(~pl.col("usable"))["weight"].sum()),
        )
