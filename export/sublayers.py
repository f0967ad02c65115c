"""Walks an encoder's schedule and adds its sub-layers to a graph."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .encoder import Encoder
from .layers import Layers

TEXT, REGIONS = 0, 1


@dataclass(frozen=True)
class State:
    """A value shaped (rows, width) that belongs to one stream."""

    value: str
    stream: int
    width: int
    paired: bool = False  # rows per (sentence, image) pair, not per sentence or per image
    narrow: bool = False  # only the rows that are pooled


class Layout(ABC):
    """How the rows of a state map to a batch: the part that differs between model.onnx and a run's graphs."""

    @abstractmethod
    def batched(self, state: State) -> str:
        """The state as (batch, length, width)."""

    @abstractmethod
    def masks(self, queries: int, keys: list[int]) -> list[str]:
        """The inputs of Attention after Q, K and V, for keys stacked from these streams."""

    def paired(self, state: State) -> State:
        return state

    def narrowed(self, state: State) -> State:
        return state


class Sublayers:
    def __init__(self, encoder: Encoder, layers: Layers, layout: Layout) -> None:
        self.encoder, self.layers, self.layout = encoder, layers, layout
        self.streams = encoder.streams

    def states(self, embeddings: list[str], deepest: int) -> Iterator[list[State]]:
        """Each stream's state at layers 0 to `deepest`."""
        states = [State(value, stream, self.streams[stream].width) for stream, value in enumerate(embeddings)]
        yield states
        count = deepest * self.encoder.sublayers_per_layer
        # After the last attention no row reads another, so only the pooled rows need computing.
        last = max((index for index in range(count) if any(s.attends(index) for s in self.streams)), default=None)
        for index in range(count):
            states = [self._advance(index, state, states, index == last) for state in states]
            if (index + 1) % self.encoder.sublayers_per_layer == 0:
                yield states

    def _advance(self, index: int, state: State, states: list[State], narrow: bool) -> State:
        stream = self.streams[state.stream]
        if stream.attends(index):
            return self._attend(index, state, states, narrow)
        return self._feed_forward(index, state) if index in stream.feeds_forward else state

    def _group(self, index: int, stream: int, module: str, part: str) -> str:
        shared = index in self.encoder.shared and self.encoder.text.is_active(index)
        return f"encoder.layer.{index}.{module}.{'' if stream == TEXT or shared else 'v_'}{part}"

    def _project(self, index: int, state: State, part: str) -> State:
        width = self.streams[state.stream].attention_widths.get(str(index), state.width)
        group = self._group(index, state.stream, "attention_self", part)
        return replace(state, value=self.layers.linear(state.value, group, width, state.width), width=width)

    def _attend(self, index: int, state: State, states: list[State], narrow: bool) -> State:
        g, layout, stream = self.layers.g, self.layout, self.streams[state.stream]
        # Regions come first among the keys, because only a suffix (the text's padding) can be masked cheaply.
        sources = [s for s, rows in ((REGIONS, stream.attends_regions), (TEXT, stream.attends_text)) if index in rows]
        crosses = sources != [state.stream]

        def stacked(part: str, streams: list[int]) -> str:
            # Projecting before pairing keeps that work in the graph that runs once per image or sentence.
            projected = [self._project(index, states[source], part) for source in streams]
            return g.concat([layout.batched(layout.paired(p) if crosses else p) for p in projected], axis=1)

        heads = stream.head_counts.get(str(index), stream.heads)
        inputs = stacked("query", [state.stream]), stacked("key", sources), stacked("value", sources)
        attended = g.op(
            "Attention", *inputs, *layout.masks(state.stream, sources), q_num_heads=heads, kv_num_heads=heads
        )
        width = stream.attention_widths.get(str(index), state.width)
        state = layout.paired(state) if crosses else state
        context = replace(state, value=g.reshape(attended, -1, width), width=width)
        if narrow:
            state, context = layout.narrowed(state), layout.narrowed(context)
        return self._add_and_norm(index, "attention_output", state, context.value, width)

    def _feed_forward(self, index: int, state: State) -> State:
        stream = self.streams[state.stream]
        width = stream.inner_widths.get(str(index), stream.inner)
        group = self._group(index, state.stream, "intermediate", "dense")
        inner = self.layers.activated(state.value, group, width, state.width, stream.activation)
        return self._add_and_norm(index, "output", state, inner, width)

    def _add_and_norm(self, index: int, module: str, state: State, update: str, width: int) -> State:
        dense, norm = (self._group(index, state.stream, module, part) for part in ("dense", "LayerNorm"))
        return replace(state, value=self.layers.residual(state.value, update, dense, norm, state.width, width))
