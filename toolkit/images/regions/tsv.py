"""Region features in the three TSV layouts, with base64 arrays."""

import binascii
import io
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pybase64

from ....errors import GroundvecError
from ...inputs.image_ids import image_key
from ...inputs.text import open_bytes
from ...runtime import limits
from ...stores.images import Record, Regions, checked_regions

_LXMERT = {"img_h": 1, "img_w": 2, "num_boxes": 7, "boxes": 8, "features": 9}
# By number of columns. Width and height swap places between layouts.
_LAYOUTS = {6: {"img_w": 1, "img_h": 2, "num_boxes": 3, "boxes": 4, "features": 5}, 10: _LXMERT, 13: _LXMERT}
_PADDING = b' "\r\n'


def _floats(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    if value[:2] in ("b'", b"b'"):  # Python 3 scripts that wrote the repr of their bytes
        value = value[2:-1]
    return np.frombuffer(pybase64.b64decode(value, validate=True), "<f4")


def decode_fields(fields: Mapping[str, Any], where: str) -> Regions:
    """Regions from TSV fields, which VOLTA's LMDB also holds."""
    try:
        width, height = float(fields["img_w"]), float(fields["img_h"])
        boxes, features = _floats(fields["boxes"]).reshape(-1, 4), _floats(fields["features"])
        if float(fields.get("num_boxes", len(boxes))) != len(boxes) or not (width > 0 and height > 0):
            raise ValueError("the number of boxes or the image's size is wrong")
        features = features.reshape(len(boxes), -1) if len(boxes) else features.reshape(0, 0)
    except KeyError as error:
        raise GroundvecError(f"{where}: the field {error} is missing.") from error
    except (binascii.Error, ValueError, TypeError, OverflowError) as error:
        raise GroundvecError(f"{where}: cut short or damaged ({error}).") from error
    return checked_regions(features, boxes / np.array([width, height, width, height]), where)


def _split(line: bytes) -> list[memoryview]:
    """The fields without spaces or quotes around them. `bytes.split` would copy them, and is ten times slower."""
    fields, start, view = list[memoryview](), 0, memoryview(line)
    while start < len(line) and len(fields) < 20:
        stop = tab if (tab := line.find(b"\t", start)) >= 0 else len(line)
        first, last, start = start, stop, stop + 1
        while first < last and line[first] in _PADDING:
            first += 1
        while first < last and line[last - 1] in _PADDING:
            last -= 1
        fields.append(view[first:last])
    while fields and not fields[-1] and len(fields) not in _LAYOUTS:
        fields.pop()
    return fields if any(fields) else []


def _load(fields: list[memoryview], where: str) -> Regions:
    values = {name: fields[place] for name, place in _LAYOUTS[len(fields)].items()}
    return decode_fields({name: value if len(value) > 64 else bytes(value) for name, value in values.items()}, where)


def tsv_records(path: Path, member: str | None = None, size: int | None = None) -> Iterator[Record]:
    """`size` is the number of bytes that reading will give, where it is known."""
    name, columns, read = f"{path}, {member}" if member else str(path), None, 0
    with open_bytes(path, member) as file:
        stream = io.BufferedReader(file, 1 << 20)  # type: ignore[type-var]
        for number, line in enumerate(iter(partial(stream.readline, limits.FEATURE_LINE_BYTES + 1), b""), 1):
            where, read = f"{name}, line {number}", read + len(line)
            limits.check_limit(len(line), limits.FEATURE_LINE_BYTES, where, "bytes a line")
            fields = _split(line)
            key = bytes(fields[0][:4096]).decode("utf-8-sig", "replace") if fields else ""
            if not fields or key in ("img_id", "image_id"):
                continue
            if len(fields) != (columns or len(fields)) or len(fields) not in _LAYOUTS:
                raise GroundvecError(
                    f"{where}: {len(fields)} columns, where a feature TSV has {columns or '6, 10 or 13'}. "
                    "The line is cut short, or the file holds no region features."
                )
            columns = len(fields)
            yield Record(image_key(key), where, partial(_load, fields, where), read / size if size else 0)
