"""The `report` command."""

from pathlib import Path

import polars as pl

from ...errors import GroundvecError
from ..artifacts.paths import PathLike, existing
from ..corpus.reading import CorpusInput
from ..inputs.arguments import ColumnNames, as_list, refuse_unused_columns
from ..inputs.datasets import Benchmarks, load_benchmarks, load_norms
from ..inputs.words import Norms
from ..report.files import report_output
from ..report.page import PooledSentences, write_report
from ..runtime.threads import uses_threads
from .boundary import checks_arguments
from .loading import ManyVectors
from .score import load_for_scoring, pairs_for
from .targets import open_corpus


@checks_arguments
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
    columns: ColumnNames = None,
    cased: bool = False,
    overwrite: bool = False,
) -> pl.DataFrame:
    """Write the paper's analysis as one HTML page, and its tables and figures in the folder `NAME-files` beside it.

    The first model is the baseline. `corpus` (the sample) adds table 2 and figure 5, and `images` its photos.
    Returns each model's best layer per benchmark, with intervals and the cross-validated ρ.
    """
    (target := report_output(Path(output), overwrite)).check()
    if images and not as_list(corpus):
        raise GroundvecError("--images needs --corpus, which says what each photo shows.")
    sample = None if corpus is None else open_corpus(corpus, is_judged=False)
    photos = [existing(images)] if images else []
    refuse_unused_columns(columns, norms=norms)
    written = load_benchmarks(benchmarks, cased=True, columns=columns)
    models = load_for_scoring(vectors, written, transform, cased)
    pair_sets, ratings = pairs_for(models, written), load_norms(norms, columns, any(model.cased for model in models))
    shown = PooledSentences.read(sample, photos) if sample else None
    return write_report(target, models, pair_sets, ratings, shown, seed)
