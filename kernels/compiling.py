"""Compiles kernels with Numba's disk cache where there is somewhere to keep it."""

from collections.abc import Callable
from typing import Any

import numba


def cached(jit: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    try:
        return jit(cache=True, **options)(function)
    except RuntimeError:  # neither the installation nor the user's cache is writable
        return jit(**options)(function)


def cpu_kernel(function: Callable[..., Any]) -> Any:
    return cached(numba.njit, function, nogil=True, error_model="numpy")


def summing_kernel(function: Callable[..., Any]) -> Any:
    """A CPU kernel whose float64 sums may be reordered, which lets them vectorise. NaN checks still work."""
    return cached(numba.njit, function, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
