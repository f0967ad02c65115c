"""A loaded model, which can be used for any number of jobs."""

from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from ...choices import DeviceName, Precision
from ...errors import NonFiniteError
from ...export.graphs import Request, derive_graphs
from ...export.manifest import Manifest
from ...export.weights import Weights
from ..console.progress import log
from ..images.features import Features
from ..runtime.choosing import device_for, open_device, precision_on
from ..runtime.device import Device
from .planning import Planner
from .running import Runner
from .settings import Pooling

T = TypeVar("T")
_RUNNERS_KEPT = 3  # each holds a copy of the weights


class Model:
    """An exported model for one device and precision. Its sessions are made on first use, and kept."""

    def __init__(
        self, folder: Path, device: DeviceName = "auto", precision: Precision = "auto", threads: int | None = None
    ) -> None:
        self.folder = folder.resolve()
        self.manifest = Manifest.load(folder)
        self.device_name, self.requested_precision, self._threads = device_for(device, precision), precision, threads
        self._overflowed = False
        self._runners: OrderedDict[tuple[Request, bool], Runner] = OrderedDict()

    def __repr__(self) -> str:
        return f"Model({self.manifest.origin.name!r}, layers 0 to {self.manifest.layers[-1]})"

    @cached_property
    def device(self) -> Device:
        return open_device(self.device_name, self._threads)

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.folder, self.manifest.framing)

    def precision_on(self, device: str) -> str:
        return "fp32" if self._overflowed else precision_on(device, self.requested_precision)

    def widen(self) -> None:
        """From now on run in fp32, if the precision was left to us."""
        self._overflowed = self.requested_precision == "auto"

    def retrying_in_fp32(self, job: Callable[[], T], device: str) -> T:
        try:
            return job()
        except NonFiniteError:
            if self.requested_precision != "auto" or self.precision_on(device) != "fp16":
                raise
        log.warning("%s overflows in fp16, so it starts again in fp32.", self.manifest.origin.name)
        self.widen()
        return job()

    def runner(
        self, pooling: Pooling, features: Features | None, split_batches: bool = False, trace: Path | None = None
    ) -> Runner:
        """`split_batches` spreads each batch over the cores, for a job too small to give each core its own."""
        precision = self.precision_on(self.device.name)
        feature_type = features.dtype.name if features and self.manifest.region_input else "float32"
        request = Request(pooling.layers, precision, pooling.modality, feature_type, self.device.name == "cuda")
        key = request, split_batches and self.device.workers > 1
        if trace or key not in self._runners:
            weights = Weights(self.folder, self.manifest.tensors)
            if precision == "int8":
                from .int8 import int8_weights

                weights = int8_weights(self.manifest, weights)
            runner = Runner(self.manifest, derive_graphs(self.manifest, weights, request), self.device, key[1], trace)
            if trace:
                return runner
            self._runners[key] = runner
        self._runners.move_to_end(key)
        while len(self._runners) > _RUNNERS_KEPT:
            self._runners.popitem(last=False)
        return self._runners[key]
