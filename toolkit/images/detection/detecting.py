"""Works through a list of photos, here or on a Ray cluster, decoding ahead of the model."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ....errors import GroundvecError
from ...console.progress import log
from ...runtime.choosing import open_device
from ...runtime.cluster import open_cluster
from ...runtime.hardware import Hardware
from ...runtime.threads import ordered_map
from ...sources.exported import checked_export
from ...stores.images import Loaded
from ...stores.regions import stored_image
from ..photos import Photo
from .choice import DetectorChoice
from .detector import Detector, network_input


def _load(choice: DetectorChoice) -> Detector:
    return Detector(choice.folder, open_device(choice.hardware), choice.precision)


def _detect(detector: Detector, photos: list[Photo], dtype: str) -> Iterator[Loaded]:
    """A GPU is given several photos at once, so that it has work while the host chooses one photo's boxes."""

    def decode(photo: Photo) -> tuple[Photo, np.ndarray | GroundvecError]:
        try:
            return photo, network_input(photo.decode(), detector.exported.settings)
        except GroundvecError as error:
            return photo, error

    def detect(decoded: tuple[Photo, np.ndarray | GroundvecError]) -> Loaded:
        photo, pixels = decoded
        if isinstance(pixels, GroundvecError):
            return Loaded(failure=str(pixels))
        return Loaded(stored_image(photo.key, str(photo), detector.detect(pixels).regions, dtype, photo.checksum()))

    count, at_once = detector.device.planners, detector.device.photos_at_once
    with ThreadPoolExecutor(count) as decoders, ThreadPoolExecutor(at_once) as detectors:
        decoded = ordered_map(decoders, decode, photos, ahead=2 * count)
        yield from ordered_map(detectors, detect, decoded, ahead=2 * (at_once - 1))


_worker_detector = lru_cache(maxsize=1)(lambda choice, watch: _load(choice))


def _detect_on_worker(settings: tuple[DetectorChoice, str], photos: list[Photo]) -> list[Loaded]:
    choice, dtype = settings
    return list(_detect(_worker_detector(choice, checked_export(choice.folder)), photos, dtype))


def _results(photos: list[Photo], choice: DetectorChoice, dtype: str) -> Iterator[Loaded | None]:
    with open_cluster(choice.ray, choice.hardware.wanted_device) as cluster:
        if not cluster:
            detector = _load(choice)
            where = f"on {detector.device.description} in {choice.precision}"
            log.info("Detecting regions in %s photos %s.", f"{len(photos):,}", where)
            yield from _detect(detector, photos, dtype)
            return
        choice = DetectorChoice(choice.folder.resolve(), Hardware(cluster.device, choice.precision, cluster.threads))
        photos = [replace(photo, path=photo.path.resolve()) for photo in photos]
        size = 64 if cluster.device == "cuda" else 1
        shares = (photos[at : at + size] for at in range(0, len(photos), size))
        for result in cluster.map(_detect_on_worker, (choice, dtype), shares):
            yield from [None] if result is None else result


def detect_photos(photos: list[Photo], done: int, choice: DetectorChoice, dtype: str) -> Iterator[Loaded | None]:
    """What became of each photo after the first `done`, and None now and then while a cluster is at work."""
    for result in _results(photos[done:], choice, dtype) if photos[done:] else ():
        done += result is not None
        yield result and replace(result, share=done / len(photos))
