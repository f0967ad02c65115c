"""A vector for each occurrence of a word in its sentence."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...choices import Modality, Subwords
from ...errors import GroundvecError
from ...export.manifest import Manifest
from ..artifacts.paths import PathLike
from ..console.progress import Timings, log
from ..corpus.matching import Matcher
from ..corpus.reading import plain_text, sentence_column, tidy_rows
from ..extraction.model import Model
from ..extraction.settings import Layers, Pooling, check_features, choose_layers
from ..extraction.windows import WINDOW_SIZES, in_turn, windows_of, with_regions
from ..extraction.work import Position, Work
from ..images.features import FeatureInput, Features, ImageArrays, RegionArrays, open_features
from ..images.locating import ImageLocator
from ..inputs.arguments import as_list
from ..inputs.words import normal_word, read_words
from .export import export_model

_SMALL_JOB_CHARACTERS = 2000  # about one batch


@lru_cache(maxsize=1)
def _kept_model(folder: Path, fingerprint: str) -> Model:
    """The fingerprint tells a folder that was exported again from the one that is loaded."""
    return Model(folder)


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


def _run(work: Work, rows: pl.DataFrame) -> tuple[np.ndarray, pl.DataFrame]:
    """The distinct occurrence vectors, and a row for each occurrence that says which `vector` is its own."""
    model, pooling = work.model, work.pooling
    frames = windows_of(rows, WINDOW_SIZES[model.device.name], pooling.staged_states(model.manifest))
    if not frames:
        raise GroundvecError("None of the sentences has its image in the features.")
    runner = model.runner(
        pooling, work.features, split_batches=rows["text"].str.len_bytes().sum() < _SMALL_JOB_CHARACTERS
    )
    position, inputs = Position(), [frame.drop("sentence") for frame in frames]
    vectors = [np.empty((0, len(pooling.layers), pooling.width(model.manifest)), np.float32)]
    found, before = [], 0
    for step in work.steps(runner, lambda: in_turn(inputs), position):
        if step.pooled is not None:
            vectors.append(model.device.fetch(step.pooled))
            continue
        occurrences = step.window.plan.occurrences.with_row_index("vector", before)
        before += occurrences.height
        occurrences = occurrences.explode("rows").drop_nulls("rows")
        found.append(
            occurrences.with_columns(sentence=frames[position.window - 1]["sentence"].gather(occurrences["rows"]))
        )
    if position.skipped:
        log.warning("Skipped %d occurrences that the tokenizer turns into its unknown piece.", position.skipped)
    return np.concatenate(vectors), pl.concat(found).sort("sentence", "start", "stop")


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
        model = _kept_model(folder := export_model(model), Manifest.load(folder).fingerprint)
    written = sentence_column(as_list(sentences)).to_frame().select(plain_text(pl.col("text"))).to_series()
    for name, values in ("targets", targets), ("images", images):
        if values is not None and len(values) != len(written):
            raise GroundvecError(f"There are {len(written)} sentences, but {len(values)} {name}.")
    if written.is_empty():
        raise GroundvecError("The list of sentences is empty.")
    vocabulary = read_words(targets if targets is not None else as_list(words))
    matcher = Matcher(vocabulary)
    names, regions = _images(as_list(images), features) if model.manifest.region_input else ([], None)
    check_features(model.manifest, regions)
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
        rows = with_regions(locator.usable(rows.with_columns(captions["image"], captions["source"])), regions).drop(
            "image", "source"
        )
    pooling = Pooling(choose_layers(layers, model.manifest), subwords, "mean", modality)
    work = Work(model, matcher, pooling, regions, Timings())
    vectors, found = model.retrying_in_fp32(lambda: _run(work, rows), model.device.name)
    indent = (written.str.len_chars() - written.str.strip_chars_start().str.len_chars()).gather(found["sentence"])
    frame = found.select(
        "sentence", pl.Series("word", vocabulary).gather(found["word"]), pl.col("start", "stop") + indent
    )
    if targets is not None and (absent := len(written) - frame["sentence"].n_unique()):
        log.warning("%d of the sentences have no vector for their target, and so no row.", absent)
    return Embeddings(vectors[found["vector"].to_numpy()], frame.cast({"sentence": pl.Int64}), list(pooling.layers))
