"""Reads configurations and tensors from checkpoint files, without ever executing a pickle."""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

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
_WRAPPERS = re.compile(r"^(module\.)?((bert|roberta|lxmert|visual_bert)\.)?")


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
    """That file, and its shards if it is an index."""
    path = find_weights(checkpoint)
    shards = set(read_json(path).get("weight_map", {}).values()) if path.name.endswith(".index.json") else ()
    return [path, *(existing for name in sorted(shards) if (existing := path.parent / name).is_file())]


def _load(path: Path) -> Mapping[str, Any]:
    import torch
    from safetensors.torch import load_file

    if path.name.endswith(".index.json"):
        shards = sorted(set(read_json(path)["weight_map"].values()))
        return {name: tensor for shard in shards for name, tensor in _load(path.parent / shard).items()}
    try:
        loaded = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # torch and safetensors raise many kinds on a damaged file
        reason = "it holds more than tensors, and groundvec runs no pickled code" if "GLOBAL" in str(error) else None
        reason = reason or f"it is damaged or not a checkpoint ({first_line(error).split('. ')[0]})"
        raise GroundvecError(f"{path} cannot be loaded: {reason}.") from error
    if not isinstance(loaded, Mapping):
        raise GroundvecError(f"{path} does not hold a mapping of names to tensors.")
    return loaded.get("model_state_dict", loaded.get("state_dict", loaded))


class Checkpoint:
    """A checkpoint's tensors, under names without the prefixes that training code adds."""

    def __init__(self, path: Path) -> None:
        self.path = find_weights(path)
        self.tensors = {
            _WRAPPERS.sub("", re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", str(name)))): tensor
            for name, tensor in _load(self.path).items()
            if hasattr(tensor, "shape")
        }

    def tensor(self, name: str, shape: Shape | None = None) -> np.ndarray:
        if name not in self.tensors:
            raise GroundvecError(f"{self.path} lacks the tensor {name}. Is it the checkpoint of this architecture?")
        if not self.tensors[name].is_floating_point():
            raise GroundvecError(f"{self.path}: the tensor {name} is quantised. Use the floating-point checkpoint.")
        array = self.tensors[name].detach().float().numpy()
        if shape is not None and array.shape != shape:
            raise GroundvecError(
                f"{self.path}: the tensor {name} has the shape {array.shape}, but {shape} is needed. "
                "Put the checkpoint's own configuration file beside it."
            )
        if not np.isfinite(array).all():
            raise GroundvecError(f"{self.path}: the tensor {name} holds values that are not finite.")
        return array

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
