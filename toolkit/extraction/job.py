"""One extraction: its identity, its saved progress and its result."""

import time
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ...errors import GroundvecError
from ..artifacts.identity import fingerprint
from ..artifacts.jobs import Job
from ..artifacts.outputs import Output
from ..artifacts.paths import stem
from ..artifacts.resuming import Draft, Saved, checkpoints
from ..console.progress import ProgressBar, Timings
from ..stores.vectors import Summary, Vectors, VectorsRecord
from .encoding import Position, encode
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


@dataclass(frozen=True)
class Extraction:
    """A job whose inputs have been read and checked, so that `run` can ask whether a store is current."""

    task: Task
    rows: Rows
    cluster: "Cluster | None"
    timings: Timings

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
        )

    def is_current(self, output: Output) -> bool:
        """Under `auto`, the precision that another device chose will do. So will an earlier release's int8."""
        others = ("fp32", "fp16") if self.task.model.hardware.precision == "auto" else ()
        as_good = [replace(self.job, precision=precision) for precision in others]
        return output.is_current(self.job, replace(self.job, int8_weights=None), *as_good)

    def _start(self, saved: Saved | None) -> tuple[Totals, Position, int]:
        """The totals so far, how far that is, and the size of the windows, which a job keeps on any device."""
        task = self.task
        if saved and saved.state["precision"] == "fp32":
            task.model.widen()  # on a GPU, it has overflowed before
        if saved and saved.state["precision"] == task.model.precision_on(self._device):
            totals = Totals(saved.arrays["values"], saved.arrays["counts"], task.pooling.contexts)
            return totals, Position(**saved.state["position"]), saved.state["window_size"]
        empty = Totals.empty(len(task.matcher.words), *task.shape, task.pooling.contexts)
        # Prefixes are shared within a window, so a decoder gains by a large one. Ray needs many.
        is_large = task.model.planner.shares_prefixes and not self.cluster
        return empty, Position(), WINDOW_SIZES[self._device] * (8 if is_large and self._device == "cpu" else 1)

    def _pool(self, draft: Draft | None) -> tuple[Totals, Summary]:
        task, (totals, start, size) = self.task, self._start(draft.saved if draft else None)
        windows, position, sink = partial(self.rows.windows, size), start, None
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
        record = VectorsRecord(
            job=self.job.record(),
            shard=self.rows.shard,
            model=asdict(origin) | {"family": model.manifest.family},
            random_detector=bool(task.images and task.images.features.random_detector),
            device=self.cluster.description if self.cluster else model.device.description,
            precision=model.precision_on(self._device),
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
        job = self.job.record() | {"shard": self.rows.shard}
        made = output.write(self._vectors, self.rows.watch + self.task.model.watch, job)
        from ..stores.vector_store import read_vectors

        log_summary(vectors := made or read_vectors(output.path, shard=True))
        return replace(vectors, label=stem(output.path))
