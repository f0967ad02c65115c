"""One GPU. ONNX Runtime and the pooling kernels share a stream, and hidden states stay on the device."""

import gc
import math
import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnxruntime
from numba import cuda
from numpy.typing import DTypeLike

from ...errors import GroundvecError
from ...export.builder import Builder, Graph
from ...export.weights import Weights
from ...kernels import cuda as kernels
from ...kernels.formulas import MEAN
from .device import Array, Device, OutOfMemoryError, Session, is_host_input
from .machine import usable_cores
from .pinned import PinnedPool
from .sessions import cuda_session

_BLOCK_THREADS = 256
_FEWEST_BLOCKS = 128  # Numba warns of fewer
_UPLOADS_AHEAD = 24
_RUNS_BETWEEN_WAITS = 64
_ALIGNMENT = 32  # elements; kernels that load vectors want aligned arrays
_OUT_OF_MEMORY = re.compile(r"out.of.memory|failed to allocate|ALLOC_FAILED|smaller than requested", re.IGNORECASE)


@contextmanager
def _memory_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # both libraries tell it only by the text of a general error
        if _OUT_OF_MEMORY.search(str(error)):
            raise OutOfMemoryError from error
        raise


class CudaDevice(Device):
    """Threads may share it: each has scratch arrays of its own, and their work takes turns on the stream."""

    name = "cuda"
    description = "cuda"
    batch_tokens = 32_768
    batch_regions = 300
    photos_at_once = 4
    plans_by_shape = True

    def __init__(self) -> None:
        with redirect_stdout(StringIO()):  # it prints, and never raises; the probe decides
            onnxruntime.preload_dlls()
        self.planners = max(min(usable_cores() // 2, 4), 1)
        with _memory_errors():
            self._stream = cuda.stream()
        self._lock, self._pinned = threading.Lock(), PinnedPool()
        self._thread_buffers = WeakKeyDictionary[threading.Thread, dict[tuple[str, np.dtype], Array]]()
        self._uploads: deque[tuple[Any, np.ndarray]] = deque()  # an event, and the memory that is read until then
        self._runs: dict[int, int] = defaultdict(int)
        self._no_waiting = onnxruntime.RunOptions()
        self._no_waiting.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def probe(self) -> None:
        """Runs a graph and a kernel: libraries without code for this GPU load well, and fail only then."""
        g = Builder(Weights(Path(), {}))
        session = self.open(g.graph({"y": g.op("Abs", g.input("x", np.float32, [1, 1, 1]))}))
        y, totals = self.keep(np.zeros((1, 1, 1), np.float32)), self.keep(np.zeros((1, 1, 1)))
        self.run(session, self.send("probe", {"x": np.full((1, 1, 1), -2, np.float32)}), {"y": y})
        first, bounds, weights = (self.keep(np.array(values)) for values in ([0], [0, 1], [3]))
        self.launch("scatter", 1, y, first, bounds, first, weights, MEAN, totals)
        if self.fetch(totals).item() != 6:
            raise GroundvecError("A small computation on it came out wrong")

    @property
    def _buffers(self) -> dict[tuple[str, np.dtype], Array]:
        return self._thread_buffers.setdefault(threading.current_thread(), {})

    def _stream_handle(self) -> int:
        return int(self._stream)

    def _create_session(self, graph: Graph, split_batches: bool, trace: Path | None) -> Any:
        with _memory_errors():
            return cuda_session(graph, self._stream_handle(), trace)

    def _address(self, array: Array) -> int:
        return array.__cuda_array_interface__["data"][0]

    def scratch(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Reuses its buffer, because allocating and freeing stall the device."""
        shape, key = tuple(map(int, shape)), (name, np.dtype(dtype))
        size, buffers = math.prod(shape), self._buffers
        if key not in buffers or buffers[key].size < size:
            if key in buffers:
                self._stream.synchronize()  # work that is still queued may use the old one
                del buffers[key]
            with _memory_errors():
                buffers[key] = cuda.device_array(size + size // 2 + 1, dtype, stream=self._stream)
        return buffers[key][:size].reshape(shape)

    def release(self) -> None:
        with self._lock:
            self._stream.synchronize()
            self._thread_buffers.clear()
            self._uploads.clear()
        self._pinned.clear()
        gc.collect()  # an error's frames still refer to arrays and sessions
        cuda.current_context().deallocations.clear()  # Numba would free them only later

    def host_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        with _memory_errors():
            return self._pinned.array(shape, dtype)

    def send(self, name: str, arrays: Mapping[str, np.ndarray]) -> dict[str, Array]:
        """A batch's many small index arrays go in one copy."""
        sent: dict[str, Array] = {key: array for key, array in arrays.items() if is_host_input(key)}
        indices = {key: array for key, array in arrays.items() if key not in sent and array.dtype == np.int64}
        starts = np.cumsum([0, *(-(-array.size // _ALIGNMENT) * _ALIGNMENT for array in indices.values())]).tolist()
        if indices:
            packed = self.host_array((starts[-1],), np.int64)
            for start, array in zip(starts, indices.values(), strict=False):
                packed[start : start + array.size] = array.ravel()
            block = self._copy(name, packed)
            for start, (key, array) in zip(starts, indices.items(), strict=False):
                sent[key] = block[start : start + array.size].reshape(array.shape)
        return sent | {key: self._copy(f"{name} {key}", array) for key, array in arrays.items() if key not in sent}

    def _copy(self, name: str, array: np.ndarray) -> Array:
        target = self.scratch(name, array.shape, array.dtype)
        if not self._pinned.holds(array):
            array, pageable = self.host_array(array.shape, array.dtype), array
            array[...] = pageable
        target.copy_to_device(array, stream=self._stream)
        with self._lock:
            self._uploads.append((self._event(), array))
            oldest = self._uploads.popleft() if len(self._uploads) > _UPLOADS_AHEAD else None
        if oldest:
            oldest[0].synchronize()
        return target

    def _event(self) -> Any:
        """Marks the work that is queued so far."""
        (event := cuda.event()).record(self._stream)
        return event

    def keep(self, array: np.ndarray) -> Array:
        with _memory_errors():
            return cuda.to_device(array, stream=self._stream)

    def fetch(self, array: Array) -> np.ndarray:
        copy = array.copy_to_host(stream=self._stream)
        self._event().synchronize()
        return copy

    def launch(self, kernel: str, threads: int, *arguments: Any) -> None:
        blocks = max(-(-int(threads) // _BLOCK_THREADS), _FEWEST_BLOCKS)
        with _memory_errors():
            getattr(kernels, kernel)[blocks, _BLOCK_THREADS, self._stream](*arguments)

    def run(
        self, session: Session, inputs: Mapping[str, Array], outputs: Mapping[str, Array], options: Any = None
    ) -> None:
        """Only a run that waits for the GPU frees ONNX Runtime's own pinned buffers, so now and then one does."""
        with self._lock, _memory_errors():
            self._runs[id(session)] += 1
            waits = self._runs[id(session)] % _RUNS_BETWEEN_WAITS == 0
            super().run(session, inputs, outputs, None if waits else self._no_waiting)
