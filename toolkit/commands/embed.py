"""A vector for each occurrence of a word in its sentence."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...choices import Modality, Subwords
from ...errors import GroundvecError
from ..artifacts.paths import PathLike, exists, extension
from ..console.progress import Timings, log
from ..corpus.matching import Matcher
from ..corpus.reading import CorpusInput, names_a_file, plain_text, sentence_column, tidy_rows
from ..extraction.encoding import Position, encode
from ..extraction.model import Model, kept_model
from ..extraction.settings import Layers, Pooling, choose_layers
from ..extraction.sinks import OccurrenceSink
from ..extraction.task import Task
from ..extraction.windows import WINDOW_SIZES, table_windows
from ..images.features import FeatureInput, Features, ImageArrays, RegionArrays, open_features
from ..images.locating import ImageLocator
from ..images.source import image_source
from ..inputs.arguments import as_list, labelled
from ..inputs.image_ids import ImageFolders, refuse_clash
from ..inputs.tables import TABLES
from ..inputs.words import INVISIBLE, Words, read_vocabulary
from ..runtime.hardware import Hardware
from ..runtime.threads import uses_threads
from .boundary import checks_arguments
from .export import export_model
from .targets import open_corpus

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


def _is_corpus(item: Any) -> bool:
    is_sentence = isinstance(item, str) and " " in item and not exists(labelled(item)[1])  # such as "See notes.txt"
    return isinstance(item, pl.DataFrame) or (names_a_file(item) and not is_sentence)


def _sentences(given: Any, needs_images: bool) -> pl.DataFrame:
    """`text` as it was written, with `image` and `source` too if that was in a corpus's file."""
    items = as_list(given)
    if items and all(map(_is_corpus, items[:100])):
        rows = pl.concat((corpus := open_corpus(given)).chunks(compare_images=needs_images))
        refuse_clash(corpus.image_clash if needs_images else None)
        return rows
    return sentence_column(items).str.normalize("NFC").to_frame()


def _as_written(found: pl.DataFrame, written: pl.Series, plain: pl.Series) -> pl.DataFrame:
    """Offsets that count the indentation and the invisible characters again."""
    indents = plain.str.len_chars() - plain.str.strip_chars_start().str.len_chars()
    spans = found.select(pl.col("start", "stop") + indents.gather(found["sentence"])).to_numpy(writable=True)
    for number in (written.str.len_chars() != plain.str.len_chars()).arg_true():
        own = (found["sentence"] == number).to_numpy()
        hidden = [match.start() for match in INVISIBLE.finditer(written[number])]
        places = np.delete(np.arange(len(written[number])), hidden)
        spans[own] = np.stack([places[spans[own, 0]], places[spans[own, 1] - 1] + 1], axis=1)
    return found.with_columns(start=spans[:, 0], stop=spans[:, 1])


@checks_arguments
@uses_threads
def embed(
    model: PathLike | Model,
    sentences: str | Sequence[str] | CorpusInput,
    words: Words | None = None,
    *,
    targets: Sequence[str] | None = None,
    cased: bool = False,
    layers: Layers = None,
    subwords: Subwords = "mean",
    images: Sequence[str | int | ImageArrays] | None = None,
    features: FeatureInput = None,
    modality: Modality = "lang",
) -> Embeddings:
    """A vector for each occurrence, in the order of the sentences, with a frame that says which is which.

    Give `words` to look for in every sentence, or `targets`, one word for each sentence. A multimodal model takes
    `images`, one for each sentence: an id in `features`, or a pair of arrays (features, boxes).
    A corpus's file or frame may take the place of the sentences. The model is kept between calls.
    """
    if (words is None) == (targets is None):
        raise GroundvecError("Give either words to find in every sentence, or targets, one for each sentence.")
    if not isinstance(model, Model):
        model = kept_model(export_model(model), Hardware())
    given = _sentences(sentences, bool(model.manifest.region_input))
    written, plain = given["text"], plain_text(given["text"])
    targets, images = (None if values is None else as_list(values) for values in (targets, images))
    for name, values in ("targets", targets), ("images", images):
        if values is not None and len(values) != len(written):
            raise GroundvecError(f"There are {len(written)} sentences, but {len(values)} {name}.")
    if written.is_empty():
        raise GroundvecError("The list of sentences is empty.")
    is_one_word = isinstance(words, str) and extension(Path(words)) not in (".txt", *TABLES)
    listed = as_list(targets) if words is None else as_list(words) if is_one_word else words
    matcher = Matcher(*read_vocabulary(listed, cased))
    names, regions = _images(as_list(images), features) if model.manifest.region_input else ([], None)
    source = image_source(model.manifest, regions)
    rows = plain.str.strip_chars().to_frame().with_row_index("sentence")
    if targets is not None:
        rows = rows.with_columns(word=matcher.numbers(pl.Series(targets, dtype=pl.String)).fill_null(-1))
    if regions:
        locator = ImageLocator(regions.index, matcher, skip_missing=False)
        named = rows.with_columns(image=pl.Series(names or [None] * len(written), dtype=pl.String))
        folders = ImageFolders()
        is_corpus = "image" in given.columns and not names
        captions = given if is_corpus else tidy_rows(named, regions.ties[0] or "the sentences", folders=folders)
        refuse_clash(folders.clash())
        rows = locator.usable(rows.with_columns(captions["image", "source"])).drop("image", "source")
    pooling = Pooling(choose_layers(layers, model.manifest, subwords), subwords, "mean", modality)
    task = Task(model, matcher, pooling, source, is_small=written.str.len_bytes().sum() < _SMALL_JOB_CHARACTERS)
    vectors, found = model.running(lambda: _run(task, rows), model.device.name)
    frame = _as_written(found, written, plain).select(
        "sentence", pl.Series("word", matcher.words).gather(found["word"]), "start", "stop"
    )
    if targets is not None and (absent := len(written) - frame["sentence"].n_unique()):
        log.warning("%d of the sentences have no vector for their target, and so no row.", absent)
    return Embeddings(vectors, frame.cast({"sentence": pl.Int64}), list(pooling.layers))
