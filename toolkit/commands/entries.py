"""The `-m` entries of `run`: their labels, their own settings, and their models."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import GroundvecError
from ..artifacts.identity import fingerprint
from ..artifacts.paths import PathLike, existing, extension, safe_name, stem
from ..extraction.model import Model
from ..extraction.settings import Layers, Pooling, choose_layers
from ..images.source import needs_features
from ..inputs.arguments import labelled
from ..inputs.tables import TABLES
from ..sources.models import is_built_in
from ..stores.groups import is_store
from .loading import check_labels
from .models import require_features

_VECTOR_EXTENSIONS = (".zarr", ".txt", ".bin", ".vec", *TABLES)


@dataclass(frozen=True)
class Entry:
    """One `-m`: a model to run, or vectors that exist."""

    label: str
    name: PathLike
    is_vectors: bool

    @classmethod
    def parse(cls, argument: PathLike) -> "Entry":
        label, name = labelled(argument)
        if extension(Path(name)) in _VECTOR_EXTENSIONS:
            existing(name)  # a mistyped path is no Hugging Face id
        is_vectors = not is_built_in(name) and (name == "glove" or Path(name).is_file() or is_store(Path(name)))
        default = stem(Path(name)) if is_vectors else Path(name).absolute().name
        return cls(label or default, name if label or isinstance(argument, str) else argument, is_vectors)


def store_paths(entries: list[Entry], folder: Path) -> dict[str, Path]:
    check_labels([entry.label for entry in entries])
    paths = {}
    for entry in entries:
        name = safe_name(entry.label)
        is_plain = name == entry.label and not name.startswith("regions")
        paths[entry.label] = folder / f"{name if is_plain else name + '-' + fingerprint(entry.label)[:6]}.zarr"
    return paths


def load_models(
    entries: list[Entry], load: Callable[[PathLike], Model], layers: Layers, pooling: Pooling, has_features: bool
) -> dict[str, tuple[Model, Pooling]]:
    """Each model with its own layers. A modality applies only to the models that see images."""
    for entry in entries:
        require_features(entry.name, has_features)
    loaded = {}
    for entry in entries:
        model = load(entry.name)
        if model.manifest.region_input and not has_features:
            raise needs_features(model.manifest.origin.name)
        modality = pooling.modality if model.manifest.region_input else "lang"
        loaded[entry.label] = (
            model,
            replace(pooling, layers=choose_layers(layers, model.manifest, pooling.subwords), modality=modality),
        )
    if loaded and not any(own.modality == pooling.modality for _, own in loaded.values()):
        raise GroundvecError(f"--modality {pooling.modality} needs a multimodal model, and none of these is one.")
    return loaded
