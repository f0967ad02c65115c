"""What `run` makes of its `--features`: stores as they are, files converted, and only the sample's photos detected."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ...errors import GroundvecError
from ..artifacts.outputs import Output
from ..artifacts.paths import existing
from ..images.features import FeatureInput, Features, ImageIndex
from ..images.photos import distinct_photos
from ..images.regions.conversion import Conversion, UnreadablePhotosError
from ..images.regions.sources import Source, find_sources
from ..inputs.arguments import as_list, labelled
from ..inputs.image_ids import split_key
from ..stores.arrays import finish_group
from ..stores.groups import REGIONS, is_store
from ..stores.regions import RegionStore


class _Argument(NamedTuple):
    tie: str | None
    path: Path
    conversion: Conversion  # without sources for a store, and with a detector for photos
    output: Output


def _without_changed_photos(conversion: Conversion, kept: RegionStore) -> Conversion:
    photos = {photo.key: photo for source in conversion.sources for photo in source.photos}
    stored = zip(kept.keys, kept.photo_checksums, strict=True)
    outdated = frozenset(key for key, checksum in stored if key not in photos or photos[key].checksum() != checksum)
    return replace(conversion, outdated=outdated)


def _store(argument: _Argument, wanted: set[str] | None = None, skip_unreadable: bool = False) -> RegionStore:
    if not argument.conversion.sources:
        return RegionStore(argument.path)
    conversion, output, kept = replace(argument.conversion, wanted=wanted), argument.output, None
    seal = REGIONS.seal(output.path)
    changed = set(conversion.job.differences(seal.job)) if seal else set()
    if conversion.detector and changed and changed <= {"images", "sources"}:  # detect only what is new or changed
        conversion = _without_changed_photos(conversion, kept := RegionStore(output.path))
        output = replace(output, overwrite=output.overwrite or not conversion.outdated)  # adding photos loses nothing
    if seal and changed == {"sources"} and not REGIONS.damage(output.path):
        # Release 0.1.0 took other fingerprints. A store that passes by those is given today's.
        first = not kept and [source.first_fingerprint() for source in conversion.sources]
        if first == seal.job["sources"] or (kept and not conversion.outdated and not conversion.new_photos(kept)):
            with suppress(OSError):  # a read-only study
                finish_group(output.path, {"job": conversion.job.record()})
            return RegionStore(output.path)
    try:
        if not output.is_current(conversion.job):
            conversion.write(output, kept)
    except UnreadablePhotosError as error:
        if not skip_unreadable:
            raise GroundvecError(f"{error}\nOr go on without them, with --skip-missing-images.") from error
    return RegionStore(output.path)


class FeatureSupply:
    def __init__(
        self, features: FeatureInput, folder: Path, overwrite: bool, convert: Callable[[list[Source]], Conversion]
    ) -> None:
        self._arguments = []
        self._ready: dict[Path, RegionStore] = {}
        for number, (tie, name) in enumerate(map(labelled, as_list(features)), 1):
            path, place = existing(name), folder / ("regions.zarr" if number == 1 else f"regions-{number}.zarr")
            conversion = convert([] if is_store(path) else find_sources(path))
            self._arguments.append(_Argument(tie, path, conversion, Output(place, REGIONS, overwrite, [path])))
        self.photo_paths = [argument.path for argument in self._arguments if argument.conversion.detector]

    @cached_property
    def index(self) -> ImageIndex:
        """What sampling must know: the images that have features, or will have."""
        index: list[tuple[str | None, list[str], np.ndarray]] = []
        for argument in self._arguments:
            if argument.conversion.detector:
                photos = distinct_photos([photo for source in argument.conversion.sources for photo in source.photos])
                index.append((argument.tie, [photo.key for photo in photos], np.ones(len(photos))))
            else:
                store = self._ready[argument.output.path] = _store(argument)
                index.append((argument.tie, store.keys, store.counts))
        return index

    def features_for(self, sample: pl.DataFrame, skip_unreadable: bool) -> Features | None:
        stores, ties = [], []
        for argument, (_, keys, _) in zip(self._arguments, self.index, strict=True):
            rows = sample.filter(source=argument.tie) if argument.tie else sample
            wanted = set(rows["image"].drop_nulls()) if argument.conversion.detector else None
            if wanted is None or any(split_key(key)[1] in wanted for key in keys):
                stores.append(self._ready.get(argument.output.path) or _store(argument, wanted, skip_unreadable))
                ties.append(argument.tie)
        return Features(stores, ties) if stores else None
