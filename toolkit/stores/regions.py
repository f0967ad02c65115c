"""The regions store: every image's features and boxes, end to end."""

import os
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...errors import GroundvecError
from ..artifacts.identity import Watch, fingerprint
from .arrays import StoredArray, create_array, create_group, finish_group, open_group, writable, write_column
from .groups import REGIONS, chunk_files, header, read_header
from .images import Record, Regions, StoredImage

_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class RegionsRecord:
    """A regions store's attributes."""

    job: dict[str, Any]
    shard: tuple[int, int] = (0, 1)
    detector: str | None = None  # its fingerprint
    random_detector: bool = False
    appended_to: str | None = None
    failures: tuple[str, ...] = ()
    fingerprint: str = ""  # of the content, which the writer fills in


def stored_image(key: str, where: str, regions: Regions, dtype: str, photo_checksum: int = 0) -> StoredImage:
    """The image in the store's type."""
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(regions.features, dtype)
    # All exponent bits set is infinity or NaN; NumPy's own test is slow in float16.
    bits = features.view(f"u{features.itemsize}")
    infinity = np.array(np.inf, dtype).view(bits.dtype)
    if bits.size and (bits & infinity).max() == infinity:
        if np.isfinite(regions.features).all():
            raise GroundvecError(f"{where}: a feature does not fit float16. Use --dtype float32.")
        raise GroundvecError(f"{where}: a feature is not finite.")
    if not key:
        raise GroundvecError(f"{where}: the image has no id.")
    boxes = np.ascontiguousarray(regions.boxes, np.float32)
    return StoredImage(
        key, where, Regions(features, boxes), zlib.crc32(features.data, zlib.crc32(boxes.data)), photo_checksum
    )


class RegionStore:
    def __init__(self, path: Path, shard: bool = False, checked: bool = False) -> None:
        self.path, self.watch = path, Watch.of([] if checked else [path / "zarr.json", *chunk_files(path)])
        self.record = msgspec.convert(read_header(path, "regions", shard), RegionsRecord)
        # Only their order ties the features to their images, so no edit can be trusted.
        if not checked and REGIONS.damage(path):
            raise GroundvecError(
                f"{path} is damaged, or was rewritten by another program. Restore it from a copy, or make it again."
            )
        self.keys: list[str] = StoredArray(path, "image")[:].tolist()
        self.counts = StoredArray(path, "count")[:].astype(np.int64)
        self.photo_checksums: list[int] = StoredArray(path, "photo_checksum")[:].tolist()
        self._starts = np.cumsum(self.counts) - self.counts
        self._features, self._boxes = StoredArray(path, "features"), StoredArray(path, "boxes")
        self.width, self.dtype = self._features.shape[1], self._features.dtype
        self.fingerprint, self.random_detector = self.record.fingerprint, self.record.random_detector
        self._chunk = lru_cache(maxsize=4)(self._read_chunk)

    def __reduce__(self) -> tuple[type, tuple[Path, bool, bool]]:
        return RegionStore, (self.path.resolve(), True, True)

    def _read_chunk(self, number: int) -> Regions:
        rows = slice(number * self._features.chunks[0], (number + 1) * self._features.chunks[0])
        return Regions(self._features[rows], self._boxes[rows])

    def read_into(self, images: np.ndarray, places: np.ndarray, features: np.ndarray, boxes: np.ndarray) -> None:
        """Copy each image's rows to its place in `features` and `boxes`, walking the store in order."""
        chunk_rows = self._features.chunks[0]
        for image, place in sorted(zip(images.tolist(), places.tolist(), strict=True)):
            row, left = int(self._starts[image]), int(self.counts[image])
            while left:
                chunk, offset = self._chunk(row // chunk_rows), row % chunk_rows
                taken = min(left, chunk_rows - offset)
                features[place : place + taken] = chunk.features[offset : offset + taken]
                boxes[place : place + taken] = chunk.boxes[offset : offset + taken]
                row, place, left = row + taken, place + taken, left - taken

    def regions(self, image: int) -> Regions:
        count = self.counts[image]
        regions = Regions(np.empty((count, self.width), self.dtype), np.empty((count, 4), np.float32))
        self.read_into(np.array([image]), np.array([0]), *regions)
        return regions

    def records(self) -> Iterator[Record]:
        for image, key in enumerate(self.keys):
            yield Record(
                key,
                f"{self.path}, image {key}",
                partial(self.regions, image),
                (image + 1) / len(self.keys),
                self.photo_checksums[image],
            )


class RegionWriter:
    """Appends images, a whole chunk at a time."""

    def __init__(self, path: Path, dtype: str, saved: dict[str, np.ndarray] | None = None) -> None:
        """`saved` is what `flush` last returned. Whatever was written after that is written again."""
        self._path, self._dtype = path, dtype
        self.keys: list[str] = saved["keys"].tolist() if saved else []
        self.counts: list[int] = saved["counts"].tolist() if saved else []
        self._photo_checksums: list[int] = saved["photo_checksums"].tolist() if saved else []
        self._checksums = dict(zip(self.keys, saved["checksums"].tolist() if saved else [], strict=True))
        self._group = open_group(path) if saved else create_group(path, header("regions", complete=False))
        self._rows = self._synced = sum(self.counts)
        self._arrays: list[Any] = []
        if self._rows:
            self._use([writable(self._group, name) for name in Regions._fields])
            start = self._rows - self._rows % len(self._buffers[0])
            for name, buffer in zip(Regions._fields, self._buffers, strict=True):
                buffer[: self._rows - start] = StoredArray(path, name)[start : self._rows]

    def _use(self, arrays: list[Any]) -> None:
        self._arrays, self._buffers = arrays, [np.zeros(array.chunks, array.dtype) for array in arrays]

    def _create(self, width: int) -> None:
        rows = min(max(_CHUNK_BYTES // (max(width, 1) * np.dtype(self._dtype).itemsize), 1), 16_384)
        layouts = ("features", "dim", width, self._dtype), ("boxes", "corner", 4, "float32")
        self._use(
            [
                create_array(self._group, name, ["region", axis], (0, n), (rows, max(n, 1)), t)
                for name, axis, n, t in layouts
            ]
        )

    def add(self, image: StoredImage) -> None:
        features = image.regions.features
        if image.key in self._checksums:
            if self._checksums[image.key] == image.checksum:
                return
            raise GroundvecError(
                f"{image.where}: the image id {image.key} came before, with other features. Convert each collection "
                "to a store of its own, and tie it to its corpus with --features SOURCE=PATH."
            )
        if len(features) and not self._rows:
            self._create(features.shape[1])
        if len(features) and features.shape[1] != self._arrays[0].shape[1]:
            raise GroundvecError(
                f"{image.where}: features of width {features.shape[1]}, after others of width "
                f"{self._arrays[0].shape[1]}. It is cut short, or from another detector."
            )
        done = 0
        while done < len(features):
            offset = self._rows % len(self._buffers[0])
            taken = min(len(features) - done, len(self._buffers[0]) - offset)
            for buffer, values in zip(self._buffers, image.regions, strict=True):
                buffer[offset : offset + taken] = values[done : done + taken]
            done, self._rows = done + taken, self._rows + taken
            if offset + taken == len(self._buffers[0]):
                self._write_chunk()
        self.keys.append(image.key)
        self.counts.append(len(features))
        self._checksums[image.key] = image.checksum
        self._photo_checksums.append(image.photo_checksum)

    def _write_chunk(self) -> None:
        """Write the chunk that holds the last row. Arrays grow in large steps, and `finish` cuts them to size."""
        size = len(self._buffers[0])
        start = (self._rows - 1) // size * size
        for array, buffer in zip(self._arrays, self._buffers, strict=True):
            if array.shape[0] < start + size:
                array.resize((2 * (start + size), array.shape[1]))
            array[start : start + size] = buffer

    def flush(self) -> dict[str, np.ndarray]:
        """Put every image so far on disk, and return what a later writer needs to go on from here."""
        if self._rows > self._synced:
            size = len(self._buffers[0])
            if self._rows % size:
                self._write_chunk()
            for chunk in range(self._synced // size, (self._rows - 1) // size + 1):
                for name in Regions._fields:
                    with (self._path / name / "c" / str(chunk) / "0").open("rb+") as file:
                        os.fsync(file.fileno())
            self._synced = self._rows
        return {
            "keys": np.array(self.keys, str),
            "counts": np.array(self.counts),
            "photo_checksums": np.array(self._photo_checksums),
            "checksums": np.array(list(self._checksums.values())),
        }

    def finish(self, record: RegionsRecord) -> None:
        if not self._rows:
            self._create(0)
        elif self._rows % len(self._buffers[0]):
            self._write_chunk()
        for array in self._arrays:
            array.resize((self._rows, array.shape[1]))
        write_column(self._group, "image", "image", self.keys, str)
        write_column(self._group, "count", "image", self.counts, "int32")
        write_column(self._group, "photo_checksum", "image", self._photo_checksums, "uint32")
        record = replace(record, fingerprint=fingerprint(list(self._checksums.items())))
        finish_group(self._path, asdict(record) | header("regions", complete=True))
