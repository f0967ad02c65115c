"""The small file that says what an exported folder holds."""

import hashlib
import json
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

import msgspec

from ..errors import DamagedError, GroundvecError
from .encoder import Encoder, RegionInput
from .stack import Stack
from .weights import WEIGHTS_FILE, Entry

MANIFEST_FILE = "groundvec.json"
MODEL_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"
HEAD_FILE = "head.onnx"
FOLDER_FILES = {MANIFEST_FILE, MODEL_FILE, TOKENIZER_FILE, HEAD_FILE, WEIGHTS_FILE}
FORMAT_VERSION = 2


@dataclass(frozen=True)
class Origin:
    """Where the weights came from. Every output made with them repeats this."""

    name: str
    random_weights: bool = False
    paper_model: str | None = None  # set only for the released checkpoints that the paper used
    revision: str | None = field(default=None, kw_only=True)  # the Hub's commit


@dataclass(frozen=True)
class Framing:
    """What turns a sentence's pieces into a model's input."""

    prefix: list[int]
    suffix: list[int]
    unknown: int | None
    blank: list[int]  # pieces that are only a space marker
    max_length: int  # special tokens included
    padding: int | None = field(default=None, kw_only=True)  # fills every input to that length, unmasked


def identity(value: Any) -> Any:
    """Like `asdict`, less the keyword-only fields that are at their default.

    Fields that came after a record's first release are such. A model that uses none keeps its fingerprint.
    """
    if isinstance(value, list):
        return [identity(item) for item in value]
    if not is_dataclass(value):
        return value
    counted = (f.name for f in fields(value) if not (f.kw_only and getattr(value, f.name) == f.default))
    return {name: identity(getattr(value, name)) for name in counted}


def write_record(folder: Path, kind: str, record: dict[str, Any], version: int = 1) -> None:
    sizes = {path.name: path.stat().st_size for path in sorted(folder.iterdir())}
    header = {"groundvec_format": kind, "format_version": version, "files": sizes}
    (folder / MANIFEST_FILE).write_text(json.dumps(header | record), encoding="utf-8")


def _whole_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / MANIFEST_FILE).read_bytes())
        version, sizes, _ = record["format_version"], record["files"], record["groundvec_format"]
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{folder / MANIFEST_FILE} is damaged. Delete the folder and export again.") from error
    if version > FORMAT_VERSION:
        raise GroundvecError(f"{folder} has format version {version}, from a newer groundvec. Upgrade to read it.")
    for name, size in sizes.items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            raise DamagedError(f"{folder / name} is missing or cut short. Delete the folder and export again.")
    return record


def record_kind(folder: Path) -> str:
    return _whole_record(folder)["groundvec_format"]


def read_record(folder: Path, kind: str) -> dict[str, Any]:
    if (found := (record := _whole_record(folder))["groundvec_format"]) != kind:
        raise GroundvecError(f"{folder} holds an exported {found}, not a {kind}.")
    if "tensors" in record:
        record["tensors"] = {name: Entry(at, t, tuple(shape)) for name, (at, t, shape) in record["tensors"].items()}
    return record


def model_fingerprint(folder: Path, weights_digest: bytes, description: object) -> str:
    """Stores record this, so it must stay the same from release to release."""
    parts = weights_digest + (folder / TOKENIZER_FILE).read_bytes() + repr(description).encode()
    return hashlib.sha256(parts).hexdigest()[:16]


def is_exported(folder: Path) -> bool:
    return (folder / MANIFEST_FILE).is_file()


@dataclass(frozen=True)
class Manifest:
    origin: Origin
    family: str
    fingerprint: str
    width: int
    layers: list[int]
    default_layers: list[int]
    framing: Framing
    encoder: Encoder | None = None  # a traced model has neither this nor a stack
    tensors: dict[str, Entry] = field(default_factory=dict)
    stack: Stack | None = field(default=None, kw_only=True)
    pools_its_end: bool = field(default=False, kw_only=True)  # a traced decoder whose tokenizer adds an end token

    @property
    def region_input(self) -> RegionInput | None:
        return self.encoder.region_input if self.encoder else None

    @property
    def summary_place(self) -> int | None:
        """The position that the model itself pools: 0 for a class token, -1 for the last, and None for neither."""
        is_causal = self.pools_its_end or not self.framing.suffix or (self.stack and self.stack.causal)
        is_last = is_causal or self.framing.padding is not None
        return -1 if is_last else 0 if self.framing.prefix else None

    def save(self, folder: Path) -> None:
        write_record(
            folder, "model", identity(self), 2 if self.stack or self.origin.revision or self.pools_its_end else 1
        )

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        return msgspec.convert(read_record(folder, "model"), cls)
