"""What `run` makes of its `--features`: stores as they are, files converted, and only the sample's photos detected."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ...choices import DeviceName, FeatureType
from ...errors import GroundvecError
from ..artifacts.outputs import Output
from ..artifacts.paths import PathLike, existing
from ..artifacts.resuming import differences, is_current
from ..images.features import FeatureInput, Features, ImageIndex
from ..images.photos import distinct_photos
from ..images.regions.conversion import Conversion, UnreadablePhotosError
from ..images.regions.sources import find_sources
from ..inputs.arguments import as_list, labelled
from ..inputs.image_ids import split_key
from ..stores.groups import is_store, read_header, store_output
from ..stores.regions import RegionStore
from .features import export_detector


class _Argument(NamedTuple):
    tie: str | None
    path: Path
    conversion: Conversion  # without sources for a store, and with a detector for photos
    output: Output


def _store(argument: _Argument, wanted: set[str] | None = None, skip_unreadable: bool = False) -> RegionStore:
    if not argument.conversion.sources:
        return RegionStore(argument.path)
    conversion, output, kept = replace(argument.conversion, wanted=wanted), argument.output, None

    def changes(path: Path) -> list[str]:
        return differences(conversion.job, read_header(path)["job"])

    changed = set(changes(output.path)) if conversion.detector and is_store(output.path) else set()
    if changed and changed <= {"images", "sources"}:  # detect only the photos that are new or changed
        kept = RegionStore(output.path)
        photos = {photo.key: photo for source in conversion.sources for photo in source.photos}
        stored = zip(kept.keys, kept.photo_checksums, strict=True)
        outdated = frozenset(key for key, checksum in stored if key not in photos or photos[key].checksum() != checksum)
        conversion = replace(conversion, outdated=outdated)
        output = replace(output, overwrite=output.overwrite or not outdated)  # adding photos loses nothing
    try:
        if not is_current(output, changes):
            conversion.write(output, kept)
    except UnreadablePhotosError as error:
        if not skip_unreadable:
            raise GroundvecError(f"{error}\nOr go on without them, with --skip-missing-images.") from error
    return RegionStore(output.path)


class FeatureSupply:
    def __init__(
        self,
        features: FeatureInput,
        folder: Path,
        overwrite: bool,
        dtype: FeatureType,
        detector: PathLike | None,
        random_weights: bool,
        device: DeviceName,
        ray: bool | str,
    ) -> None:
        self._arguments = []
        for number, (tie, name) in enumerate(map(labelled, as_list(features)), 1):
            path, place = existing(name), folder / ("regions.zarr" if number == 1 else f"regions-{number}.zarr")
            sources = [] if is_store(path) else find_sources(path)
            exported = export_detector(sources, detector, random_weights and not detector)
            conversion = Conversion(sources, None, dtype, detector=exported, device=device, ray=ray)
            self._arguments.append(_Argument(tie, path, conversion, store_output(place, "regions", overwrite, [path])))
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
                index.append((argument.tie, (store := _store(argument)).keys, store.counts))
        return index

    def features_for(self, sample: pl.DataFrame, skip_unreadable: bool) -> Features | None:
        stores, ties = [], []
        for argument, (_, keys, _) in zip(self._arguments, self.index, strict=True):
            rows = sample.filter(source=argument.tie) if argument.tie else sample
            wanted = set(rows["image"].drop_nulls()) if argument.conversion.detector else None
            if wanted is None or any(split_key(key)[1] in wanted for key in keys):
                stores.append(_store(argument, wanted, skip_unreadable))
                ties.append(argument.tie)
        return Features(stores, ties) if stores else None
