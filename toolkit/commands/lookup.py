"""The `similar` and `convert` commands."""

import os
from pathlib import Path

import polars as pl

from ..artifacts.identity import Watch
from ..artifacts.outputs import Output
from ..artifacts.paths import PathLike
from ..artifacts.resuming import Draft
from ..artifacts.seals import NOTED_FILE, write_note
from ..console.progress import log
from ..inputs.arguments import labelled
from ..runtime.threads import uses_threads
from ..stores.vectors import Vectors
from .boundary import checks_arguments
from .loading import VectorsInput, load_vectors


def _load(vectors: VectorsInput, transform: str | None, cased: bool) -> Vectors:
    loaded = load_vectors(vectors, cased=cased)
    if loaded.random_weights:
        log.warning("%s comes from RANDOM WEIGHTS.", loaded.label)
    return loaded.transformed(transform)


@checks_arguments
@uses_threads
def similar(
    vectors: VectorsInput,
    word: str,
    layer: int | None = None,
    *,
    count: int = 10,
    transform: str | None = None,
    cased: bool = False,
) -> pl.DataFrame:
    """The words nearest to `word` by cosine, at `layer` (the last by default)."""
    loaded = _load(vectors, transform, cased)
    neighbours = loaded.neighbours(word, layer, count)
    if layer is None and len(loaded.layers) > 1:
        log.info("At layer %d, the last; --layer chooses another.", loaded.layers[-1])
    return neighbours


@checks_arguments
def convert(
    vectors: VectorsInput,
    output: PathLike,
    layer: int,
    *,
    transform: str | None = None,
    cased: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write one layer in word2vec's format: binary if the name ends in `.bin`, else text.

    What made it is recorded beside it, in `NAME.groundvec.json`.
    """
    path = Path(output)
    inputs = [Path(labelled(vectors)[1])] if isinstance(vectors, str | os.PathLike) else []

    def write(draft: Draft) -> None:
        loaded, name = _load(vectors, transform, cased), path.name.lower()
        named = draft.path.with_name("unnamed" + path.suffix.lower())  # gensim compresses by extension
        loaded.to_gensim(layer).save_word2vec_format(str(named), binary=".bin" in Path(name).suffixes[-2:])
        write_note(named.rename(draft.path), loaded.attrs | {"layer": layer})

    Output(path, NOTED_FILE, overwrite, inputs).write(write, Watch.of(inputs))
    return path
