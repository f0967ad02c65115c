"""The vectors store."""

from pathlib import Path

import numpy as np

from ...errors import GroundvecError
from ..inputs.arguments import stem
from ..vectors import Vectors
from .arrays import StoredArray, create_array, create_group, finish_group, write_column
from .groups import header, read_header

_CHUNK_WORDS = 8192


def write_vectors(path: Path, vectors: Vectors) -> None:
    group = create_group(path, header("vectors", complete=False))
    shape = len(vectors.layers), len(vectors.words), vectors.width
    array = create_array(
        group, "vectors", ["layer", "word", "dim"], shape, (1, min(shape[1], _CHUNK_WORDS), shape[2]), "float32"
    )
    for place, layer in enumerate(vectors.layers):
        array[place] = vectors.layer(layer)
    write_column(group, "layer", "layer", vectors.layers, "int32")
    write_column(group, "word", "word", vectors.words, str)
    write_column(group, "count", "word", vectors.counts, "int64")
    finish_group(group, vectors.attrs | header("vectors", complete=True))


def read_vectors(path: Path, shard: bool = False) -> Vectors:
    attributes = read_header(path, "vectors", shard)
    array = StoredArray(folder := path.resolve(), "vectors")
    words, layers, counts = (StoredArray(path, name)[:] for name in ("word", "layer", "count"))

    def read(place: int) -> np.ndarray:
        layer = array[place]
        # Layers are read when they are needed, by when the path may hold other words or another model.
        if read_header(folder, "vectors", shard) != attributes:
            raise GroundvecError(f"{path} was replaced after it was opened. Open it again.")
        return layer

    return Vectors(stem(path), words.tolist(), layers.tolist(), array.shape[2], counts, attributes, read)
