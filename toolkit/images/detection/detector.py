"""Runs the detector on one image. The res4 map never leaves the device."""

import math
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ....errors import GroundvecError, NonFiniteError
from ....export.detector import MAP_STAGES, DetectorSettings, ExportedDetector
from ...console.progress import log
from ...runtime.device import Array, Device, OutOfMemoryError
from ...stores.images import Regions
from .selection import Selection, map_cells, propose, select

# ONNX Runtime keeps cuDNN's plans for 8 shapes, and past that makes each anew. So a GPU gets few shapes.
_REGION_STEP = 50


def network_input(image: Image.Image, settings: DetectorSettings) -> np.ndarray:
    """(1, BGR, height, width), resized in 8 bits as the paper's script does."""
    scale = settings.short_side / min(image.size)
    sides = [side * scale for side in image.size]
    if max(sides) > settings.long_side:
        sides = [side * settings.long_side / max(sides) for side in sides]
    # The stem needs a few pixels each way, which a sliver of an image would not keep.
    width, height = (max(math.floor(side + 0.5), 8) for side in sides)
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).transpose(2, 0, 1)[::-1]
    mean, deviation = np.array([settings.pixel_mean, settings.pixel_std], np.float32)[..., None, None]
    return ((np.ascontiguousarray(pixels) - mean) / deviation)[None]


def _map_sides(pixels: int) -> list[int]:
    """One side of the map after each of `MAP_STAGES`."""
    pooled = math.ceil(((stem := math.ceil(pixels / 2)) - 3) / 2) + 1
    return [stem, pooled, math.ceil(pooled / 2), math.ceil(pooled / 4)]


@dataclass(frozen=True)
class Detection:
    res4: Array
    proposals: np.ndarray
    objectness: np.ndarray
    proposal_features: np.ndarray
    selection: Selection
    size: tuple[int, int]  # of the resized image

    @property
    def regions(self) -> Regions:
        fractions = self.selection.boxes / np.array(self.size * 2, np.float32)
        return Regions(self.proposal_features[self.selection.proposals], fractions)


class Detector:
    def __init__(self, folder: Path, device: Device, precision: str = "fp32") -> None:
        if precision == "int8":
            raise GroundvecError("The detector has no int8 form. Use --precision fp32.")
        self.exported, self.device = ExportedDetector.load(folder), device
        self._dtype = np.float16 if precision == "fp16" else np.float32
        trunk, head = self.exported.graphs(precision, device.plans_by_shape)
        self._trunk, self._head = device.open(trunk, split_batches=True), device.open(head)
        self._batch = device.batch_regions
        self._is_short_of_memory, self._turn = False, threading.Lock()

    def _padded(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        """The image in one of five sizes, and for each stage a mask of its own part. The results are the same."""
        settings, (height, width) = self.exported.settings, pixels.shape[2:]
        steps = settings.short_side, math.ceil((settings.short_side + settings.long_side) / 2), settings.long_side
        sides = [min((step for step in steps if step >= side), default=side) for side in (height, width)]
        inputs = {"image": self.device.host_array((1, 3, *sides), np.float32)}
        inputs["image"][..., :height, :width] = pixels
        inputs["image"][..., height:, :] = inputs["image"][..., width:] = 0
        for stage, rows, columns, *shape in zip(MAP_STAGES, *map(_map_sides, (height, width, *sides)), strict=True):
            inputs[stage] = np.zeros((1, 1, *shape), self._dtype)
            inputs[stage][..., :rows, :columns] = 1
        return inputs | {"map_shape": np.array([rows, columns])}

    def _run_trunk(self, pixels: np.ndarray) -> dict[str, Array]:
        anchors, sides = self.exported.anchors, [_map_sides(side)[-1] for side in pixels.shape[2:]]
        inputs = self._padded(pixels) if self.device.plans_by_shape else {"image": pixels}
        channels = {"res4": self.exported.map_channels, "objectness": len(anchors), "anchor_deltas": anchors.size}
        outputs = {name: self.device.scratch(name, (1, count, *sides), self._dtype) for name, count in channels.items()}
        self.device.run(self._trunk, self.device.send("image", inputs), outputs)
        return {name: array.reshape(array.shape[1:]) for name, array in outputs.items()}

    def _run_head(self, res4: Array, cells: np.ndarray) -> dict[str, np.ndarray]:
        device, bins, widths = self.device, self.exported.settings.bins, self.exported.head_widths
        size = min(self._batch, _REGION_STEP) if device.plans_by_shape else 1
        cells, batch = np.pad(cells, [(0, -len(cells) % size), (0, 0)]), self._batch
        outputs = {name: device.scratch(name, (len(cells), width), self._dtype) for name, width in widths.items()}
        sent = device.send("cells", {"cells": cells})["cells"]

        def run(start: int) -> None:
            part = slice(start, min(start + batch, len(cells)))
            pooled = device.scratch("pooled", (part.stop - start, res4.shape[0], bins, bins), self._dtype)
            device.launch("pool_regions", pooled.size, res4, sent[part], pooled)
            device.run(self._head, {"pooled": pooled}, {name: array[part] for name, array in outputs.items()})

        list(device.map(run, range(0, len(cells), batch)))
        return {name: device.fetch(array).astype(np.float32) for name, array in outputs.items()}

    def detect(self, pixels: np.ndarray) -> Detection:
        """Once memory has run out, threads take turns, and the head takes ever fewer regions at a time."""
        if not self._is_short_of_memory:
            with suppress(OutOfMemoryError):
                return self._detect(pixels)
            self._is_short_of_memory = True
        with self._turn:
            while True:
                try:
                    return self._detect(pixels)
                except OutOfMemoryError:
                    if self._batch == 1:
                        raise
                self._batch //= 2
                self.device.release()
                log.warning("The GPU ran out of memory; going on with %d regions at a time.", self._batch)

    def _detect(self, pixels: np.ndarray) -> Detection:
        settings, size = self.exported.settings, (pixels.shape[3], pixels.shape[2])
        trunk = self._run_trunk(pixels)
        scores = self.device.fetch(trunk["objectness"]), self.device.fetch(trunk["anchor_deltas"])
        _check_finite(*scores)
        proposals, objectness = propose(*scores, self.exported.anchors, settings, size)
        # Proposals that round to the same cells have the same features.
        cells, owner = np.unique(map_cells(proposals), axis=0, return_inverse=True)
        head = {name: np.empty((0, width), np.float32) for name, width in self.exported.head_widths.items()}
        if len(cells):
            head = {name: values[owner.ravel()] for name, values in self._run_head(trunk["res4"], cells).items()}
        _check_finite(*head.values())
        selection = select(proposals, head["probabilities"], head["box_deltas"], settings, size)
        return Detection(trunk["res4"], proposals, objectness, head["features"], selection, size)


def _check_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise NonFiniteError("The detector gave a value that is infinite or NaN. In fp16, use --precision fp32.")
