"""The features that a job reads, from stores or from arrays in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...errors import GroundvecError
from ..artifacts.identity import Watch, fingerprint
from ..artifacts.paths import PathLike
from ..inputs.arguments import as_list, labelled
from ..stores.images import Regions, checked_regions

if TYPE_CHECKING:
    from ..stores.regions import RegionStore

FeatureInput = PathLike | Sequence[PathLike] | None
ImageIndex = Sequence[tuple[str | None, Sequence[str], np.ndarray]]  # each store's tie, keys and region counts
ImageArrays = tuple[np.ndarray, np.ndarray]  # features (region, dim), and boxes (region, 4) as fractions


class RegionArrays:
    """Images in memory, behind the part of a store's interface that a job uses."""

    path, fingerprint, random_detector, dtype = "The list of images", "", False, np.dtype(np.float32)
    watch = Watch()

    def __init__(self, images: dict[str, ImageArrays]) -> None:
        self.keys = list(images)
        self._images = [
            checked_regions(np.asarray(features, np.float32), np.asarray(boxes, np.float32), f"Image {key}")
            for key, (features, boxes) in images.items()
        ]
        self.counts = np.array([len(image.boxes) for image in self._images])
        self.width, *others = {image.features.shape[1] for image in self._images}
        if others:
            raise GroundvecError("The images' features differ in width.")

    def read_into(self, images: np.ndarray, places: np.ndarray, features: np.ndarray, boxes: np.ndarray) -> None:
        for image, place in zip(images, places, strict=True):
            rows = slice(place, place + self.counts[image])
            features[rows], boxes[rows] = self._images[image]


@dataclass(frozen=True)
class Features:
    """Region stores, end to end. An image's position counts through all of them."""

    stores: Sequence["RegionStore | RegionArrays"]
    ties: list[str | None]

    @cached_property
    def counts(self) -> np.ndarray:
        return np.concatenate([store.counts for store in self.stores])

    @property
    def index(self) -> ImageIndex:
        return [(tie, store.keys, store.counts) for tie, store in zip(self.ties, self.stores, strict=True)]

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(store.dtype for store in self.stores))

    @property
    def fingerprint(self) -> str:
        return fingerprint([[store.fingerprint for store in self.stores], self.ties])

    @property
    def random_detector(self) -> bool:
        return any(store.random_detector for store in self.stores)

    @property
    def watch(self) -> Watch:
        return sum((store.watch for store in self.stores), Watch())

    def read_into(self, positions: np.ndarray, places: np.ndarray, regions: Regions) -> None:
        """Copies each of these images' rows to its place in `regions`."""
        first = 0
        for store in self.stores:
            own = (positions >= first) & (positions < first + len(store.keys))
            store.read_into(positions[own] - first, places[own], *regions)
            first += len(store.keys)


def open_features(arguments: FeatureInput) -> Features | None:
    if not (parts := [labelled(argument) for argument in as_list(arguments)]):
        return None
    from ..stores.regions import RegionStore

    return Features([RegionStore(Path(path)) for _, path in parts], [tie for tie, _ in parts])
