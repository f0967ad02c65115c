"""Zarr arrays with a checksum on every chunk. Reading a missing or damaged chunk is an error, never a fill value."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import LocalStore

from ...errors import GroundvecError, first_line
from ..runtime.threads import quietly
from .groups import chunk_digest

# Otherwise a chunk that equals the fill value is left out, and could not be told from a lost one.
_WRITE_ALL: Any = {"write_empty_chunks": True}


class _StrictStore(LocalStore):
    async def get(self, key: str, *arguments: Any, **options: Any) -> Any:
        value = await super().get(key, *arguments, **options)
        if value is None and "/c/" in key:
            raise ValueError(f"the chunk {key} is missing")
        return value


def create_group(path: Path, attributes: dict[str, Any]) -> zarr.Group:
    return zarr.create_group(LocalStore(path), attributes=attributes, overwrite=True)


def open_group(path: Path) -> zarr.Group:
    return zarr.open_group(LocalStore(path), mode="r+", use_consolidated=False)


def finish_group(path: Path, attributes: dict[str, Any]) -> None:
    """Also copies the arrays' metadata into the group's, which `xarray.open_zarr` expects."""
    open_group(path).update_attributes(attributes | {"chunk_digest": chunk_digest(path)})
    with quietly():  # it warns of an optional extension, which readers may ignore
        zarr.consolidate_metadata(LocalStore(path), zarr_format=3)


def writable(group: zarr.Group, name: str) -> Any:
    with zarr.config.set({"array.write_empty_chunks": True}):
        return group[name]


def create_array(
    group: zarr.Group, name: str, axes: list[str], shape: tuple[int, ...], chunks: tuple[int, ...], dtype: Any
) -> Any:
    # Uncompressed: floats shrink by little, and reading would be several times slower.
    options: dict[str, Any] = {"compressors": [Crc32cCodec()], "dimension_names": axes, "config": _WRITE_ALL}
    if dtype is not str and np.dtype(dtype).kind == "f":
        options["fill_value"] = np.nan
    return group.create_array(name, shape=shape, chunks=chunks, dtype=dtype, overwrite=True, **options)


def write_column(group: zarr.Group, name: str, axis: str, values: Any, dtype: Any) -> None:
    array = create_array(group, name, [axis], (len(values),), (min(max(len(values), 1), 1 << 18),), dtype)
    array[:] = np.array(values, np.dtypes.StringDType() if dtype is str else dtype)


class StoredArray:
    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        try:
            self._array = zarr.open_array(_StrictStore(path, read_only=True), path=name, mode="r", zarr_format=3)
        except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
            raise self._damaged(f"the array {name} cannot be opened") from error
        self.shape, self.dtype, self.chunks = self._array.shape, self._array.dtype, self._array.chunks
        self.axes = getattr(self._array.metadata, "dimension_names", None) or ()

    def _damaged(self, cause: str) -> GroundvecError:
        return GroundvecError(f"{self._path} is damaged: {cause}. Restore it from a copy, or make it again.")

    def __getitem__(self, selection: Any) -> np.ndarray:
        try:
            return np.asarray(self._array[selection])
        except ValueError as error:
            cause = f"a chunk of {self._array.path} fails its checksum" if "checksum" in str(error) else None
            raise self._damaged(cause or first_line(error)) from error
