"""A vector for each occurrence of a word in its sentence."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...choices import Modality, Subwords
from ...errors import GroundvecError
from ..artifacts.paths import PathLike
from ..console.progress import Timings, log
from ..corpus.matching import Matcher
from ..corpus.reading import plain_text, sentence_column, tidy_rows
from ..extraction.encoding import Position, encode
from ..extraction.model import Model, kept_model
from ..extraction.settings import Layers, Pooling, choose_layers
from ..extraction.sinks import OccurrenceSink
from ..extraction.task import Task
from ..extraction.windows import WINDOW_SIZES, table_windows
from ..images.features import FeatureInput, Features, ImageArrays, RegionArrays, open_features
from ..images.locating import ImageLocator
from ..images.source import image_source
from ..inputs.arguments import as_list
from ..inputs.words import normal_word, read_words
from ..runtime.hardware import Hardware
from ..runtime.threads import uses_threads
from .export import export_model

_SMALL_JOB_CHARACTERS = 2000  # about one batch


class Embeddings(NamedTuple):
    vectors: np.ndarray  # (occurrence, layer, dim) float32
    occurrences: pl.DataFrame  # a row each: `sentence` (its number), `word`, and `start` and `stop` in its NFC form
    layers: list[int]


def _images(images: list[Any], features: FeatureInput) -> tuple[list[str], Features | None]:
    """Each sentence's image id, and where its features are. Arrays that serve several sentences are one image."""
    if not any(isinstance(image, tuple) for image in images):
        return [str(image) for image in images], open_features(features)
    if features or not all(isinstance(image, tuple) and len(image) == 2 for image in images):
        raise GroundvecError(
            "Give every image as a pair of arrays (features, boxes), or every one as an id in features."
        )
    first: dict[tuple[int, int], str] = {}
    names = [first.setdefault((id(image[0]), id(image[1])), str(number)) for number, image in enumerate(images)]
    return names, Features([RegionArrays(dict(zip(names, images, strict=True)))], [None])


def _run(task: Task, rows: pl.DataFrame) -> tuple[np.ndarray, pl.DataFrame]:
    if rows.is_empty():
        raise GroundvecError("None of the sentences has its image in the features.")
    sink, size = OccurrenceSink(task.model.device), WINDOW_SIZES[task.model.device.name]
    *_, done = encode(task, lambda: table_windows(rows, task, size), sink, Position(), Timings())
    if task.images:
        task.images.features.watch.check()
    if done.skipped:
        log.warning("Skipped %d occurrences that the tokenizer turns into its unknown piece.", done.skipped)
    return sink.in_order()


@uses_threads
def embed(
    model: PathLike | Model,
    sentences: str | Sequence[str],
    words: str | Sequence[str] | None = None,
    *,
    targets: Sequence[str] | None = None,
    layers: Layers = None,
    subwords: Subwords = "mean",
    images: Sequence[str | int | ImageArrays] | None = None,
    features: FeatureInput = None,
    modality: Modality = "lang",
) -> Embeddings:
    """A vector for each occurrence, in the order of the sentences, with a frame that says which is which.

    Give `words` to look for in every sentence, or `targets`, one word for each sentence. A multimodal model takes
    `images`, one for each sentence: an id in `features`, or a pair of arrays (features, boxes).
    The model is kept between calls.
    """
    if (words is None) == (targets is None):
        raise GroundvecError("Give either words to find in every sentence, or targets, one for each sentence.")
    if not isinstance(model, Model):
        model = kept_model(export_model(model), Hardware())
    written = sentence_column(as_list(sentences)).to_frame().select(plain_text(pl.col("text"))).to_series()
    for name, values in ("targets", targets), ("images", images):
        if values is not None and len(values) != len(written):
            raise GroundvecError(f"There are {len(written)} sentences, but {len(values)} {name}.")
    if written.is_empty():
        raise GroundvecError("The list of sentences is empty.")
    vocabulary = read_words(targets if targets is not None else as_list(words))
    matcher = Matcher(vocabulary)
    names, regions = _images(as_list(images), features) if model.manifest.region_input else ([], None)
    source = image_source(model.manifest, regions)
    rows = written.str.strip_chars().to_frame().with_row_index("sentence")
    if targets is not None:
        numbers = {word: number for number, word in enumerate(vocabulary)}
        rows = rows.with_columns(
            word=pl.Series([numbers.get(normal_word(word), -1) for word in targets], dtype=pl.Int32)
        )
    if regions:
        locator = ImageLocator(regions.index, matcher, skip_missing=False)
        named = rows.with_columns(image=pl.Series(names or [None] * len(written), dtype=pl.String))
        captions = tidy_rows(named, regions.ties[0] or "the sentences")
        rows = locator.usable(rows.with_columns(captions["image", "source"])).drop("image", "source")
    pooling = Pooling(choose_layers(layers, model.manifest, subwords), subwords, "mean", modality)
    task = Task(model, matcher, pooling, source, is_small=written.str.len_bytes().sum() < _SMALL_JOB_CHARACTERS)
    vectors, found = model.running(lambda: _run(task, rows), model.device.name)
    indent = (written.str.len_chars() - written.str.strip_chars_start().str.len_chars()).gather(found["sentence"])
    frame = found.select(
        "sentence", pl.Series("word", vocabulary).gather(found["word"]), pl.col("start", "stop") + indent
    )
    if targets is not None and (absent := len(written) - frame["sentence"].n_unique()):
        log.warning("%d of the sentences have no vector for their target, and so no row.", absent)
    return Embeddings(vectors, frame.cast({"sentence": pl.Int64}), list(pooling.layers))
