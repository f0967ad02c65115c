"""Refuses checkpoints that would export without complaint, and give another model's vectors."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from ..errors import GroundvecError, some
from .stack_families import FAMILIES, TWO_TOWERS

_BUFFERS = re.compile(
    r"(position_ids|token_type_ids|inv_freq|masked_bias|\._weight|\.position_embeddings\.weight|\.(attn|attention)\.bias)$"
)
# transformers had these from their start, so code under their names is someone's changed copy.
_NEVER_REMOTE = ("bert", "roberta", "xlm-roberta", "distilbert", "gpt2", "gpt_neox", "llama", "mistral", "clip", "t5")
_IGNORED_BY_TRANSFORMERS = ("rope_interleaved", "use_bidirectional_attention")  # in the families that are built in


def refuse_adapter(folder: Path) -> None:
    if (folder / "adapter_config.json").is_file():
        raise GroundvecError(
            f"{folder} holds an adapter, such as LoRA, and not a whole model. Merge it into its base model with "
            "peft's merge_and_unload(), save that to a new folder, and name that folder."
        )


def _is_in_transformers(reference: str, kind: str) -> bool:
    """Whether `modeling_KIND.Class` names an architecture that transformers has since taken in."""
    import transformers

    module, _, name = reference.rpartition("--")[2].rpartition(".")
    return kind not in _NEVER_REMOTE and module == f"modeling_{kind.replace('-', '_')}" and name in dir(transformers)


def screen_config(config: dict[str, Any], name: str) -> None:
    kind = config.get("model_type", "")
    own = [value for key, value in (config.get("auto_map") or {}).items() if key.startswith("AutoModel")]
    if foreign := [reference for reference in own if not _is_in_transformers(reference, kind)]:
        raise GroundvecError(
            f"{name} is not supported: it needs code of its own ({foreign[0]}), which groundvec never runs."
        )
    if kind not in TWO_TOWERS and any(re.match("vis(ion|ual)_config", key) and config[key] for key in config):
        raise GroundvecError(
            f"{name} ({kind}) is a model that sees photos. groundvec cannot give it any, and never runs it blind."
        )
    if ignored := [key for key in _IGNORED_BY_TRANSFORMERS if config.get(key) and kind in FAMILIES]:
        raise GroundvecError(f"{name} is not supported: its config.json sets {ignored[0]}, which is not implemented.")
    if config.get("quantization_config"):
        raise GroundvecError(f"{name} is quantised. Use the floating-point checkpoint, perhaps with --precision int8.")


def refuse_unread(names: Iterable[str], read: Collection[str], where: object) -> None:
    """A tensor inside a part that is used shows another architecture. Task heads and further blocks lie outside."""
    parts = {name.rsplit(".", cut)[0] for name in read for cut in range(1, name.count(".") + 1)}
    blocks = tuple(f"{part}." for part in parts if part[-1].isdigit())
    inside = (
        name for name in names if name not in read and (name.startswith(blocks) or name.rsplit(".", 2)[0] in parts)
    )
    if unread := sorted(name for name in inside if not _BUFFERS.search(name)):
        raise GroundvecError(
            f"{where} is not supported: it holds tensors that the architecture in its config.json has no place for "
            f"({some(unread, 2)}). Without them its vectors would be wrong."
        )
