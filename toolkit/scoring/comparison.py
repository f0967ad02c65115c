"""Cosines for each model, layer and pair, and their rank correlation with the human scores."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl

from ...choices import PairRule, check_choice
from ...kernels.statistics import pair_cosines
from ..console.progress import log
from ..inputs.datasets import PairSets
from ..inputs.words import normal_words
from ..runtime.machine import usable_cores
from ..stores.vectors import Vectors

CONCRETE = 4  # the least rating of a concrete word
FEWEST_PAIRS = 3


def rated_pairs(pair_sets: PairSets, norms: pl.DataFrame) -> pl.DataFrame:
    """All pairs, numbered in `pair`, with `benchmark`, `word1`, `word2`, `human`, `concreteness` and `concrete`.

    `concrete` is null throughout a benchmark of which the norms rate under half the words.
    """
    parts, is_cased = [], (norms["word"] != norms["word"].str.to_lowercase()).any()
    folded = norms.with_columns(normal_words(norms["word"])).group_by("word").mean() if is_cased else norms
    for name, pairs in pair_sets.items():
        for side in "12":
            written = pairs[f"word{side}"]
            exact, lowered = (
                keys.to_frame("word").join(ratings, on="word", how="left", maintain_order="left")["concreteness"]
                for keys, ratings in ((written, norms), (normal_words(written), folded))
            )
            pairs = pairs.with_columns(exact.fill_null(lowered).alias(f"rating{side}"))
        words = normal_words(pl.concat([pairs["word1"], pairs["word2"]])).unique()
        is_rated = 2 * words.is_in(folded["word"].implode()).sum() >= len(words)
        both = ((pl.col("rating1") >= CONCRETE) & (pl.col("rating2") >= CONCRETE)).fill_null(False)
        mean = (pl.col("rating1") + pl.col("rating2")) / 2
        rated = (
            {"concreteness": mean, "concrete": both}
            if is_rated
            else {"concreteness": pl.lit(None, pl.Float64), "concrete": pl.lit(None, pl.Boolean)}
        )
        parts.append(pairs.select(pl.lit(name).alias("benchmark"), "word1", "word2", "human", **rated))
    return pl.concat(parts).with_row_index("pair")


@dataclass(frozen=True)
class Comparison:
    pairs: pl.DataFrame  # as `rated_pairs` gives them
    layers: dict[str, list[int]]  # by model; the first is the baseline
    cosines: dict[str, np.ndarray]  # by model, (layer, pair), with NaN throughout a pair that is left out

    @property
    def benchmarks(self) -> list[str]:
        return self.pairs["benchmark"].unique(maintain_order=True).to_list()

    def covered(self, model: str) -> np.ndarray:
        return ~np.isnan(self.cosines[model][0])

    def scores(self) -> pl.DataFrame:
        """A row per model, layer, benchmark and subset: `pairs` scored of the `total`, and `rho` or null."""
        subsets = pl.concat(
            [
                self.pairs.with_columns(subset=pl.lit("all")),
                self.pairs.filter("concrete").with_columns(subset=pl.lit("concrete")),
            ]
        )
        subsets = subsets.select("pair", "benchmark", "subset", "human")
        totals = self.pairs.group_by("benchmark", maintain_order=True).agg(
            all=pl.len(), concrete=pl.when(pl.col("concrete").is_not_null().any()).then(pl.col("concrete").sum())
        )
        totals = totals.with_row_index().unpivot(
            index=["index", "benchmark"], variable_name="subset", value_name="total"
        )
        totals = totals.drop_nulls().sort("index", "subset").drop("index")
        rho = pl.corr(pl.col("human").rank(), pl.col("similarity").rank()).fill_nan(None)
        parts = []
        for model, layers in self.layers.items():
            pairs = np.flatnonzero(self.covered(model)).astype(np.uint32)
            columns = {
                "layer": np.repeat(layers, len(pairs)),
                "pair": np.tile(pairs, len(layers)),
                "similarity": self.cosines[model][:, pairs].ravel(),
            }
            found = pl.DataFrame(columns).join(subsets, on="pair", maintain_order="left_right")
            found = found.group_by("layer", "benchmark", "subset").agg(
                pairs=pl.len(), rho=pl.when(pl.len() >= FEWEST_PAIRS).then(rho)
            )
            grid = pl.DataFrame({"model": model, "layer": layers}).join(
                totals, how="cross", maintain_order="left_right"
            )
            parts.append(grid.join(found, on=["layer", "benchmark", "subset"], how="left", maintain_order="left"))
        counts = pl.col("pairs", "total").fill_null(0).cast(pl.Int64)
        return pl.concat(parts).select("model", "layer", "benchmark", "subset", counts, "rho")


def best_layers(scores: pl.DataFrame) -> pl.DataFrame:
    """The rows of `scores` at each model's best layer for the whole of each benchmark. The lower layer wins a tie."""
    whole = scores.filter(pl.col("subset") == "all").sort("rho", descending=True, nulls_last=True, maintain_order=True)
    keys = ["model", "benchmark", "layer"]
    best = scores.join(whole.unique(keys[:2], keep="first"), on=keys, how="semi", maintain_order="left")
    order = [pl.col(key).cast(pl.Enum(scores[key].unique(maintain_order=True))) for key in keys[:2]]
    return best.sort(order, maintain_order=True)


def _cosines(vectors: Vectors, pairs: pl.DataFrame) -> np.ndarray:
    words = pl.concat([pairs["word1"], pairs["word2"]]).unique()
    index = pl.DataFrame({"word": words, "row": pl.Series(map(vectors.find, words), dtype=pl.Int64)}).drop_nulls()
    found = pairs.join(index, left_on="word1", right_on="word").join(
        index, left_on="word2", right_on="word", suffix="2"
    )
    pair, first, second = (found[name].to_numpy() for name in ("pair", "row", "row2"))
    cosines = np.full((len(vectors.layers), pairs.height), np.nan)
    with ThreadPoolExecutor(min(usable_cores(), 4)) as pool:
        cosines[:, pair] = list(
            pool.map(lambda layer: pair_cosines(vectors.layer(layer), first, second), vectors.layers)
        )
    cosines[:, np.isnan(cosines).any(axis=0)] = np.nan  # a zero vector has no direction
    return cosines


def caveats(models: list[Vectors]) -> list[str]:
    """What a reader must know before comparing these models."""
    notes = [f"{model.label} comes from RANDOM WEIGHTS." for model in models if model.random_weights]
    stores = [model for model in models if "job" in model.attrs]
    for store in stores[1:]:
        if store.record.job["corpus"] != stores[0].record.job["corpus"]:
            notes.append(f"{store.label} was pooled over another sample than {stores[0].label}.")
        if (precision := store.record.precision) != (first := stores[0].record.precision):
            notes.append(f"{store.label} was run in {precision}, and {stores[0].label} in {first}.")
    return notes


def compare(models: list[Vectors], pairs: pl.DataFrame, rule: PairRule = "shared") -> tuple[Comparison, list[str]]:
    """The comparison, and the caveats, which are also logged."""
    check_choice("pairs", rule, PairRule)
    comparison = Comparison(pairs, {m.label: m.layers for m in models}, {m.label: _cosines(m, pairs) for m in models})
    notes = caveats(models)
    if rule == "shared":
        covered = {label: comparison.covered(label) for label in comparison.layers}
        anywhere, everywhere = np.any(list(covered.values()), axis=0), np.all(list(covered.values()), axis=0)
        culprits: dict[int, list[str]] = {}
        for label, own in covered.items():
            culprits.setdefault(int((anywhere & ~own).sum()), []).append(label)
            comparison.cosines[label][:, ~everywhere] = np.nan
        costs = [f"{lost:,} for {', '.join(labels)}" for lost, labels in sorted(culprits.items(), reverse=True) if lost]
        if costs:
            notes.append(
                f"{int((anywhere & ~everywhere).sum()):,} pairs are left out for every model, because some lack one of "
                f"their words: {'; '.join(costs)}. With --pairs own, score keeps each model's own."
            )
    for note in notes:
        log.warning("%s", note)
    return comparison, notes
