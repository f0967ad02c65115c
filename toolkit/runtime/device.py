"""What extraction and detection need of a device. Their planning and bookkeeping are the same on each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ...errors import GroundvecError
from ...export.builder import Graph, element_type

T = TypeVar("T")
R = TypeVar("R")
Array = Any  # a contiguous array in the device's memory


class OutOfMemoryError(GroundvecError):
    """A smaller batch may fit. The message is for when none does."""

    def __init__(
        self, message: str = "too little of the GPU's memory is free. `nvidia-smi` shows what is using it."
    ) -> None:
        super().__init__(message)


@dataclass(frozen=True)
class Session:
    runtime: Any
    inputs: list[str]
    device: "Device"  # last, so that the stream which the runtime uses outlives it


def is_host_input(name: str) -> bool:
    """Kernels read shapes on the host, so those are never sent to a GPU."""
    return name.endswith("_shape")


class Device(ABC):
    name: str
    description: str
    batch_tokens: int
    batch_regions: int  # of the detector's head
    workers: int = 1
    photos_at_once: int = 1  # in the detector
    plans_by_shape: bool = False  # whether each new shape of a convolution's input is costly
    planners: int = 1  # threads that prepare its input

    @abstractmethod
    def _create_session(self, graph: Graph, split_batches: bool, trace: Path | None) -> Any: ...

    @abstractmethod
    def _address(self, array: Array) -> int: ...

    @abstractmethod
    def scratch(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An uninitialised array, which holds until this thread asks for the next one of that name."""

    def host_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """An uninitialised array on the host, of the kind that `send` is quickest with."""
        return np.empty(shape, dtype)

    @abstractmethod
    def send(self, name: str, arrays: Mapping[str, np.ndarray]) -> dict[str, Array]:
        """The arrays on the device. They hold until the next ones of that name are sent."""

    @abstractmethod
    def keep(self, array: np.ndarray) -> Array:
        """The array on the device, for as long as it is referred to."""

    @abstractmethod
    def fetch(self, array: Array) -> np.ndarray:
        """The array on the host, once all the work before is done."""

    @abstractmethod
    def launch(self, kernel: str, threads: int, *arguments: Any) -> None:
        """Run a kernel of `kernels.cpu` or `kernels.cuda`, which writes `threads` values."""

    @abstractmethod
    def release(self) -> None:
        """Give back the memory of all scratch arrays."""

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
        """Results in order. Use each one before taking the next, which may share its scratch arrays."""
        return (function(item) for item in items)

    def open(self, graph: Graph, split_batches: bool = False, trace: Path | None = None) -> Session:
        """With `split_batches`, calls come one at a time, not through `map`, and each may use every core."""
        return Session(self._create_session(graph, split_batches, trace), graph.inputs, self)

    def run(
        self, session: Session, inputs: Mapping[str, Array], outputs: Mapping[str, Array], options: Any = None
    ) -> None:
        """Run on bound buffers, so that nothing is copied. Inputs that the graph lacks are ignored."""
        binding = session.runtime.io_binding()
        for name in session.inputs:
            if is_host_input(name):
                binding.bind_cpu_input(name, inputs[name])
            else:
                binding.bind_input(name, *self._described(inputs[name]))
        for name, array in outputs.items():
            binding.bind_output(name, *self._described(array))
        session.runtime.run_with_iobinding(binding, options)

    def _described(self, array: Array) -> tuple[str, int, int, list[int], int]:
        return self.name, 0, element_type(array.dtype), [int(size) for size in array.shape], self._address(array)
