"""Cuts sorted inputs into batches, and lays each one out as a graph's inputs."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ...kernels.packing import pack
from ..images.source import ImageSource, Inputs
from .pieces import bounds_of, ranges
from .planning import GROUP_SLOTS, Plan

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


def cut_packed(plan: Plan, tokens: int) -> Iterator[slice]:
    """Even batches of about `tokens` distinct rows. Pooled rows count too, since many may be one shared row."""
    pooled = np.diff(plan.place_bounds[plan.occurrence_bounds])
    costs = bounds_of(np.maximum(plan.unit_lengths - plan.unit_shared, pooled))
    edges = np.unique(np.searchsorted(costs, np.linspace(0, costs[-1], -(-costs[-1] // tokens) + 1)))
    return (slice(start, stop) for start, stop in pairwise(edges.tolist()))


def packed_inputs(plan: Plan, units: slice) -> tuple[Inputs, np.ndarray]:
    """The units as distinct rows, and the row of each of their places, end to end."""
    lengths, shared = plan.unit_lengths[units], np.append(0, plan.unit_shared[units][1:])
    size = -(-max(int(lengths.max()), GROUP_SLOTS) // 8) * 8  # a GPU's fused attention needs a multiple of 8
    place_rows, row_slots, slots = pack(lengths, shared, size)
    inputs = {
        "ids": plan.ids[ranges(plan.unit_starts[units] + shared, lengths - shared)],
        "positions": ranges(shared, lengths - shared),
        "row_slots": row_slots,
    }
    return inputs | dict(
        zip(("slot_rows", "slot_firsts", "slot_lasts"), slots.reshape(3, -1, size), strict=True)
    ), place_rows


def text_inputs(ids: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Inputs:
    """Segments, padded on the right to the longest with whatever follows them."""
    batch, length = len(starts), int(lengths.max())
    positions = np.arange(length)
    return {
        "ids": ids.take(starts[:, None] + positions, mode="clip").ravel(),
        "positions": np.tile(positions, batch),
        "text_lengths": lengths,
        "text_shape": np.array([batch, length, -1]),
        "batch_shape": np.array([batch, length]),
    }


def batch_inputs(plan: Plan, units: slice, is_packed: bool, modality: str, images: ImageSource | None) -> Inputs:
    """The text, which rows the graph gathers, and the `bounds` of each occurrence among those."""
    occurrences, lengths = plan.occurrence_bounds[units.start : units.stop + 1], plan.unit_lengths[units]
    owners = np.repeat(np.arange(len(lengths)), np.diff(occurrences))
    bounds = plan.place_bounds[occurrences[0] : occurrences[-1] + 1]
    place_owners, places = np.repeat(owners, np.diff(bounds)), plan.places[bounds[0] : bounds[-1]]
    if is_packed:
        inputs, place_rows = packed_inputs(plan, units)
        inputs["text_rows"] = place_rows[bounds_of(lengths)[place_owners] + places]
    else:
        inputs = text_inputs(plan.ids, plan.unit_starts[units], lengths)
        inputs["text_rows"] = place_owners * lengths.max() + places
    inputs["bounds"] = np.arange(len(bounds)) if modality == "vis" else bounds - bounds[0]
    if images:
        rows = int(plan.unit_image_states[units.start])
        inputs["region_rows"] = owners * rows + images.whole_image_state(rows)
        inputs["region_shape"] = np.array([len(lengths), rows, -1])
        inputs["pair_lengths"] = lengths + rows
    return inputs
