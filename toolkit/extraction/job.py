"""One extraction job: its identity, its saved progress and its result."""

import json
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import GroundvecError
from ..artifacts.identity import fingerprint
from ..artifacts.outputs import Output
from ..artifacts.paths import stem
from ..artifacts.resuming import Job, SavedProgress, checkpoints, differences
from ..console.progress import ProgressBar, Timings
from ..corpus.matching import Matcher
from ..corpus.reading import Corpus
from ..images.features import Features
from ..runtime.choosing import precision_on
from ..stores.groups import read_header
from ..stores.vectors import Vectors
from .accumulator import Totals, check_size
from .engines import ClusterEngine, LocalEngine
from .model import Model
from .running import Runner
from .settings import Pooling, check_features
from .summary import log_summary
from .windows import WINDOW_SIZES, Windows, WordsAlone
from .work import Position, Work

if TYPE_CHECKING:
    from ..runtime.cluster import Cluster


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
                Windows(corpus, matcher, features, skip_missing_images, pooling.staged_states(manifest), shard)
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

    def changes(self, path: Path) -> list[str]:
        """How a finished store differs from this job. Under `auto`, the precision that another device chose will do."""
        recorded = read_header(path, "vectors")["job"]
        either = self._model.requested_precision == "auto" and recorded["precision"] != "int8"
        return [key for key in differences(self.job, recorded) if not (either and key == "precision")]

    def _start(self, progress: SavedProgress | None, overwrite: bool) -> tuple[Totals, Position, int]:
        """The totals so far, how far that is, and the size of the windows, which a job keeps on any device."""
        state, arrays = (progress and progress.load(overwrite)) or ({}, {})
        pooling = self._work.pooling
        if state.get("precision") == "fp32":
            self._model.widen()  # on a GPU, it has overflowed before
        if state.get("precision") == self._model.precision_on(self._device):
            totals = Totals(arrays["values"], arrays["counts"], pooling.contexts)
            return totals, Position(**state["position"]), state["window_size"]
        totals = Totals.empty(len(self._work.matcher.words), len(pooling.layers), self._width, pooling.contexts)
        return totals, Position(), WINDOW_SIZES[self._device]

    def _pool(
        self, progress: SavedProgress | None, overwrite: bool, trace: Path | None
    ) -> tuple[Totals, dict[str, Any]]:
        """The totals, and a summary of the work."""
        model, work, pooling = self._model, self._work, self._work.pooling
        totals, position, size = self._start(progress, overwrite)
        with ExitStack() as stack:
            if self._cluster:
                engine: ClusterEngine | LocalEngine = ClusterEngine(work, self._cluster, totals)
            else:
                with self.timings.stage("loading the model"):
                    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory())) if trace else None
                    runner = model.runner(pooling, work.features, trace=scratch)
                    engine = LocalEngine(work, runner, totals)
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
        summary = {"rows": self._windows.rows, "tokens": position.tokens, "skipped": position.skipped}
        rate = (position.tokens - before) / max(seconds, 1e-9)
        return totals, summary | {"started": started, "seconds": seconds, "tokens_per_second": rate}

    def _vectors(self, progress: SavedProgress | None, overwrite: bool, trace: Path | None) -> Vectors:
        model, work = self._model, self._work
        totals, summary = model.retrying_in_fp32(lambda: self._pool(progress, overwrite, trace), self._device)
        if self._shard[1] == 1 and not totals.counts.any():
            raise GroundvecError("No word has a vector: the tokenizer turns every occurrence into its unknown piece.")
        attributes = {
            "job": self.job,
            "shard": self._shard,
            "model": asdict(model.manifest.origin) | {"family": model.manifest.family},
            "random_detector": bool(work.features and any(store.random_detector for store in work.features.stores)),
            "device": self._cluster.description if self._cluster else model.device.description,
            "precision": model.precision_on(self._device),
            "summary": summary,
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
                    from ..stores.vector_store import write_vectors

                    write_vectors(staging.path, vectors)
        log_summary(vectors)
        return replace(vectors, label=stem(output.path)) if output else vectors
