"""The families that are a `Stack`: each is a function of transformers' configuration, and a table of tensor names."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from .checkpoint import Checkpoint, quiet
from .layers import ACTIVATIONS
from .stack import LONGEST, Block, Stack
from .weights import Shape

_ATTENTION, _FEED_FORWARD = ["query", "key", "value", "output"], ["gate", "up", "down"]
_FIXED_ROTARY = ("default", "linear", "llama3", "yarn", "dynamic")  # `dynamic` changes only past the model's length
# Settings of training, of generation, of task heads and of the file, which no hidden state depends on.
_HARMLESS = re.compile(
    r"drop|^initializer_|_token_id$|^(summary|classifier|sparse_pred|output)_|label|^(transformers_version|dtype)$"
    r"|^(architectures|return_dict|problem_type|use_cache|tie_word_embeddings|decoder_bias|pretraining_tp)$"
    r"|^(chunk_size_feed_forward|deterministic_flash_attn|reorder_and_upcast_attn)$"
)


class Part(NamedTuple):
    """Where a linear map is in a checkpoint that stores it transposed, or fused with others."""

    name: str
    place: int = 0
    of: int = 1
    by_head: bool = False  # whether the fused maps take turns within each head
    transposed: bool = False


@dataclass(frozen=True)
class Family:
    describe: Callable[[Any], Stack]
    block: str  # what a block's tensors start with, before its number
    names: dict[str, str | Part]
    reads: tuple[str, ...] = ()  # settings that transformers turns into those that `describe` reads
    pads: bool = False  # whether every text is padded to the full length, unmasked


def _common(config: Any, inner: int, **others: Any) -> dict[str, Any]:
    width, heads = config.hidden_size, config.num_attention_heads
    sizes = {"vocabulary": config.vocab_size, "width": width, "inner": inner, "heads": heads, "key_heads": heads}
    limits = {"head_width": width // heads, "max_length": min(config.max_position_embeddings, LONGEST)}
    return sizes | limits | {"blocks": [Block()] * config.num_hidden_layers, "norm": "layer"} | others


def _llama(config: Any) -> Stack:
    biased = _ATTENTION * getattr(config, "attention_bias", False) + _FEED_FORWARD * getattr(config, "mlp_bias", False)
    head_width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    sizes = {"key_heads": config.num_key_value_heads, "head_width": head_width, "rotary_width": head_width}
    blocks = [Block(rotary="rotary")] * config.num_hidden_layers
    common = _common(config, config.intermediate_size, norm="rms", blocks=blocks, **sizes)
    return Stack(**common, activation=config.hidden_act, epsilon=config.rms_norm_eps, biased=biased, gated=True)


def _windowed(config: Any, slides: list[bool]) -> Stack:
    reach = config.sliding_window and config.sliding_window - 1
    return replace(_llama(config), blocks=[Block(reach if sliding else None, "rotary") for sliding in slides])


def _mistral(config: Any) -> Stack:
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers  # Ministral's
    return _windowed(config, [kind == "sliding_attention" for kind in kinds])


def _qwen3(config: Any) -> Stack:
    return replace(_windowed(config, [kind == "sliding_attention" for kind in config.layer_types]), norms_heads=True)


def _qwen2(config: Any) -> Stack:
    return replace(_qwen3(config), norms_heads=False, biased=_ATTENTION[:3])


def _gpt2(config: Any) -> Stack:
    scale = (config.n_embd // config.n_head) ** -0.5 if config.scale_attn_weights else 1.0
    divisors = range(1, config.n_layer + 1) if config.scale_attn_by_inverse_layer_idx else [1] * config.n_layer
    return Stack(
        **_common(config, config.n_inner or 4 * config.n_embd, blocks=[Block(scale=scale / n) for n in divisors]),
        activation=config.activation_function,
        epsilon=config.layer_norm_epsilon,
        biased=["norm", *_ATTENTION, *_FEED_FORWARD],
        learned_positions=config.n_positions,
    )


def _gpt_neox(config: Any) -> Stack:
    share = config.rope_parameters.get("partial_rotary_factor", 1)
    return Stack(
        **_common(config, config.intermediate_size, blocks=[Block(rotary="rotary")] * config.num_hidden_layers),
        activation=config.hidden_act,
        epsilon=config.layer_norm_eps,
        biased=["norm", *_ATTENTION * config.attention_bias, *_FEED_FORWARD],
        rotary_width=int(config.hidden_size // config.num_attention_heads * share),
        parallel=config.use_parallel_residual,
    )


def _modernbert(config: Any) -> Stack:
    blocks = [
        Block(config.local_attention // 2 if kind == "sliding_attention" else None, kind) for kind in config.layer_types
    ]
    return Stack(
        **_common(config, config.intermediate_size, blocks=blocks),
        activation=config.hidden_activation,
        epsilon=config.norm_eps,
        biased=["norm"] * config.norm_bias + _ATTENTION * config.attention_bias + _FEED_FORWARD * config.mlp_bias,
        causal=False,
        gated=True,
        rotary_width=config.hidden_size // config.num_attention_heads,
        norms_embeddings=True,
    )


def _text_tower(config: Any, projection: int) -> Stack:
    return Stack(
        **_common(config, config.intermediate_size),
        activation=config.hidden_act,
        epsilon=config.layer_norm_eps,
        biased=["norm", *_ATTENTION, *_FEED_FORWARD],
        learned_positions=config.max_position_embeddings,
        norms_last_layer=False,
        projection=projection if projection <= config.hidden_size else 0,  # a store's layers are of one width
    )


def _clip(config: Any) -> Stack:
    projection = config.projection_dim
    return _text_tower(config, 0 if config.architectures == ["CLIPTextModel"] else projection)


def _siglip(config: Any) -> Stack:
    stack = _text_tower(config, config.projection_size)
    return replace(stack, causal=False, biased=[*stack.biased, "projection"])


def _fused(name: str, parts: list[str], **options: bool) -> dict[str, str | Part]:
    return {part: Part(name, place, len(parts), **options) for place, part in enumerate(parts)}


_PROJECTIONS: dict[str, str | Part] = {part: f"self_attn.{part[0]}_proj" for part in _ATTENTION}
_LLAMA_NORMS = {"attention_norm": "input_layernorm", "inner_norm": "post_attention_layernorm"}
_LLAMA = _PROJECTIONS | _LLAMA_NORMS | {part: f"mlp.{part}_proj" for part in _FEED_FORWARD}
_LLAMA |= {
    "tokens": "embed_tokens",
    "final_norm": "norm",
    "query_norm": "self_attn.q_norm",
    "key_norm": "self_attn.k_norm",
}
_GPT2: dict[str, str | Part] = {
    **_fused("attn.c_attn", _ATTENTION[:3], transposed=True),
    "tokens": "wte",
    "positions": "wpe",
    "attention_norm": "ln_1",
    "output": Part("attn.c_proj", transposed=True),
    "inner_norm": "ln_2",
    "up": Part("mlp.c_fc", transposed=True),
    "down": Part("mlp.c_proj", transposed=True),
    "final_norm": "ln_f",
}
_GPT_NEOX = _fused("attention.query_key_value", _ATTENTION[:3], by_head=True) | _LLAMA_NORMS
_GPT_NEOX |= {"tokens": "embed_in", "output": "attention.dense", "final_norm": "final_layer_norm"}
_GPT_NEOX |= {"up": "mlp.dense_h_to_4h", "down": "mlp.dense_4h_to_h"}
_MODERNBERT = _fused("attn.Wqkv", _ATTENTION[:3]) | _fused("mlp.Wi", ["gate", "up"])
_MODERNBERT |= {"tokens": "embeddings.tok_embeddings", "embedding_norm": "embeddings.norm", "final_norm": "final_norm"}
_MODERNBERT |= {"attention_norm": "attn_norm", "output": "attn.Wo", "inner_norm": "mlp_norm", "down": "mlp.Wo"}
_TOWER = _PROJECTIONS | {
    "tokens": "embeddings.token_embedding",
    "positions": "embeddings.position_embedding",
    "attention_norm": "layer_norm1",
    "output": "self_attn.out_proj",
    "inner_norm": "layer_norm2",
    "up": "mlp.fc1",
    "down": "mlp.fc2",
    "final_norm": "final_layer_norm",
}
_WINDOWS = ("use_sliding_window", "max_window_layers")
FAMILIES = {
    "llama": Family(_llama, "layers", _LLAMA),
    "mistral": Family(_mistral, "layers", _LLAMA),
    "qwen2": Family(_qwen2, "layers", _LLAMA, _WINDOWS),
    "qwen3": Family(_qwen3, "layers", _LLAMA, _WINDOWS),
    "gpt2": Family(_gpt2, "h", _GPT2),
    "gpt_neox": Family(_gpt_neox, "layers", _GPT_NEOX, ("is_decoder",)),
    "modernbert": Family(_modernbert, "layers", _MODERNBERT),
    "clip_text_model": Family(_clip, "encoder.layers", _TOWER | {"projection": "text_projection"}),
    "siglip_text_model": Family(_siglip, "encoder.layers", _TOWER | {"projection": "head"}, pads=True),
}
TWO_TOWERS = ("clip", "siglip")


class _Noting:
    """A configuration that notes which settings are read."""

    def __init__(self, config: Any) -> None:
        self.config, self.read = config, {"rope_parameters"}

    def __getattr__(self, name: str) -> Any:
        self.read.add(name)
        return getattr(self.config, name)


@dataclass(frozen=True)
class StackSource:
    """A configuration as a stack, and the way to its tensors."""

    stack: Stack
    family: Family
    config: Any

    def _rope(self, table: str) -> dict[str, Any]:
        return self.config.rope_parameters.get(table, self.config.rope_parameters)

    def is_implemented(self) -> bool:
        ropes = [self._rope(block.rotary) for block in self.stack.blocks if block.rotary]
        if any(rope["rope_theta"] is None for rope in ropes):
            raise ValueError("its rotary base, theta, is null.")
        kinds = {rope["rope_type"] for rope in ropes}
        return kinds <= set(_FIXED_ROTARY) and self.stack.activation in ACTIVATIONS and not self.stack.rotary_width % 2

    def rotary_table(self, name: str) -> np.ndarray:
        """In float32 throughout, like transformers' own: the angles of far positions depend on the rounding."""
        import torch
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        (table, _, function), width = name.partition("."), self.stack.rotary_width
        if (rope := self._rope(table))["rope_type"] == "default":
            speeds, gain = 1 / rope["rope_theta"] ** (torch.arange(0, width, 2).float() / width), 1
        else:
            layer_type = table if table in self.config.rope_parameters else None
            speeds, gain = ROPE_INIT_FUNCTIONS[rope["rope_type"]](self.config, layer_type=layer_type)
        return (getattr(torch.outer(torch.arange(self.stack.max_length).float(), speeds), function)() * gain).numpy()

    def tensor(self, checkpoint: Checkpoint, name: str, shape: Shape) -> np.ndarray:
        """In the checkpoint's own type, so that 16-bit weights take no more room than they did."""
        *block, group, kind = name.split(".")
        part = Part(found) if isinstance(found := self.family.names[group], str) else found
        fused = (shape[0] * part.of, *shape[1:])
        path = [self.family.block, block[1]] if block else []
        array = checkpoint.as_stored(".".join([*path, part.name, kind]), fused[::-1] if part.transposed else fused)
        turns = (array.T if part.transposed else array).reshape(self.stack.heads if part.by_head else 1, part.of, -1)
        return turns[:, part.place].reshape(shape)


def describe_stack(raw: dict[str, Any]) -> StackSource | None:
    """None for another family, and for a configuration with any setting that is not implemented."""
    if (kind := raw.get("model_type")) not in (*FAMILIES, *TWO_TOWERS):
        return None
    from transformers import CONFIG_MAPPING

    with quiet():
        config = CONFIG_MAPPING[kind].from_dict(copy.deepcopy(raw))
        defaults = type(getattr(config, "text_config", config))()
    if kind in TWO_TOWERS:
        whole, config = config, config.text_config
        config.projection_dim, config.architectures = getattr(whole, "projection_dim", 0), None
    family, noting = FAMILIES[config.model_type], _Noting(config)
    source = StackSource(family.describe(noting), family, config)
    read = {*family.reads, *(config.attribute_map.get(name, name) for name in noting.read)}
    unread = (field.name for field in fields(config) if field.name not in read and not _HARMLESS.search(field.name))
    extra = {"is_causal": source.stack.causal, "per_layer_config": None}  # transformers reads these for any family
    is_plain = all(getattr(config, name) == getattr(defaults, name) for name in unread)
    return (
        source if is_plain and source.is_implemented() and all(raw.get(k, v) == v for k, v in extra.items()) else None
    )
