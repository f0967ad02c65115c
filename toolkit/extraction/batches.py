"""Cuts sorted inputs into batches, and lays each one out as a graph's inputs."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ...export.manifest import Framing
from ..images.source import ImageSource, Inputs
from .planning import Plan

_FREE_PADDING = 1024  # tokens that cost a GPU about what one more batch does


def cut(lengths: np.ndarray, regions: np.ndarray, tokens: int, pad: bool) -> Iterator[slice]:
    """Even batches of one region count and about `tokens` tokens; of one length too, unless they may be padded."""
    edges = [0, *(np.flatnonzero(np.diff(lengths) | np.diff(regions)) + 1).tolist(), len(lengths)]
    groups: list[list[int]] = []
    for start, stop in pairwise(edges if len(lengths) else []):
        first = groups[-1][0] if groups else start
        padding = int(lengths[start] * (stop - first) - lengths[first:stop].sum())
        if pad and groups and regions[first] == regions[start] and padding <= _FREE_PADDING:
            groups[-1][1] = stop
        else:
            groups.append([start, stop])
    for start, stop in groups:
        # Regions count half: their rows are multiplied apart from the text's, which should not get too few.
        size = max(tokens // max(int(lengths[stop - 1]), int(regions[start]) // 2, 1), 1)
        count = -(-(stop - start) // size)
        for low, high in pairwise(start + (stop - start) * np.arange(count + 1) // count):
            yield slice(int(low), int(high))


def text_inputs(pieces: np.ndarray, starts: np.ndarray, lengths: np.ndarray, framing: Framing) -> Inputs:
    """Segments with their special tokens, padded on the right to the longest."""
    batch, length, before = len(starts), int(lengths.max()), len(framing.prefix)
    positions = np.arange(length)
    ids = pieces.take(starts[:, None] + positions - before, mode="clip")
    ids[:, :before] = framing.prefix
    for back, token in enumerate(reversed(framing.suffix), 1):
        ids[np.arange(batch), lengths - back] = token
    return {
        "ids": ids.ravel(),
        "positions": np.tile(positions, batch),
        "text_lengths": lengths,
        "text_shape": np.array([batch, length, -1]),
        "batch_shape": np.array([batch, length]),
    }


def pooling_inputs(plan: Plan, units: slice, modality: str, images: ImageSource | None) -> Inputs:
    """Which rows the graph gathers, and the `bounds` of each occurrence among them."""
    occurrences = plan.occurrence_bounds[units.start : units.stop + 1]
    owners = np.repeat(np.arange(len(occurrences) - 1), np.diff(occurrences))
    bounds = plan.place_bounds[occurrences[0] : occurrences[-1] + 1]
    length = plan.unit_lengths[units].max()
    inputs = {
        "text_rows": np.repeat(owners * length, np.diff(bounds)) + plan.places[bounds[0] : bounds[-1]],
        "bounds": np.arange(len(bounds)) if modality == "vis" else bounds - bounds[0],
    }
    if images:
        rows = int(plan.unit_image_states[units.start])
        inputs["region_rows"] = owners * rows + images.whole_image_state(rows)
        inputs["region_shape"] = np.array([len(occurrences) - 1, rows, -1])
        inputs["pair_lengths"] = plan.unit_lengths[units] + rows
    return inputs
