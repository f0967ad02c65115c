"""model.onnx: the whole encoder on padded batches, with every hidden state as a named output."""

import numpy as np

from .builder import Builder, Dimensions
from .embeddings import embed_regions, embed_text
from .encoder import Encoder
from .layers import Layers
from .sublayers import Layout, State, Sublayers

_OUTPUT_PREFIXES = ("hidden", "regions")
_LENGTHS = ("length", "regions")


def output_name(layer: int, stream: int = 0) -> str:
    return f"{_OUTPUT_PREFIXES[stream]}_{layer}"


class _PaddedLayout(Layout):
    def __init__(self, g: Builder, sources: list[str]) -> None:
        self.g = g
        self.shapes = [g.op("Shape", source, end=2) for source in sources]
        self.real = []
        for name, shape in zip(("attention_mask", "region_mask"), self.shapes, strict=False):
            # The default broadcasts, so unpadded input needs no mask.
            mask = g.input(name, np.int64, [f"{name}_batch", f"{name}_length"], default=np.ones((1, 1), np.int64))
            self.real.append(g.op("Expand", g.cast(mask, np.int64, np.bool_), shape))

    def batched(self, state: State) -> str:
        shape = self.g.concat([self.shapes[state.stream], self.g.constant([state.width])], axis=0)
        return self.g.op("Reshape", state.value, shape)

    def masks(self, queries: int, keys: list[int]) -> list[str]:
        g = self.g
        real_keys = g.op("Unsqueeze", g.concat([self.real[stream] for stream in keys], axis=1), g.constant([1, 2]))
        query_shape = g.op("Shape", g.op("Unsqueeze", self.real[queries], g.constant([1, 3])))
        return [g.op("Expand", real_keys, query_shape)]


def portable_outputs(encoder: Encoder, layers: Layers) -> dict[str, tuple[str, Dimensions]]:
    """Add the encoder to `layers`' graph, and return its outputs for `Builder.model`."""
    g = layers.g
    plain = Layers(g, encoder.epsilon)
    ids = g.input("input_ids", np.int64, ["batch", "length"])
    length = g.op("Gather", g.op("Shape", ids), g.constant(1))
    positions = g.op("Expand", g.op("Range", g.constant(0), length, g.constant(1)), g.op("Shape", ids))
    sources, embeddings = [ids], [embed_text(plain, encoder, g.reshape(ids, -1), g.reshape(positions, -1))]
    if image := encoder.region_input:
        features = g.input("features", np.float32, ["batch", "regions", image.feature_width])
        boxes = g.input("boxes", np.float32, ["batch", "regions", image.box_width])
        rows = g.reshape(features, -1, image.feature_width), g.reshape(boxes, -1, image.box_width)
        sources.append(features)
        embeddings.append(embed_regions(plain, encoder, *rows))
    layout = _PaddedLayout(g, sources)
    return {
        output_name(layer, state.stream): (layout.batched(state), ["batch", _LENGTHS[state.stream], state.width])
        for layer, states in enumerate(Sublayers(encoder, layers, layout).states(embeddings, encoder.layers[-1]))
        for state in states
    }
