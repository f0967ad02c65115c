"""The `run` command: every step from a corpus to a report, skipping those whose output is current."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from ..choices import Contexts, DeviceName, FeatureType, Modality, Precision, Split, Subwords
from ..errors import GroundvecError
from .cache import safe_name
from .cluster import open_cluster
from .corpus.matching import Matcher
from .corpus.reading import Corpus, CorpusInput
from .corpus.sampling import describe_sample, draw, sample_output, sample_record, write_sample
from .detection.photos import distinct_photos
from .extraction.extract import Extraction
from .extraction.model import load_model
from .extraction.settings import Layers, Pooling, choose_layers, require_features
from .fingerprints import fingerprint
from .formatting import as_table
from .inputs.arguments import PathLike, as_list, existing, labelled, stem
from .inputs.datasets import BUNDLED, Benchmarks, gensim_data, load_benchmarks, load_norms, vocabulary
from .inputs.words import Norms, Words, read_words
from .models import is_built_in
from .outputs import Output
from .progress import log
from .regions.convert import Conversion, UnreadablePhotosError, export_detector
from .regions.features import FeatureInput, Features
from .regions.locating import ImageLocator
from .regions.sources import Source, find_sources
from .report.page import Report
from .resuming import Job, differences
from .runtime.choosing import device_for
from .scoring.score import load_for_scoring
from .scoring.transforms import parse_transform
from .stores.groups import is_store, read_header, store_output
from .stores.loading import check_labels
from .stores.regions import RegionStore

_DEMO_CORPUS = "enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2"
_DEMO_NOTE = (
    "This is a demo: a few Wikipedia articles and few sentences a word, so the figures are rough.\n"
    "For a real corpus, with a sentence a line: groundvec run corpus.txt -m bert -o study"
)


def _store_job(path: Path) -> Job:
    return read_header(path)["job"]


def _is_current(output: Output, job: Job, recorded: Callable[[Path], Job] = _store_job) -> bool:
    """Whether the output is there and was made by this job. One from another job needs --overwrite."""
    if not output.path.exists() or not output.is_ours(output.path):
        output.check()
        return False
    if not (changed := differences(job, recorded(output.path))):
        log.info("%s is current.", output.path)
    elif not output.overwrite:
        raise GroundvecError(
            f"{output.path} was made with other {changed}. Choose another folder with -o, or replace it with "
            "--overwrite."
        )
    return not changed


@dataclass(frozen=True)
class _Entry:
    """One `-m`: a model to run, or vectors that exist."""

    label: str
    name: PathLike
    is_vectors: bool

    @classmethod
    def parse(cls, argument: PathLike) -> "_Entry":
        label, name = labelled(argument)
        is_vectors = not is_built_in(name) and (name == "glove" or Path(name).is_file() or is_store(Path(name)))
        default = stem(Path(name)) if is_vectors else Path(name).absolute().name
        return cls(label or default, name if label or isinstance(argument, str) else argument, is_vectors)


@dataclass(frozen=True)
class _FeatureSource:
    """One `--features`: a store, files to convert, or photos, of which only the sample's are detected."""

    tie: str | None
    path: Path
    sources: list[Source]
    output: Output

    @property
    def has_photos(self) -> bool:
        return any(source.photos for source in self.sources)

    def index(self, conversion: Conversion) -> tuple[str | None, list[str], np.ndarray]:
        """What sampling must know: the images that have features, or will have."""
        if self.has_photos:
            keys = [photo.key for photo in distinct_photos([p for source in self.sources for p in source.photos])]
            return self.tie, keys, np.ones(len(keys))
        store = self.store(conversion)
        return self.tie, store.keys, store.counts

    def store(
        self, conversion: Conversion, sample: pl.DataFrame | None = None, skip_missing: bool = False
    ) -> RegionStore:
        if not self.sources:
            return RegionStore(self.path)
        wanted = None
        if self.has_photos and sample is not None:
            wanted = set((sample.filter(source=self.tie) if self.tie else sample)["image"])
        conversion = replace(
            conversion, sources=self.sources, wanted=wanted, detector=conversion.detector if self.has_photos else None
        )
        output, kept = self.output, None
        if is_store(output.path) and differences(conversion.job, _store_job(output.path)) == "images":
            output, kept = replace(output, overwrite=True), RegionStore(output.path)  # detect only the new ones
        try:
            if not _is_current(output, conversion.job):
                conversion.write(output, kept)
        except UnreadablePhotosError as error:
            if not skip_missing:
                raise GroundvecError(f"{error}\nOr go on without them, with --skip-missing-images.") from error
        return RegionStore(output.path)


def _feature_sources(features: FeatureInput, folder: Path, overwrite: bool) -> list[_FeatureSource]:
    found = []
    for number, (tie, name) in enumerate(map(labelled, as_list(features)), 1):
        path, place = existing(name), folder / ("regions.zarr" if number == 1 else f"regions-{number}.zarr")
        sources = [] if is_store(path) else find_sources(path)
        found.append(_FeatureSource(tie, path, sources, store_output(place, "regions", overwrite, [path])))
    return found


def _store_paths(entries: list[_Entry], folder: Path) -> dict[str, Path]:
    check_labels([entry.label for entry in entries])
    paths = {}
    for entry in entries:
        name = safe_name(entry.label)
        is_plain = name == entry.label and not name.startswith("regions")
        paths[entry.label] = folder / f"{name if is_plain else name + '-' + fingerprint(entry.label)[:6]}.zarr"
    return paths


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
    skip_missing_images: bool = False,
    text_column: str | None = None,
    image_column: str | None = None,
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

    Without a corpus this is a small demo. Returns each model's best layer per benchmark, as `report` does.
    """
    if is_demo := not as_list(corpus):
        log.info(_DEMO_NOTE)
        benchmarks = benchmarks if as_list(benchmarks) else list(BUNDLED)
    folder = Path(output or ("groundvec-demo" if is_demo else "groundvec-run"))
    reader = Corpus(
        f"wikipedia={gensim_data(_DEMO_CORPUS)}" if corpus is None or is_demo else corpus,
        text_column,
        image_column,
        split,
    )
    per_word = (2 if is_demo else 100) if per_word is None else per_word
    entries = [_Entry.parse(model) for model in as_list(models) or ["bert"]]
    stores = _store_paths(entries, folder)
    # The report only restates the stores, so it follows them without --overwrite.
    page = Report(folder / "report.html", overwrite=True)
    parse_transform(transform)
    pair_sets = load_benchmarks(benchmarks, complete=words is None)
    targets, ratings = vocabulary(pair_sets) if words is None else read_words(words), load_norms(norms)
    scored = {e.label: load_for_scoring(e.name, pair_sets, transform)[0] for e in entries if e.is_vectors}
    to_run = [entry for entry in entries if not entry.is_vectors]
    if checkpoint and len(to_run) != 1:
        raise GroundvecError(
            "--checkpoint serves one model. Export each with `groundvec export`, and pass the folders."
        )
    for entry in to_run:
        require_features(entry.name, bool(as_list(features)))
    options = {
        "checkpoint": checkpoint,
        "random_weights": random_weights,
        "device": device,
        "precision": precision,
        "threads": threads,
    }
    loaded = {entry.label: load_model(entry.name, **options) for entry in to_run}  # type: ignore[arg-type]
    poolings = {}
    for label, model in loaded.items():
        require_features(model.manifest, bool(as_list(features)))
        poolings[label] = Pooling(
            choose_layers(layers, model.manifest),
            subwords,
            contexts,
            modality if model.manifest.region_input else "lang",
        )

    sources = _feature_sources(features, folder, overwrite)
    photos = [existing(images)] if images else [source.path for source in sources if source.has_photos]
    exported = export_detector(
        [part for source in sources for part in source.sources], detector, random_weights and not detector
    )
    conversion = Conversion([], None, dtype, detector=exported, device=device, ray=ray)
    index = [source.index(conversion) for source in sources]
    target = sample_output(folder / "sample.parquet", overwrite, reader.paths)
    job = {
        "corpus": reader.fingerprint(),
        "words": fingerprint(targets),
        "per_word": per_word,
        "seed": None if in_order else seed,
    }
    # Features change which rows are drawn only by dropping some.
    job["features"] = (
        fingerprint([(tie, keys, (counts > 0).tolist()) for tie, keys, counts in index])
        if skip_missing_images and index
        else None
    )
    locator = ImageLocator(index, Matcher(targets), skip_missing_images) if index else None
    if not _is_current(target, job, lambda path: (sample_record(path) or {})["job"]):
        rows, totals = draw(reader, targets, per_word, None if in_order else seed, locator)
        write_sample(target, rows, totals, table := describe_sample(rows, targets, pair_sets, totals), job)
        log.info("%s", as_table(table).rstrip())
    elif locator:  # an id can collide with one in a row that was not drawn
        for chunk in reader.chunks():
            locator.usable(chunk)
    sample = Corpus(target.path)
    region_stores = [
        source.store(conversion, pl.read_parquet(target.path, glob=False), skip_missing_images) for source in sources
    ]
    regions = Features(region_stores, [source.tie for source in sources]) if sources else None

    with open_cluster(ray if loaded else False, device_for(device, precision)) as cluster:
        # Every job is checked before any runs, and each is dropped once done, with its weights.
        jobs = []
        for label, pooling in poolings.items():
            extraction = Extraction(
                loaded.pop(label), sample, targets, pooling, regions, skip_missing_images, cluster=cluster
            )
            if not _is_current(
                store := store_output(stores[label], "vectors", overwrite, reader.paths), extraction.job
            ):
                jobs.append((extraction, store))
        while jobs:
            extraction, store = jobs.pop(0)
            extraction.run(store)
    scored |= {label: load_for_scoring(stores[label], pair_sets, transform)[0] for label in poolings}
    vectors = [replace(scored[entry.label], label=entry.label) for entry in entries]
    best = page.write(vectors, pair_sets, ratings, sample, photos, seed % 2**64, keep_if_current=True).best
    if is_demo:
        log.info(_DEMO_NOTE)
    return best
