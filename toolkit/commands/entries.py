"""The `-m` entries of `run`: their labels, their own settings, and their models."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...errors import GroundvecError
from ..artifacts.identity import fingerprint
from ..artifacts.paths import PathLike, existing, exists, extension, safe_name, stem
from ..extraction.model import Model
from ..extraction.settings import Layers, Pooling, choose_layers
from ..images.source import needs_features
from ..inputs.arguments import labelled
from ..inputs.tables import TABLES
from ..runtime.hardware import Hardware
from ..sources.models import is_built_in
from ..stores.groups import is_store
from .export import export_model, model_source
from .loading import check_labels
from .models import require_features
from .upgrading import adopt_traced_store

_VECTOR_EXTENSIONS = (".zarr", ".txt", ".bin", ".vec", *TABLES)


_SETTINGS = ("layers", "subwords", "contexts", "modality", "precision")


def _split_settings(argument: PathLike) -> tuple[PathLike, dict[str, Any]]:
    """`LABEL=MODEL:name=value,…`. A comma starts a setting only before `name=`, so `layers=2,8-12` is one."""
    match = re.fullmatch(r"(.+?):\s*(\w+\s*=.*)", argument) if isinstance(argument, str) else None
    if not match or (exists(labelled(argument)[1]) and ":" in labelled(argument)[1]):
        return argument, {}
    settings = {}
    for setting in re.split(r",\s*(?=\w+\s*=)", match[2]):
        name, value = map(str.strip, setting.split("=", 1))
        if name not in _SETTINGS or name in settings:
            raise GroundvecError(f"{argument}: {name} is repeated, or is none of the settings {', '.join(_SETTINGS)}.")
        if "=" in value:
            raise GroundvecError(f"{argument}: put a comma between one setting and the next.")
        settings[name] = value
    return match[1], settings


@dataclass(frozen=True)
class Entry:
    """One `-m`: a model to run, or vectors that exist."""

    label: str
    name: PathLike
    is_vectors: bool
    settings: dict[str, Any]

    @classmethod
    def parse(cls, argument: PathLike) -> "Entry":
        argument, settings = _split_settings(argument)
        label, name = labelled(argument)
        if settings and not label:
            raise GroundvecError(f"A model with its own settings needs a label: -m 'LABEL={argument}:…'.")
        if extension(Path(name)) in _VECTOR_EXTENSIONS:
            existing(name)  # a mistyped path is no Hugging Face id
        is_vectors = not is_built_in(name) and (name == "glove" or Path(name).is_file() or is_store(Path(name)))
        if settings and is_vectors:
            raise GroundvecError(f"{name} holds finished vectors, which take no settings.")
        default = stem(Path(name)) if is_vectors else Path(name).absolute().name
        return cls(label or default, name if label or isinstance(argument, str) else argument, is_vectors, settings)


def store_paths(entries: list[Entry], folder: Path) -> dict[str, Path]:
    check_labels([entry.label for entry in entries])
    paths = {}
    for entry in entries:
        name = safe_name(entry.label)
        is_plain = name == entry.label and not name.startswith("regions")
        paths[entry.label] = folder / f"{name if is_plain else name + '-' + fingerprint(entry.label)[:6]}.zarr"
    return paths


@dataclass(frozen=True)
class ModelSettings:
    """What `run` is told for all its models."""

    checkpoint: PathLike | None
    random_weights: bool
    hardware: Hardware
    layers: Layers
    pooling: Pooling  # without layers, which differ from model to model


def _load(entry: Entry, common: ModelSettings, has_features: bool) -> tuple[Model, Pooling]:
    """The common modality applies only to a model that sees images."""
    own = dict(entry.settings)
    hardware = replace(common.hardware, precision=own.pop("precision", common.hardware.precision))
    layers, pooling = own.pop("layers", common.layers), replace(common.pooling, **own)
    model = Model(
        export_model(entry.name, checkpoint=common.checkpoint, random_weights=common.random_weights), hardware
    )
    if model.manifest.region_input and not has_features:
        raise needs_features(model.manifest.origin.name)
    if not (model.manifest.region_input or "modality" in own):
        pooling = replace(pooling, modality="lang")
    return model, replace(pooling, layers=choose_layers(layers, model.manifest, pooling.subwords))


def load_models(
    entries: list[Entry], common: ModelSettings, has_features: bool, stores: dict[str, Path]
) -> dict[str, tuple[Model, Pooling]]:
    if common.checkpoint and len({entry.name for entry in entries}) != 1:
        raise GroundvecError(
            "--checkpoint serves one model. Export each with `groundvec export`, and pass the folders."
        )
    for entry in entries:
        require_features(entry.name, has_features)
    loaded = {}
    for entry in entries:
        try:
            loaded[entry.label] = _load(entry, common, has_features)
        except GroundvecError as error:
            raise type(error)(f"{entry.label}: {error}" if entry.settings else str(error)) from error
    sees = any(model.manifest.region_input for model, _ in loaded.values())
    if loaded and common.pooling.modality != "lang" and not sees:
        raise GroundvecError(
            f"--modality {common.pooling.modality} needs a multimodal model, and none of these is one."
        )
    for entry in entries:
        if source := model_source(entry.name, common.checkpoint, common.random_weights):
            adopt_traced_store(stores[entry.label], loaded[entry.label][0], source)
    return loaded
