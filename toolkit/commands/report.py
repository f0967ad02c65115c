"""The `report` command."""

from pathlib import Path

import polars as pl

from ...errors import GroundvecError
from ..artifacts.paths import PathLike, existing
from ..corpus.reading import Corpus, CorpusInput
from ..inputs.arguments import as_list
from ..inputs.datasets import Benchmarks, load_benchmarks, load_norms
from ..inputs.words import Norms
from ..report.files import report_output
from ..report.page import PooledSentences, write_report
from ..runtime.threads import uses_threads
from .loading import ManyVectors
from .score import load_for_scoring


@uses_threads
def report(
    vectors: ManyVectors,
    output: PathLike,
    benchmarks: Benchmarks = None,
    *,
    norms: Norms | None = None,
    corpus: CorpusInput | None = None,
    images: PathLike | None = None,
    transform: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> pl.DataFrame:
    """Write the paper's analysis as one HTML page, and its tables and figures in the folder `NAME-files` beside it.

    The first model is the baseline. `corpus` (the sample) adds table 2 and figure 5, and `images` its photos.
    Returns each model's best layer per benchmark, with intervals and the cross-validated ρ.
    """
    (target := report_output(Path(output), overwrite)).check()
    if images and not as_list(corpus):
        raise GroundvecError("--images needs --corpus, which says what each photo shows.")
    sample, photos = Corpus(corpus) if corpus is not None else None, [existing(images)] if images else []
    pair_sets = load_benchmarks(benchmarks)
    models = load_for_scoring(vectors, pair_sets, transform)
    return write_report(
        target, models, pair_sets, load_norms(norms), PooledSentences.read(sample, photos) if sample else None, seed
    )
