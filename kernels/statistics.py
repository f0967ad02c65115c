"""Cosines of pairs, and Spearman's ρ under many resamplings."""

import numba
import numpy as np

from .compiling import summing_kernel


@summing_kernel
def pair_cosines(vectors: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """a·b / (|a| |b|) in float64 for the rows first[p] and second[p]; NaN if either is NaN or zero."""
    cosines = np.empty(len(first))
    for pair in range(len(first)):
        a, b = vectors[first[pair]], vectors[second[pair]]
        ab = aa = bb = 0.0
        for d in range(len(a)):
            x, y = np.float64(a[d]), np.float64(b[d])
            ab += x * y
            aa += x * x
            bb += y * y
        cosines[pair] = ab / np.sqrt(aa * bb)
    return cosines


@numba.njit(inline="always")
def _centred_ranks(levels: np.ndarray, weights: np.ndarray, ranks: np.ndarray) -> float:
    """Fill ranks[level] with the level's average rank less the mean rank, and return their sum of squares."""
    ranks[:] = 0
    for item in range(len(levels)):
        ranks[levels[item]] += weights[item]
    below, squares = -ranks.sum() / 2, 0.0
    for level in range(len(ranks)):
        tied = ranks[level]
        ranks[level] = below + tied / 2
        squares += tied * ranks[level] ** 2
        below += tied
    return squares


@summing_kernel
def resampled_spearman(models: np.ndarray, human: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """ρ[m, r] between models[m] and `human`, with item i counted weights[r, i] times; NaN if either is constant.

    Inputs are dense ranks from 0. A resample keeps their order, so it is ranked in linear time, without sorting.
    """
    rho = np.empty((len(models), len(weights)))
    human_ranks, model_ranks, weighted = np.empty(len(human)), np.empty(len(human)), np.empty(len(human))
    for resample in range(len(weights)):
        human_squares = _centred_ranks(human, weights[resample], human_ranks)
        for item in range(len(human)):
            weighted[item] = weights[resample, item] * human_ranks[human[item]]
        for model in range(len(models)):
            model_squares = _centred_ranks(models[model], weights[resample], model_ranks)
            products = 0.0
            for item in range(len(human)):
                products += weighted[item] * model_ranks[models[model, item]]
            rho[model, resample] = products / np.sqrt(human_squares * model_squares)
    return rho
