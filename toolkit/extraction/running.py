"""Runs plans through a model's graphs, a batch at a time, and pools pieces into occurrences."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from ..console.progress import Timings
from ..images.source import ImageBatches, Inputs
from ..runtime.device import Array
from .batches import batch_inputs, cut, cut_packed, text_inputs
from .pieces import bounds_of, ranges
from .planning import Plan, distinct
from .settings import reduction
from .task import Task


@dataclass(frozen=True)
class Batch:
    """A run of a plan's units. `pooled` is their occurrences as (occurrence, layer, dim), on the device."""

    plan: Plan
    units: slice
    pooled: Array

    @property
    def occurrences(self) -> pl.DataFrame:
        bounds = self.plan.occurrence_bounds
        return self.plan.occurrences[bounds[self.units.start] : bounds[self.units.stop]]


class _Staged(NamedTuple):
    """What a text-only or image-only graph made of a plan, and where each unit's rows start in that."""

    values: dict[str, Array]
    starts: np.ndarray


class Runner:
    """One job's use of the device. The kernels set `broken` if they meet a state that is not finite."""

    def __init__(self, task: Task, tokens: int, broken: Array, timings: Timings) -> None:
        self._task, self._tokens, self._broken, self._timings = task, tokens, broken, timings
        self._device, loaded = task.model.device, task.load_graphs()
        self._graphs, self._sessions = loaded.graphs, loaded.sessions

    def _map(self, function: Callable, items: Iterable) -> Generator:
        return (function(item) for item in items) if self._task.is_small else self._device.map(function, items)

    def _send(self, part: str, inputs: Inputs, *also: str) -> dict[str, Array]:
        names = *self._sessions[part].inputs, *also
        return self._device.send(part, {name: inputs[name] for name in names if name in inputs})

    def _run_stage(
        self, part: str, rows: np.ndarray, pad: bool, inputs: Callable[[slice], Inputs], owners: np.ndarray
    ) -> _Staged:
        """Runs a stage on items of so many `rows` each. `owners` says which item each unit has."""
        batches = list(cut(rows, np.zeros_like(rows), self._tokens, pad))
        bounds = bounds_of(np.concatenate([np.full(batch.stop - batch.start, rows[batch].max()) for batch in batches]))
        widths, dtype = self._graphs.stages[part].widths, self._graphs.dtype
        values = {name: self._device.scratch(name, (bounds[-1], width), dtype) for name, width in widths.items()}

        def run(batch: slice) -> None:
            with self._timings.stage("inference"):
                own = slice(int(bounds[batch.start]), int(bounds[batch.stop]))
                outputs = {name: value[own] for name, value in values.items()}
                self._device.run(self._sessions[part], self._send(part, inputs(batch)), outputs)

        list(self._map(run, batches))
        return _Staged(values, bounds[owners])

    def _stage(self, plan: Plan, images: ImageBatches | None) -> dict[str, _Staged]:
        """What depends on the sentence alone, or on the image alone, runs once for each distinct one."""
        staged = {}
        if "text" in self._graphs.stages:
            texts = distinct(plan.unit_lengths, plan.unit_starts)

            def inputs(batch: slice) -> Inputs:
                return text_inputs(plan.ids, texts.places[batch], texts.sizes[batch])

            staged["text"] = self._run_stage("text", texts.sizes, self._graphs.pads_text, inputs, texts.owners)
        if images and "region" in self._graphs.stages:
            staged["region"] = self._run_stage("region", plan.images.sizes, False, images, plan.images.owners)
        return staged

    def _run_batch(self, plan: Plan, units: slice, staged: dict[str, _Staged]) -> Batch:
        device, pooling, (layers, width) = self._device, self._task.pooling, self._task.shape
        if not len(plan):
            return Batch(plan, units, np.empty((0, layers, width), np.float32))
        with self._timings.stage("inference"):
            inputs = batch_inputs(plan, units, self._graphs.is_packed, pooling.modality, self._task.images)
            for part, (values, starts) in staged.items():
                batch, length, _ = inputs[f"{part}_shape"]
                # Padding reads whatever row follows, which is masked, but must stay inside the buffer.
                last_row = next(iter(values.values())).shape[0] - 1
                inputs[f"{part}_index"] = np.minimum(ranges(starts[units], np.full(batch, length)), last_row)
            count, multiply = len(inputs["bounds"]) - 1, pooling.modality == "mm"
            rows = int(inputs["bounds"][-1]) + count * multiply
            states = device.scratch("states", (layers * rows, width), self._graphs.dtype)
            sent = self._send("main", inputs, "bounds")
            handed_on = {name: value for part in staged.values() for name, value in part.values.items()}
            device.run(self._sessions["main"], sent | handed_on, {"states": states})
        with self._timings.stage("pooling"):
            pooled = device.scratch("pooled", (count, layers, width), np.float32)
            arguments = sent["bounds"], reduction(pooling.subwords), multiply, pooled, self._broken
            device.launch("pool_pieces", pooled.size, states.reshape(layers, rows, width), *arguments)
        return Batch(plan, units, pooled)

    def _cut(self, plan: Plan) -> Iterator[slice]:
        if self._graphs.is_packed:
            return cut_packed(plan, self._tokens)
        return cut(plan.unit_lengths, plan.unit_image_states, self._tokens, self._graphs.pads_text)

    def run(self, plans: Iterable[tuple[Plan, ImageBatches | None]]) -> Generator[Batch, None, None]:
        """The batches in order; an empty plan has one empty batch. Workers pass from plan to plan without a pause."""

        def pending() -> Iterator[tuple[Plan, slice, dict[str, _Staged]]]:
            for plan, images in plans:
                staged = self._stage(plan, images) if len(plan) else {}
                yield from ((plan, units, staged) for units in (self._cut(plan) if len(plan) else [slice(0, 0)]))

        return self._map(lambda arguments: self._run_batch(*arguments), pending())
