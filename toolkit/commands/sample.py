"""The `sample` command."""

from pathlib import Path

import polars as pl

from ...choices import Split
from ...errors import GroundvecError
from ..artifacts.paths import PathLike
from ..console.progress import log
from ..corpus.reading import Corpus, CorpusInput
from ..corpus.sampling import Sampling, sample_output
from ..images.features import FeatureInput, open_features
from ..inputs.arguments import as_list
from ..inputs.datasets import Benchmarks, benchmarks_at_hand, load_benchmarks, target_words
from ..inputs.words import Words


def sample(
    corpus: CorpusInput,
    output: PathLike | None = None,
    *,
    words: Words | None = None,
    benchmarks: Benchmarks = None,
    per_word: int = 100,
    seed: int = 0,
    in_order: bool = False,
    features: FeatureInput = None,
    skip_missing_images: bool = False,
    text_column: str | None = None,
    image_column: str | None = None,
    split: Split = "auto",
    overwrite: bool = False,
) -> pl.DataFrame:
    """The union, over the words, of the first `per_word` rows that hold each, in a seeded order or the file's.

    Returns the columns `text`, `image` and `source`, and writes them as Parquet if `output` is given.
    With `features`, every row that holds a word must have its image there, unless `skip_missing_images`.
    """
    reader = Corpus(corpus, text_column, image_column, split)
    target = sample_output(Path(output), overwrite, reader.paths) if output else None
    if target:
        if target.path.suffix.lower() != ".parquet":
            raise GroundvecError(f"A sample is a Parquet file, so its name must end in .parquet, unlike {output}.")
        target.check()
    targets, regions = target_words(words, benchmarks), open_features(features)
    index = regions.index if regions else []
    sampling = Sampling(reader, targets, per_word, None if in_order else seed, index, skip_missing_images)
    if not target:
        return sampling.draw()[0]
    pair_sets = load_benchmarks(benchmarks if as_list(benchmarks) else benchmarks_at_hand())
    rows = sampling.write(target, pair_sets)
    log.info("Wrote %s. Pairs are counted in %s.", output, ", ".join(pair_sets))
    return rows
