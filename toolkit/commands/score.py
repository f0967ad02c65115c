"""The `score` command."""

import polars as pl

from ...choices import PairRule
from ..inputs.arguments import ColumnNames, refuse_unused_columns
from ..inputs.datasets import Benchmarks, PairSets, folded, load_benchmarks, load_norms, vocabulary
from ..inputs.words import Norms
from ..runtime.threads import uses_threads
from ..scoring.comparison import compare, rated_pairs
from ..scoring.presenting import annotated
from ..stores.static import spelling_error
from ..stores.transforms import parse_transform
from ..stores.vectors import Vectors
from .boundary import checks_arguments
from .loading import ManyVectors, load_many


def load_for_scoring(vectors: ManyVectors, pair_sets: PairSets, transform: str | None, cased: bool) -> list[Vectors]:
    # A transform is fitted on all of a file's words, so that the choice of benchmarks cannot change it.
    words = vocabulary(pair_sets)
    models = load_many(vectors, None if parse_transform(transform) else words, cased)
    for model in models:
        if "job" not in model.attrs and len(model) and not any(word in model for word in words):
            raise spelling_error(model.label, words, model.words[:5])
    return [model.transformed(transform) for model in models]


def pairs_for(models: list[Vectors], written: PairSets) -> PairSets:
    """The pairs in their own case if any model keeps case. Those that do not must still tell a pair's words apart."""
    lowered = written if all(model.cased for model in models) else folded(written)
    return written if any(model.cased for model in models) else lowered


@checks_arguments
@uses_threads
def score(
    vectors: ManyVectors,
    benchmarks: Benchmarks = None,
    *,
    norms: Norms | None = None,
    transform: str | None = None,
    pairs: PairRule = "shared",
    columns: ColumnNames = None,
    cased: bool = False,
) -> pl.DataFrame:
    """Spearman's ρ between cosines and human scores, for each model, layer, benchmark and subset (`all`, `concrete`).

    Models are scored on the pairs that all of them cover, unless `pairs` is `own`. `rho` is null where there is none.
    """
    refuse_unused_columns(columns, norms=norms)
    written = load_benchmarks(benchmarks, cased=True, columns=columns)
    models = load_for_scoring(vectors, written, transform, cased)
    ratings = load_norms(norms, columns, any(model.cased for model in models))
    comparison, _ = compare(models, rated_pairs(pairs_for(models, written), ratings), pairs)
    return annotated(comparison.scores(), models)
