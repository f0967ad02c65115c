"""How a model gets its images. Extraction knows them only through an `ImageSource`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from ...errors import GroundvecError
from ...export.encoder import RegionInput
from ...export.manifest import Manifest
from ..stores.images import Regions
from .features import Features

Inputs = dict[str, np.ndarray]  # of a graph, by name
Allocate = Callable[[tuple[int, ...], DTypeLike], np.ndarray]
ImageBatches = Callable[[slice], Inputs]  # for a run of loaded images that are of one size


class ImageSource(Protocol):
    """Images go by their position among the features. A control would be a source that wraps another."""

    @property
    def features(self) -> Features:
        """Which images there are, and their identity."""

    @property
    def dtype(self) -> np.dtype:
        """Of the images, as the graph is given them."""

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        """The memory that each of these images takes, counted in regions."""

    def states(self, positions: np.ndarray) -> np.ndarray:
        """How many states the model has for each of these images."""

    def whole_image_state(self, states: int) -> int:
        """Which of an image's states stands for all of it."""

    def load(self, positions: np.ndarray, allocate: Allocate) -> ImageBatches:
        """Reads the images, into memory from `allocate`. It runs in threads, ahead of the device."""


def region_inputs(features: np.ndarray, boxes: np.ndarray, count: int, image: RegionInput) -> Inputs:
    """Images of `count` regions each. The graph adds the global region's feature; its box is added here."""
    boxes = boxes.reshape(-1, count, 4)
    if image.global_region:
        boxes = np.insert(boxes, 0 if image.global_region == "first" else count, (0, 0, 1, 1), axis=1)
    areas = (boxes[..., 2:3] - boxes[..., 0:1]) * (boxes[..., 3:4] - boxes[..., 1:2])
    return {
        "features": features.reshape(len(boxes), count, -1),
        "boxes": np.concatenate([boxes, areas], axis=2)[..., : image.box_width].reshape(-1, image.box_width),
        "region_shares": np.full((1, count), 1 / count, np.float32),
        "region_shape": np.array([*boxes.shape[:2], -1]),
    }


@dataclass(frozen=True)
class RegionSource:
    features: Features
    expected: RegionInput

    @property
    def dtype(self) -> np.dtype:
        return self.features.dtype

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.features.counts[positions]

    def states(self, positions: np.ndarray) -> np.ndarray:
        return self.sizes(positions) + bool(self.expected.global_region)

    def whole_image_state(self, states: int) -> int:
        return states - 1 if self.expected.global_region == "last" else 0

    def load(self, positions: np.ndarray, allocate: Allocate) -> ImageBatches:
        counts = self.sizes(positions)
        starts, shape = np.cumsum(counts) - counts, (int(counts.sum()), self.expected.feature_width)
        regions = Regions(allocate(shape, self.dtype), np.empty((shape[0], 4), np.float32))
        self.features.read_into(positions, starts, regions)

        def inputs(batch: slice) -> Inputs:
            rows = slice(starts[batch.start], starts[batch.start] + counts[batch].sum())
            return region_inputs(regions.features[rows], regions.boxes[rows], int(counts[batch.start]), self.expected)

        return inputs


def needs_features(name: object) -> GroundvecError:
    return GroundvecError(
        f"{name} is multimodal, so it needs each caption's image. Make a store with `groundvec features`, "
        "and pass it with --features."
    )


def image_source(manifest: Manifest, features: Features | None) -> ImageSource | None:
    """The features as this model reads them, or None for a model that reads no image."""
    if not (expected := manifest.region_input):
        return None
    if not features:
        raise needs_features(manifest.origin.name)
    for store in features.stores:
        if store.width != expected.feature_width and store.counts.any():
            raise GroundvecError(
                f"{store.path} holds features of width {store.width}, but {manifest.origin.name} reads features of "
                f"width {expected.feature_width}. Use features from the detector that the model was trained with."
            )
    return RegionSource(features, expected)
