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
from .stack import Stack
from .weights import Shape, Weights, WeightWriter

# The share of each channel's range that moves into the weights. RoBERTa's outliers need more than the usual half.
_MIGRATION = 0.65
_SPIKE = 400  # how many times the usual size an input must reach to count as one of a stack's huge states


def _text_states(manifest: Manifest, form: type[Layers], g: Builder) -> tuple[Layers, dict[str, str]]:
    if stack := manifest.stack:
        outputs = portable_stack(stack, layers := form(g, stack.epsilon))
    else:
        assert manifest.encoder
        outputs = portable_outputs(manifest.encoder, layers := form(g, manifest.encoder.epsilon))
    return layers, {output_name(layer): outputs[output_name(layer)][0] for layer in manifest.layers}


def calibration_graph(manifest: Manifest, weights: Weights) -> Graph:
    """model.onnx's text states, and as `FIGURE:GROUP:N` figures of what each linear map reads.

    By channel, `size` is how large it gets, `mean` its mean and `first` its first row. `peak` is each row's largest.
    """
    g = Builder(weights)
    layers, outputs = _text_states(manifest, Layers, g)
    for number, (group, value) in enumerate(dict.fromkeys(layers.linear_inputs)):
        sizes = g.op("Abs", value)
        outputs[f"peak:{group}:{number}"] = peaks = g.op("ReduceMax", sizes, g.constant([1]))
        if manifest.stack:  # each row has its own scale, so a huge one must count no more than any other
            shares = g.op("Div", sizes, g.op("Max", peaks, g.constant(1e-20, np.float32)))
            sizes = g.op("Sqrt", g.op("ReduceMean", g.op("Mul", shares, shares), g.constant([0])))
        outputs[f"size:{group}:{number}"] = g.op("ReduceMax", sizes, g.constant([0]), keepdims=0)
        outputs[f"mean:{group}:{number}"] = g.op("ReduceMean", value, g.constant([0]), keepdims=0)
        outputs[f"first:{group}:{number}"] = g.op("Gather", value, g.constant(0))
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


def _extras(stack: Stack, peaks: Mapping[str, list[np.ndarray]], weights: Weights) -> list[str]:
    """The tensors that keep a stack's few huge states from doing harm. The graph uses those that it finds stored.

    A decoder's huge state is its start token's, whose keys and values are the same in every sentence and are kept
    exact. An encoder chooses its own positions, on near ties that any rounding would tip, so it is kept whole until it
    has chosen the last. A rotation spreads an input's outliers over many channels.
    """
    rotated = [group for group in peaks if group.endswith(".down") or not stack.causal]
    fitting = (group for group in rotated if weights.index[f"{group}.weight"].shape[1] % ROTATED == 0)
    extras = [f"{smoothing_group(group)}.rotation" for group in fitting]
    if stack.causal:
        return extras + [f"{group}.first" for group in peaks if group.endswith((".key", ".value"))]
    rows = {group: np.concatenate(sentences) for group, sentences in peaks.items() if group.endswith(".down")}
    spiking = [group for group, sizes in rows.items() if sizes.max() > _SPIKE * np.median(sizes)]
    groups = list(peaks)  # in the order in which they run
    whole = groups[: groups.index(spiking[-1]) + 1] if spiking else []
    return extras + [f"{group}.weight" for group in whole]


def _root_mean_square(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=0))


def _largest(values: np.ndarray) -> np.ndarray:
    return np.abs(values).max(axis=0)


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
    readers: dict[str, list[str]] = defaultdict(list)
    for group in seen["size"]:
        readers[smoothing_group(group)].append(group)
    # A stack's huge states would decide a channel's largest value, and its mean.
    size_of, corrects_biases = (_root_mean_square, False) if manifest.stack else (_largest, True)
    extras = _extras(manifest.stack, seen["peak"], weights) if manifest.stack else []
    rotation = (hadamard(ROTATED) / ROTATED**0.5).astype(np.float32)

    def matrix_of(group: str) -> np.ndarray:
        return weights.read(f"{group}.weight").astype(np.float32, copy=False)

    @cache
    def migration(shared: str) -> np.ndarray:
        activation = np.max([size_of(np.array(seen["size"][group])) for group in readers[shared]], axis=0)
        weight = np.max([size_of(matrix_of(group)) for group in readers[shared]], axis=0)
        # A channel that calibration barely woke must not be amplified: other text may wake it fully.
        activation = np.maximum(activation, max(np.median(activation), 1e-6))
        exponent = _MIGRATION * np.log2(activation) - (1 - _MIGRATION) * np.log2(np.maximum(weight, 1e-6))
        # Coarse steps, so that processors that round differently still arrive at the same weights.
        return np.exp2(np.round(exponent * 4) / 4).astype(np.float32)

    @lru_cache(maxsize=1)
    def quantized(group: str) -> dict[str, np.ndarray]:
        matrix = matrix_of(group) * migration(shared := smoothing_group(group))
        if f"{shared}.rotation" in extras:
            matrix = (matrix.reshape(-1, ROTATED) @ rotation).reshape(matrix.shape)
        levels, scales = weight_levels(matrix)
        tensors = {"levels": levels.astype(np.int8).T, "scales": scales}
        if corrects_biases:  # rounding the weights shifts every token alike, by its error times the mean input
            shift = (matrix - levels * scales[:, None]) @ (np.mean(seen["mean"][group], axis=0) / migration(shared))
            tensors["bias"] = (weights.read(f"{group}.bias") + shift).astype(np.float32)
        return tensors

    def tensor(name: str, shape: Shape) -> np.ndarray:
        group, _, kind = name.rpartition(".")
        if kind == "smoothing":
            return 1 / migration(group)
        if kind == "rotation":
            return rotation
        if kind == "first":
            bias = weights.read(f"{group}.bias").astype(np.float32) if f"{group}.bias" in weights.index else 0
            return matrix_of(group) @ seen["first"][group][0] + bias
        is_rounded = group in seen["size"] and kind != "weight" and kind in quantized(group)
        return quantized(group)[kind] if is_rounded else weights.read(name)

    g = Builder(WeightWriter(folder, tensor))
    for name in extras:
        g.stored(name, ())
    return g.weights, g.graph(_text_states(manifest, Int8Layers, g)[1])
