"""The paper's figures 1, 3, 4 and 5: whole as PDF, and a panel at a time as SVG, so that the page can reflow them."""

import io
import itertools
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..runtime.threads import quietly
from .analysis import Analysis
from .examples import Disagreement

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#333333", "#56b4e9", "#e69f00", "#999933")
_MARKERS = "osD^vPX"
_STYLE: Any = {
    "text.parse_math": False,  # $ in a label is a dollar sign
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "pdf.fonttype": 42,
    "svg.hashsalt": "groundvec",
}
Panel = Callable[[Axes], None]


@dataclass(frozen=True)
class ReportFigure:
    file_name: str
    title: str
    caption: str
    pdf: bytes
    panels: list[bytes]
    legend: list[tuple[str, str]]  # label and colour


@contextmanager
def _style() -> Iterator[None]:
    with quietly(), matplotlib.rc_context(_STYLE):  # it warns of glyphs that the font lacks; its settings are global
        yield


def _saved(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, metadata={"CreationDate" if kind == "pdf" else "Date": None})
    return buffer.getvalue()


def _figure(
    file_name: str, title: str, caption: str, panels: list[Panel], size: tuple[float, float], legend: list[Line2D]
) -> ReportFigure:
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    whole = Figure((size[0] * columns, size[1] * rows + 0.2 * -(-len(legend) // (columns + 1))), layout="constrained")
    drawn = []
    for place, draw in enumerate(panels, 1):
        draw(whole.add_subplot(rows, columns, place))
        draw((single := Figure(size, layout="constrained")).add_subplot())
        drawn.append(_saved(single, "svg"))
    labels = [line.get_gid() or "" for line in legend]
    if legend:
        whole.legend(legend, labels, loc="outside lower center", ncols=columns + 1, frameon=False)
    colours = [str(line.get_color()) for line in legend]
    return ReportFigure(file_name, title, caption, _saved(whole, "pdf"), drawn, list(zip(labels, colours, strict=True)))


def _short(label: str) -> str:
    return "\n".join(textwrap.wrap(label, 18, max_lines=2, placeholder="…"))


def _concreteness(pairs: pl.DataFrame, axes: Axes) -> None:
    groups = pairs.partition_by("benchmark")
    style: dict[str, Any] = {
        "medianprops": {"color": _COLOURS[1]},
        "flierprops": {"markersize": 2},
        "boxprops": {"facecolor": "#dcebf5"},
    }
    axes.boxplot(
        [group["concreteness"] for group in groups], patch_artist=True, orientation="horizontal", widths=0.6, **style
    )
    axes.set_yticks(range(1, len(groups) + 1), [_short(group["benchmark"][0]) for group in groups])
    axes.set(xlabel="concreteness of a pair", xlim=(1, 5.1))
    axes.invert_yaxis()
    axes.grid(axis="x")


def _bars(analysis: Analysis, benchmark: str, axes: Axes) -> None:
    for offset, subset, colour in (-0.2, "all", _COLOURS[0]), (0.2, "concrete", _COLOURS[6]):
        rows = analysis.best.filter(benchmark=benchmark, subset=subset)
        places = np.arange(rows.height) + offset
        axes.barh(places, rows["rho"].to_numpy(), 0.38, color=colour)
        axes.hlines(places, rows["low"].to_numpy(), rows["high"].to_numpy(), color="#222222", linewidth=0.8)
    axes.set_yticks(range(len(analysis.models)), [_short(name) for name in analysis.names.values()])
    axes.set(title=_short(benchmark), xlabel="ρ")
    axes.invert_yaxis()
    axes.grid(axis="x")


def _layers(analysis: Analysis, lines: list[Line2D], benchmark: str, axes: Axes) -> None:
    for model, line in zip(analysis.models, lines, strict=True):
        rows = analysis.scores.filter(model=model.label, benchmark=benchmark, subset="all").drop_nulls("rho")
        if model.layers == [0] and rows.height:
            axes.axhline(rows["rho"][0], color=line.get_color(), linestyle="--", linewidth=1.2)
        else:
            axes.plot(
                rows["layer"],
                rows["rho"],
                color=line.get_color(),
                marker=line.get_marker(),
                markersize=3,
                linewidth=1.4,
            )
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    axes.set(title=_short(benchmark), xlabel="layer", ylabel="ρ")
    axes.grid(axis="y")


def report_figures(analysis: Analysis) -> list[ReportFigure]:
    benchmarks, figures = analysis.comparison.benchmarks, []
    with _style():
        if (rated := analysis.scored_pairs.drop_nulls("concreteness")).height:
            size, caption = (
                (4.6, 0.9 + 0.36 * len(benchmarks)),
                "Of the scored pairs, from 1 (abstract) to 5 (concrete).",
            )
            figures.append(
                _figure(
                    "figure1-concreteness", "Figure 1. Concreteness", caption, [partial(_concreteness, rated)], size, []
                )
            )
        kinds = [
            Line2D([], [], color=c, linewidth=6, gid=f"{name} pairs")
            for name, c in (("all", _COLOURS[0]), ("concrete", _COLOURS[6]))
        ]
        panels: list[Panel] = [partial(_bars, analysis, benchmark) for benchmark in benchmarks]
        caption, size = "Each model at its best layer, with 95% intervals.", (3.4, 1.1 + 0.32 * len(analysis.models))
        figures.append(
            _figure(
                "figure3-best",
                "Figure 3. All pairs against concrete pairs",
                caption,
                panels,
                size,
                kinds[: analysis.best["subset"].n_unique()],
            )
        )
        styles = zip(analysis.names.values(), itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
        lines = [Line2D([], [], color=colour, marker=marker, markersize=4, gid=name) for name, colour, marker in styles]
        panels = [partial(_layers, analysis, lines, benchmark) for benchmark in benchmarks]
        caption = (
            "Layer 0 is the embeddings; a dashed line is a model with no other. Multimodal models count sub-layers."
        )
        figures.append(_figure("figure4-layers", "Figure 4. ρ across layers", caption, panels, (3.4, 2.6), lines))
    return figures


def examples_pdf(disagreement: Disagreement) -> bytes:
    rows = disagreement.examples
    columns, has_photos = max(map(len, rows.values())), any(e.photo for examples in rows.values() for e in examples)
    with _style():
        figure = Figure((3 * columns, 6 if has_photos else 3), layout="constrained")
        for band, (word, examples) in zip(figure.subfigures(len(rows), squeeze=False).flat, rows.items(), strict=True):
            band.suptitle(word, fontweight="bold")
            grid = band.subplots(2, columns, squeeze=False, height_ratios=[2.5 if has_photos else 0.01, 1])
            for axes in grid.flat:
                axes.set_axis_off()
            for (above, below), example in zip(grid.T, examples, strict=False):
                if example.photo:
                    above.imshow(example.photo)
                below.text(0.5, 1, textwrap.fill("".join(example.parts), 44), ha="center", va="top", fontsize=8)
        return _saved(figure, "pdf")
