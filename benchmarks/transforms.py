"""What dropping principal components gains, when their number and the layer are both chosen by cross-validation."""

import argparse

import numpy as np
import polars as pl

import groundvec
from groundvec.toolkit.console.formatting import as_table
from groundvec.toolkit.inputs.datasets import load_benchmarks
from groundvec.toolkit.inputs.words import read_norms
from groundvec.toolkit.scoring.comparison import compare, rated_pairs
from groundvec.toolkit.scoring.statistics import cross_validated


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("-b", "--benchmark", action="append")
    parser.add_argument("--most", type=int, default=10, help="the most components to drop")
    options = parser.parse_args()
    vectors, pairs = (
        groundvec.load_vectors(options.store),
        rated_pairs(load_benchmarks(options.benchmark), read_norms({})),
    )

    def cosines(transform):
        return compare([vectors.transformed(transform)], pairs)[0].cosines[vectors.label]

    candidates = {"none": cosines(None), "drop:K": np.vstack([cosines(f"drop:{k}") for k in range(options.most + 1)])}
    covered = pairs.filter(~np.isnan(candidates["none"][0])).partition_by("benchmark")
    rows = [
        {"transform": name}
        | {part["benchmark"][0]: cross_validated(values[:, part["pair"].to_numpy()], part, seed=0) for part in covered}
        for name, values in candidates.items()
    ]
    print(as_table(pl.DataFrame(rows)), end="")


if __name__ == "__main__":
    main()
