"""The Visual Genome Faster R-CNN (ResNet-101 C4, Anderson et al. 2018) as two ONNX graphs.

The trunk gives the res4 map and the proposal scores. The head takes pooled regions: pooling lies between the
two because MaxRoiPool has no CUDA kernel.
"""

import itertools
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..errors import GroundvecError, first_line
from .builder import Builder, Graph
from .checkpoint import Checkpoint, seeded_normal
from .manifest import HEAD_FILE, MODEL_FILE, Origin, identity, read_record, write_record
from .weights import Entry, Shape, Weights, WeightWriter

_OPSET = 21
_RPN = "proposal_generator.rpn_head"
_PREDICTOR = "roi_heads.box_predictor"
_ANCHORS = "proposal_generator.anchor_generator.cell_anchors.0"
_STAGES = {"backbone.res2": 3, "backbone.res3": 4, "backbone.res4": 23, "roi_heads.res5": 3}
MAP_STAGES = ("backbone.stem", "backbone.res2", "backbone.res3", "backbone.res4")
_FIXED_SETTINGS = {
    "model.max_pool": True,
    "input.format": "BGR",
    "resnets.depth": 101,
    "resnets.num_groups": 1,
    "resnets.stride_in_1x1": True,
    "roi_box_head.res5halve": False,
    "roi_box_head.cls_agnostic_bbox_reg": False,
}


def _setting(key: str, default: Any) -> Any:
    return field(default=default, metadata={"key": key})


@dataclass(frozen=True)
class DetectorSettings:
    """The released detector's settings, and where a config.yaml overrides each."""

    pixel_mean: tuple[float, ...] = _setting("model.pixel_mean", (102.9801, 115.9465, 122.7717))
    pixel_std: tuple[float, ...] = _setting("model.pixel_std", (1.0, 1.0, 1.0))
    short_side: int = _setting("input.min_size_test", 800)
    long_side: int = _setting("input.max_size_test", 1333)
    anchor_offset: float = _setting("anchor_generator.offset", 0.0)
    smallest_proposal: float = _setting("proposal_generator.min_size", 0.0)
    anchors_kept: int = _setting("rpn.pre_nms_topk_test", 6000)
    proposals_kept: int = _setting("rpn.post_nms_topk_test", 300)
    proposal_overlap: float = _setting("rpn.nms_thresh", 0.7)
    proposal_weights: tuple[float, ...] = _setting("rpn.bbox_reg_weights", (1.0, 1.0, 1.0, 1.0))
    bins: int = _setting("roi_box_head.pooler_resolution", 14)
    box_weights: tuple[float, ...] = _setting("roi_box_head.bbox_reg_weights", (10.0, 10.0, 5.0, 5.0))
    lowest_score: float = _setting("roi_heads.score_thresh_test", 0.2)
    regions: int = _setting("max_detections", 36)


def _read_settings(path: Path) -> DetectorSettings:
    try:
        config = yaml.safe_load(path.read_bytes())
        flat = {
            f"{name}.{key}": v for name, part in config.items() if isinstance(part, dict) for key, v in part.items()
        }
    except (yaml.YAMLError, AttributeError) as error:
        raise GroundvecError(f"{path} is not a detector's configuration: {first_line(error)}") from error
    flat |= config
    for key, value in _FIXED_SETTINGS.items():
        if flat.get(key, value) != value:
            raise GroundvecError(f"{path}: {key} is {flat[key]!r}, but only {value!r} is supported.")
    keys = {name: entry.metadata["key"] for name, entry in DetectorSettings.__dataclass_fields__.items()}
    return DetectorSettings(**{name: flat[key] for name, key in keys.items() if key in flat})


class _Network:
    """Adds the layers to a graph. Widths are those of the stored tensors."""

    def __init__(self, weights: Weights, precision: str, is_padded: bool = False) -> None:
        self.g = Builder(weights, np.float16 if precision == "fp16" else np.float32, _OPSET)
        self._is_padded = is_padded

    def _masked(self, x: str, stage: str) -> str:
        """Zero beyond a padded image's edge, which is what a convolution or a pooling would see there unpadded."""
        if not self._is_padded or stage not in MAP_STAGES:
            return x
        return self.g.op("Mul", x, self.g.input(stage, self.g.dtype, [1, 1, None, None]))

    def _parameters(self, name: str) -> tuple[str, str]:
        return self.g.weight(f"{name}.weight"), self.g.weight(f"{name}.bias")

    def _conv(self, x: str, name: str, stride: int = 1, dilation: int = 1) -> str:
        parameters = self._parameters(name)
        pad = self.g.weights.index[f"{name}.weight"].shape[-1] // 2 * dilation
        return self.g.op("Conv", x, *parameters, strides=[stride] * 2, dilations=[dilation] * 2, pads=[pad] * 4)

    def _stage(self, x: str, stage: str, stride: int = 1, dilation: int = 1) -> str:
        g = self.g
        for block in range(_STAGES[stage]):
            at = f"{stage}.{block}"
            y = g.op("Relu", self._conv(x, f"{at}.conv1", 1 if block else stride))
            y = g.op("Relu", self._conv(self._masked(y, stage), f"{at}.conv2", dilation=dilation))
            shortcut = x if block else self._conv(x, f"{at}.shortcut", stride)
            x = g.op("Relu", g.op("Add", self._conv(y, f"{at}.conv3"), shortcut))
        return x

    def trunk(self) -> dict[str, str]:
        g = self.g
        x = g.cast(g.input("image", np.float32, [1, 3, "height", "width"]), np.float32, g.dtype)
        x = g.op("Relu", self._conv(x, "backbone.stem.conv1", stride=2))
        x = g.op("MaxPool", self._masked(x, "backbone.stem"), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
        x = self._stage(self._stage(self._stage(x, "backbone.res2"), "backbone.res3", 2), "backbone.res4", 2)
        hidden = g.op("Relu", self._conv(self._masked(x, "backbone.res4"), f"{_RPN}.conv"))
        logits, deltas = self._conv(hidden, f"{_RPN}.objectness_logits"), self._conv(hidden, f"{_RPN}.anchor_deltas")
        maps = {"res4": x, "objectness": logits, "anchor_deltas": deltas}
        if not self._is_padded:
            return maps
        corners = g.constant([0, 0]), g.input("map_shape", np.int64, [2]), g.constant([2, 3])
        return {name: g.op("Slice", value, *corners) for name, value in maps.items()}

    def head(self) -> dict[str, str]:
        g = self.g
        x = self._stage(g.input("pooled", g.dtype, ["regions", "channels", "bins", "bins"]), "roi_heads.res5", 1, 2)
        features = g.op("Flatten", g.op("GlobalAveragePool", x))
        logits, deltas = (
            g.op("Gemm", features, *self._parameters(f"{_PREDICTOR}.{name}"), transB=1)
            for name in ("cls_score", "bbox_pred")
        )
        return {"features": features, "probabilities": g.op("Softmax", logits), "box_deltas": deltas}


@dataclass(frozen=True)
class ExportedDetector:
    origin: Origin
    fingerprint: str
    settings: DetectorSettings
    anchors: np.ndarray
    weights: Weights

    @classmethod
    def load(cls, folder: Path) -> "ExportedDetector":
        record = read_record(folder, "detector")
        origin, settings = Origin(**record["origin"]), DetectorSettings(**record["settings"])
        anchors = np.array(record["anchors"], np.float32)
        return cls(origin, record["fingerprint"], settings, anchors, Weights(folder, record["tensors"]))

    def _shape(self, layer: str) -> Shape:
        return self.weights.index[f"{layer}.weight"].shape

    @property
    def map_channels(self) -> int:
        return self._shape(f"{_RPN}.conv")[1]

    @property
    def head_widths(self) -> dict[str, int]:
        classes, features = self._shape(f"{_PREDICTOR}.cls_score")
        return {"features": features, "probabilities": classes, "box_deltas": 4 * (classes - 1)}

    def graphs(self, precision: str, is_padded: bool) -> tuple[Graph, Graph]:
        network = _Network(self.weights, precision, is_padded)
        return network.g.graph(network.trunk()), network.g.graph(network.head())


def untrained_tensors() -> dict[str, np.ndarray]:
    """A full-size network, with batch norm folded in, scaled so that states stay bounded and something is detected."""
    tensors = {}

    def add(name: str, shape: Shape, gain: float = 1.0) -> None:
        tensors[f"{name}.weight"] = seeded_normal(name, shape, gain * (2 / np.prod(shape[1:])) ** 0.5)
        tensors[f"{name}.bias"] = np.zeros(shape[0], np.float32)

    add("backbone.stem.conv1", (64, 3, 7, 7), gain=1 / 64)
    into = 64
    for (stage, blocks), middle in zip(_STAGES.items(), (64, 128, 256, 512), strict=True):
        add(f"{stage}.0.shortcut", (4 * middle, into, 1, 1))
        for block in range(blocks):
            add(f"{stage}.{block}.conv1", (middle, into, 1, 1))
            add(f"{stage}.{block}.conv2", (middle, middle, 3, 3))
            add(f"{stage}.{block}.conv3", (into := 4 * middle, middle, 1, 1), gain=0.1)
    add(f"{_RPN}.conv", (512, 1024, 3, 3))
    add(f"{_RPN}.objectness_logits", (12, 512, 1, 1))
    add(f"{_RPN}.anchor_deltas", (48, 512, 1, 1), gain=0.05)
    add(f"{_PREDICTOR}.cls_score", (1601, 2048), gain=10)
    add(f"{_PREDICTOR}.bbox_pred", (6400, 2048), gain=0.1)
    halves = [(s / r**0.5 / 2, s * r**0.5 / 2) for s, r in itertools.product((64, 128, 256, 512), (0.5, 1, 2))]
    return tensors | {_ANCHORS: np.array([(-x, -y, x, y) for x, y in halves], np.float32)}


def _folded(checkpoint: Checkpoint) -> Callable[[str], np.ndarray]:
    """The checkpoint's tensors, with each frozen batch norm folded into its convolution."""

    def tensor(name: str) -> np.ndarray:
        layer, _, kind = name.rpartition(".")
        if not layer.startswith(("backbone.", "roi_heads.res5.")):
            return checkpoint.tensor(name)
        weight = checkpoint.tensor(f"{layer}.weight")
        scale, shift, mean, variance = (
            checkpoint.tensor(f"{layer}.norm.{part}", weight.shape[:1]).astype(np.float64)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale /= np.sqrt(variance + 1e-5)
        return (weight * scale[:, None, None, None] if kind == "weight" else shift - mean * scale).astype(np.float32)

    return tensor


def _check_shapes(index: dict[str, Entry], anchors: np.ndarray, origin: Origin) -> None:
    """Widths are free, but each layer must read what the one before it wrote."""

    def expect(layer: str, into: int, out: int | None = None) -> int:
        shape = index[f"{layer}.weight"].shape
        if shape[1:2] != (into,) or shape[0] != (out or shape[0]) or index[f"{layer}.bias"].shape != shape[:1]:
            raise GroundvecError(f"{origin.name}: the tensor {layer}.weight, of shape {shape}, does not fit the rest.")
        return shape[0]

    width = expect("backbone.stem.conv1", 3)
    for stage, blocks in _STAGES.items():
        out = expect(f"{stage}.0.shortcut", width)
        for block in range(blocks):
            at = f"{stage}.{block}"
            width = expect(f"{at}.conv3", expect(f"{at}.conv2", expect(f"{at}.conv1", width)), out)
        if stage == "backbone.res4":
            hidden = expect(f"{_RPN}.conv", width)
            expect(f"{_RPN}.objectness_logits", hidden, len(anchors))
            expect(f"{_RPN}.anchor_deltas", hidden, anchors.size)
    expect(f"{_PREDICTOR}.bbox_pred", width, 4 * (expect(f"{_PREDICTOR}.cls_score", width) - 1))


def write_detector(origin: Origin, checkpoint: Path | None, folder: Path) -> None:
    config = checkpoint and (checkpoint if checkpoint.is_dir() else checkpoint.parent) / "config.yaml"
    settings = _read_settings(config) if config and config.is_file() else DetectorSettings()
    tensor = (
        _folded(Checkpoint(checkpoint)) if checkpoint and not origin.random_weights else untrained_tensors().__getitem__
    )
    folder.mkdir()
    weights = WeightWriter(folder, lambda name, _: tensor(name))
    network = _Network(weights, "fp32")
    for file, outputs, rank in (MODEL_FILE, network.trunk(), 4), (HEAD_FILE, network.head(), 2):
        model = network.g.model({name: (value, [None] * rank) for name, value in outputs.items()})
        (folder / file).write_bytes(model.SerializeToString())
    anchors = tensor(_ANCHORS)
    _check_shapes(weights.index, anchors, origin)
    record = {"settings": asdict(settings), "anchors": anchors.tolist()}
    weights.digest.update(repr(record).encode())
    made = {"origin": identity(origin), "fingerprint": weights.digest.hexdigest()[:16], "tensors": weights.index}
    write_record(folder, "detector", record | made, 2 if origin.revision else 1)
