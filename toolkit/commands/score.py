"""The `score` command."""

import polars as pl

from ...choices import PairRule
from ..inputs.datasets import Benchmarks, PairSets, load_benchmarks, load_norms, vocabulary
from ..inputs.words import Norms
from ..runtime.threads import uses_threads
from ..scoring.comparison import compare, rated_pairs
from ..scoring.presenting import annotated
from ..stores.transforms import parse_transform
from ..stores.vectors import Vectors
from .loading import ManyVectors, load_many


def load_for_scoring(vectors: ManyVectors, pair_sets: PairSets, transform: str | None) -> list[Vectors]:
    # A transform is fitted on all of a file's words, so that the choice of benchmarks cannot change it.
    wanted = None if parse_transform(transform) else vocabulary(pair_sets)
    return [model.transformed(transform) for model in load_many(vectors, wanted)]


@uses_threads
def score(
    vectors: ManyVectors,
    benchmarks: Benchmarks = None,
    *,
    norms: Norms | None = None,
    transform: str | None = None,
    pairs: PairRule = "shared",
) -> pl.DataFrame:
    """Spearman's ρ between cosines and human scores, for each model, layer, benchmark and subset (`all`, `concrete`).

    Models are scored on the pairs that all of them cover, unless `pairs` is `own`. `rho` is null where there is none.
    """
    pair_sets = load_benchmarks(benchmarks)
    models = load_for_scoring(vectors, pair_sets, transform)
    comparison, _ = compare(models, rated_pairs(pair_sets, load_norms(norms)), pairs)
    return annotated(comparison.scores(), models)
