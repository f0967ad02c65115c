"""The `extract` command."""

import json
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...choices import Contexts, DeviceName, Modality, Precision, Split, Subwords
from ...errors import GroundvecError, NonFiniteError
from ..corpus.matching import Matcher
from ..corpus.reading import Corpus, CorpusInput
from ..fingerprints import fingerprint
from ..inputs.arguments import PathLike, as_list, parse_shard
from ..inputs.datasets import Benchmarks, target_words
from ..inputs.words import Words
from ..outputs import Output
from ..progress import ProgressBar, Timings
from ..regions.features import FeatureInput, Features, open_features
from ..resuming import Job, SavedProgress, checkpoints
from ..runtime.choosing import precision_on
from ..stores.groups import store_output
from ..vectors import Vectors
from .accumulator import Totals, check_size
from .job import Position, Work
from .model import Model, load_model
from .pooling import ClusterPooling, LocalPooling
from .running import Runner
from .settings import Layers, Pooling, check_features, choose_layers, require_features
from .summary import log_profile, log_summary
from .windows import WINDOW_SIZES, Windows, WordsAlone

if TYPE_CHECKING:
    from ..cluster import Cluster


def _write_trace(runner: Runner, path: Path) -> None:
    traces = [Path(session.runtime.end_profiling()) for session in runner.sessions.values()]
    path.write_text(
        json.dumps([event for trace in traces for event in json.loads(trace.read_bytes())]), encoding="utf-8"
    )


class Extraction:
    """A job whose inputs have been read and checked, so that `run` can ask whether a store is current."""

    def __init__(
        self,
        model: Model,
        corpus: Corpus | None,
        words: list[str],
        pooling: Pooling,
        features: Features | None = None,
        skip_missing_images: bool = False,
        shard: tuple[int, int] = (0, 1),
        cluster: "Cluster | None" = None,
        batch_tokens: int | None = None,
    ) -> None:
        manifest, multimodal = model.manifest, model.manifest.region_input is not None
        if multimodal and not corpus:
            raise GroundvecError(f"{manifest.origin.name} is multimodal, so it cannot run on words alone.")
        if batch_tokens is not None and batch_tokens < 1:
            raise GroundvecError(f"--batch-tokens must be 1 or more, not {batch_tokens}.")
        check_features(manifest, features)
        self._width = pooling.width(manifest)
        check_size(len(words), len(pooling.layers), self._width)
        self._model, self._shard, self._cluster = model, shard, cluster
        self._device = cluster.device if cluster else model.device.name
        self.timings, matcher = Timings(), Matcher(words)
        self._work = Work(model, matcher, pooling, features if multimodal else None, self.timings, batch_tokens)
        with self.timings.stage("reading"):
            self._windows = (
                Windows(corpus, matcher, features, skip_missing_images, multimodal, shard)
                if corpus
                else WordsAlone(matcher, shard)
            )
        self.job: Job = {
            "model": manifest.fingerprint,
            "corpus": self._windows.fingerprint,
            "words": fingerprint(words),
            "features": [features.fingerprint, self._windows.pairing] if features and multimodal else None,
            "precision": precision_on(self._device, model.requested_precision),
        } | asdict(pooling)

    def _pool(
        self, progress: SavedProgress | None, overwrite: bool, trace: Path | None
    ) -> tuple[Totals, Position, dict[str, Any]]:
        model, work, pooling = self._model, self._work, self._work.pooling
        state, arrays = (progress and progress.load(overwrite)) or ({}, {})
        if (
            state
            and state["precision"] != model.precision_on(self._device)
            and not (state["precision"] == "fp32" and model.widen(self._device))
        ):
            state = {}
        position = Position(**state.get("position", {}))
        totals = Totals(arrays["values"], arrays["counts"], pooling.contexts) if state else None
        totals = totals or Totals.empty(len(work.matcher.words), len(pooling.layers), self._width, pooling.contexts)
        # Windows keep the size that they started with, so a job can go on on another device.
        size = state.get("window_size", WINDOW_SIZES[self._device])
        with ExitStack() as stack:
            if self._cluster:
                engine: ClusterPooling | LocalPooling = ClusterPooling(work, self._cluster, totals)
            else:
                with self.timings.stage("loading the model"):
                    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory())) if trace else None
                    runner = model.runner(pooling, work.features, trace=scratch)
                    engine = LocalPooling(work, runner, totals)
                if trace:
                    stack.callback(_write_trace, runner, trace)

            def save() -> None:
                assert progress
                with self.timings.stage("saving progress"):
                    now = engine.totals()
                    record = {
                        "position": asdict(position),
                        "precision": model.precision_on(self._device),
                        "window_size": size,
                    }
                    progress.save(record, values=now.values, counts=now.counts)

            started, before = time.time(), position.tokens
            bar = stack.enter_context(ProgressBar(model.manifest.origin.name, 1, "tokens", position.share))
            checkpoint = stack.enter_context(checkpoints(save if progress else None))
            for _ in stack.enter_context(closing(engine.advance(partial(self._windows.cut, size), position))):  # type: ignore[type-var]
                bar.update(position.share, position.tokens - before)
                checkpoint()
            totals, seconds = engine.totals(), time.time() - started
        return (
            totals,
            position,
            {
                "started": started,
                "seconds": seconds,
                "tokens_per_second": (position.tokens - before) / max(seconds, 1e-9),
            },
        )

    def _vectors(self, progress: SavedProgress | None, overwrite: bool, trace: Path | None) -> Vectors:
        model, work = self._model, self._work
        try:
            totals, position, speed = self._pool(progress, overwrite, trace)
        except NonFiniteError:
            if not model.widen(self._device):
                raise
            totals, position, speed = self._pool(progress, overwrite, trace)
        if self._shard[1] == 1 and not totals.counts.any():
            raise GroundvecError("No word has a vector: the tokenizer turns every occurrence into its unknown piece.")
        attributes = {
            "job": self.job,
            "shard": self._shard,
            "model": asdict(model.manifest.origin) | {"family": model.manifest.family},
            "random_detector": bool(work.features and any(store.random_detector for store in work.features.stores)),
            "device": self._cluster.description if self._cluster else model.device.description,
            "precision": model.precision_on(self._device),
            "summary": {"rows": self._windows.rows, "tokens": position.tokens, "skipped": position.skipped} | speed,
        }
        words, layers = list(work.matcher.words), list(work.pooling.layers)
        return Vectors(
            model.manifest.origin.name,
            words,
            layers,
            self._width,
            totals.counts,
            json.loads(json.dumps(attributes)),
            totals.layer,
        )

    def run(self, output: Output | None, trace: Path | None = None) -> Vectors:
        if not output:
            vectors = self._vectors(None, False, trace)
        else:
            with output.staged() as staging:
                progress = SavedProgress(staging.progress, self.job | {"shard": self._shard})
                vectors = self._vectors(progress, output.overwrite, trace)
                with self.timings.stage("writing"):
                    from ..stores.vectors import read_vectors, write_vectors

                    write_vectors(staging.path, vectors)
            vectors = read_vectors(output.path, shard=True)
        log_summary(replace(vectors, label=self._model.manifest.origin.name))
        return vectors


def extract(
    model: PathLike | Model,
    corpus: CorpusInput | None = None,
    output: PathLike | None = None,
    *,
    words: Words | None = None,
    benchmarks: Benchmarks = None,
    features: FeatureInput = None,
    layers: Layers = None,
    subwords: Subwords = "mean",
    contexts: Contexts = "mean",
    modality: Modality = "lang",
    alone: bool = False,
    skip_missing_images: bool = False,
    text_column: str | None = None,
    image_column: str | None = None,
    split: Split = "auto",
    checkpoint: PathLike | None = None,
    random_weights: bool = False,
    device: DeviceName = "auto",
    precision: Precision = "auto",
    threads: int | None = None,
    batch_tokens: int | None = None,
    shard: str | tuple[int, int] | None = None,
    ray: bool | str = False,
    profile: bool = False,
    trace: PathLike | None = None,
    overwrite: bool = False,
) -> Vectors:
    """Pool each word's states over its occurrences in `corpus`, at every chosen layer, in one pass.

    With `output` the vectors go to a Zarr store, and a stopped call goes on where it was. With `alone` each word
    is encoded by itself, without a corpus. A `Model` from `load_model` keeps its own device and precision.
    """
    if alone == bool(as_list(corpus)):
        raise GroundvecError("Give a corpus, or --alone to encode each word by itself, but not both.")
    if trace and (ray or Path(trace).exists()):
        raise GroundvecError(
            "--trace cannot follow work on Ray." if ray else f"{trace} exists. Choose another file for --trace."
        )
    reader = None if alone or corpus is None else Corpus(corpus, text_column, image_column, split)
    target = store_output(Path(output), "vectors", overwrite, reader.paths if reader else []) if output else None
    if target:
        target.check()
    part, targets, regions = parse_shard(shard), target_words(words, benchmarks), open_features(features)
    if not isinstance(model, Model):
        require_features(model, regions is not None)
        model = load_model(
            model,
            checkpoint=checkpoint,
            random_weights=random_weights,
            device=device,
            precision=precision,
            threads=threads,
        )
    pooling = Pooling(choose_layers(layers, model.manifest), subwords, contexts, modality)
    with ExitStack() as stack:
        cluster = None
        if ray:
            from ..cluster import open_cluster

            cluster = stack.enter_context(open_cluster(ray, model.device_name))
        job = Extraction(model, reader, targets, pooling, regions, skip_missing_images, part, cluster, batch_tokens)
        vectors = job.run(target, Path(trace) if trace else None)
    if profile:
        log_profile(job.timings, vectors.attrs["summary"])
    return vectors
