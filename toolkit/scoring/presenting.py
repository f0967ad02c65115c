"""Scores as users see them."""

import polars as pl

from ...errors import some
from ..console.formatting import as_table, cell_text
from ..console.progress import log
from ..stores.vectors import Vectors
from .comparison import FEWEST_PAIRS, best_layers


def annotated(scores: pl.DataFrame, models: list[Vectors]) -> pl.DataFrame:
    """Scores with `random_weights`. Says where there is no ρ."""
    if (lacking := scores.filter(pl.col("rho").is_null(), subset="all")).height:
        counts = {model.label: len(model.layers) for model in models}
        where = some(
            f"{model} on {benchmark}" + (f" at layer {some(layers)}" if len(layers) < counts[model] else "")
            for model, benchmark, layers in lacking.group_by("model", "benchmark", maintain_order=True)
            .agg("layer")
            .rows()
        )
        log.warning("No ρ for %s: it needs %d or more pairs, and scores that are not all equal.", where, FEWEST_PAIRS)
    return scores.with_columns(random_weights=pl.col("model").is_in([m.label for m in models if m.random_weights]))


def layer_tables(scores: pl.DataFrame) -> str:
    """For each model and subset, ρ by layer and benchmark, with a star at the layer that is best on all pairs."""
    best = set(best_layers(scores).drop_nulls("rho").select("model", "benchmark", "layer").iter_rows())
    blocks = []
    for (model, subset, random), part in scores.group_by("model", "subset", "random_weights", maintain_order=True):
        columns = {" ": [*map(str, part["layer"].unique(maintain_order=True)), "pairs"]}
        for (benchmark,), rows in part.group_by("benchmark", maintain_order=True):
            cells = [
                cell_text(rho) + " *"[(model, benchmark, layer) in best]
                for layer, rho in rows["layer", "rho"].iter_rows()
            ]
            columns[str(benchmark)] = [*cells, f"{rows['pairs'][0]}/{rows['total'][0]}"]
        title = f"{cell_text(model)}{' (RANDOM WEIGHTS)' if random else ''}: ρ by layer, on {subset} pairs\n"
        blocks.append(title + as_table(pl.DataFrame(columns)))
    return "\n".join([*blocks, "* marks the layer that is best on all pairs.\n"])
