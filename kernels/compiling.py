"""Compiles kernels with Numba's disk cache where there is somewhere to keep it."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from platformdirs import user_cache_path

# Beside the source, compiled files would outlive `pip uninstall` and hide the next editable installation.
# The folder is named after every source, because Numba misses a change in a function inlined from another file.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_FOLDER = Path("kernels", hashlib.sha256(_SOURCES).hexdigest()[:16])


def cached(jit: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    users_choice = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str((users_choice or user_cache_path("groundvec")) / _FOLDER)
    try:
        return jit(cache=True, **options)(function)
    except RuntimeError:  # neither the installation nor the user's cache is writable
        return jit(**options)(function)
    finally:
        numba.config.CACHE_DIR = users_choice


def cpu_kernel(function: Callable[..., Any]) -> Any:
    return cached(numba.njit, function, nogil=True, error_model="numpy")


def summing_kernel(function: Callable[..., Any]) -> Any:
    """A CPU kernel whose float64 sums may be reordered, which lets them vectorise. NaN checks still work."""
    return cached(numba.njit, function, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
