"""From a VECTORS argument to vectors."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import GroundvecError
from ..artifacts.paths import PathLike
from ..inputs.arguments import as_list, labelled
from ..stores.groups import refuse_shard
from ..stores.static import GLOVE, GLOVE_MEMBER, read_static
from ..stores.vector_store import read_vectors
from ..stores.vectors import Vectors
from .boundary import checks_arguments

VectorsInput = PathLike | Vectors
ManyVectors = VectorsInput | Sequence[VectorsInput] | Mapping[str, VectorsInput]


@checks_arguments
def load_vectors(vectors: VectorsInput, words: Collection[str] | None = None, *, cased: bool = False) -> Vectors:
    """Open a store, a GloVe or word2vec file, or `glove` (the paper's), each optionally as `LABEL=PATH`.

    A store is read a layer at a time, as needed. Of a file only the `words` are kept, if given.
    `cased` keeps apart a file's words that differ in case; a store knows.
    """
    if isinstance(vectors, Vectors):
        refuse_shard(vectors.attrs, vectors.label)
        return vectors
    label, name = labelled(vectors)
    wanted = None if words is None else [str(word) for word in as_list(words)]
    if Path(name).is_file():
        loaded = read_static(Path(name), wanted, cased=cased)
    elif name == "glove":
        loaded, label = read_static(GLOVE.fetch(), wanted, GLOVE_MEMBER), label or name
    else:
        loaded = read_vectors(Path(name))
    return replace(loaded, label=label or loaded.label)


def load_many(arguments: ManyVectors, words: Collection[str] | None, cased: bool = False) -> list[Vectors]:
    if isinstance(arguments, Mapping):
        loaded = [
            replace(load_vectors(argument, words, cased=cased), label=label) for label, argument in arguments.items()
        ]
    else:
        loaded = [load_vectors(argument, words, cased=cased) for argument in as_list(arguments)]
    check_labels([vectors.label for vectors in loaded])
    return loaded


def check_labels(labels: list[str]) -> None:
    if not labels:
        raise GroundvecError("No vectors were given.")
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise GroundvecError(
            f"Two models are labelled {repeated[0]}. Name each with LABEL=PATH, or in Python by a dictionary."
        )
