"""Post-processing of one layer's vectors. Each is fitted on the words alone, never on human scores."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from ...errors import GroundvecError


def _apply(matrix: np.ndarray, standardize: bool, components: int) -> np.ndarray:
    seen = ~np.isnan(matrix[:, 0])
    rows = matrix[seen].astype(np.float64)
    if min(len(rows) - 1, rows.shape[1]) <= components:
        raise GroundvecError(f"The transform would leave nothing of {len(rows)} vectors of width {rows.shape[1]}.")
    rows -= rows.mean(axis=0)
    if standardize:
        deviations = rows.std(axis=0)
        rows /= np.where(deviations > 0, deviations, 1)
    if components:  # "all but the top", Mu and Viswanath 2018
        top = np.linalg.eigh(rows.T @ rows)[1][:, -components:]
        rows -= rows @ top @ top.T
    result = np.full_like(matrix, np.nan)
    result[seen] = rows
    return result


def parse_transform(name: str | None) -> Callable[[np.ndarray], np.ndarray] | None:
    if name in (None, "none"):
        return None
    if not (match := re.fullmatch(r"center|centre|(standardi[sz]e)|drop:([0-9]+)", name or "")):
        raise GroundvecError(f"Unknown transform {name!r}. Choose none, center, standardize, or drop:K such as drop:2.")
    return partial(_apply, standardize=bool(match[1]), components=int(match[2] or 0))
