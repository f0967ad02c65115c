"""8-bit weights, with the activations' outliers moved into them first (SmoothQuant, Xiao et al. 2023)."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from .builder import Builder, Graph
from .encoder import Encoder
from .layers import Int8Layers, Layers, smoothing_group
from .portable import output_name, portable_outputs
from .weights import Shape, Weights, WeightWriter

# The share of each channel's range that moves into the weights. RoBERTa's outliers need more than the usual half.
_MIGRATION = 0.75


def _text_states(encoder: Encoder, layers: Layers) -> dict[str, str]:
    outputs = portable_outputs(encoder, layers)
    return {output_name(layer): outputs[output_name(layer)][0] for layer in encoder.layers}


def calibration_graph(encoder: Encoder, weights: Weights) -> Graph:
    """model.onnx's text states, and `peak:GROUP:N`, the largest magnitude in each channel that a linear map reads."""
    g = Builder(weights)
    layers = Layers(g, encoder.epsilon)
    outputs = _text_states(encoder, layers)
    for number, (group, value) in enumerate(dict.fromkeys(layers.linear_inputs)):
        outputs[f"peak:{group}:{number}"] = g.op("ReduceMax", g.op("Abs", value), g.constant([0]), keepdims=0)
    return g.graph(outputs)


def quantize(
    encoder: Encoder, weights: Weights, peaks: Mapping[str, np.ndarray], folder: Path
) -> tuple[Weights, Graph]:
    """Write 8-bit weights to `folder`. Returns them, and a graph of their text states to check them by."""
    readers: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for name, peak in peaks.items():
        group = name.split(":")[1]
        known = readers[smoothing_group(group)]
        known[group] = np.maximum(peak, known.get(group, peak))

    @cache
    def migration(shared: str) -> np.ndarray:
        activation = np.max(list(readers[shared].values()), axis=0)
        weight = np.max([np.abs(weights.read(f"{group}.weight")).max(axis=0) for group in readers[shared]], axis=0)
        # A channel that calibration barely woke must not be amplified: other text may wake it fully.
        activation = np.maximum(activation, max(np.median(activation), 1e-6))
        exponent = _MIGRATION * np.log2(activation) - (1 - _MIGRATION) * np.log2(np.maximum(weight, 1e-6))
        # Coarse steps, so that processors that round differently still arrive at the same weights.
        return np.exp2(np.round(exponent * 4) / 4).astype(np.float32)

    @lru_cache(maxsize=1)
    def quantized(group: str) -> dict[str, np.ndarray]:
        matrix = weights.read(f"{group}.weight") * migration(smoothing_group(group))
        scales = np.maximum(np.abs(matrix).max(axis=1), 1e-20) / np.float32(127)
        return {"levels": np.rint(matrix / scales[:, None]).astype(np.int8).T, "scales": scales}

    def tensor(name: str, shape: Shape) -> np.ndarray:
        group, _, kind = name.rpartition(".")
        if kind == "smoothing":
            return 1 / migration(group)
        return quantized(group)[kind] if kind in ("levels", "scales") else weights.read(name)

    g = Builder(WeightWriter(folder, tensor))
    return g.weights, g.graph(_text_states(encoder, Int8Layers(g, encoder.epsilon)))
