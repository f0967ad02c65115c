"""A corpus passes through memory in chunks, which are bounded by the size of their text, however long a row is."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

import numpy as np
import polars as pl

T = TypeVar("T")
SCHEMA = pl.Schema({"text": pl.String, "image": pl.String, "source": pl.String})
TARGETS = "drawn_for"  # a further column where rows name their targets: the list of words to pool in each
CHUNK_SIZE = 4_000_000  # characters
ROW_SIZE = 30  # what a row counts for besides its text


def batched(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + size_of(item) + ROW_SIZE) >= CHUNK_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def slices(texts: pl.Series) -> list[slice]:
    numbers = np.cumsum(texts.str.len_bytes().fill_null(0).to_numpy().astype(np.int64) + ROW_SIZE) // CHUNK_SIZE
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(texts)]
    return [slice(start, stop) for start, stop in pairwise(edges) if stop]


def text_size(rows: pl.DataFrame) -> int:
    return int(rows["text"].str.len_bytes().cast(pl.Int64).sum())


def detached(rows: pl.DataFrame) -> pl.DataFrame:
    """A copy. Filtered strings still point into their chunks' buffers, which would keep the whole corpus in memory."""
    return pl.read_ipc(rows.write_ipc(None, compat_level=pl.CompatLevel.oldest()).getvalue())


def text_frame(texts: list[str]) -> pl.DataFrame:
    return pl.Series("text", texts, pl.String).to_frame()
