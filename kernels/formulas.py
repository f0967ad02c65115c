"""Scalar formulas that the CPU and CUDA kernels both compile."""

import math

import numpy as np

MEAN, MIN, MAX = 0, 1, 2


def combine(total: float, value: float, weight: float, mode: int) -> float:
    """One step of a reduction: a weighted sum, a minimum or a maximum."""
    if mode == MEAN:
        return total + value * weight
    return min(total, value) if mode == MIN else max(total, value)


def bin_cells(first: int, last: int, index: int, bins: int, size: int) -> tuple[int, int]:
    """The cells [start, stop) of one bin of a region that spans cells first to last, cut to a map of `size`.

    The bin width stays in float32, as in the reference: exact arithmetic moves some edges.
    """
    step = np.float32(max(last - first + 1, 1)) / np.float32(bins)
    start = first + int(math.floor(np.float32(index) * step))  # noqa: RUF046 (a float on CUDA)
    stop = first + int(math.ceil(np.float32(index + 1) * step))  # noqa: RUF046
    return min(max(start, 0), size), min(max(stop, 0), size)
