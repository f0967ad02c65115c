"""One extraction: its identity, its saved progress and its result."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ...errors import GroundvecError
from ..artifacts.identity import fingerprint
from ..artifacts.jobs import Job
from ..artifacts.outputs import Output
from ..artifacts.paths import stem
from ..artifacts.resuming import Draft, Saved, checkpoints
from ..console.progress import ProgressBar, Timings
from ..corpus.matching import Matcher
from ..stores.vectors import Summary, Vectors, VectorsRecord
from .encoding import Position, encode
from .planning import Window
from .remote import encode_on_cluster
from .settings import INT8_RECIPE
from .sinks import WordSink
from .summary import log_summary
from .task import Task
from .totals import Totals, check_size
from .windows import WINDOW_SIZES, RowChoice, Rows, read_rows

if TYPE_CHECKING:
    from ..runtime.cluster import Cluster


@dataclass(frozen=True)
class ExtractionJob(Job):
    model: str
    corpus: str
    words: str
    features: tuple[str, str] | None  # the images, and which row has which
    precision: str
    layers: tuple[int, ...]
    subwords: str
    contexts: str
    modality: str
    int8_weights: int | None = None
    # None where unused, so that the shards and the saved progress of release 0.1.0 still agree.
    cased: bool | None = None
    forms: dict[str, list[str]] | None = None
    matching: str | None = None


@dataclass(frozen=True)
class Extraction:
    """A job whose inputs have been read and checked, so that `run` can ask whether a store is current."""

    task: Task
    rows: Rows
    cluster: "Cluster | None"
    timings: Timings
    kept: Vectors | None = None  # of some of the words, whose rows need not run again

    @classmethod
    def of(cls, task: Task, choice: RowChoice, cluster: "Cluster | None") -> "Extraction":
        check_size(len(task.matcher.words), *task.shape)
        with (timings := Timings()).stage("reading"):
            return cls(task, read_rows(choice, task), cluster, timings)

    @property
    def _device(self) -> str:
        return self.cluster.device if self.cluster else self.task.model.device.name

    @cached_property
    def job(self) -> ExtractionJob:
        model, images = self.task.model, self.task.images
        return ExtractionJob(
            model.manifest.fingerprint,
            self.rows.fingerprint,
            fingerprint(self.task.matcher.words),
            (images.features.fingerprint, self.rows.pairing) if images else None,
            model.hardware.precision_on(self._device),
            **asdict(self.task.pooling),
            int8_weights=INT8_RECIPE if model.hardware.precision == "int8" else None,
            cased=self.task.matcher.vocabulary.cased or None,
            forms=dict(self.task.matcher.vocabulary.forms) or None,
            matching=self.rows.matching,
        )

    @property
    def _equivalent_jobs(self) -> list[ExtractionJob]:
        """Under `auto`, the precision that another device chose will do. So will an earlier release's int8."""
        others = ("fp32", "fp16") if self.task.model.hardware.precision == "auto" else ()
        as_good = [replace(self.job, precision=precision) for precision in others]
        return [self.job, replace(self.job, int8_weights=None), *as_good]

    def is_current(self, output: Output) -> bool:
        return output.is_current(*self._equivalent_jobs)

    def extending(self, output: Output, choice: RowChoice) -> "Extraction | None":
        """This job for its new words alone, if the store there is what it would make of the others."""
        from ..stores.vector_store import read_vectors

        seal, vocabulary = output.kind.seal(output.path), self.task.matcher.vocabulary
        is_for_other_words = seal and self.rows.name_targets and seal.job["words"] != self.job.words
        if not (seal and is_for_other_words) or output.kind.damage(output.path):
            return None
        kept = read_vectors(output.path, shard=True)
        if not set(kept.words) <= set(vocabulary.words) or kept.record.shard != self.rows.shard:
            return None
        try:
            earlier = Extraction.of(
                replace(self.task, matcher=Matcher(*vocabulary.only(kept.words))), choice, self.cluster
            )
        except GroundvecError:  # the rows hold none of its words
            return None
        return None if all(job.differences(seal.job) for job in earlier._equivalent_jobs) else replace(self, kept=kept)

    @cached_property
    def _kept_words(self) -> np.ndarray:
        return self.task.matcher.numbers(pl.Series(self.kept.words if self.kept else [], dtype=pl.String)).to_numpy()

    def _windows(self, size: int) -> Iterator[Window]:
        for window in self.rows.windows(size):
            rows = window.rows.filter(~pl.col("word").is_in(self._kept_words)) if self.kept else window.rows
            if rows.height:
                yield replace(window, rows=rows)

    def _start(self, saved: Saved | None) -> tuple[Totals, Position, int]:
        """The totals so far, how far that is, and the size of the windows, which a job keeps on any device."""
        task = self.task
        if saved and saved.state["precision"] == "fp32":
            task.model.widen()  # on a GPU, it has overflowed before
        if saved and saved.state["precision"] == task.model.precision_on(self._device):
            totals = Totals(saved.arrays["values"], saved.arrays["counts"], task.pooling.contexts)
            return totals, Position(**saved.state["position"]), saved.state["window_size"]
        empty = Totals.empty(len(task.matcher.words), *task.shape, task.pooling.contexts)
        if self.kept:
            empty.adopt(self._kept_words, self.kept)
        # Prefixes are shared within a window, so a decoder gains by a large one. Ray needs many.
        is_large = task.model.planner.shares_prefixes and not self.cluster
        return empty, Position(), WINDOW_SIZES[self._device] * (8 if is_large and self._device == "cpu" else 1)

    def _pool(self, draft: Draft | None) -> tuple[Totals, Summary]:
        task, (totals, start, size) = self.task, self._start(draft.saved if draft else None)
        windows, position, sink = partial(self._windows, size), start, None
        if self.cluster:
            positions = encode_on_cluster(task, windows, totals, start, self.cluster)
        else:
            with self.timings.stage("loading the model"):
                task.load_graphs()
                sink = WordSink(totals, task.model.device)
            positions = encode(task, windows, sink, start, self.timings)

        def save(draft: Draft) -> None:
            with self.timings.stage("saving progress"):
                now, precision = sink.totals() if sink else totals, task.model.precision_on(self._device)
                state = {"position": asdict(position), "precision": precision, "window_size": size}
                draft.save(state, values=now.values, counts=now.counts)

        started = time.time()
        with (
            ProgressBar(task.model.manifest.origin.name, 1, "tokens", start.share) as bar,
            checkpoints(partial(save, draft) if draft else None) as checkpoint,
            closing(positions),
        ):
            for position in positions:
                bar.update(position.share, position.tokens - start.tokens)
                checkpoint()
            totals, seconds = sink.totals() if sink else totals, time.time() - started
        self.rows.watch.check()
        rate = (position.tokens - start.tokens) / max(seconds, 1e-9)
        return totals, Summary(self.rows.count, position.tokens, position.skipped, seconds, rate, started)

    def _vectors(self, draft: Draft | None = None) -> Vectors:
        task, model, origin = self.task, self.task.model, self.task.model.manifest.origin
        totals, summary = model.running(lambda: self._pool(draft), self._device)
        if self.rows.shard[1] == 1 and not totals.counts.any():
            raise GroundvecError("No word has a vector: the tokenizer turns every occurrence into its unknown piece.")
        precisions = {
            model.precision_on(self._device),
            *(self.kept.record.precision.split(" and ") if self.kept else ()),
        }
        record = VectorsRecord(
            job=self.job.record(),
            shard=self.rows.shard,
            model=asdict(origin) | {"family": model.manifest.family},
            random_detector=bool(task.images and task.images.features.random_detector),
            device=self.cluster.description if self.cluster else model.device.description,
            precision=" and ".join(sorted(precisions)),
            summary=summary,
        )
        words, layers = list(task.matcher.words), list(task.pooling.layers)
        vectors = Vectors(origin.name, words, layers, task.shape[1], totals.counts, record.attrs(), totals.layer)
        if draft:
            with self.timings.stage("writing"):
                from ..stores.vector_store import write_vectors

                write_vectors(draft.path, vectors)
        return vectors

    def run(self, output: Output | None) -> Vectors:
        if not output:
            log_summary(vectors := self._vectors())
            return vectors
        job = self.job.record() | {
            "shard": self.rows.shard,
            "kept_words": self.kept.record.job["words"] if self.kept else None,
        }
        made = output.write(self._vectors, self.rows.watch + self.task.model.watch, job)
        from ..stores.vector_store import read_vectors

        log_summary(vectors := made or read_vectors(output.path, shard=True))
        return replace(vectors, label=stem(output.path))
