"""The vectors store."""

from pathlib import Path

import numpy as np

from ...errors import GroundvecError
from ..artifacts.paths import stem
from .arrays import StoredArray, create_array, create_group, finish_group, write_column
from .groups import header, is_store, read_header
from .vectors import Vectors

_CHUNK_WORDS = 8192
_AXES = ("layer", "word", "dim")


def write_vectors(path: Path, vectors: Vectors) -> None:
    group = create_group(path, header("vectors", complete=False))
    shape = len(vectors.layers), len(vectors.words), vectors.width
    array = create_array(group, "vectors", [*_AXES], shape, (1, min(shape[1], _CHUNK_WORDS), shape[2]), "float32")
    for place, layer in enumerate(vectors.layers):
        array[place] = vectors.layer(layer)
    write_column(group, "layer", "layer", vectors.layers, "int32")
    write_column(group, "word", "word", vectors.words, str)
    write_column(group, "count", "word", vectors.counts, "int64")
    finish_group(path, vectors.attrs | header("vectors", complete=True, version=2 if vectors.cased else 1))


def read_vectors(path: Path, shard: bool = False) -> Vectors:
    attributes = read_header(path, "vectors", shard)
    array = StoredArray(folder := path.resolve(), "vectors")
    columns = [StoredArray(path, name) for name in ("layer", "word", "count")]
    if array.axes != _AXES or [column.shape for column in columns] != [array.shape[:1], *[array.shape[1:2]] * 2]:
        raise GroundvecError(
            f"{path} was reshaped by another program: its vectors are {array.shape} along {array.axes}. They must lie "
            f"along {_AXES}, with a label for each layer and word. In xarray, keep one layer with .sel(layer=[N])."
        )
    layers, words, counts = (column[:] for column in columns)

    def read(place: int) -> np.ndarray:
        try:
            return array[place].astype(np.float32, copy=False)
        finally:
            # Layers are read when they are needed, by when the path may hold other words, or nothing.
            if not is_store(folder) or read_header(folder, "vectors", shard) != attributes:
                raise GroundvecError(f"{path} was replaced or moved after it was opened. Open it again.")

    return Vectors(stem(path), words.tolist(), layers.tolist(), array.shape[2], counts, attributes, read)
