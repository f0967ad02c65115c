"""The `report` command: one page that opens offline, and a folder of its tables and figures."""

import base64
import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import polars as pl
from PIL import Image

from ... import __version__
from ...errors import GroundvecError
from ..corpus.reading import Corpus, CorpusInput
from ..corpus.sampling import describe_sample, sample_record
from ..fingerprints import fingerprint
from ..formatting import as_csv
from ..inputs.arguments import PathLike, as_list, existing
from ..inputs.datasets import Benchmarks, PairSets, load_benchmarks, load_norms, vocabulary
from ..inputs.words import Norms
from ..outputs import Output, holds_only
from ..progress import log
from ..scoring import statistics
from ..scoring.comparison import compare, rated_pairs
from ..scoring.score import load_for_scoring
from ..stores.loading import ManyVectors
from ..vectors import Vectors
from .analysis import Analysis
from .examples import find_disagreement
from .figures import examples_pdf, report_figures
from .latex import as_latex
from .tables import interval, number, report_tables, sample_table

_GENERATOR = '<meta name="generator" content="groundvec '
_LISTING = "groundvec-files.txt"


def _opening(page: Path) -> str:
    if not page.is_file():
        return ""
    with page.open("rb") as file:
        return file.read(500).decode(errors="replace")


def _is_files_folder(folder: Path) -> bool:
    listing = folder / _LISTING
    return listing.is_file() and holds_only(folder, [_LISTING, *listing.read_text(encoding="utf-8").splitlines()])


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


@dataclass
class Report:
    page: Path
    overwrite: bool

    def __post_init__(self) -> None:
        self._folder = self.page.with_name(self.page.stem + "-files")
        self._outputs = (
            Output(self.page, self.overwrite, lambda path: _GENERATOR in _opening(path)),
            Output(self._folder, self.overwrite, _is_files_folder),
        )
        for output in self._outputs:
            output.check()

    def write(
        self,
        models: list[Vectors],
        pair_sets: PairSets,
        norms: pl.DataFrame,
        corpus: Corpus | None,
        images: list[Path],
        seed: int,
        keep_if_current: bool = False,
    ) -> Analysis:
        comparison, notes = compare(models, rated_pairs(pair_sets, norms))
        analysis = Analysis.of(models, comparison, seed)
        digests = [hashlib.sha256(cosines.tobytes()).hexdigest() for cosines in comparison.cosines.values()]
        inputs = [
            digests,
            comparison.pairs.write_json(),
            [(m.label, m.attrs) for m in models],
            corpus and corpus.fingerprint(),
        ]
        stamp = f"{__version__} {fingerprint([*inputs, images, seed])}"
        if keep_if_current and _GENERATOR + stamp in _opening(self.page) and self._folder.exists():
            log.info("%s is current.", self.page)
            return analysis
        tables, figures, disagreement = report_tables(analysis), report_figures(analysis), None
        if corpus:
            sample = pl.concat(corpus.chunks())
            record = sample_record(corpus.paths[0]) if len(corpus.paths) == 1 else None
            words = next((model.words for model in models if "job" in model.attrs), vocabulary(pair_sets))
            tables.append(
                sample_table(describe_sample(sample, words, pair_sets, record["corpus_rows"] if record else {}))
            )
            disagreement = find_disagreement(analysis, sample, images)
        pairs = _pair_rows(analysis)
        texts = {"scores.csv": as_csv(analysis.scores), "pairs.csv": as_csv(pairs)}
        for table in tables:
            texts |= {f"{table.file_name}.csv": as_csv(table.data), f"{table.file_name}.tex": as_latex(table)}
        files = {name: text.encode() for name, text in texts.items()} | {f"{f.file_name}.pdf": f.pdf for f in figures}
        files |= {"figure5-examples.pdf": examples_pdf(disagreement)} if disagreement else {}
        context = {
            "stamp": stamp,
            "notes": notes,
            "tables": tables,
            "figures": figures,
            "disagreement": disagreement,
            "seed": seed,
        }
        html = self._render(analysis, pairs, context)
        with self._outputs[0].staged() as page, self._outputs[1].staged() as folder:
            folder.path.mkdir()
            for name, content in (files | {_LISTING: "\n".join(files).encode()}).items():
                (folder.path / name).write_bytes(content)
            page.path.write_text(html, encoding="utf-8")
        log.info("Wrote %s, with its tables and figures in %s.", self.page, self._folder)
        return analysis

    def _render(self, analysis: Analysis, pairs: pl.DataFrame, context: dict[str, Any]) -> str:
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        environment = jinja2.Environment(
            loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
        )
        environment.filters |= {"data_address": _data_address, "number": number}
        whole = analysis.best.filter(subset="all")
        winners = whole.group_by("benchmark", maintain_order=True).agg(
            pl.all().sort_by("rho", descending=True, nulls_last=True, maintain_order=True).first()
        )
        return environment.get_template("page.html").render(
            **context,
            analysis=analysis,
            winners=winners.to_dicts(),
            pair_header=[name.removeprefix("cosine: ") for name in pairs.columns],
            pair_rows=pairs.with_columns(pl.col(pl.Float64).round(4)).rows(),
            folder=self._folder.name,
            version=__version__,
            statistics=statistics,
            interval=interval,
        )


def report(
    vectors: ManyVectors,
    output: PathLike,
    benchmarks: Benchmarks = None,
    *,
    norms: Norms | None = None,
    corpus: CorpusInput | None = None,
    images: PathLike | None = None,
    transform: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> pl.DataFrame:
    """Write the paper's analysis as one HTML page, and its tables and figures in the folder `NAME-files` beside it.

    The first model is the baseline. `corpus` (the sample) adds table 2 and figure 5, and `images` its photos.
    Returns each model's best layer per benchmark, with intervals and the cross-validated ρ.
    """
    target = Report(Path(output), overwrite)
    if images and not as_list(corpus):
        raise GroundvecError("--images needs --corpus, which says what each photo shows.")
    sample, photos = Corpus(corpus) if corpus is not None else None, [existing(images)] if images else []
    pair_sets = load_benchmarks(benchmarks)
    models = load_for_scoring(vectors, pair_sets, transform)
    return target.write(models, pair_sets, load_norms(norms), sample, photos, seed % 2**64).best
