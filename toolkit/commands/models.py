"""The models that commands are given."""

from ...choices import DeviceName, Precision
from ..artifacts.paths import PathLike
from ..extraction.model import Model
from ..images.source import needs_features
from ..runtime.hardware import Hardware
from ..sources.models import MULTIMODAL
from .boundary import checks_arguments
from .export import export_model


def require_features(model: PathLike, has_features: bool) -> None:
    """A built-in name is enough to tell, which spares a download that would end in this refusal."""
    if model in MULTIMODAL and not has_features:
        raise needs_features(model)


@checks_arguments
def load_model(
    model: PathLike,
    *,
    checkpoint: PathLike | None = None,
    random_weights: bool = False,
    device: DeviceName = "auto",
    precision: Precision = "auto",
    threads: int | None = None,
) -> Model:
    """A model for `extract` and `embed` to reuse. It is exported first, if it has not been."""
    hardware = Hardware(device, precision, threads)
    return Model(export_model(model, checkpoint=checkpoint, random_weights=random_weights), hardware)
