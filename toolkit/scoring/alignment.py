"""The paper's analysis of single pairs: whether a model puts a pair in the same fifth as people do."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from .comparison import Comparison

BINS = 5


def _ranks(values: np.ndarray) -> np.ndarray:
    """From 0 for the highest. Ties go by row order."""
    return np.argsort(np.argsort(-values, kind="stable"))


@dataclass(frozen=True)
class Alignment:
    """One benchmark's scored pairs, with each model at its best layer. Bin 1 is the most similar fifth."""

    pairs: pl.DataFrame
    cosines: dict[str, np.ndarray]

    @property
    def human_ranks(self) -> np.ndarray:
        return _ranks(self.pairs["human"].to_numpy())

    def _bins(self, ranks: np.ndarray) -> np.ndarray:
        return ranks * BINS // self.pairs.height + 1

    @property
    def human_bins(self) -> np.ndarray:
        return self._bins(self.human_ranks)

    @property
    def model_bins(self) -> np.ndarray:
        """(model, pair)"""
        return np.array([self._bins(_ranks(cosines)) for cosines in self.cosines.values()])

    def aligned_shares(self) -> dict[str, np.ndarray]:
        """For each model, the aligned share of all pairs, of people's top two bins and of their bottom two."""
        human = self.human_bins
        aligned = self.model_bins == human
        return {
            name: aligned[:, part].mean(axis=1)
            for name, part in {"all": human > 0, "similar": human <= 2, "dissimilar": human >= 4}.items()
        }

    def agreement_shares(self) -> dict[str, float]:
        aligned = self.model_bins == self.human_bins
        kinds = {"all models": aligned.all(axis=0), "no model": ~aligned.any(axis=0)}
        if len(aligned) > 1:
            kinds["only the baseline"] = aligned[0] & ~aligned[1:].any(axis=0)
            kinds["all but the baseline"] = ~aligned[0] & aligned[1:].all(axis=0)
        return {name: float(pairs.mean()) for name, pairs in kinds.items()}

    def disagreement(self) -> np.ndarray:
        """How far apart the models rank each pair, as a share of the list; for one model, how far from people."""
        ranks = [_ranks(cosines) for cosines in self.cosines.values()]
        return np.ptp(ranks if len(ranks) > 1 else [*ranks, self.human_ranks], axis=0) / self.pairs.height


def alignments(comparison: Comparison, best: pl.DataFrame) -> dict[str, Alignment]:
    """For each benchmark that has a pair for every bin."""
    covered = comparison.pairs.filter(comparison.covered(next(iter(comparison.layers))))
    found = {}
    for (benchmark,), pairs in covered.group_by("benchmark", maintain_order=True):
        layers = best.filter(benchmark=benchmark, subset="all").select("model", "layer").iter_rows()
        rows = {model: comparison.cosines[model][comparison.layers[model].index(layer)] for model, layer in layers}
        if pairs.height >= BINS:
            found[str(benchmark)] = Alignment(
                pairs, {model: row[pairs["pair"].to_numpy()] for model, row in rows.items()}
            )
    return found
