"""The report's tables, numbered as in the paper. Each has cells to show, and a frame of the numbers for CSV."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ..scoring.alignment import Alignment
from ..scoring.statistics import FOLDS
from .analysis import Analysis, benchmark_statistics


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""  # smaller, under the text
    style: str = ""  # "best", or "bin1" to "bin5"


@dataclass(frozen=True)
class ReportTable:
    file_name: str
    title: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    data: pl.DataFrame


def number(value: float | None, digits: int = 3, sign: str = "") -> str:
    return "n/a" if value is None else f"{value:{sign}.{digits}f}".replace("-", "−")


def interval(low: float | None, high: float | None, sign: str = "") -> str:
    return "" if low is None else f"{number(low, 3, sign)} to {number(high, 3, sign)}"


def _benchmarks(analysis: Analysis) -> ReportTable:
    data = benchmark_statistics(analysis.comparison.pairs, analysis.scored_pairs)
    rows = [
        [Cell(label), *(Cell(f"{value:,}" if isinstance(value, int) else number(value, 2)) for value in data[column])]
        for name in ("pairs", "words", "concreteness")
        for label, column in ((f"{name}, all", name), (f"{name}, scored", f"{name}_found"))
    ]
    caption = "A pair is scored if every model has both its words. Its concreteness is the mean of theirs, from 1 to 5."
    return ReportTable("table1-benchmarks", "Table 1. Benchmarks", caption, ["", *data["benchmark"]], rows, data)


def sample_table(data: pl.DataFrame) -> ReportTable:
    def cell(value: Any) -> Cell:
        return Cell(value if isinstance(value, str) else f"{value:,}" if isinstance(value, int) else number(value, 1))

    header = ["source", "rows", "drawn from", "images", "words a sentence", "target words", "pairs"]
    rows = [[cell(value) for value in row] for row in data.iter_rows()]
    return ReportTable(
        "table2-sample",
        "Table 2. The sample",
        "The sentences that were pooled, and what they cover.",
        header,
        rows,
        data,
    )


def _by_model(
    analysis: Analysis, data: pl.DataFrame, cell: Callable[[dict[str, Any]], Cell]
) -> tuple[list[str], list[list[Cell]]]:
    """A row for each model in `data`, and a column for each benchmark."""
    groups = data.group_by("model", maintain_order=True)
    rows = [[Cell(analysis.names[str(model)]), *map(cell, part.iter_rows(named=True))] for (model,), part in groups]
    return ["model", *data["benchmark"].unique(maintain_order=True)], rows


def _best(analysis: Analysis, subset: str) -> tuple[pl.DataFrame, list[str], list[list[Cell]]]:
    data = analysis.best.filter(subset=subset)

    def cell(row: dict[str, Any]) -> Cell:
        layer = f" ({row['layer']})" if len(analysis.comparison.layers[row["model"]]) > 1 or row["layer"] else ""
        text = number(row["rho"], 4) + (layer if row["rho"] is not None else "")
        return Cell(text, interval(row["low"], row["high"]), "best" if row["top"] and len(analysis.models) > 1 else "")

    header, rows = _by_model(
        analysis, data.with_columns(top=pl.col("rho") == pl.col("rho").max().over("benchmark")), cell
    )
    counts = data.unique("benchmark", maintain_order=True)["pairs"]
    return data, header, [*rows, [Cell("pairs"), *(Cell(f"{count:,}") for count in counts)]]


def _results(analysis: Analysis) -> list[ReportTable]:
    data, header, rows = _best(analysis, "all")
    caption = (
        "Spearman's ρ at the layer in brackets, which is the best on these same pairs, with a 95% bootstrap interval."
    )
    for place, model in reversed(list(enumerate(analysis.models))):
        theirs = data.filter(model=model.label).select("published_rho", "published_layer")
        if theirs["published_rho"].is_not_null().any():
            cells = [
                Cell(number(rho, 4) + ("" if layer is None else f" ({layer})"), style="published")
                for rho, layer in theirs.iter_rows()
            ]
            rows.insert(place + 1, [Cell(f"{model.label}, as published", style="published"), *cells])
    if len(rows) > len(analysis.models) + 1:
        caption += (
            " Published figures are from Pezzelle et al. (2021), on their own sample of COCO and VIST and their "
            "own pairs."
        )
    tables = [ReportTable("table4-best-layers", "Table 4. Best layers", caption, header, rows, data)]

    header, rows = _by_model(
        analysis, data, lambda row: Cell(number(row["cross_validated"], 4), f"in-sample {number(row['rho'], 4)}")
    )
    caption = (
        "Choosing a layer on the reported pairs flatters it. Here each pair is judged by the layer that is best "
        f"on the other folds of {FOLDS}."
    )
    columns = data.select("model", "benchmark", "rho", "cross_validated", "random_weights")
    tables.append(ReportTable("table4b-cross-validated", "Table 4b. Cross-validated ρ", caption, header, rows, columns))

    if (others := data.filter(pl.col("model") != analysis.models[0].label)).height:

        def difference(row: dict[str, Any]) -> Cell:
            low, high = row["difference_low"], row["difference_high"]
            return Cell(
                number(row["difference"], 4, "+"),
                interval(low, high, "+"),
                "best" if low is not None and low * high > 0 else "",
            )

        caption = (
            f"Each model's best ρ less that of {analysis.models[0].label}, with a paired 95% bootstrap interval. "
            "Bold where that excludes zero; no correction is made for the number of comparisons."
        )
        columns = others.select("model", "benchmark", pl.col("^difference.*$"), "random_weights")
        tables.append(
            ReportTable(
                "table4c-differences",
                "Table 4c. Differences from the baseline",
                caption,
                *_by_model(analysis, others, difference),
                columns,
            )
        )
    return tables


def _concrete(analysis: Analysis) -> list[ReportTable]:
    data, header, rows = _best(analysis, "concrete")
    caption = (
        "ρ on the pairs whose words both rate 4 or more for concreteness, at the layer that is best on the whole "
        "benchmark."
    )
    data = data.drop("cross_validated", "published_rho", "published_layer")
    return (
        [ReportTable("table5-concrete", "Table 5. Concrete pairs", caption, header, rows, data)] if data.height else []
    )


def _extremes(analysis: Analysis, place: int, benchmark: str, alignment: Alignment) -> ReportTable:
    order = np.argsort(alignment.human_ranks)
    shown = np.concatenate([order[:5], order[5:][-5:]])
    pairs, bins = alignment.pairs[shown].select("word1", "word2", "human"), alignment.model_bins[:, shown]
    rows = [
        [Cell(f"{first}, {second}"), Cell(f"{human:.4g}"), *(Cell(str(fifth), style=f"bin{fifth}") for fifth in fifths)]
        for (first, second, human), fifths in zip(pairs.iter_rows(), bins.T, strict=True)
    ]
    data = pairs.with_columns(
        pl.Series(f"bin: {name}", row) for name, row in zip(analysis.names.values(), bins, strict=True)
    )
    caption = (
        "The five pairs that people find most similar and the five least, with the fifth of the list in which "
        "each model puts them: 1 is the most similar."
    )
    header = ["pair", "human", *analysis.names.values()]
    return ReportTable(
        f"table6-extremes-{place}", f"Table 6. Extreme pairs of {benchmark}", caption, header, rows, data
    )


def _shares(file_name: str, title: str, caption: str, data: pl.DataFrame) -> ReportTable:
    labels = [name for name in data.columns if name not in ("benchmark", "share")]
    groups = data.group_by(labels, maintain_order=True)
    rows = [
        [Cell(": ".join(map(str, key))), *(Cell(number(share, 2)) for share in part["share"])] for key, part in groups
    ]
    return ReportTable(file_name, title, caption, ["", *data["benchmark"].unique(maintain_order=True)], rows, data)


def _alignment(analysis: Analysis) -> list[ReportTable]:
    if not analysis.alignments:
        return []
    aligned = [
        {"pairs": kind, "model": name, "benchmark": benchmark, "share": float(share)}
        for benchmark, alignment in analysis.alignments.items()
        for kind, shares in alignment.aligned_shares().items()
        for name, share in zip(analysis.names.values(), shares, strict=True)
    ]
    agreed = [
        {"aligned": kind, "benchmark": benchmark, "share": share}
        for benchmark, alignment in analysis.alignments.items()
        for kind, share in alignment.agreement_shares().items()
    ]
    definition = (
        "The share of pairs that a model puts in the same fifth as people do: of all pairs, of people's top two "
        "fifths (similar) and of their bottom two (dissimilar). Chance is 0.20."
    )
    agreement = (
        f"The share of pairs on which these models are aligned with people. The baseline is {analysis.models[0].label}."
    )
    return [
        *(_extremes(analysis, place, *entry) for place, entry in enumerate(analysis.alignments.items(), 1)),
        _shares("table7-aligned", "Table 7. Aligned pairs", definition, pl.DataFrame(aligned)),
        _shares("table8-agreement", "Table 8. Agreement between models", agreement, pl.DataFrame(agreed)),
    ]


def report_tables(analysis: Analysis) -> list[ReportTable]:
    return [_benchmarks(analysis), *_results(analysis), *_concrete(analysis), *_alignment(analysis)]
