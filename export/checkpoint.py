"""Reads configurations and tensors from checkpoint files, without ever executing a pickle."""

import io
import json
import logging
import re
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from safetensors import safe_open

from ..errors import GroundvecError, first_line, some
from .weights import Shape, TensorSource

# In order of preference. An index names the shards of a large checkpoint.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_OTHER_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".tar")
_WRAPPERS = re.compile(r"^(module\.)?((bert|roberta|lxmert|visual_bert|model|transformer|gpt_neox|text_model)\.)?")


@contextmanager
def quiet() -> Iterator[None]:
    """transformers and the tracer print advice that is meant for their own developers."""
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous)


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise GroundvecError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(record, dict):
        raise GroundvecError(f"{path} should hold a JSON object.")
    return record


def find_weights(checkpoint: Path) -> Path:
    """The weights file that a file or folder stands for."""
    if checkpoint.is_file():
        return checkpoint
    if usual := [checkpoint / name for name in WEIGHT_FILES if (checkpoint / name).is_file()]:
        return usual[0]
    others = sorted(path for path in checkpoint.iterdir() if path.suffix in _OTHER_WEIGHT_SUFFIXES)
    if len(others) != 1:
        found = f"several weights files ({some(path.name for path in others)})" if others else "no weights file"
        raise GroundvecError(f"{checkpoint} holds {found}. Name the file with --checkpoint.")
    return others[0]


def weight_files(checkpoint: Path) -> list[Path]:
    """The files that hold the tensors: that one, or its shards if it is an index."""
    if not (path := find_weights(checkpoint)).name.endswith(".index.json"):
        return [path]
    return [path.parent / name for name in sorted(set(read_json(path).get("weight_map", {}).values()))]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # torch and safetensors raise many kinds on a damaged file
        reason = "it holds more than tensors, and groundvec runs no pickled code" if "GLOBAL" in str(error) else None
        reason = reason or f"it is damaged or not a checkpoint ({first_line(error).split('. ')[0]})"
        raise GroundvecError(f"{path} cannot be loaded: {reason}.") from error


def _unpickle(path: Path) -> dict[str, Any]:
    import torch

    with _reading(path):
        loaded = torch.load(path, "cpu", weights_only=True)
    if not isinstance(loaded, Mapping):
        raise GroundvecError(f"{path} does not hold a mapping of names to tensors.")
    loaded = loaded.get("model_state_dict", loaded.get("state_dict", loaded))
    return {str(name): tensor for name, tensor in loaded.items() if hasattr(tensor, "shape")}


def plain_name(name: str) -> str:
    """Without the prefixes that training code adds, and in today's spelling."""
    return _WRAPPERS.sub("", re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name)))


class Checkpoint:
    """A checkpoint's tensors by their plain names. Only one tensor, or one pickled shard, is in memory at a time."""

    def __init__(self, path: Path) -> None:
        self.path, self._unpickled = find_weights(path), lru_cache(maxsize=1)(_unpickle)
        self.places = {plain_name(name): (file, name) for file in weight_files(path) for name in self._names(file)}
        self.read: set[str] = set()

    def _names(self, file: Path) -> list[str]:
        if not file.is_file():
            raise GroundvecError(f"{file} is missing, though {self.path.name} lists it.")
        if file.suffix != ".safetensors":
            return list(self._unpickled(file))
        with _reading(file), safe_open(file, "pt") as opened:
            return opened.keys()

    def load(self, file: Path, name: str) -> Any:
        if file.suffix != ".safetensors":
            return self._unpickled(file)[name]
        # Opened for each tensor, because a file that stays open keeps all that was read in memory.
        with _reading(file), safe_open(file, "pt") as opened:
            return opened.get_tensor(name)

    def as_stored(self, name: str, shape: Shape | None = None) -> np.ndarray:
        """In 16 bits if the checkpoint has it so, and else in float32."""
        import torch

        if name not in self.places:
            raise GroundvecError(f"{self.path} lacks the tensor {name}. Is it the checkpoint of this architecture?")
        self.read.add(name)
        tensor = self.load(*self.places[name]).detach()
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise GroundvecError(f"{self.path}: the tensor {name} is quantised. Use the floating-point checkpoint.")
        if shape is not None and tuple(tensor.shape) != shape:
            raise GroundvecError(
                f"{self.path}: the tensor {name} has the shape {tuple(tensor.shape)}, but {shape} is needed. "
                "Put the checkpoint's own configuration file beside it."
            )
        if not all(extreme.isfinite() for extreme in tensor.aminmax()):
            raise GroundvecError(f"{self.path}: the tensor {name} holds values that are not finite.")
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(bfloat16)
        return (tensor if tensor.dtype == torch.float16 else tensor.float()).numpy()

    def tensor(self, name: str, shape: Shape | None = None) -> np.ndarray:
        return self.as_stored(name, shape).astype(np.float32, copy=False)

    def source(self, key_names: Mapping[str, str]) -> TensorSource:
        def renamed(name: str, shape: Shape) -> np.ndarray:
            group, _, kind = name.rpartition(".")
            return self.tensor(f"{key_names.get(group, group)}.{kind}", shape)

        return renamed


def seeded_normal(name: str, shape: Shape, deviation: float) -> np.ndarray:
    """Seeded by the tensor's name, so that the values do not depend on the order of asking."""
    return np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32) * np.float32(deviation)


def untrained_tensor(name: str, shape: Shape) -> np.ndarray:
    """BERT's initialisation."""
    if len(shape) == 1:
        return np.full(shape, name.endswith(".weight"), np.float32)
    return seeded_normal(name, shape, 0.02)
