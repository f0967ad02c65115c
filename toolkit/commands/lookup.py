"""The `similar` and `convert` commands."""

import json
import os
from pathlib import Path

import polars as pl

from ..artifacts.identity import file_fingerprint
from ..artifacts.outputs import Output
from ..artifacts.paths import PathLike
from ..console.progress import log
from ..inputs.arguments import labelled
from ..stores.static import converted_record, record_path
from ..stores.vectors import Vectors
from .loading import VectorsInput, load_vectors


def _load(vectors: VectorsInput, transform: str | None) -> Vectors:
    loaded = load_vectors(vectors)
    if loaded.random_weights:
        log.warning("%s comes from RANDOM WEIGHTS.", loaded.label)
    return loaded.transformed(transform)


def similar(
    vectors: VectorsInput, word: str, layer: int | None = None, *, count: int = 10, transform: str | None = None
) -> pl.DataFrame:
    """The words nearest to `word` by cosine, at `layer` (the last by default)."""
    loaded = _load(vectors, transform)
    neighbours = loaded.neighbours(word, layer, count)
    if layer is None and len(loaded.layers) > 1:
        log.info("At layer %d, the last; --layer chooses another.", loaded.layers[-1])
    return neighbours


def convert(
    vectors: VectorsInput, output: PathLike, layer: int, *, transform: str | None = None, overwrite: bool = False
) -> Path:
    """Write one layer in word2vec's format: binary if the name ends in `.bin`, else text.

    What made it is recorded beside it, in `NAME.groundvec.json`.
    """
    path = Path(output)
    inputs = [Path(labelled(vectors)[1])] if isinstance(vectors, str | os.PathLike) else []
    with Output(path, overwrite, lambda found: [] if converted_record(found) else [found], inputs).staged() as staging:
        loaded = _load(vectors, transform)
        named = staging.path.with_name("vectors" + path.suffix.lower())  # gensim compresses by extension
        loaded.to_gensim(layer).save_word2vec_format(str(named), binary=".bin" in map(str.lower, path.suffixes[-2:]))
        record = loaded.attrs | {"layer": layer, "fingerprint": file_fingerprint(named)}
        named.rename(staging.path)
    record_path(path).write_text(json.dumps(record, indent=1), encoding="utf-8")
    return path
