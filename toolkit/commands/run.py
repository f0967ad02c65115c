"""The `run` command: every step from a corpus to a report, skipping those whose output is current."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from ...choices import Contexts, DeviceName, FeatureType, Modality, Precision, Split, Subwords
from ...errors import GroundvecError
from ..artifacts.outputs import Output
from ..artifacts.paths import PathLike, existing
from ..console.formatting import as_table
from ..console.progress import log
from ..corpus.matching import Matcher
from ..corpus.reading import Corpus, CorpusInput
from ..corpus.sampling import Quota
from ..extraction.job import Extraction
from ..extraction.settings import Layers, Pooling
from ..extraction.task import Task
from ..extraction.templates import read_templates
from ..extraction.windows import RowChoice
from ..images.features import FeatureInput
from ..images.locating import ImageLocator
from ..images.regions.conversion import Conversion
from ..images.regions.sources import Source
from ..images.source import image_source
from ..inputs.arguments import ColumnNames, as_list, refuse_unused_columns
from ..inputs.datasets import (
    BUNDLED,
    Benchmarks,
    PairSets,
    folded,
    gensim_data,
    load_benchmarks,
    load_norms,
    vocabulary,
)
from ..inputs.words import Norms, Vocabulary, Words
from ..report.files import is_from_run, report_output
from ..report.page import PooledSentences, write_report
from ..runtime.cluster import open_cluster
from ..runtime.hardware import Hardware
from ..runtime.threads import uses_threads
from ..stores.groups import VECTORS
from ..stores.samples import SAMPLE
from ..stores.transforms import parse_transform
from .boundary import checks_arguments
from .entries import Entry, ModelSettings, load_models, store_paths
from .features import choose_detector
from .sample import Sampling, sample_summary
from .score import load_for_scoring, pairs_for
from .supply import FeatureSupply
from .targets import keeps_case, open_corpus, own_words, with_forms

_DEMO_CORPUS = "enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2"
_DEMO_NOTE = (
    "This is a demo: a few Wikipedia articles and few sentences a word, so the figures are rough.\n"
    "For a real corpus, with a sentence a line: groundvec run corpus.txt -m bert -o study"
)


def _sample(sampling: Sampling, output: Output, pair_sets: PairSets) -> Corpus:
    if (extends := sampling.extends(output.path)) or not sampling.is_current(output):
        sampling.write(replace(output, overwrite=output.overwrite or extends), pair_sets)
        log.info("%s", as_table(sample_summary(output.path)).rstrip())
    elif sampling.images:
        _ = sampling.drawn  # only to check the features: an id can collide with one in a row that was not drawn
    return open_corpus(output.path)


@checks_arguments
@uses_threads
def run(
    corpus: CorpusInput | None = None,
    models: PathLike | Sequence[PathLike] = "bert",
    output: PathLike | None = None,
    *,
    words: Words | None = None,
    benchmarks: Benchmarks = None,
    norms: Norms | None = None,
    features: FeatureInput = None,
    per_word: int | None = None,
    seed: int = 0,
    in_order: bool = False,
    capped: bool = False,
    templates: str | Sequence[str] | None = None,
    cased: bool = False,
    columns: ColumnNames = None,
    skip_missing_images: bool = False,
    text_column: str | None = None,
    image_column: str | None = None,
    target_column: str | None = None,
    split: Split = "auto",
    layers: Layers = None,
    subwords: Subwords = "mean",
    contexts: Contexts = "mean",
    modality: Modality = "lang",
    transform: str | None = None,
    checkpoint: PathLike | None = None,
    random_weights: bool = False,
    detector: PathLike | None = None,
    dtype: FeatureType = "float16",
    images: PathLike | None = None,
    device: DeviceName = "auto",
    precision: Precision = "auto",
    threads: int | None = None,
    ray: bool | str = False,
    overwrite: bool = False,
) -> pl.DataFrame:
    """Draw one sample, extract each model's vectors from it, score them, and write the report, all in `output`.

    Without a corpus or templates this is a small demo. Returns each model's best layer per benchmark, as `report` does.
    """
    if (slots := read_templates(templates)) and (as_list(corpus) or as_list(features)):
        raise GroundvecError("--template takes the place of a corpus and its features. Give one or the other.")
    if is_demo := not (as_list(corpus) or slots):
        log.info(_DEMO_NOTE)
        benchmarks = benchmarks if as_list(benchmarks) else list(BUNDLED)
    folder = Path(output or ("groundvec-demo" if is_demo else "groundvec-run"))
    given = f"wikipedia={gensim_data(_DEMO_CORPUS)}" if corpus is None or is_demo else corpus
    reader = None if slots else open_corpus(given, text_column, image_column, split, target_column)
    per_word = (2 if is_demo else 100) if per_word is None else per_word
    entries = [Entry.parse(model) for model in as_list(models) or ["bert"]]
    stores = store_paths(entries, folder)
    # Its own report only restates the stores, so `run` lets that follow them without --overwrite.
    (page := report_output(folder / "report.html", overwrite=True)).check()
    if page.path.is_file() and not (overwrite or is_from_run(page.path, transform)):
        raise GroundvecError(f"{page.path} looks like the work of `report`. Move it, or add --overwrite.")
    hardware = Hardware(device, precision, threads)
    parse_transform(transform)
    refuse_unused_columns(columns, words, norms)
    cased = keeps_case(reader, cased)
    own = own_words(words, benchmarks, None if is_demo else reader, cased, columns)
    written = load_benchmarks(benchmarks, complete=not own, cased=True, columns=columns)
    pair_sets = written if cased else folded(written)
    targets = with_forms(own or Vocabulary(vocabulary(pair_sets), cased), reader)
    scored = {e.label: load_for_scoring(e.name, written, transform, cased)[0] for e in entries if e.is_vectors}
    ratings = load_norms(norms, columns, cased or any(model.cased for model in scored.values()))
    to_run = [entry for entry in entries if not entry.is_vectors]

    def convert(sources: list[Source]) -> Conversion:
        is_random = random_weights and not detector
        return Conversion(sources, dtype, choose_detector(sources, detector, is_random, Hardware(device), ray))

    common = ModelSettings(checkpoint, random_weights, hardware, layers, Pooling((), subwords, contexts, modality))
    loaded = load_models(to_run, common, bool(as_list(features)), stores)
    labels = list(loaded)

    supply = FeatureSupply(features, folder, overwrite, convert)
    photos = [existing(images)] if images else supply.photo_paths
    sample, shown, regions, inputs = None, None, None, reader.paths if reader else []
    if reader:
        quota = Quota(per_word, None if in_order else seed, bool(capped))
        sampling = Sampling(reader, targets, quota, supply.index, skip_missing_images)
        sample = _sample(sampling, Output(folder / "sample.parquet", SAMPLE, overwrite, inputs), pair_sets)
        shown = PooledSentences.read(sample, photos)
        if regions := supply.features_for(shown.rows, skip_missing_images):
            # Photos can turn out to be unreadable or empty after they were drawn.
            usable = ImageLocator(regions.index, Matcher(*targets), skip_missing_images).usable(shown.rows)
            shown = replace(shown, rows=usable.drop("position"))
    choice = RowChoice(sample, regions, skip_missing_images, templates=slots)

    with open_cluster(ray if loaded else False, hardware.wanted_device) as cluster:
        # Every job is checked before any runs, and each is dropped once done, with its weights.
        jobs = []
        for label in labels:
            model, pooling = loaded.pop(label)
            task = Task(model, Matcher(*targets), pooling, image_source(model.manifest, regions))
            job, store = Extraction.of(task, choice, cluster), Output(stores[label], VECTORS, overwrite, inputs)
            if extension_job := job.extending(store, choice):
                jobs.append(partial(extension_job.run, replace(store, overwrite=True)))
            elif not job.is_current(store):
                jobs.append(partial(job.run, store))
        while jobs:
            jobs.pop(0)()
    scored |= {label: load_for_scoring(stores[label], written, transform, cased)[0] for label in labels}
    vectors = [replace(scored[entry.label], label=entry.label) for entry in entries]
    pair_sets = pairs_for(vectors, written) if cased or any(model.cased for model in vectors) else pair_sets
    best = write_report(page, vectors, pair_sets, ratings, shown, seed, command="run")
    if is_demo:
        log.info(_DEMO_NOTE)
    return best
