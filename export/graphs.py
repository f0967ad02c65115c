"""Derives, without torch, the graphs that one run needs from an exported folder.

The main graph's one output, `states`, holds the pooled rows of each requested layer in turn. A multimodal model
also gets a graph for what depends on the sentence alone and one for the image alone. The main graph reads their
outputs for a whole window, and picks each pair's rows by index.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from ..errors import DamagedError
from .blocks import Blocks, Packed
from .builder import Builder, Graph, element_type
from .embeddings import embed_regions, embed_text
from .encoder import Encoder, RegionInput
from .layers import FusedLayers, Int8Layers, Layers
from .manifest import MODEL_FILE, Manifest
from .portable import output_name
from .stack import Stack
from .sublayers import REGIONS, TEXT, Layout, State, Sublayers
from .weights import Weights

_STREAM_NAMES = ("text", "region")
_MODALITY_STREAMS = {"lang": [TEXT], "vis": [REGIONS], "mm": [TEXT, REGIONS]}


@dataclass(frozen=True)
class Request:
    layers: tuple[int, ...]
    precision: str = "fp32"
    modality: str = "lang"
    feature_type: str = "float32"
    for_gpu: bool = False  # fused operators, and text that may be padded


@dataclass(frozen=True)
class Stage:
    """A graph that runs before the main one, and the width of each output that it hands on."""

    graph: Graph
    widths: dict[str, int]


@dataclass(frozen=True)
class Graphs:
    main: Graph
    dtype: np.dtype  # of `states` and of what the stages hand on
    width: int
    pads_text: bool = False
    stages: dict[str, Stage] = field(default_factory=dict)  # "text" and "region"
    is_packed: bool = False  # whether its inputs are those of `blocks.Packed`


class _RunLayout(Layout):
    """Shapes, lengths and row numbers are inputs, so that a GPU has no shape arithmetic to leave to the CPU."""

    def __init__(self, g: Builder, staged: bool, padded: bool) -> None:
        self.g, self.staged, self.padded = g, staged, padded
        self.handed_on: list[dict[str, State]] = [{}, {}]

    def _indices(self, stream: int, what: str) -> str:
        return self.g.input(f"{_STREAM_NAMES[stream]}_{what}", np.int64, [None if what != "shape" else 3])

    def batched(self, state: State) -> str:
        return self.g.op("Reshape", state.value, self._indices(state.stream, "shape"))

    def masks(self, queries: int, keys: list[int]) -> list[str]:
        if not self.padded or TEXT not in keys:
            return []
        return ["", "", "", self.g.input("pair_lengths" if REGIONS in keys else "text_lengths", np.int64, [None])]

    def paired(self, state: State) -> State:
        if state.paired or not self.staged:
            return state
        name = self.g.input(f"staged_{state.value}", self.g.dtype, [None, state.width])
        self.handed_on[state.stream][name] = state
        return replace(state, value=self.g.op("Gather", name, self._indices(state.stream, "index")), paired=True)

    def narrowed(self, state: State) -> State:
        if state.narrow:
            return state
        state = self.paired(state)
        return replace(state, value=self.g.op("Gather", state.value, self._indices(state.stream, "rows")), narrow=True)


def _region_rows(g: Builder, image: RegionInput, feature_type: str) -> tuple[str, str]:
    """Features arrive as stored: widening them and averaging the global region are cheaper on the device."""
    features = g.input("features", feature_type, [None, None, image.feature_width])
    rows = [g.cast(features, feature_type, g.dtype)]
    if image.global_region:
        # A product, because CUDA's ReduceMean would load cuDNN for this alone.
        shares = g.input("region_shares", np.float32, [1, None])
        mean = g.op("MatMul", shares, g.cast(features, feature_type, np.float32))
        rows.insert(0 if image.global_region == "first" else 1, g.cast(mean, np.float32, g.dtype))
    boxes = g.cast(g.input("boxes", np.float32, [None, image.box_width]), np.float32, g.dtype)
    return g.reshape(g.concat(rows, axis=1), -1, image.feature_width), boxes


def _encoder_graphs(encoder: Encoder, weights: Weights, request: Request) -> Graphs:
    g = Builder(weights, np.float16 if request.precision == "fp16" else np.float32)
    plain = Layers(g, encoder.epsilon)
    form = Int8Layers if request.precision == "int8" else FusedLayers if request.for_gpu else Layers
    layout = _RunLayout(g, staged=encoder.region_input is not None, padded=request.for_gpu)
    embeddings = [embed_text(plain, encoder, g.input("ids", np.int64, [None]), g.input("positions", np.int64, [None]))]
    if encoder.region_input:
        embeddings.append(embed_regions(plain, encoder, *_region_rows(g, encoder.region_input, request.feature_type)))
    states = list(Sublayers(encoder, form(g, encoder.epsilon), layout).states(embeddings, max(request.layers)))
    streams = _MODALITY_STREAMS[request.modality]
    pooled = [layout.narrowed(states[layer][stream]) for layer in request.layers for stream in streams]
    main = g.graph({"states": g.concat([state.value for state in pooled], axis=0)})
    stages = {}
    for stream, handed_on in zip(_STREAM_NAMES, layout.handed_on, strict=True):
        if used := {name: state for name, state in handed_on.items() if name in main.inputs}:
            graph = g.graph({name: state.value for name, state in used.items()})
            stages[stream] = Stage(graph, {name: state.width for name, state in used.items()})
    return Graphs(main, g.dtype, pooled[0].width, request.for_gpu, stages)


def _stack_graphs(stack: Stack, weights: Weights, request: Request) -> Graphs:
    g = Builder(weights, np.float16 if request.precision == "fp16" else np.float32)
    layers = (Int8Layers if request.precision == "int8" else Layers)(g, stack.epsilon)
    blocks = Blocks(stack, layers, Packed(g), repeats_keys=request.for_gpu and request.precision == "fp32")
    states = list(blocks.states(max(request.layers)))
    main = g.graph({"states": g.concat([states[layer] for layer in request.layers], axis=0)}, np.float32)
    return Graphs(main, np.dtype(np.float32), stack.width, is_packed=True)


def _add_in_half(g: Builder, node: onnx.NodeProto) -> None:
    """Only products with weights run in fp16, so an overflow shows as infinity and never hides inside a norm."""
    inputs = [g.cast(name, np.float32, np.float16) for name in node.input]
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    product = g.op(node.op_type, *inputs, **attributes)
    g.nodes.append(helper.make_node("Cast", [product], node.output, to=element_type(np.float32)))


def _traced_graphs(folder: Path, width: int, request: Request) -> Graphs:
    try:
        model = onnx.load(folder / MODEL_FILE, load_external_data=False)
    except DecodeError as error:
        raise DamagedError(f"{folder / MODEL_FILE} is damaged. Delete the folder and export again.") from error
    g = Builder(Weights(folder, {}), opset=next(entry.version for entry in model.opset_import if not entry.domain))
    g.initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    ids = g.op("Reshape", g.input("ids", np.int64, [None]), g.input("batch_shape", np.int64, [2]))
    g.nodes.append(helper.make_node("Identity", [ids], ["input_ids"]))
    weights = set(g.initializers)
    for node in model.graph.node:
        if node.op_type == "Transpose" and node.input[0] in weights:
            weights.update(node.output)
        if request.precision == "fp16" and node.op_type in ("MatMul", "Gemm") and node.input[1] in weights:
            _add_in_half(g, node)
        else:
            g.nodes.append(node)
    rows = g.input("text_rows", np.int64, [None])
    pooled = [g.op("Gather", g.reshape(output_name(layer), -1, width), rows) for layer in request.layers]
    return Graphs(g.graph({"states": g.concat(pooled, axis=0)}, shapes_on_cpu=True), g.dtype, width)


def derive_graphs(manifest: Manifest, weights: Weights, request: Request) -> Graphs:
    """The graphs for `request`. For int8, `weights` are the quantised ones."""
    if manifest.encoder:
        return _encoder_graphs(manifest.encoder, weights, request)
    if manifest.stack:
        return _stack_graphs(manifest.stack, weights, request)
    return _traced_graphs(weights.folder, manifest.width, request)
