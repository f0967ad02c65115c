"""Turns a checkpoint on disk into an exported folder."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from ..errors import GroundvecError
from . import families
from .builder import Builder
from .checkpoint import Checkpoint, untrained_tensor
from .encoder import Encoder
from .layers import Layers
from .manifest import MODEL_FILE, Manifest, Origin, model_fingerprint
from .portable import portable_outputs
from .tokenizer import export_tokenizer
from .weights import WEIGHTS_FILE, TensorSource, WeightWriter


@dataclass(frozen=True)
class Ingredients:
    origin: Origin
    config: families.Config
    tokenizer: Path  # a folder
    checkpoint: Path  # a weights file or a folder; with random weights, only a traced model looks at it


def check_family(found: str | None, wanted: str, where: Path) -> None:
    """Refuse a checkpoint of another family. RoBERTa's tensors look like BERT's."""
    if found and found != wanted and not (found == "bert" and wanted in families.BERT_LIKE):
        name = found.removeprefix("VOLTA ")
        way_out = f"`groundvec export {name} --checkpoint …`" if name != found else "its folder as the model"
        raise GroundvecError(f"{where} is a {found} checkpoint, not a {wanted} one. Use {way_out}.")


def _tensor_source(ingredients: Ingredients, key_names: families.KeyNames) -> TensorSource:
    if ingredients.origin.random_weights:
        return untrained_tensor
    checkpoint = Checkpoint(ingredients.checkpoint)
    wanted = families.family_of_config(ingredients.config)
    check_family(families.family_of_tensors(checkpoint.tensors), wanted, checkpoint.path)
    return checkpoint.source(key_names)


def _write_encoder(ingredients: Ingredients, encoder: Encoder, key_names: families.KeyNames, folder: Path) -> Manifest:
    weights = WeightWriter(folder, _tensor_source(ingredients, key_names))
    g = Builder(weights)
    model = g.model(portable_outputs(encoder, Layers(g, encoder.epsilon)))
    (folder / MODEL_FILE).write_bytes(model.SerializeToString())
    max_length = encoder.positions - encoder.position_offset
    framing = export_tokenizer(ingredients.tokenizer, ingredients.config, folder, encoder.vocabulary, max_length)
    return Manifest(
        origin=ingredients.origin,
        family=families.family_of_config(ingredients.config),
        fingerprint=model_fingerprint(folder, weights.digest.digest(), encoder.identity()),
        width=encoder.text.width,
        layers=encoder.layers,
        default_layers=encoder.default_layers,
        framing=framing,
        encoder=encoder,
        tensors=weights.index,
    )


def _write_traced(ingredients: Ingredients, folder: Path) -> Manifest:
    from .traced import TracedModel

    source = ingredients.checkpoint
    model = TracedModel(source if source.is_dir() else source.parent, ingredients.origin.random_weights)
    framing = export_tokenizer(
        ingredients.tokenizer, ingredients.config, folder, model.vocabulary, model.max_length, model.is_decoder
    )
    model.save(folder)
    with (folder / WEIGHTS_FILE).open("rb") as file:
        fingerprint = model_fingerprint(folder, hashlib.file_digest(file, "sha256").digest(), ingredients.config)
    family = families.family_of_config(ingredients.config)
    return Manifest(ingredients.origin, family, fingerprint, model.width, model.layers, model.layers, framing)


def write_folder(ingredients: Ingredients, folder: Path) -> None:
    try:
        described = families.describe(ingredients.config)
    except KeyError as error:
        raise GroundvecError(f"The config.json of {ingredients.origin.name} lacks the key {error}.") from error
    folder.mkdir()
    manifest = _write_encoder(ingredients, *described, folder) if described else _write_traced(ingredients, folder)
    manifest.save(folder)
