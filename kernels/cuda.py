"""Pooling on a GPU: the kernels of `cpu.py`, with one thread for each value written, so nothing races."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from . import formulas
from .compiling import cached
from .formulas import MEAN

_combine = cuda.jit(device=True)(formulas.combine)
_bin_cells = cuda.jit(device=True)(formulas.bin_cells)


def _kernel(function: Callable[..., None]) -> Any:
    return cached(cuda.jit, function)


@_kernel
def pool_pieces(states: Any, bounds: Any, mode: int, multiply: bool, pooled: Any, broken: Any) -> None:
    """A thread for each value of `pooled`. States may be float16; the arithmetic is float32."""
    occurrences, layers, width = pooled.shape
    thread = cuda.grid(1)
    if thread >= occurrences * layers * width:
        return
    occurrence, layer, d = thread // (layers * width), thread // width % layers, thread % width
    start, stop = bounds[occurrence], bounds[occurrence + 1]
    weight = np.float32(1) / np.float32(stop - start)
    total = np.float32(0) if mode == MEAN else np.float32(states[layer, start, d])
    for row in range(start, stop):
        value = np.float32(states[layer, row, d])
        if not math.isfinite(value):
            broken[0] = 1
        total = _combine(total, value, weight, mode)
    if multiply:
        total *= np.float32(states[layer, bounds[occurrences] + occurrence, d])
        if not math.isfinite(total):
            broken[0] = 1
    pooled[occurrence, layer, d] = total


@_kernel
def scatter(pooled: Any, order: Any, bounds: Any, words: Any, weights: Any, mode: int, totals: Any) -> None:
    """A thread for each (word, layer, dimension) sums its segment in order: no atomics, so a run repeats exactly."""
    _, layers, width = totals.shape
    thread = cuda.grid(1)
    if thread >= words.shape[0] * layers * width:
        return
    segment, layer, d = thread // (layers * width), thread // width % layers, thread % width
    total = totals[words[segment], layer, d]
    for place in range(bounds[segment], bounds[segment + 1]):
        occurrence = order[place]
        total = _combine(total, np.float64(pooled[occurrence, layer, d]), np.float64(weights[occurrence]), mode)
    totals[words[segment], layer, d] = total


@_kernel
def pool_regions(feature_map: Any, cells: Any, pooled: Any) -> None:
    """A thread for each value of `pooled`."""
    channels, height, width = feature_map.shape
    regions, _, bins, _ = pooled.shape
    thread = cuda.grid(1)
    if thread >= regions * channels * bins * bins:
        return
    region, channel = thread // (channels * bins * bins), thread // (bins * bins) % channels
    i, j = thread // bins % bins, thread % bins
    top, bottom = _bin_cells(cells[region, 1], cells[region, 3], i, bins, height)
    left, right = _bin_cells(cells[region, 0], cells[region, 2], j, bins, width)
    best = np.float32(-math.inf) if bottom > top and right > left else np.float32(0)
    for y in range(top, bottom):
        for x in range(left, right):
            best = max(best, np.float32(feature_map[channel, y, x]))
    pooled[region, channel, i, j] = best
