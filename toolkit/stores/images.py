"""One image's regions, as every source of features gives them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...errors import GroundvecError
from ..runtime import limits


class Regions(NamedTuple):
    features: np.ndarray  # (region, dim)
    boxes: np.ndarray  # (region, 4): x1, y1, x2, y2 as fractions of the image


@dataclass(frozen=True)
class Record:
    """An image that a source holds. Loading comes later, so that skipping one costs next to nothing."""

    key: str
    where: str  # for messages
    load: Callable[[], Regions]
    share: float = 0  # of its source that has been read, where that is known
    photo_checksum: int = 0  # of the file in which the regions were detected, if we detected them


class StoredImage(NamedTuple):
    key: str
    where: str
    regions: Regions
    checksum: int
    photo_checksum: int


@dataclass(frozen=True)
class Loaded:
    """What became of one record or photo."""

    image: StoredImage | None = None
    share: float = 0
    failure: str | None = None


def checked_regions(features: np.ndarray, boxes: np.ndarray, where: str) -> Regions:
    limits.check_limit(len(boxes), limits.REGIONS_PER_IMAGE, where, "regions an image")
    if features.ndim != 2 or boxes.shape != (len(features), 4) or features.dtype.kind != "f":
        raise GroundvecError(
            f"{where}: features of shape {features.shape} do not go with boxes of shape {boxes.shape}."
        )
    if not np.isfinite(boxes).all():
        raise GroundvecError(f"{where}: a box is not finite.")
    # Real boxes overshoot by a pixel or two. Far more means other units, or width and height swapped.
    if boxes.size and (boxes.max() > 1.1 or boxes.min() < -0.1):
        raise GroundvecError(f"{where}: a box lies far outside the image. Are its width and height swapped?")
    return Regions(features, boxes.astype(np.float32))
