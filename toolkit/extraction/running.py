"""Runs planned windows through a model's graphs, and pools pieces into occurrences."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...errors import NonFiniteError
from ...export.graphs import Graphs
from ...export.manifest import Manifest
from ..console.progress import Timings
from ..runtime.device import Array, Device
from .batches import Inputs, cut, pooling_inputs, region_inputs, text_inputs
from .planning import Plan, bounds_of, ranges
from .settings import Pooling, reduction


def _distinct(sizes: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct (size, place) pairs, by size: their sizes, their places, and which one each given pair is."""
    keys, owner = np.unique(sizes << 40 | places, return_inverse=True)
    return keys >> 40, keys & (1 << 40) - 1, owner


def images_of(plan: Plan, first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct images of the units from `first` on: their region counts, their positions, and each unit's."""
    return _distinct(plan.unit_regions[first:], plan.unit_images[first:])


@dataclass(frozen=True)
class Window:
    """A plan, from its `first` unit on, with the features and boxes of `images_of` those units."""

    plan: Plan
    first: int = 0
    regions: tuple[np.ndarray, np.ndarray] | None = None


@dataclass(frozen=True)
class Step:
    """One batch's occurrences as (occurrence, layer, dim) on the device. A window ends with a step that has none."""

    window: Window
    units: slice
    pooled: Array | None = None

    @property
    def occurrences(self) -> slice:
        return slice(*self.window.plan.occurrence_bounds[[self.units.start, self.units.stop]].tolist())


@dataclass(frozen=True)
class _Staged:
    """What the text-only and image-only graphs made of the units from `first` on, and where each one's rows start."""

    first: int = 0
    values: dict[str, Array] = field(default_factory=dict)
    starts: dict[str, np.ndarray] = field(default_factory=dict)


class Runner:
    """A model's graphs for one request, loaded on a device."""

    def __init__(
        self, manifest: Manifest, graphs: Graphs, device: Device, split_batches: bool, trace: Path | None = None
    ) -> None:
        self.manifest, self.graphs, self.device = manifest, graphs, device
        self.split_batches = split_batches
        parts = {"main": graphs.main} | {name: stage.graph for name, stage in graphs.stages.items()}
        self.sessions = {
            name: device.open(graph, split_batches, trace and trace / name) for name, graph in parts.items()
        }
        self._broken = device.keep(np.zeros(1, np.int32))

    def check_finite(self) -> None:
        """On a GPU this waits for the queued work, so it is not done after each batch."""
        if self.device.fetch(self._broken)[0]:
            self._broken = self.device.keep(np.zeros(1, np.int32))
            advice = " Use --precision fp32." if self.graphs.dtype == np.float16 else ""
            raise NonFiniteError(f"{self.manifest.origin.name} gave a state that is infinite or NaN.{advice}")

    def _send(self, part: str, inputs: Inputs, also: tuple[str, ...] = ()) -> dict[str, Array]:
        return self.device.send(
            part, {name: inputs[name] for name in (*self.sessions[part].inputs, *also) if name in inputs}
        )

    def _run_stage(
        self, part: str, rows: np.ndarray, batches: list[slice], inputs: Callable[[slice], Inputs], timings: Timings
    ) -> tuple[dict[str, Array], np.ndarray]:
        """Run a stage on items of so many `rows` each. Returns its outputs, and where each item starts in them."""
        bounds = bounds_of(np.concatenate([np.full(batch.stop - batch.start, rows[batch].max()) for batch in batches]))
        widths = self.graphs.stages[part].widths
        values = {
            name: self.device.scratch(name, (bounds[-1], width), self.graphs.dtype) for name, width in widths.items()
        }

        def run(batch: slice) -> None:
            with timings.stage("inference"):
                outputs = {
                    name: value[int(bounds[batch.start]) : int(bounds[batch.stop])] for name, value in values.items()
                }
                self.device.run(self.sessions[part], self._send(part, inputs(batch)), outputs)

        for _ in self._map(run, batches):
            pass
        return values, bounds[:-1]

    def _map(self, function: Callable, items: Iterable) -> Generator:
        return (function(item) for item in items) if self.split_batches else self.device.map(function, items)

    def _stage_text(
        self, plan: Plan, units: slice, tokens: int, timings: Timings
    ) -> tuple[dict[str, Array], np.ndarray]:
        lengths, starts, owner = _distinct(plan.unit_lengths[units], plan.unit_starts[units])

        def inputs(batch: slice) -> Inputs:
            return text_inputs(plan.pieces, starts[batch], lengths[batch], self.manifest.framing)

        batches = cut(lengths, np.zeros_like(lengths), tokens, self.graphs.pads_text)
        values, places = self._run_stage("text", lengths, list(batches), inputs, timings)
        return values, places[owner]

    def _stage_regions(
        self, window: Window, units: slice, tokens: int, timings: Timings
    ) -> tuple[dict[str, Array], np.ndarray]:
        image, regions = self.manifest.region_input, window.regions
        assert image and regions
        all_counts, _, owners = images_of(window.plan, window.first)
        images, owner = np.unique(owners[units.start - window.first : units.stop - window.first], return_inverse=True)
        counts, starts = all_counts[images], bounds_of(all_counts)[images]

        def inputs(batch: slice) -> Inputs:
            rows = ranges(starts[batch], counts[batch])
            adjacent = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows  # saves a copy
            return region_inputs(regions[0][adjacent], regions[1][adjacent], int(counts[batch.start]), image)

        batches = cut(counts, np.zeros_like(counts), tokens, False)
        values, places = self._run_stage("region", counts + bool(image.global_region), list(batches), inputs, timings)
        return values, places[owner]

    def _stage(self, window: Window, units: slice, tokens: int, timings: Timings) -> _Staged:
        staged = _Staged(units.start)
        if "text" in self.graphs.stages:
            values, staged.starts["text"] = self._stage_text(window.plan, units, tokens, timings)
            staged.values.update(values)
        if "region" in self.graphs.stages:
            values, staged.starts["region"] = self._stage_regions(window, units, tokens, timings)
            staged.values.update(values)
        return staged

    def _run_batch(self, step: Step, staged: _Staged, pooling: Pooling, timings: Timings) -> Step:
        plan, units, device = step.window.plan, step.units, self.device
        if units.start == units.stop:
            return step
        with timings.stage("inference"):
            inputs = text_inputs(plan.pieces, plan.unit_starts[units], plan.unit_lengths[units], self.manifest.framing)
            inputs |= pooling_inputs(plan, units, pooling.modality, self.manifest.region_input)
            for part, starts in staged.starts.items():
                batch, length, _ = inputs[f"{part}_shape"]
                index = ranges(starts[units.start - staged.first :][:batch], np.full(batch, length))
                # Padding reads whatever row follows, which is masked, but must stay inside the buffer.
                rows = staged.values[next(iter(self.graphs.stages[part].widths))].shape[0]
                inputs[f"{part}_index"] = np.minimum(index, rows - 1)
            count, layers, multiply = len(inputs["bounds"]) - 1, len(pooling.layers), pooling.modality == "mm"
            rows = int(inputs["bounds"][-1]) + count * multiply
            states = device.scratch("states", (layers * rows, self.graphs.width), self.graphs.dtype)
            sent = self._send("main", inputs, also=("bounds",))
            device.run(self.sessions["main"], sent | staged.values, {"states": states})
        with timings.stage("pooling"):
            pooled = device.scratch("pooled", (count, layers, self.graphs.width), np.float32)
            arguments = sent["bounds"], reduction(pooling.subwords), multiply, pooled, self._broken
            device.launch("pool_pieces", pooled.size, states.reshape(layers, rows, self.graphs.width), *arguments)
        return Step(step.window, units, pooled)

    def run(
        self, windows: Iterable[Window], pooling: Pooling, tokens: int, stretches: int, timings: Timings
    ) -> Generator[Step, None, None]:
        """Each batch of about `tokens` tokens, in order. Workers pass from one window to the next without a pause.

        A window is staged in so many `stretches`. More than one repeats some images' work, to save memory.
        """

        def steps() -> Iterator[tuple[Step, _Staged]]:
            for window in windows:
                plan = window.plan
                for start, stop in pairwise(
                    np.unique(np.linspace(window.first, len(plan), stretches + 1, dtype=int)).tolist()
                ):
                    staged = self._stage(window, stretch := slice(start, stop), tokens, timings)
                    for units in cut(
                        plan.unit_lengths[stretch], plan.unit_regions[stretch], tokens, self.graphs.pads_text
                    ):
                        yield Step(window, slice(start + units.start, start + units.stop)), staged
                yield Step(window, slice(len(plan), len(plan))), _Staged()

        return self._map(lambda task: self._run_batch(task[0], task[1], pooling, timings), steps())
