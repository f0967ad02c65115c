"""Works through a list of photos, here or on a Ray cluster, decoding ahead of the model."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from ....choices import DeviceName, Precision
from ....errors import GroundvecError
from ...console.progress import log
from ...runtime.choosing import device_for, open_device
from ...runtime.cluster import open_cluster
from ...runtime.machine import ordered_map, usable_cores
from ...stores.images import Loaded
from ...stores.regions import stored_image
from ..photos import Photo
from .detector import Detector, network_input


@dataclass(frozen=True)
class DetectorChoice:
    folder: Path
    device: DeviceName
    precision: Precision  # never `auto`: half precision changes which regions are chosen, so it must be asked for
    dtype: str
    threads: int | None = None

    def load(self) -> Detector:
        return Detector(self.folder, open_device(device_for(self.device, self.precision), self.threads), self.precision)


def _detect(detector: Detector, photos: list[Photo], dtype: str) -> Iterator[Loaded]:
    def decode(photo: Photo) -> np.ndarray | GroundvecError:
        try:
            return network_input(photo.decode(), detector.exported.settings)
        except GroundvecError as error:
            return error

    decoders = min(usable_cores(), 8) if detector.device.name == "cuda" else 1
    with ThreadPoolExecutor(decoders) as pool:
        for photo, pixels in zip(photos, ordered_map(pool, decode, photos, ahead=2 * decoders), strict=True):
            if isinstance(pixels, GroundvecError):
                yield Loaded(failure=str(pixels))
            else:
                yield Loaded(
                    stored_image(photo.key, str(photo), detector.detect(pixels).regions, dtype, photo.checksum())
                )


_worker_detector = lru_cache(maxsize=1)(DetectorChoice.load)


def _detect_on_worker(choice: DetectorChoice, photos: list[Photo]) -> list[Loaded]:
    return list(_detect(_worker_detector(choice), photos, choice.dtype))


def _results(photos: list[Photo], choice: DetectorChoice, ray: bool | str) -> Iterator[Loaded | None]:
    with open_cluster(ray, device_for(choice.device, choice.precision)) as cluster:
        if not cluster:
            detector = choice.load()
            log.info(
                "Detecting regions in %s photos on %s in %s.",
                f"{len(photos):,}",
                detector.device.description,
                choice.precision,
            )
            yield from _detect(detector, photos, choice.dtype)
            return
        choice = replace(choice, folder=choice.folder.resolve(), device=cluster.device, threads=cluster.threads)
        photos, size = (
            [replace(photo, path=photo.path.resolve()) for photo in photos],
            64 if cluster.device == "cuda" else 1,
        )
        for result in cluster.map(
            _detect_on_worker, choice, (photos[at : at + size] for at in range(0, len(photos), size))
        ):
            yield from [None] if result is None else result


def detect_photos(photos: list[Photo], done: int, choice: DetectorChoice, ray: bool | str) -> Iterator[Loaded | None]:
    """What became of each photo after the first `done`, and None now and then while a cluster is at work."""
    for result in _results(photos[done:], choice, ray) if photos[done:] else ():
        done += result is not None
        yield result and replace(result, share=done / len(photos))
