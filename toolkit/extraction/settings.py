"""What to pool, and how."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...choices import Contexts, Modality, Subwords, check_choice
from ...errors import GroundvecError
from ...export.manifest import Manifest
from ...kernels.formulas import MAX, MEAN, MIN
from ..inputs.arguments import as_list

INT8_RECIPE = 2  # part of the cache key and of the job: raise it when the calibration changes
Layers = str | int | Sequence[int] | None


def reduction(choice: str) -> int:
    """The kernels' code for a choice. `first` and `last` are the mean of one piece."""
    return {"min": MIN, "max": MAX}.get(choice, MEAN)


def choose_layers(layers: Layers, manifest: Manifest, subwords: Subwords = "mean") -> tuple[int, ...]:
    """For its summary, a two-tower model has one more layer: its output embedding."""
    if subwords == "summary" and manifest.summary_place is None:
        raise GroundvecError(
            f"--subwords summary needs a position that the model pools, which {manifest.origin.name} lacks."
        )
    output = [len(manifest.layers)] if subwords == "summary" and manifest.stack and manifest.stack.projection else []
    every = manifest.layers + output
    if layers is None or (isinstance(layers, str) and layers == "all"):
        return tuple(manifest.default_layers + output if layers is None else every)
    chosen: set[int] = set()
    for part in layers.split(",") if isinstance(layers, str) else as_list(layers):
        span = re.fullmatch(r"\s*([0-9]+)\s*(?:-\s*([0-9]+)\s*)?", str(part))
        first, last = (int(span[1]), int(span[2] or span[1])) if span else (1, 0)
        if first > last:
            raise GroundvecError(f"--layers {layers} is not `all` or a list such as 0,2-4.")
        if last not in every:
            raise GroundvecError(f"{manifest.origin.name} has no layer {last}. It has 0 to {every[-1]}.")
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
