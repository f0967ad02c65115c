"""8-bit weights, with the activations' outliers moved into them first (SmoothQuant, Xiao et al. 2023)."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from scipy.linalg import hadamard

from .blocks import portable_stack
from .builder import Builder, Graph
from .layers import ROTATED, Int8Layers, Layers, smoothing_group
from .manifest import Manifest
from .portable import output_name, portable_outputs
from .weights import Shape, Weights, WeightWriter

# The share of each channel's range that moves into the weights. RoBERTa's outliers need more than the usual half.
_MIGRATION = 0.65
_SPIKE = 1000  # how many times the usual size an input must reach to count as one of a stack's huge states


def _text_states(manifest: Manifest, form: type[Layers], g: Builder) -> tuple[Layers, dict[str, str]]:
    if stack := manifest.stack:
        outputs = portable_stack(stack, layers := form(g, stack.epsilon))
    else:
        assert manifest.encoder
        outputs = portable_outputs(manifest.encoder, layers := form(g, manifest.encoder.epsilon))
    return layers, {output_name(layer): outputs[output_name(layer)][0] for layer in manifest.layers}


def calibration_graph(manifest: Manifest, weights: Weights) -> Graph:
    """model.onnx's text states, and as `FIGURE:GROUP:N` figures of what each linear map reads.

    For each channel, `size` is how large it gets, and `mean` its mean. `peak` is each row's largest magnitude.
    """
    g = Builder(weights)
    layers, outputs = _text_states(manifest, Layers, g)
    for number, (group, value) in enumerate(dict.fromkeys(layers.linear_inputs)):
        sizes = g.op("Abs", value)
        outputs[f"peak:{group}:{number}"] = peaks = g.op("ReduceMax", sizes, g.constant([1]))
        if manifest.stack:  # each row has its own scale, so a huge one must count no more than any other
            shares = g.op("Div", sizes, g.op("Max", peaks, g.constant(1e-20, np.float32)))
            sizes = g.op("ReduceMean", g.op("Mul", shares, shares), g.constant([0]))
        outputs[f"size:{group}:{number}"] = g.op("ReduceMax", sizes, g.constant([0]), keepdims=0)
        outputs[f"mean:{group}:{number}"] = g.op("ReduceMean", value, g.constant([0]), keepdims=0)
    return g.graph(outputs)


def weight_levels(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A matrix (out, into) as whole numbers and a scale for each row, such that no processor's product saturates.

    Without VNNI, x86 adds the products of two neighbouring weights with inputs of up to 255 in 16 bits. So each such
    pair's sum must fit in 8 bits as well as each weight, which costs about half a bit where 7-bit weights cost one.
    """
    pair_sums = matrix[:, :-1:2] + matrix[:, 1::2]
    reach = np.abs(np.hstack([matrix, pair_sums])).max(axis=1)
    scales = np.maximum(reach, 1e-20) / np.float32(127)
    return np.rint(matrix / scales[:, None]), scales


def _spiking(peaks: Mapping[str, list[np.ndarray]], weights: Weights) -> list[str]:
    """The matrices of the feed-forwards that make a few positions huge. Rounding them would change which positions."""
    rows = {group: np.concatenate(sentences) for group, sentences in peaks.items() if group.endswith(".down")}
    blocks = [group.removesuffix("down") for group, sizes in rows.items() if sizes.max() > _SPIKE * np.median(sizes)]
    names = (f"{block}{part}.weight" for block in blocks for part in ("gate", "up", "down"))
    return [name for name in names if name in weights.index]


def quantize(
    manifest: Manifest, weights: Weights, observed: Mapping[str, list[np.ndarray]], folder: Path
) -> tuple[Weights, Graph]:
    """Write 8-bit weights to `folder`, given the calibration graph's outputs for some sentences.

    Returns them, and a graph of their text states to check them by.
    """
    seen: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for name, values in observed.items():
        if ":" in name:
            figure, group, _ = name.split(":")
            seen[figure][group] += values
    readers: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for group, sizes in seen["size"].items():
        readers[smoothing_group(group)][group] = (
            np.sqrt(np.mean(sizes, axis=0)) if manifest.stack else np.max(sizes, axis=0)
        )

    def weight_sizes(group: str) -> np.ndarray:
        matrix = weights.read(f"{group}.weight").astype(np.float32)
        return np.sqrt(np.mean(matrix**2, axis=0)) if manifest.stack else np.abs(matrix).max(axis=0)

    @cache
    def migration(shared: str) -> np.ndarray:
        activation = np.max(list(readers[shared].values()), axis=0)
        weight = np.max([weight_sizes(group) for group in readers[shared]], axis=0)
        # A channel that calibration barely woke must not be amplified: other text may wake it fully.
        activation = np.maximum(activation, max(np.median(activation), 1e-6))
        exponent = _MIGRATION * np.log2(activation) - (1 - _MIGRATION) * np.log2(np.maximum(weight, 1e-6))
        # Coarse steps, so that processors that round differently still arrive at the same weights.
        return np.exp2(np.round(exponent * 4) / 4).astype(np.float32)

    whole = _spiking(seen["peak"], weights) if manifest.stack else []
    # A decoder's huge position is its first. An encoder chooses its own, on near ties, and needs the finer steps.
    rotates = bool(whole and manifest.stack and not manifest.stack.causal)
    rotation = (hadamard(ROTATED) / ROTATED**0.5).astype(np.float32)

    @lru_cache(maxsize=1)
    def quantized(group: str) -> dict[str, np.ndarray]:
        matrix = weights.read(f"{group}.weight").astype(np.float32) * migration(smoothing_group(group))
        if rotates and matrix.shape[1] % ROTATED == 0:
            matrix = (matrix.reshape(-1, ROTATED) @ rotation).reshape(matrix.shape)
        levels, scales = weight_levels(matrix)
        # Rounding the weights shifts every token alike, by its error times the mean input. The bias takes that back.
        mean = np.mean(seen["mean"][group], axis=0) / migration(smoothing_group(group))
        shift = (matrix - levels * scales[:, None]) @ mean
        return {"levels": levels.astype(np.int8).T, "scales": scales, "bias": shift.astype(np.float32)}

    def tensor(name: str, shape: Shape) -> np.ndarray:
        group, _, kind = name.rpartition(".")
        if name == "rotation":
            return rotation
        if kind == "smoothing":
            return 1 / migration(group)
        if (
            group not in seen["mean"] or kind == "weight" or (kind == "bias" and manifest.stack)
        ):  # a stack's huge rows spoil the mean
            return weights.read(name)
        return weights.read(name) + quantized(group)[kind] if kind == "bias" else quantized(group)[kind]

    g = Builder(WeightWriter(folder, tensor))
    for name in whole + ["rotation"] * rotates:  # the graph goes by what is stored
        g.stored(name, ())
    return g.weights, g.graph(_text_states(manifest, Int8Layers, g)[1])
