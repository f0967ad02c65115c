"""Adds a stack's blocks to a graph. States are flat rows, and the residual stream and the norms are always fp32."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from .builder import Builder, Dimensions
from .layers import ACTIVATIONS, Layers
from .portable import output_name
from .stack import Block, Stack

_HIDDEN = {"float32": -1e30, "float16": -6e4}  # finite, since padding may see nothing


class Grouping(ABC):
    """How rows form groups for attention, each of as many slots. A group holds one sentence or several."""

    ids: str  # of each row
    positions: str  # of each row
    slot_positions: str  # (group, slot)
    related: str  # (group, 1, slot, slot), or broadcast to that: whether the key is in the query's sentence

    @abstractmethod
    def grouped(self, rows: str, width: int) -> str:
        """The rows as (group, slot, width)."""

    @abstractmethod
    def ungrouped(self, slots: str, narrow: bool) -> str:
        """The rows again, from (group × slot, width). If `narrow`, only those that are pooled."""

    @abstractmethod
    def narrowed(self, rows: str) -> str: ...


class Sentences(Grouping):
    """model.onnx's batches: a group for each sentence, padded on the right."""

    def __init__(self, g: Builder) -> None:
        self.g, ids = g, g.input("input_ids", np.int64, ["batch", "length"])
        self._shape = g.op("Shape", ids)
        steps = g.op("Range", g.constant(0), g.op("Gather", self._shape, g.constant(1)), g.constant(1))
        self.slot_positions = g.op("Expand", steps, self._shape)
        self.ids, self.positions = g.reshape(ids, -1), g.reshape(self.slot_positions, -1)
        mask = g.input("attention_mask", np.int64, ["mask_batch", "mask_length"], default=np.ones((1, 1), np.int64))
        real = g.op("Unsqueeze", g.cast(mask, np.int64, np.bool_), g.constant([1, 2]))
        square = g.op("Gather", g.concat([self._shape, g.constant([1])], axis=0), g.constant([0, 2, 1, 1]))
        self.related = g.op("Expand", real, square)

    def grouped(self, rows: str, width: int) -> str:
        return self.g.op("Reshape", rows, self.g.concat([self._shape, self.g.constant([width])], axis=0))

    def ungrouped(self, slots: str, narrow: bool) -> str:
        return slots

    def narrowed(self, rows: str) -> str:
        return rows


class Packed(Grouping):
    """A run's batches: no row is padding, and a row that starts several sentences is there once.

    Each slot names its row, and the first and last sentence that pass through it.
    """

    def __init__(self, g: Builder) -> None:
        self.g = g
        self.ids, self.positions, self._row_slots, self._pooled = (
            g.input(name, np.int64, [None]) for name in ("ids", "positions", "row_slots", "text_rows")
        )
        self._slot_rows, first, last = (
            g.input(name, np.int64, [None, None]) for name in ("slot_rows", "slot_firsts", "slot_lasts")
        )
        self.slot_positions, own = g.op("Gather", self.positions, self._slot_rows), _as_queries(g, first)
        after, before = g.op("LessOrEqual", _as_keys(g, first), own), g.op("LessOrEqual", own, _as_keys(g, last))
        self.related = g.op("And", after, before)

    def grouped(self, rows: str, width: int) -> str:
        return self.g.op("Gather", rows, self._slot_rows)

    def ungrouped(self, slots: str, narrow: bool) -> str:
        return self.g.op("Gather", slots, self.narrowed(self._row_slots) if narrow else self._row_slots)

    def narrowed(self, rows: str) -> str:
        return self.g.op("Gather", rows, self._pooled)


def _as_queries(g: Builder, slots: str) -> str:
    return g.op("Unsqueeze", slots, g.constant([1, 3]))


def _as_keys(g: Builder, slots: str) -> str:
    return g.op("Unsqueeze", slots, g.constant([1, 2]))


class Blocks:
    def __init__(self, stack: Stack, layers: Layers, grouping: Grouping, repeats_keys: bool = False) -> None:
        """`repeats_keys` gives each query head its own keys and values, which a GPU's fused attention needs in fp32."""
        self.stack, self.layers, self.g, self.grouping = stack, layers, layers.g, grouping
        self._key_heads = stack.heads if repeats_keys else stack.key_heads

    def states(self, deepest: int) -> Iterator[str]:
        """The pooled rows at layers 0 to `deepest`. The layer after the last block's is the output embedding."""
        stack, x, count = self.stack, self._embed(), min(deepest, len(self.stack.blocks))
        for index in range(count):
            yield self.grouping.narrowed(x)
            # After the last attention no row reads another, so only the pooled rows need computing.
            x = self._block(x, index, narrow=index == count - 1)
        if count < len(stack.blocks):
            yield x if count else self.grouping.narrowed(x)
            return
        yield self._norm(x, "final_norm") if stack.norms_last_layer else x
        if deepest > count:
            normed, biased = self._cast(self._norm(x, "final_norm")), "projection" in stack.biased
            # Never in int8: it is one product for each sentence.
            output = Layers(self.g, 0).linear(normed, "projection", stack.projection, stack.width, biased)
            yield self.g.op("Pad", self._widened(output), self.g.constant([0, 0, 0, stack.width - stack.projection]))

    def _cast(self, x: str) -> str:
        return self.g.cast(x, np.float32, self.g.dtype)

    def _widened(self, x: str) -> str:
        return self.g.cast(x, self.g.dtype, np.float32)

    def _embed(self) -> str:
        stack, g = self.stack, self.g
        x = g.rows("tokens.weight", (stack.vocabulary, stack.width), self.grouping.ids)
        if stack.learned_positions:
            places = g.rows("positions.weight", (stack.learned_positions, stack.width), self.grouping.positions)
            x = g.op("Add", x, places)
        return self._norm(x, "embedding_norm") if stack.norms_embeddings else x

    def _norm(self, x: str, group: str, width: int | None = None) -> str:
        stack, kinds = self.stack, ("weight", "bias") if "norm" in self.stack.biased else ("weight",)
        parameters = (self.g.weight(f"{group}.{kind}", width or stack.width, dtype=np.float32) for kind in kinds)
        operator = "RMSNormalization" if stack.norm == "rms" else "LayerNormalization"
        return self.g.op(operator, x, *parameters, axis=-1, epsilon=stack.epsilon)

    def _linear(self, x: str, at: str, part: str, out: int, into: int) -> str:
        return self.layers.linear(x, f"{at}.{part}", out, into, part in self.stack.biased)

    def _block(self, x: str, index: int, narrow: bool) -> str:
        stack, g, at = self.stack, self.g, f"blocks.{index}"
        normed = x if stack.norms_embeddings and not index else self._norm(x, f"{at}.attention_norm")
        update = self._attend(self._cast(normed), at, stack.blocks[index], narrow)
        x = self.grouping.narrowed(x) if narrow else x
        attended = g.op("Add", x, self._widened(update))
        normed = self._cast(self._norm(x if stack.parallel else attended, f"{at}.inner_norm"))
        activate, up = ACTIVATIONS[stack.activation], self._linear(normed, at, "up", stack.inner, stack.width)
        if stack.gated:
            inner = g.op("Mul", activate(g, self._linear(normed, at, "gate", stack.inner, stack.width)), up)
        else:
            inner = activate(g, up)
        return g.op("Add", attended, self._widened(self._linear(inner, at, "down", stack.width, stack.inner)))

    def _heads(self, x: str, at: str, part: str, block: Block) -> str:
        """Queries, keys or values, as (group, slot, width)."""
        stack, g = self.stack, self.g
        heads = stack.heads if part == "query" else stack.key_heads
        rows = self._linear(x, at, part, width := heads * stack.head_width, stack.width)
        if f"{at}.{part}.first" in g.weights.index:  # int8 keeps the start token's, on which every row leans, exact
            is_first = g.op("Equal", g.reshape(self.grouping.positions, -1, 1), g.constant(0))
            rows = g.op("Where", is_first, g.weight(f"{at}.{part}.first", width), rows)
        if part != "value" and stack.norms_heads:
            each = self._widened(g.reshape(rows, -1, stack.head_width))
            rows = g.reshape(self._cast(self._norm(each, f"{at}.{part}_norm", stack.head_width)), -1, width)
        if part != "value" and block.rotary:
            shape, positions = (stack.max_length, stack.rotary_width // 2), g.reshape(self.grouping.positions, 1, -1)
            tables = (self._cast(g.rows(f"{block.rotary}.{kind}", shape, positions)) for kind in ("cos", "sin"))
            sizes: dict[str, Any] = {"num_heads": heads, "rotary_embedding_dim": stack.rotary_width}
            rows = g.reshape(g.op("RotaryEmbedding", g.reshape(rows, 1, -1, width), *tables, **sizes), -1, width)
        if heads < self._key_heads:
            owners = g.constant(np.arange(stack.heads) // (stack.heads // heads))
            repeated = g.op("Gather", g.reshape(rows, -1, heads, stack.head_width), owners, axis=1)
            rows = g.reshape(repeated, -1, width := stack.heads * stack.head_width)
        return self.grouping.grouped(rows, width)

    def _mask(self, reach: int | None) -> str:
        g, seen, positions = self.g, self.grouping.related, self.grouping.slot_positions
        distance = g.op("Sub", _as_queries(g, positions), _as_keys(g, positions))
        if self.stack.causal:
            seen = g.op("And", seen, g.op("GreaterOrEqual", distance, g.constant(0)))
        if reach is not None:
            seen = g.op("And", seen, g.op("LessOrEqual", g.op("Abs", distance), g.constant(reach)))
        return g.op("Where", seen, g.constant(0, g.dtype), g.constant(_HIDDEN[g.dtype.name], g.dtype))

    def _attend(self, x: str, at: str, block: Block, narrow: bool) -> str:
        stack, g, width = self.stack, self.g, self.stack.heads * self.stack.head_width
        inputs = (self._heads(x, at, part, block) for part in ("query", "key", "value"))
        settings: dict[str, Any] = {"q_num_heads": stack.heads, "kv_num_heads": self._key_heads, "scale": block.scale}
        slots = g.reshape(g.op("Attention", *inputs, self._mask(block.reach), **settings), -1, width)
        return self._linear(self.grouping.ungrouped(slots, narrow), at, "output", stack.width, width)


def portable_stack(stack: Stack, layers: Layers) -> dict[str, tuple[str, Dimensions]]:
    """Add the stack to `layers`' graph, and return its outputs for `Builder.model`."""
    sentences = Sentences(layers.g)
    states = Blocks(stack, layers, sentences).states(stack.layers[-1] + bool(stack.projection))
    names = [*map(output_name, stack.layers), "projected"]
    shape: Dimensions = ["batch", "length", stack.width]
    return {name: (sentences.grouped(rows, stack.width), shape) for name, rows in zip(names, states, strict=False)}
