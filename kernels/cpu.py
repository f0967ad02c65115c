"""Pooling on the CPU. `cuda.py` has the same kernels, with the same arguments."""

import numba
import numpy as np

from . import formulas
from .compiling import cpu_kernel
from .formulas import MEAN

_combine = numba.njit(inline="always")(formulas.combine)
_bin_cells = numba.njit(inline="always")(formulas.bin_cells)


@cpu_kernel
def pool_pieces(
    states: np.ndarray, bounds: np.ndarray, mode: int, multiply: bool, pooled: np.ndarray, broken: np.ndarray
) -> None:
    """pooled[o, l] = reduction of states[l, bounds[o]:bounds[o + 1]]; no range is empty.

    With `multiply`, that is multiplied by states[l, bounds[-1] + o], the occurrence's region state.
    A state that is not finite sets broken[0].
    """
    occurrences, layers, width = pooled.shape
    finite = True
    for layer in range(layers):
        for occurrence in range(occurrences):
            start, stop = bounds[occurrence], bounds[occurrence + 1]
            out = pooled[occurrence, layer]
            weight = np.float32(1 / (stop - start))
            for d in range(width):
                out[d] = 0 if mode == MEAN else states[layer, start, d]
            for row in range(start, stop):
                for d in range(width):
                    finite &= np.isfinite(states[layer, row, d])
                    out[d] = _combine(out[d], states[layer, row, d], weight, mode)
            if multiply:
                for d in range(width):
                    out[d] *= states[layer, bounds[occurrences] + occurrence, d]
                    finite &= np.isfinite(out[d])
    if not finite:
        broken[0] = 1


@cpu_kernel
def scatter(
    pooled: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    words: np.ndarray,
    weights: np.ndarray,
    mode: int,
    totals: np.ndarray,
) -> None:
    """totals[words[s]] takes in pooled[o], weights[o] times, for each o in order[bounds[s]:bounds[s + 1]].

    Words are distinct and the order is fixed, so a run repeats exactly. Totals are float64.
    """
    for segment in range(len(words)):
        for layer in range(totals.shape[1]):
            total = totals[words[segment], layer]
            for occurrence in order[bounds[segment] : bounds[segment + 1]]:
                weight = np.float64(weights[occurrence])
                for d in range(len(total)):
                    total[d] = _combine(total[d], np.float64(pooled[occurrence, layer, d]), weight, mode)


@cpu_kernel
def pool_regions(feature_map: np.ndarray, cells: np.ndarray, pooled: np.ndarray) -> None:
    """RoI max pooling of a (channel, y, x) map over inclusive cells (x1, y1, x2, y2). An empty bin gives 0."""
    channels, height, width = feature_map.shape
    bins = pooled.shape[2]
    edges = np.empty((bins, 4), np.int64)
    strip = np.empty(width, np.float32)
    for region in range(len(cells)):
        for index in range(bins):
            edges[index, 0], edges[index, 1] = _bin_cells(cells[region, 1], cells[region, 3], index, bins, height)
            edges[index, 2], edges[index, 3] = _bin_cells(cells[region, 0], cells[region, 2], index, bins, width)
        left, right = edges[0, 2], edges[bins - 1, 3]
        for channel in range(channels):
            for i in range(bins):
                # Reducing the bin's rows first reads each cell once, in memory order.
                strip[left:right] = -np.inf
                for y in range(edges[i, 0], edges[i, 1]):
                    for x in range(np.uint64(left), np.uint64(right)):
                        strip[x] = max(strip[x], feature_map[channel, y, x])
                for j in range(bins):
                    best = np.float32(-np.inf)
                    for x in range(np.uint64(edges[j, 2]), np.uint64(edges[j, 3])):
                        best = max(best, strip[x])
                    pooled[region, channel, i, j] = best if best > -np.inf else 0
