"""Region features in LMDB databases (VOLTA's and UNITER's) and UNITER's npz files."""

import io
import pickle
import pickletools
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import lmdb
import msgpack
import numpy as np

from ....errors import GroundvecError, first_line
from ...inputs.image_ids import image_key
from ...runtime import limits
from ...stores.images import Record, Regions, checked_regions
from .tsv import decode_fields


def _numbers(data: Any, dtype: Any, shape: Any) -> np.ndarray:
    """An array from raw bytes. Only plain numbers are allowed: an object array would hold pointers."""
    if (dtype := np.dtype(dtype)).kind not in "fiub":
        raise ValueError(f"it holds an array of {dtype}")
    return np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, dtype).reshape(shape)


class _Inert:
    """Stands in for what a pickle would call, and only notes the arguments and state that it is given."""

    kind = ""

    def __init__(self, *arguments: Any) -> None:
        self.arguments, self.state = arguments, ()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def value(self) -> Any:
        given = [
            part.value() if isinstance(part, _Inert) and part.kind != "ndarray" else part
            for part in (*self.arguments, *self.state)
        ]
        if self.kind == "dtype":
            return np.dtype(str(given[0])).newbyteorder(given[4])
        if self.kind == "encode":
            return given[0].encode("latin-1")
        if self.kind == "scalar":
            return _numbers(given[1], given[0], ()).item()
        data, dtype, shape, by_column = (
            (*given[:3], given[3] == "F") if self.kind == "_frombuffer" else (given[7], given[5], given[4], given[6])
        )
        return _numbers(data, dtype, shape[::-1]).T if by_column else _numbers(data, dtype, shape)


class _InertUnpickler(pickle.Unpickler):
    """Reads mappings, strings, numbers and arrays, and never imports or calls what a pickle names."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        is_numpy = module.split(".")[0] == "numpy" and name in (
            "_reconstruct",
            "_frombuffer",
            "scalar",
            "dtype",
            "ndarray",
        )
        if is_numpy or (module, name) == ("_codecs", "encode"):
            return type(name, (_Inert,), {"kind": name})
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and groundvec runs no pickled code")


def _uniter_regions(arrays: Mapping[str, np.ndarray], where: str) -> Regions:
    if lacking := [name for name in ("features", "norm_bb") if name not in arrays]:
        raise KeyError(lacking[0])
    features, boxes = arrays["features"], arrays["norm_bb"][:, :4]
    # UNITER's rule: the regions with a confidence above 0.2, but no fewer than 10 and no more than 100.
    count = int(np.clip((arrays["conf"] > 0.2).sum(), 10, 100)) if "conf" in arrays else len(boxes)
    return checked_regions(features[:count], boxes[:count], where)


def _decode(value: bytes, where: str) -> Regions:
    """One image, in whichever of the three encodings its first bytes show."""
    try:
        if value.startswith(b"PK"):
            with np.load(io.BytesIO(value)) as archive:
                limits.check_limit(
                    sum(m.file_size for m in archive.zip.infolist()), limits.LOADED_BYTES, where, "bytes unpacked"
                )
                return _uniter_regions(archive, where)
        if value.startswith((b"\x80", b"(", b"}", b"c")):
            # One damaged length or memo index would make the unpickler ask for gigabytes.
            if any("PUT" in code.name and int(index or 0) > len(value) for code, index, _ in pickletools.genops(value)):
                raise ValueError("it is damaged")
            fields = _InertUnpickler(io.BytesIO(value), encoding="latin-1").load()
            needed = {name: fields[name] for name in ("img_w", "img_h", "boxes", "features")}
            return decode_fields({name: v.value() if isinstance(v, _Inert) else v for name, v in needed.items()}, where)
        packed = {name.decode(): array for name, array in msgpack.unpackb(value, raw=True).items()}
        wanted = {"features", "norm_bb", "conf"} & set(packed)
        return _uniter_regions(
            {n: _numbers(packed[n][b"data"], packed[n][b"type"].decode(), packed[n][b"shape"]) for n in wanted}, where
        )
    except KeyError as error:
        raise GroundvecError(f"{where} is not an image's regions: it lacks {first_line(error)}.") from error
    except (GroundvecError, OSError):
        raise
    except Exception as error:  # pickle, zip and msgpack raise nearly any kind on damaged bytes
        raise GroundvecError(f"{where} cannot be read: {first_line(error)}.") from error


def lmdb_records(data_file: Path) -> Iterator[Record]:
    try:
        with lmdb.open(str(data_file), subdir=False, readonly=True, lock=False, readahead=False) as database:
            # Reading past the end of a mapped file would kill the process.
            if (database.info()["last_pgno"] + 1) * database.stat()["psize"] > data_file.stat().st_size:
                raise GroundvecError(f"{data_file} is cut short.")
            with database.begin() as transaction:
                keys = [key for key in transaction.cursor().iternext(values=False) if key not in (b"keys", b"__keys__")]
                for number, key in enumerate(keys, 1):
                    name = key.decode(errors="replace")
                    where = f"{data_file}, key {name}"
                    yield Record(
                        image_key(name), where, partial(_decode, transaction.get(key, b""), where), number / len(keys)
                    )
    except lmdb.Error as error:
        raise GroundvecError(f"{data_file} is not a readable LMDB: {first_line(error)}") from error


def _load_npz(path: Path) -> Regions:
    limits.check_limit(path.stat().st_size, limits.LOADED_BYTES, path, "bytes")
    return _decode(path.read_bytes(), str(path))


def npz_records(paths: list[Path]) -> Iterator[Record]:
    for number, path in enumerate(paths, 1):
        yield Record(image_key(path.name), str(path), partial(_load_npz, path), number / len(paths))
