"""What to pool, and how."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...choices import Contexts, Modality, Subwords, check_choice
from ...errors import GroundvecError
from ...export.manifest import Manifest
from ...kernels.formulas import MAX, MEAN, MIN
from ..artifacts.paths import PathLike
from ..images.features import Features
from ..inputs.arguments import as_list
from ..sources.models import MULTIMODAL

Layers = str | int | Sequence[int] | None


def reduction(choice: str) -> int:
    """The kernels' code for a choice. `first` and `last` are the mean of one piece."""
    return {"min": MIN, "max": MAX}.get(choice, MEAN)


def choose_layers(layers: Layers, manifest: Manifest) -> tuple[int, ...]:
    if layers is None or (isinstance(layers, str) and layers == "all"):
        return tuple(manifest.default_layers if layers is None else manifest.layers)
    chosen: set[int] = set()
    for part in layers.split(",") if isinstance(layers, str) else as_list(layers):
        span = re.fullmatch(r"\s*([0-9]+)\s*(?:-\s*([0-9]+)\s*)?", str(part))
        first, last = (int(span[1]), int(span[2] or span[1])) if span else (1, 0)
        if first > last:
            raise GroundvecError(f"--layers {layers} is not `all` or a list such as 0,2-4.")
        if last not in manifest.layers:
            raise GroundvecError(f"{manifest.origin.name} has no layer {last}. It has 0 to {manifest.layers[-1]}.")
        chosen.update(range(first, last + 1))
    if not chosen:
        raise GroundvecError("The list of layers is empty.")
    return tuple(sorted(chosen))


@dataclass(frozen=True)
class Pooling:
    layers: tuple[int, ...]
    subwords: Subwords = "mean"
    contexts: Contexts = "mean"
    modality: Modality = "lang"

    def __post_init__(self) -> None:
        for name, choices in ("subwords", Subwords), ("contexts", Contexts), ("modality", Modality):
            check_choice(name, getattr(self, name), choices)

    def staged_states(self, manifest: Manifest) -> int:
        """At most how many states of each sentence are held for a whole window. A text model holds none."""
        if not manifest.region_input:
            return 0
        before_the_image = sum(layer < manifest.default_layers[0] for layer in self.layers)
        return before_the_image + 4  # and the first joint attention's input, query, key and value

    def width(self, manifest: Manifest) -> int:
        """The vectors' width, if the model can be pooled in this way."""
        if self.modality == "lang":
            return manifest.width
        regions, image = manifest.encoder and manifest.encoder.regions, manifest.region_input
        if not regions or not image or not image.global_region:
            raise GroundvecError(
                f"--modality {self.modality} needs a global image region, which {manifest.origin.name} lacks."
            )
        if self.modality == "mm" and regions.width != manifest.width:
            raise GroundvecError(f"--modality mm needs streams of one width, unlike those of {manifest.origin.name}.")
        return regions.width


def require_features(model: Manifest | PathLike, has_features: bool) -> None:
    """A built-in name is enough to tell, which spares a download that would end in this refusal."""
    name, multimodal = (
        (model.origin.name, model.region_input) if isinstance(model, Manifest) else (model, model in MULTIMODAL)
    )
    if multimodal and not has_features:
        raise GroundvecError(
            f"{name} is multimodal, so it needs each caption's image. Make a store with `groundvec features`, "
            "and pass it with --features."
        )


def check_features(manifest: Manifest, features: Features | None) -> None:
    require_features(manifest, features is not None)
    if not (image := manifest.region_input) or not features:
        return
    for store in features.stores:
        if store.width != image.feature_width and store.counts.any():
            raise GroundvecError(
                f"{store.path} holds features of width {store.width}, but {manifest.origin.name} reads features of "
                f"width {image.feature_width}. Use features from the detector that the model was trained with."
            )
