"""Model families as data: each is a schedule, the name of an embedding formula and a table of key names.

Weights go by VOLTA's names. A family's table maps those groups to the checkpoint's own, where they differ.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ..errors import GroundvecError
from .embeddings import REGION_FORMULAS
from .encoder import Encoder, RegionInput, Stream
from .layers import ACTIVATIONS

Config = dict[str, Any]
KeyNames = dict[str, str]


def _steps(first: int, last: int, step: int) -> list[int]:
    return list(range(first, last + 1, step))


def _lxmert_schedule(text: int, regions: int, cross: int) -> Config:
    start = 2 * max(text, regions)
    crossing = [start + 3 * block for block in range(cross)]
    schedule = {"tv_attn": crossing, "vt_attn": crossing, "shared": crossing}
    for attention, feed_forward, blocks in ("tt_attn", "t_ff", text), ("vv_attn", "v_ff", regions):
        schedule[attention] = _steps(0, 2 * blocks - 2, 2) + [index + 1 for index in crossing]
        schedule[feed_forward] = [index + 1 for index in schedule[attention]]
    return schedule


def _single_stream_schedule(blocks: int) -> Config:
    attention, feed_forward = _steps(0, 2 * blocks - 2, 2), _steps(1, 2 * blocks - 1, 2)
    schedule = dict.fromkeys(("tt_attn", "tv_attn", "vt_attn", "vv_attn"), attention)
    return schedule | {"t_ff": feed_forward, "v_ff": feed_forward, "shared": list(range(2 * blocks))}


_VILBERT_SCHEDULE = {
    "tt_attn": _steps(0, 10, 2) + _steps(14, 34, 4),
    "tv_attn": _steps(12, 32, 4),
    "vt_attn": _steps(12, 32, 4),
    "vv_attn": _steps(14, 34, 4),
    "t_ff": _steps(1, 35, 2),
    "v_ff": _steps(13, 35, 2),
}
BERT_BASE: Config = {
    "model_type": "bert",
    "hidden_size": 768,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "vocab_size": 30522,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
}


def _as_volta(config: Config, formula: str, schedule: Config, **region_input: Any) -> Config:
    """A VOLTA configuration whose regions have the sizes of the text."""
    config = {key: value for key, value in (BERT_BASE | config).items() if key != "model_type"}
    sizes = ("hidden_size", "num_attention_heads", "intermediate_size", "hidden_act")
    config |= {f"v_{key}": config[key] for key in sizes}
    config |= {f"{row}_sublayers": indices for row, indices in schedule.items()}
    return config | {"image_embeddings": formula} | region_input


CTRL_CONFIGS = {
    name: _as_volta({}, name, schedule, v_feature_size=2048, num_locs=5, add_global_imgfeat="first")
    for name, schedule in {
        "lxmert": _lxmert_schedule(9, 5, 5),
        "uniter": _single_stream_schedule(12),
        "vilbert": _VILBERT_SCHEDULE,
        "visualbert": _single_stream_schedule(12),
    }.items()
}


def _stream(config: Config, prefix: str, text_row: str, region_row: str, feed_forward_row: str) -> Stream:
    activation = config[f"{prefix}hidden_act"]
    if activation not in ACTIVATIONS:
        raise GroundvecError(f"The activation {activation!r} is not supported; these are: {', '.join(ACTIVATIONS)}.")
    return Stream(
        width=config[f"{prefix}hidden_size"],
        heads=config[f"{prefix}num_attention_heads"],
        inner=config[f"{prefix}intermediate_size"],
        activation=activation,
        attends_text=config.get(f"{text_row}_sublayers", []),
        attends_regions=config.get(f"{region_row}_sublayers", []),
        feeds_forward=config.get(f"{feed_forward_row}_sublayers", []),
        attention_widths=config.get(f"sublayer2{prefix}attn_hidden_size", {}),
        head_counts=config.get(f"sublayer2{prefix}num_attention_heads", {}),
        inner_widths=config.get(f"sublayer2{prefix}intermediate_size", {}),
    )


def _text_encoder(config: Config) -> Encoder:
    return Encoder(
        text=_stream(config, "", "tt_attn", "tv_attn", "t_ff"),
        vocabulary=config["vocab_size"],
        positions=config["max_position_embeddings"],
        token_types=config["type_vocab_size"],
        epsilon=config.get("layer_norm_eps", 1e-12),
    )


def _attention_names(index: int, prefix: str, projections: str, output: str) -> KeyNames:
    at = f"encoder.layer.{index}"
    names = {f"{at}.attention_self.{prefix}{part}": f"{projections}.{part}" for part in ("query", "key", "value")}
    return names | {f"{at}.attention_output.{prefix}{part}": f"{output}.{part}" for part in ("dense", "LayerNorm")}


def _feed_forward_names(index: int, prefix: str, inner: str, output: str) -> KeyNames:
    at = f"encoder.layer.{index}"
    names = {f"{at}.output.{prefix}{part}": f"{output}.{part}" for part in ("dense", "LayerNorm")}
    return names | {f"{at}.intermediate.{prefix}dense": f"{inner}.dense"}


def _block_names(blocks: int, stack: str = "encoder.layer", prefix: str = "") -> KeyNames:
    names: KeyNames = {}
    for block in range(blocks):
        at = f"{stack}.{block}"
        names |= _attention_names(2 * block, prefix, f"{at}.attention.self", f"{at}.attention.output")
        names |= _feed_forward_names(2 * block + 1, prefix, f"{at}.intermediate", f"{at}.output")
    return names


def _volta(config: Config) -> tuple[Encoder, KeyNames]:
    formula = config["image_embeddings"]
    if formula not in REGION_FORMULAS or config.get("model", "bert") != "bert" or config.get("norm_embeddings"):
        raise GroundvecError(
            f"This VOLTA architecture ({formula}) is not supported. These are, on BERT's embeddings and without "
            f"norm_embeddings: {', '.join(REGION_FORMULAS)}."
        )
    image = RegionInput(formula, config["v_feature_size"], config.get("num_locs", 5), config.get("add_global_imgfeat"))
    regions = _stream(config, "v_", "vt_attn", "vv_attn", "v_ff")
    shared = config.get("shared_sublayers", [])
    return replace(_text_encoder(config), regions=regions, region_input=image, shared=shared), {}


def _bert(config: Config) -> tuple[Encoder, KeyNames]:
    config = BERT_BASE | config
    schedule = _single_stream_schedule(config["num_hidden_layers"])
    encoder = _text_encoder(config | {f"{row}_sublayers": schedule[row] for row in ("tt_attn", "t_ff")})
    return replace(encoder, sublayers_per_layer=2), _block_names(config["num_hidden_layers"])


def _roberta(config: Config) -> tuple[Encoder, KeyNames]:
    encoder, names = _bert(config)
    return replace(encoder, position_offset=config.get("pad_token_id", 1) + 1), names


def _lxmert(config: Config) -> tuple[Encoder, KeyNames]:
    text, regions, cross = config.get("l_layers", 9), config.get("r_layers", 5), config.get("x_layers", 5)
    schedule = _lxmert_schedule(text, regions, cross)
    names = _block_names(text) | _block_names(regions, "encoder.r_layers", "v_")
    names |= {
        "v_embeddings.image_embeddings": "encoder.visn_fc.visn_fc",
        "v_embeddings.ImgLayerNorm": "encoder.visn_fc.visn_layer_norm",
        "v_embeddings.image_location_embeddings": "encoder.visn_fc.box_fc",
        "v_embeddings.LocLayerNorm": "encoder.visn_fc.box_layer_norm",
    }
    for block, index in enumerate(schedule["shared"]):
        at = f"encoder.x_layers.{block}"
        names |= _attention_names(index, "", f"{at}.visual_attention.att", f"{at}.visual_attention.output")
        for prefix, side in ("", f"{at}.lang"), ("v_", f"{at}.visn"):
            names |= _attention_names(index + 1, prefix, f"{side}_self_att.self", f"{side}_self_att.output")
            names |= _feed_forward_names(index + 2, prefix, f"{side}_inter", f"{side}_output")
    sizes = {"v_feature_size": config.get("visual_feat_dim", 2048), "num_locs": config.get("visual_pos_dim", 4)}
    # transformers fixes LXMERT's epsilon, whatever the configuration says.
    return _volta(_as_volta(config | {"layer_norm_eps": 1e-12}, "lxmert", schedule, **sizes))[0], names


def _visual_bert(config: Config) -> tuple[Encoder, KeyNames]:
    if config.get("bypass_transformer"):
        raise GroundvecError("VisualBERT with bypass_transformer is another architecture, which is not supported.")
    blocks = config.get("num_hidden_layers", 12)
    names = _block_names(blocks) | {
        "embeddings.projection": "embeddings.visual_projection",
        "embeddings.position_embeddings_visual": "embeddings.visual_position_embeddings",
        "embeddings.token_type_embeddings_visual": "embeddings.visual_token_type_embeddings",
    }
    width = config.get("visual_embedding_dim", 512)
    return _volta(_as_volta(config, "visualbert", _single_stream_schedule(blocks), v_feature_size=width))[0], names


BERT_LIKE = {"bert": _bert, "roberta": _roberta, "xlm-roberta": _roberta}  # their tensors have the same names
_FAMILIES = {"lxmert": _lxmert, "visual_bert": _visual_bert}
# A tensor that gives a checkpoint's family away; the first that is present counts.
_SIGNATURES = {
    "v_embeddings.ImgLayerNorm.weight": "VOLTA lxmert",
    "v_embeddings.LayerNorm.weight": "VOLTA vilbert",
    "embeddings.image_layer_norm.weight": "VOLTA uniter",
    "embeddings.projection.weight": "VOLTA visualbert",
    "encoder.visn_fc.visn_fc.weight": "lxmert",
    "embeddings.visual_projection.weight": "visual_bert",
    "encoder.layer.0.attention.self.query.weight": "bert",
}


def family_of_config(config: Config) -> str:
    if "image_embeddings" in config:
        return f"VOLTA {config['image_embeddings']}"
    return config.get("model_type", "bert" if "num_hidden_layers" in config else "unknown")


def family_of_tensors(names: Collection[str]) -> str | None:
    return next((family for name, family in _SIGNATURES.items() if name in names), None)


def describe(config: Config) -> tuple[Encoder, KeyNames] | None:
    """The encoder that a configuration stands for, or None if it is a model that has to be traced."""
    family = family_of_config(config)
    if family.startswith("VOLTA"):
        return _volta(config)
    unusual = (
        config.get("is_decoder")
        or config.get("position_embedding_type", "absolute") != "absolute"
        or config.get("hidden_act", "gelu") not in ("gelu", "gelu_new", "relu", "swish", "silu")
    )
    described = (BERT_LIKE | _FAMILIES).get(family)
    return described(config) if described and not unusual else None
