"""One GPU. ONNX Runtime and the pooling kernels share a stream, and hidden states stay on the device."""

import math
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numba import cuda
from numpy.typing import DTypeLike

from ...export.builder import Builder, Graph
from ...export.weights import Weights
from ...kernels import cuda as kernels
from .device import Array, Device, OutOfMemoryError, Session, is_host_input
from .sessions import cuda_session

_BLOCK_THREADS = 256
_ALIGNMENT = 32  # elements; kernels that load vectors want aligned arrays
_OUT_OF_MEMORY = re.compile(r"out.of.memory|failed to allocate|ALLOC_FAILED|smaller than requested", re.IGNORECASE)


@contextmanager
def _memory_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # both libraries tell it only by the text of a general error
        if _OUT_OF_MEMORY.search(str(error)):
            raise OutOfMemoryError(str(error)) from error
        raise


class CudaDevice(Device):
    name = "cuda"
    description = "cuda"
    batch_tokens = 32_768
    batch_regions = 300

    def __init__(self) -> None:
        with redirect_stdout(StringIO()):  # it prints, and never raises; the probe below decides
            onnxruntime.preload_dlls()
        self._stream = cuda.stream()
        self._buffers: dict[tuple[str, np.dtype], Array] = {}
        self.run_options = onnxruntime.RunOptions()
        self.run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        probe = Builder(Weights(Path(), {}))
        self.open(probe.graph({"y": probe.op("Relu", probe.input("x", np.float32, [1]))}))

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
        size = math.prod(shape)
        if key not in self._buffers or self._buffers[key].size < size:
            if key in self._buffers:
                self._stream.synchronize()  # work that is still queued may use the old one
                del self._buffers[key]
            with _memory_errors():
                self._buffers[key] = cuda.device_array(size + size // 2 + 1, dtype, stream=self._stream)
        return self._buffers[key][:size].reshape(shape)

    def release(self) -> None:
        self._stream.synchronize()
        self._buffers.clear()

    def send(self, name: str, arrays: Mapping[str, np.ndarray]) -> dict[str, Array]:
        """A batch's many small index arrays go in one copy."""
        sent: dict[str, Array] = {key: array for key, array in arrays.items() if is_host_input(key)}
        indices = {key: array for key, array in arrays.items() if key not in sent and array.dtype == np.int64}
        starts = np.cumsum([0, *(-(-array.size // _ALIGNMENT) * _ALIGNMENT for array in indices.values())]).tolist()
        if indices:
            packed = np.zeros(starts[-1], np.int64)
            for start, array in zip(starts, indices.values(), strict=False):
                packed[start : start + array.size] = array.ravel()
            block = self._copy(name, packed)
            for start, (key, array) in zip(starts, indices.items(), strict=False):
                sent[key] = block[start : start + array.size].reshape(array.shape)
        return sent | {key: self._copy(f"{name} {key}", array) for key, array in arrays.items() if key not in sent}

    def _copy(self, name: str, array: np.ndarray) -> Array:
        target = self.scratch(name, array.shape, array.dtype)
        target.copy_to_device(np.ascontiguousarray(array), stream=self._stream)
        return target

    def keep(self, array: np.ndarray) -> Array:
        with _memory_errors():
            return cuda.to_device(array, stream=self._stream)

    def fetch(self, array: Array) -> np.ndarray:
        copy = array.copy_to_host(stream=self._stream)
        self._stream.synchronize()
        return copy

    def launch(self, kernel: str, threads: int, *arguments: Any) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*Grid size")  # a window's last batch is small
            getattr(kernels, kernel)[-(-int(threads) // _BLOCK_THREADS), _BLOCK_THREADS, self._stream](*arguments)

    def run(self, session: Session, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        with _memory_errors():
            super().run(session, inputs, outputs)
