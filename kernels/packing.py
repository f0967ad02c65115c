"""Lays sentences out as distinct rows, and in groups for attention."""

import numpy as np

from .compiling import cpu_kernel


@cpu_kernel
def common_prefixes(ids: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """How many ids each sentence, ids[start:start + length], has in common with the one before it."""
    common = np.zeros(len(starts), np.int64)
    for unit in range(1, len(starts)):
        most = min(lengths[unit], lengths[unit - 1])
        while common[unit] < most and ids[starts[unit] + common[unit]] == ids[starts[unit - 1] + common[unit]]:
            common[unit] += 1
    return common


@cpu_kernel
def pack(lengths: np.ndarray, shared: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows and slots for sentences that each take their first `shared` rows from the one before; shared[0] is 0.

    Sentences fill groups of `size` slots, which is at least the longest. A group's first sentence has slots for its
    shared rows too. Returns the row of each place of each sentence, end to end; the slot in which each row is new;
    and (row, first sentence, last sentence) by slot, where an empty slot has row 0 and the sentences -1.
    """
    place_rows, row_slots = np.empty(lengths.sum(), np.int64), np.empty((lengths - shared).sum(), np.int64)
    slots = np.full((3, 2 * lengths.sum() + size), -1, np.int64)  # two groups in a row hold over `size` places
    slots[0] = 0
    path_rows, path_slots = np.empty(size, np.int64), np.empty(size, np.int64)
    place = rows = used = end = 0
    for unit in range(len(lengths)):
        kept = shared[unit]
        if used + lengths[unit] - kept > end:
            used, end, kept = end, end + size, 0
        for position in range(lengths[unit]):
            if position >= shared[unit]:
                path_rows[position], row_slots[rows] = rows, used
                rows += 1
            if position >= kept:
                path_slots[position], slots[0, used], slots[1, used] = used, path_rows[position], unit
                used += 1
            slots[2, path_slots[position]], place_rows[place] = unit, path_rows[position]
            place += 1
    return place_rows, row_slots, slots[:, :end].copy()
