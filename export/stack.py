"""One description for today's Transformers: a stack of blocks that normalise before they attend or feed forward."""

from dataclasses import dataclass
from typing import Literal

LONGEST = 2048  # pieces in one input, since attention needs memory in the square of the length


@dataclass(frozen=True)
class Block:
    reach: int | None = None  # the largest distance at which a piece sees another, under a sliding window
    rotary: str | None = None  # the name of its tables of cosines and sines
    scale: float | None = None  # of the attention's scores, unless it is 1/√head_width


@dataclass(frozen=True)
class Stack:
    """Make a new field `kw_only`, with a default: see `manifest.identity`."""

    vocabulary: int
    width: int
    inner: int
    heads: int
    key_heads: int  # fewer than `heads` where they are grouped
    head_width: int
    blocks: list[Block]
    max_length: int
    activation: str
    norm: Literal["layer", "rms"]
    epsilon: float
    biased: list[str]  # the parts that have a bias: `norm`, `query`, `key`, `value`, `output`, `gate`, `up`, `down`
    causal: bool = True
    gated: bool = False
    rotary_width: int = 0  # of each head. Without any, positions are learned.
    learned_positions: int = 0
    parallel: bool = False  # whether the feed-forward reads the block's input, beside the attention
    norms_heads: bool = False  # queries and keys
    norms_embeddings: bool = False  # in place of the first attention's norm
    norms_last_layer: bool = True  # whether the last hidden state is after the final norm
    projection: int = 0  # the width of a two-tower model's output embedding

    @property
    def layers(self) -> list[int]:
        return list(range(len(self.blocks) + 1))
