"""A loaded model, which any number of jobs and threads can use."""

import json
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from ...choices import Precision
from ...errors import GroundvecError, NonFiniteError
from ...export.graphs import Graphs, Request, derive_graphs
from ...export.manifest import Manifest
from ...export.weights import Weights
from ..artifacts.identity import Watch
from ..console.progress import log
from ..runtime.choosing import open_device
from ..runtime.device import Device, Session
from ..runtime.hardware import Hardware
from ..sources.exported import checked_export
from .planning import Planner

T = TypeVar("T")
_REQUESTS_KEPT = 3  # each holds a copy of the weights


@dataclass(frozen=True)
class LoadedGraphs:
    graphs: Graphs
    sessions: dict[str, Session]  # "main", and each stage


class Model:
    """An exported model for one device and precision. Its sessions are made on first use, and kept."""

    def __init__(self, folder: Path, hardware: Hardware) -> None:
        self.folder, self.hardware = folder.resolve(), hardware
        self.watch = checked_export(self.folder)
        self.manifest = Manifest.load(folder)
        if self.manifest.family in ("idefics3", "smolvlm", "llava"):  # release 0.1.0 traced these without their eyes
            raise GroundvecError(
                f"{folder} holds only the text half of a model that sees. groundvec never runs it blind."
            )
        self._overflowed = False
        self._trace: Path | None = None
        self._loaded: dict[tuple[Request, bool], LoadedGraphs] = {}  # the last used is the last
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Model({self.manifest.origin.name!r}, layers 0 to {self.manifest.layers[-1]})"

    def __reduce__(self) -> tuple[Any, ...]:
        self.watch.check()
        return kept_model, (self.folder, self.hardware)

    @cached_property
    def device(self) -> Device:
        return open_device(self.hardware)

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.folder, self.manifest)

    def precision_on(self, device: str) -> Precision:
        return "fp32" if self._overflowed else self.hardware.precision_on(device)

    def widen(self) -> None:
        """From now on run in fp32, if the precision was left to us."""
        self._overflowed = self.hardware.precision == "auto"

    def running(self, job: Callable[[], T], device: str) -> T:
        """The job's result, on a second try in fp32 if it overflows in a precision that we chose."""
        name, is_half = self.manifest.origin.name, self.precision_on(device) == "fp16"
        self.watch.check()
        try:
            result = job()
        except NonFiniteError as error:
            if not (is_half and self.hardware.precision == "auto"):
                advice = " Use --precision fp32." if is_half else ""
                raise NonFiniteError(f"{name} gave a state that is infinite or NaN.{advice}") from error
        else:
            self.watch.check()
            return result
        log.warning("%s overflows in fp16, so it starts again in fp32.", name)
        self.widen()
        return self.running(job, device)

    def _open(self, request: Request, split_batches: bool) -> LoadedGraphs:
        weights = Weights(self.folder, self.manifest.tensors)
        if request.precision == "int8":
            from .int8 import int8_weights

            weights = int8_weights(self.manifest, weights, self.watch)
        graphs = derive_graphs(self.manifest, weights, request)
        parts = {"main": graphs.main} | {name: stage.graph for name, stage in graphs.stages.items()}
        traces = {name: self._trace and self._trace / name for name in parts}
        sessions = {name: self.device.open(graph, split_batches, traces[name]) for name, graph in parts.items()}
        return LoadedGraphs(graphs, sessions)

    def load(self, request: Request, split_batches: bool) -> LoadedGraphs:
        key = request, split_batches
        with self._lock:
            loaded = self._loaded[key] = self._loaded.pop(key) if key in self._loaded else self._open(*key)
            if len(self._loaded) > _REQUESTS_KEPT:
                del self._loaded[next(iter(self._loaded))]
            return loaded

    def release(self) -> None:
        """Gives the device's memory back. A session's memory only ever grows, so the sessions are closed."""
        with self._lock:
            self._loaded.clear()
        self.device.release()

    @contextmanager
    def profiled(self, path: Path) -> Iterator["Model"]:
        """A copy with sessions of its own, whose trace goes to `path` in the end."""
        with tempfile.TemporaryDirectory() as folder:
            model = Model(self.folder, self.hardware)
            model._trace = Path(folder)
            try:
                yield model
            finally:
                sessions = [session for loaded in model._loaded.values() for session in loaded.sessions.values()]
                traces = [json.loads(Path(session.runtime.end_profiling()).read_bytes()) for session in sessions]
                if traces:
                    path.write_text(json.dumps([event for trace in traces for event in trace]), encoding="utf-8")


@lru_cache(maxsize=1)
def _model(folder: Path, hardware: Hardware, watch: Watch) -> Model:
    return Model(folder, hardware)


def kept_model(folder: Path, hardware: Hardware) -> Model:
    """The model of the last call again, unless its folder has changed since."""
    return _model(folder.resolve(), hardware, checked_export(folder.resolve()))
