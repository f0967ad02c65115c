"""The CPU: a batch for each core, side by side, which beats splitting each batch over the cores."""

from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...export.builder import Graph
from ...kernels import cpu as kernels
from .device import Device, R, T
from .machine import usable_cores
from .sessions import cpu_session
from .threads import ordered_map


class CpuDevice(Device):
    name = "cpu"
    batch_tokens = 512
    batch_regions = 4

    def __init__(self, threads: int | None = None) -> None:
        self.workers = threads or usable_cores()
        self.description = f"cpu ({self.workers} thread{'s' if self.workers > 1 else ''})"
        self._pool = ThreadPoolExecutor(self.workers)

    def _create_session(self, graph: Graph, split_batches: bool, trace: Path | None) -> Any:
        return cpu_session(graph, self.workers if split_batches else 1, trace)

    def _address(self, array: np.ndarray) -> int:
        assert array.flags.c_contiguous
        return array.ctypes.data

    def scratch(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        return np.empty(shape, dtype)

    def send(self, name: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {key: np.ascontiguousarray(array) for key, array in arrays.items()}

    def release(self) -> None:
        """Scratch arrays are freed as soon as they are unused."""

    def keep(self, array: np.ndarray) -> np.ndarray:
        return array

    def fetch(self, array: np.ndarray) -> np.ndarray:
        return array

    def launch(self, kernel: str, threads: int, *arguments: Any) -> None:
        getattr(kernels, kernel)(*arguments)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
        return ordered_map(self._pool, function, items, ahead=2 * self.workers)
