"""A report: one page that opens offline, and a folder of its tables and figures."""

import base64
import hashlib
import io
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import polars as pl
from PIL import Image

from ... import __version__
from ..artifacts.identity import fingerprint
from ..artifacts.outputs import Output
from ..console.formatting import as_csv
from ..console.progress import log
from ..corpus.reading import Corpus
from ..corpus.sampling import describe_sample
from ..inputs.datasets import PairSets, vocabulary
from ..inputs.words import Vocabulary
from ..scoring import statistics
from ..scoring.comparison import compare, rated_pairs
from ..stores.samples import sample_record
from ..stores.vectors import Vectors
from .analysis import Analysis
from .examples import find_disagreement
from .figures import examples_pdf, report_figures
from .files import ReportJob, files_folder, write_files
from .latex import as_latex
from .tables import interval, number, report_tables, sample_table


@dataclass(frozen=True)
class PooledSentences:
    """The sentences that were pooled, for table 2 and figure 5."""

    rows: pl.DataFrame
    corpus_rows: dict[str, int]  # per source, of the corpus that they were drawn from, where that is known
    photos: list[Path]

    @classmethod
    def read(cls, corpus: Corpus, photos: list[Path]) -> "PooledSentences":
        record = sample_record(corpus.paths[0]) if len(corpus.paths) == 1 else None
        return cls(pl.concat(corpus.chunks()), record.corpus_rows if record else {}, photos)


def _data_address(content: bytes | Image.Image) -> str:
    if isinstance(content, bytes):
        return "data:image/svg+xml;base64," + base64.b64encode(content).decode()
    content.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _pair_rows(analysis: Analysis) -> pl.DataFrame:
    """Each scored pair with each model's cosine at its best layer."""
    pairs, comparison = analysis.scored_pairs, analysis.comparison
    layers = pairs.select("benchmark").join(analysis.best.filter(subset="all"), on="benchmark", maintain_order="left")
    columns = []
    for model, name in analysis.names.items():
        places = np.searchsorted(comparison.layers[model], layers.filter(model=model)["layer"].to_numpy())
        columns.append(pl.Series(f"cosine: {name}", comparison.cosines[model][places, pairs["pair"].to_numpy()]))
    return pairs.select("benchmark", "word1", "word2", "human", "concreteness", *columns)


def _render(analysis: Analysis, pairs: pl.DataFrame, **parts: Any) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"data_address": _data_address, "number": number}
    top = pl.all().sort_by("rho", descending=True, nulls_last=True, maintain_order=True).first()
    return environment.get_template("page.html").render(
        **parts,
        analysis=analysis,
        winners=analysis.best.filter(subset="all").group_by("benchmark", maintain_order=True).agg(top).to_dicts(),
        pair_header=[name.removeprefix("cosine: ") for name in pairs.columns],
        pair_rows=pairs.with_columns(pl.col(pl.Float64).round(4)).rows(),
        version=__version__,
        statistics=statistics,
        interval=interval,
    )


def write_report(
    target: Output,
    models: list[Vectors],
    pair_sets: PairSets,
    norms: pl.DataFrame,
    contexts: PooledSentences | None,
    seed: int,
    command: str = "report",
) -> pl.DataFrame:
    """Returns the best layers. `run` keeps a report that is current."""
    comparison, notes = compare(models, rated_pairs(pair_sets, norms))
    analysis = Analysis.of(models, comparison, seed % 2**64)
    digests = [hashlib.sha256(cosines.tobytes()).hexdigest() for cosines in comparison.cosines.values()]
    disagreement = find_disagreement(analysis, contexts.rows, contexts.photos) if contexts else None
    examples = [example for examples in disagreement.examples.values() for example in examples] if disagreement else []
    photos = [hashlib.sha256(example.photo.tobytes()).hexdigest() for example in examples if example.photo]
    shown = contexts and (contexts.rows.write_json(), photos)
    stamp = fingerprint(
        [__version__, digests, comparison.pairs.write_json(), [(m.label, m.attrs) for m in models], shown, seed]
    )
    if command == "run" and target.is_current(ReportJob(stamp)):
        return analysis.best
    tables, figures = report_tables(analysis), report_figures(analysis)
    if contexts:
        store = next((model for model in models if "job" in model.attrs), None)
        if store and (pooled := store.record.summary.rows) != contexts.rows.height:
            notes.append(
                f"Table 2 describes {contexts.rows.height:,} sentences, but {store.label} was given {pooled:,}."
            )
            log.warning("%s", notes[-1])
        words = store.vocabulary if store else Vocabulary(vocabulary(pair_sets), any(model.cased for model in models))
        tables.append(sample_table(describe_sample(contexts.rows, words, pair_sets, contexts.corpus_rows)))
    pairs = _pair_rows(analysis)
    texts = {"scores.csv": as_csv(analysis.scores), "pairs.csv": as_csv(pairs)}
    for table in tables:
        texts |= {f"{table.file_name}.csv": as_csv(table.data), f"{table.file_name}.tex": as_latex(table)}
    files = {name: text.encode() for name, text in texts.items()} | {f"{f.file_name}.pdf": f.pdf for f in figures}
    files |= {"figure5-examples.pdf": examples_pdf(disagreement)} if disagreement else {}
    parts = {"notes": notes, "tables": tables, "figures": figures, "disagreement": disagreement}
    folder = files_folder(target.path)
    html = _render(analysis, pairs, stamp=stamp, command=command, seed=seed, folder=folder.name, **parts)
    target.write(partial(write_files, html, files))
    log.info("Wrote %s, with its tables and figures in %s.", target.path, folder)
    return analysis.best
