"""What the two kinds of Zarr store have in common: a versioned header, and chunks that cannot go missing unseen."""

import json
import os
from pathlib import Path
from typing import Any

from ... import __version__
from ...errors import GroundvecError, some
from ..artifacts.identity import fingerprint
from ..artifacts.paths import exists
from ..artifacts.seals import WHOLE, Kind, Seal
from ..artifacts.staging import unfinished_folder

FORMAT_VERSION = 2  # the newest that is read. A store is written in the oldest that no release would misread.


def header(kind: str, complete: bool, version: int = 1) -> dict[str, Any]:
    return {
        "groundvec_format": kind,
        "format_version": version,
        "groundvec_version": __version__,
        "complete": complete,
    }


def _attributes(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((path / "zarr.json").read_bytes())["attributes"])
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return {}


def chunk_files(path: Path) -> list[Path]:
    return [chunk for chunk in path.glob("*/c/**/[0-9]*") if chunk.is_file()]


def chunk_digest(path: Path) -> str:
    """Every chunk ends in its checksum, so a few bytes of each tell whether the content is what was written."""
    ends = {}
    for chunk in chunk_files(path):
        with chunk.open("rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 4, 0))
            ends[chunk.relative_to(path).as_posix()] = size, file.read().hex()
    return fingerprint(sorted(ends.items()))


def _kind(name: str, *arrays: str) -> Kind:
    def read_seal(path: Path) -> Seal:
        if (attributes := _attributes(path))["groundvec_format"] != name:
            raise ValueError(f"{path} holds no {name}")
        refuse_newer(attributes["format_version"], path)
        # xarray keeps the attributes of a store that it edits, so they alone do not make it ours.
        return Seal({WHOLE: attributes["chunk_digest"]} | dict.fromkeys(["zarr.json", *arrays]), attributes["job"])

    return Kind(read_seal, chunk_digest)


VECTORS = _kind("vectors", "vectors", "count", "layer", "word")
REGIONS = _kind("regions", "image", "count", "photo_checksum", "features", "boxes")


def refuse_newer(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise GroundvecError(f"{path} has format version {version}, from a newer groundvec. Upgrade to read it.")


def is_store(path: Path) -> bool:
    return "groundvec_format" in _attributes(path)


def refuse_shard(attributes: dict[str, Any], name: object) -> None:
    index, count = attributes.get("shard", (0, 1))
    if count > 1:
        raise GroundvecError(f"{name} is only shard {index}/{count}. Join all the shards with `groundvec merge` first.")


def read_header(path: Path, kind: str | None = None, shard: bool = False) -> dict[str, Any]:
    """The attributes of a complete store. Unless `shard`, one shard of several is refused too."""
    finish = "is unfinished. Run the command that was writing it again: it goes on where it stopped."
    if not exists(path):
        raise GroundvecError(f"{path} {finish if unfinished_folder(path).exists() else 'does not exist.'}")
    attributes = _attributes(path)
    found = attributes.get("groundvec_format")
    if not found:
        hint = " Convert feature files and photos with `groundvec features` first." if kind == "regions" else ""
        if inside := sorted(filter(is_store, path.glob("*.zarr"))):
            hint = f" Name the stores in it: {some(inside)}."
        raise GroundvecError(
            f"{path} {finish if path.name.endswith('-partial') else 'is not a groundvec store.' + hint}"
        )
    refuse_newer(attributes["format_version"], path)
    if kind and found != kind:
        raise GroundvecError(f"{path} holds {found}, not {kind}.")
    if not attributes["complete"]:
        raise GroundvecError(f"{path} {finish}")
    if not shard:
        refuse_shard(attributes, path)
    return attributes
