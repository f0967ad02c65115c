"""Every number in a report, before any layout."""

from dataclasses import dataclass

import polars as pl

from ..scoring.alignment import Alignment, alignments
from ..scoring.comparison import Comparison
from ..scoring.presenting import annotated
from ..scoring.statistics import with_intervals
from ..stores.vectors import Vectors
from .published import published


@dataclass(frozen=True)
class Analysis:
    models: list[Vectors]
    comparison: Comparison
    scores: pl.DataFrame
    best: pl.DataFrame
    alignments: dict[str, Alignment]

    @classmethod
    def of(cls, models: list[Vectors], comparison: Comparison, seed: int) -> "Analysis":
        scores, best = with_intervals(comparison, annotated(comparison.scores(), models), seed)
        names = {model.label: model.attrs["model"].get("paper_model") for model in models}
        rows = [
            (subset == "all" and published(names[model], benchmark)) or (None, None)
            for model, benchmark, subset in best.select("model", "benchmark", "subset").iter_rows()
        ]
        best = best.hstack(pl.DataFrame(rows, {"published_rho": pl.Float64, "published_layer": pl.Int64}, orient="row"))
        return cls(models, comparison, scores, best, alignments(comparison, best))

    @property
    def names(self) -> dict[str, str]:
        """What each model is called in tables and figures, which may be shown without the page."""
        return {
            model.label: model.label + (" (random weights)" if model.random_weights else "") for model in self.models
        }

    @property
    def scored_pairs(self) -> pl.DataFrame:
        return self.comparison.pairs.filter(self.comparison.covered(self.models[0].label))


def benchmark_statistics(pairs: pl.DataFrame, scored: pl.DataFrame) -> pl.DataFrame:
    """The paper's table 1: pairs, words and mean concreteness, of each benchmark and of the part that is scored."""
    words = pl.col("word1").append(pl.col("word2")).n_unique()
    whole, found = (
        frame.group_by("benchmark", maintain_order=True).agg(
            pairs=pl.len(), words=words, concreteness=pl.col("concreteness").mean()
        )
        for frame in (pairs, scored)
    )
    table = whole.join(found, on="benchmark", how="left", suffix="_found", maintain_order="left")
    return table.with_columns(pl.col("pairs_found", "words_found").fill_null(0))
