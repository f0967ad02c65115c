"""The one file of raw tensors that every graph of an exported model points into."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

WEIGHTS_FILE = "weights.bin"
_PAGE = 4096  # tensors start on a page, so that ONNX Runtime maps them instead of copying

Shape = tuple[int, ...]
TensorSource = Callable[[str, Shape], np.ndarray]


class Entry(NamedTuple):
    offset: int
    dtype: str
    shape: Shape

    @property
    def size(self) -> int:
        return int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize


class Weights:
    """Where each tensor lies in a folder's weights file."""

    def __init__(self, folder: Path, index: dict[str, Entry]) -> None:
        self.folder = folder
        self.index = index

    def locate(self, name: str, shape: Shape) -> Entry:
        return self.index[name]

    def read(self, name: str) -> np.ndarray:
        entry = self.index[name]
        flat = np.fromfile(self.folder / WEIGHTS_FILE, entry.dtype, int(np.prod(entry.shape)), offset=entry.offset)
        return flat.reshape(entry.shape)

    def content_digest(self) -> bytes:
        """What a `WeightWriter`'s `digest` came to."""
        digest = hashlib.sha256()
        for name in self.index:
            digest.update(self.read(name).data)
        return digest.digest()


class WeightWriter(Weights):
    """Writes each tensor when a graph first asks for it, so the graph alone decides which ones a model needs."""

    def __init__(self, folder: Path, source: TensorSource) -> None:
        super().__init__(folder, {})
        self._source = source
        self.digest = hashlib.sha256()

    def locate(self, name: str, shape: Shape) -> Entry:
        if name not in self.index:
            tensor = np.ascontiguousarray(self._source(name, shape))
            content = tensor.reshape(-1).view(np.uint8).data
            with (self.folder / WEIGHTS_FILE).open("ab") as file:
                file.write(bytes(-file.tell() % _PAGE))
                self.index[name] = Entry(file.tell(), tensor.dtype.name, tensor.shape)
                file.write(content)
            self.digest.update(content)
        return self.index[name]
