"""Bootstrap intervals, and the cross-validated ρ of the best layer. Everything is seeded."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from ...kernels.statistics import resampled_spearman
from ..runtime.machine import usable_cores
from .comparison import FEWEST_PAIRS, Comparison, best_layers

RESAMPLES = 1000
FOLDS, REPEATS = 5, 10
_BOUNDS = (2.5, 97.5)


def _dense_ranks(values: np.ndarray) -> np.ndarray:
    return np.array([np.unique(row, return_inverse=True)[1] for row in np.atleast_2d(values)], np.uint32)


def spearman(cosines: np.ndarray, human: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """ρ as (row of `cosines`, row of `weights`)."""
    weights = np.ones((1, len(human))) if weights is None else weights
    return resampled_spearman(_dense_ranks(cosines), _dense_ranks(human)[0], weights.astype(np.float32))


def _interval(samples: np.ndarray) -> tuple[float | None, float | None]:
    if not (defined := samples[~np.isnan(samples)]).size:
        return None, None
    low, high = np.percentile(defined, _BOUNDS)
    return float(low), float(high)


def cross_validated(cosines: np.ndarray, pairs: pl.DataFrame, seed: int) -> float | None:
    """ρ when each pair is judged by the row of `cosines` (a layer, say) that is best on the other folds.

    A pair gets its rank within the chosen row, and one ρ is taken over all pairs, which avoids the bias of small
    folds. Repeats of a pair share a fold.
    """
    human = pairs["human"].to_numpy()
    words = pairs.select(pl.min_horizontal("word1", "word2") + "\n" + pl.max_horizontal("word1", "word2")).to_series()
    groups = words.rank("dense").to_numpy() - 1
    if groups.max(initial=0) + 1 < 2 * FOLDS:
        return None
    random = np.random.default_rng(seed)
    folds = np.array([random.permutation(groups.max() + 1)[groups] % FOLDS for _ in range(REPEATS)])
    training = (folds[:, None] != np.arange(FOLDS)[:, None]).reshape(-1, len(human))
    chosen = np.nan_to_num(spearman(cosines, human, training), nan=-2).argmax(axis=0).reshape(REPEATS, FOLDS)
    ranks = np.array([pl.Series(row).rank().to_numpy() for row in cosines])
    held_out = ranks[np.take_along_axis(chosen, folds, axis=1), np.arange(len(human))]
    rho = float(spearman(held_out, human).mean())
    return None if np.isnan(rho) else rho


def with_intervals(comparison: Comparison, scores: pl.DataFrame, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`scores` with a 95% interval (`low`, `high`), and its best layers, for models that are scored on the same pairs.

    The best layers also get `cross_validated`, and their `difference` from the baseline with a paired interval.
    """
    best, baseline = best_layers(scores), next(iter(comparison.layers))
    best_layer = {(model, name): layer for model, name, layer in best.select("model", "benchmark", "layer").iter_rows()}
    covered = comparison.pairs.filter(comparison.covered(baseline))

    def analyse(benchmark: str, subset: str) -> list[dict[str, object]]:
        pairs = covered.filter(pl.col("benchmark") == benchmark, pl.col("concrete") if subset == "concrete" else True)
        if (count := pairs.height) < FEWEST_PAIRS:
            return []
        cosines = {model: values[:, pairs["pair"].to_numpy()] for model, values in comparison.cosines.items()}
        # Every model meets the same resamples, which is what pairs the differences.
        random, stacked = np.random.default_rng(seed), np.vstack(list(cosines.values()))
        blocks = np.diff([*range(0, RESAMPLES, max(10_000_000 // count, 1)), RESAMPLES])
        weights = (random.multinomial(count, np.full(count, 1 / count), block) for block in blocks)
        rho = np.hstack([spearman(stacked, pairs["human"].to_numpy(), block) for block in weights])
        samples = dict(
            zip([(m, layer) for m, layers in comparison.layers.items() for layer in layers], rho, strict=True)
        )
        rows = []
        for (model, layer), sample in samples.items():
            row: dict[str, object] = {"model": model, "layer": layer, "benchmark": benchmark, "subset": subset}
            row["low"], row["high"] = _interval(sample)
            if layer == best_layer[model, benchmark] and model != baseline:
                row["difference_low"], row["difference_high"] = _interval(
                    sample - samples[baseline, best_layer[baseline, benchmark]]
                )
            if layer == best_layer[model, benchmark] and subset == "all":
                row["cross_validated"] = cross_validated(cosines[model], pairs, seed)
            rows.append(row)
        return rows

    with ThreadPoolExecutor(usable_cores()) as pool:
        parts = pool.map(analyse, *scores.select("benchmark", "subset").unique(maintain_order=True))
        keys = {name: scores.schema[name] for name in ("model", "layer", "benchmark", "subset")}
        extra = dict.fromkeys(("low", "high", "cross_validated", "difference_low", "difference_high"), pl.Float64)
        found = pl.DataFrame([row for part in parts for row in part], keys | extra)
    difference = pl.col("rho") - pl.col("rho").first().over("benchmark", "subset")
    best = best.with_columns(difference=pl.when(pl.col("model") != baseline).then(difference))
    scores, best = (frame.join(found, on=list(keys), how="left", maintain_order="left") for frame in (scores, best))
    return scores.drop("cross_validated", "difference_low", "difference_high"), best
