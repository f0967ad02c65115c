"""Turns a checkpoint on disk into an exported folder."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub.errors import StrictDataclassError

from ..errors import GroundvecError
from . import families
from .blocks import portable_stack
from .builder import Builder
from .checkpoint import Checkpoint, untrained_tensor
from .encoder import Encoder
from .layers import Layers
from .manifest import MODEL_FILE, Manifest, Origin, identity, model_fingerprint
from .portable import portable_outputs
from .screening import refuse_unread, screen_config
from .stack_families import StackSource, describe_stack
from .tokenizer import export_tokenizer
from .weights import WEIGHTS_FILE, Shape, TensorSource, WeightWriter


@dataclass(frozen=True)
class Ingredients:
    origin: Origin
    config: families.Config
    tokenizer: Path  # a folder
    checkpoint: Path  # a weights file or a folder; with random weights, only a traced model looks at it
    report: Callable[[str, float], None]  # is told what is being done, and how many bytes are written so far
    traced: bool = False  # even if the family is built in


def check_family(found: str | None, wanted: str, where: Path) -> None:
    """Refuse a checkpoint of another family. RoBERTa's tensors look like BERT's."""
    if found and found != wanted and not (found == "bert" and wanted in families.BERT_LIKE):
        name = found.removeprefix("VOLTA ")
        way_out = f"`groundvec export {name} --checkpoint …`" if name != found else "its folder as the model"
        raise GroundvecError(f"{where} is a {found} checkpoint, not a {wanted} one. Use {way_out}.")


def _write_graph(
    ingredients: Ingredients, folder: Path, source: TensorSource, epsilon: float, outputs: Callable[[Layers], Any]
) -> WeightWriter:
    def reported(name: str, shape: Shape) -> np.ndarray:
        ingredients.report("Writing the weights", sum(entry.size for entry in weights.index.values()))
        return source(name, shape)

    g = Builder(weights := WeightWriter(folder, reported))
    (folder / MODEL_FILE).write_bytes(g.model(outputs(Layers(g, epsilon)), np.float32).SerializeToString())
    return weights


def _write_encoder(ingredients: Ingredients, encoder: Encoder, key_names: families.KeyNames, folder: Path) -> Manifest:
    origin, family = ingredients.origin, families.family_of_config(ingredients.config)
    if checkpoint := None if origin.random_weights else Checkpoint(ingredients.checkpoint):
        check_family(families.family_of_tensors(checkpoint.places), family, checkpoint.path)
    source = checkpoint.source(key_names) if checkpoint else untrained_tensor
    weights = _write_graph(ingredients, folder, source, encoder.epsilon, partial(portable_outputs, encoder))
    if checkpoint and not encoder.regions:  # VOLTA stores shared weights under two names
        refuse_unread(checkpoint.places, checkpoint.read, checkpoint.path)
    max_length = encoder.positions - encoder.position_offset
    framing = export_tokenizer(ingredients.tokenizer, ingredients.config, folder, encoder.vocabulary, max_length)
    fingerprint = model_fingerprint(folder, weights.digest.digest(), identity(encoder))
    sizes = encoder.text.width, encoder.layers, encoder.default_layers
    return Manifest(origin, family, fingerprint, *sizes, framing, encoder, weights.index)


def _write_stack(ingredients: Ingredients, described: StackSource, folder: Path) -> Manifest:
    origin, stack = ingredients.origin, described.stack
    checkpoint = None if origin.random_weights else Checkpoint(ingredients.checkpoint)

    def source(name: str, shape: Shape) -> np.ndarray:
        if name.endswith((".cos", ".sin")):
            return described.rotary_table(name)
        return described.tensor(checkpoint, name, shape) if checkpoint else untrained_tensor(name, shape)

    framing = export_tokenizer(
        ingredients.tokenizer,
        ingredients.config,
        folder,
        stack.vocabulary,
        stack.max_length,
        decoder=stack.causal,
        pads=described.family.pads,
    )
    weights = _write_graph(ingredients, folder, source, stack.epsilon, partial(portable_stack, stack))
    if checkpoint:
        refuse_unread(checkpoint.places, checkpoint.read, checkpoint.path)
    fingerprint = model_fingerprint(folder, weights.digest.digest(), [identity(stack), identity(framing)])
    family, sizes = ingredients.config["model_type"], (stack.width, stack.layers, stack.layers)
    return Manifest(origin, family, fingerprint, *sizes, framing, tensors=weights.index, stack=stack)


def _write_traced(ingredients: Ingredients, folder: Path) -> Manifest:
    from .traced import TracedModel

    ingredients.report("Loading it in PyTorch, to trace it", 0)
    model = TracedModel(ingredients.checkpoint, ingredients.origin.random_weights)
    framing = export_tokenizer(
        ingredients.tokenizer, ingredients.config, folder, model.vocabulary, model.max_length, model.is_decoder
    )
    ingredients.report("Tracing it, which can take minutes", 0)
    model.save(folder)
    ingredients.report("Comparing the trace with PyTorch", 0)
    model.check(folder)
    with (folder / WEIGHTS_FILE).open("rb") as file:
        fingerprint = model_fingerprint(folder, hashlib.file_digest(file, "sha256").digest(), ingredients.config)
    family = families.family_of_config(ingredients.config)
    manifest = Manifest(ingredients.origin, family, fingerprint, model.width, model.layers, model.layers, framing)
    return replace(manifest, pools_its_end=bool(model.is_decoder and framing.suffix))


def write_folder(ingredients: Ingredients, folder: Path) -> None:
    config, name = ingredients.config, ingredients.origin.name
    screen_config(config, name)
    try:
        encoder, stack = families.describe(config), None if ingredients.traced else describe_stack(config)
    except KeyError as error:
        raise GroundvecError(f"The config.json of {name} lacks the key {error}.") from error
    except (ValueError, TypeError, StrictDataclassError) as error:
        raise GroundvecError(f"The config.json of {name} is not valid: {' '.join(str(error).split())}") from error
    folder.mkdir()
    if encoder:
        manifest = _write_encoder(ingredients, *encoder, folder)
    else:
        manifest = _write_stack(ingredients, stack, folder) if stack else _write_traced(ingredients, folder)
    manifest.save(folder)
