"""Page-locked host memory, from which a copy to the GPU need not wait for the work before it."""

import math
import weakref
from collections import defaultdict

import numpy as np
from numba import cuda
from numpy.typing import DTypeLike

_SMALLEST_BLOCK = 1 << 20


class PinnedPool:
    """Pinning is slow, so a block is lent again as soon as no array refers to it."""

    def __init__(self) -> None:
        self._free: dict[int, list[np.ndarray]] = defaultdict(list)
        self._lent: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()

    def array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        size = int(math.prod(shape)) * np.dtype(dtype).itemsize
        step = max(1 << max(size.bit_length() - 3, 0), _SMALLEST_BLOCK)  # few sizes, and at most a quarter wasted
        block_size = (size // step + 1) * step
        try:
            block = self._free[block_size].pop()
        except IndexError:
            block = cuda.pinned_array(block_size, np.uint8)
        loan = np.frombuffer(block.data, np.uint8)  # the `base` of every view of the result
        weakref.finalize(loan, self._free[block_size].append, block)
        self._lent[id(loan)] = loan
        return loan[:size].view(dtype).reshape(shape)

    def clear(self) -> None:
        self._free.clear()

    def holds(self, array: np.ndarray) -> bool:
        return id(array.base) in self._lent and array.flags.c_contiguous
