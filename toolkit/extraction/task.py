"""Everything that decides how rows become occurrence vectors."""

from dataclasses import dataclass

from ...errors import GroundvecError
from ...export.graphs import Request
from ..corpus.matching import Matcher
from ..images.source import ImageSource
from .model import LoadedGraphs, Model
from .settings import Pooling


@dataclass(frozen=True)
class Task:
    model: Model
    matcher: Matcher
    pooling: Pooling
    images: ImageSource | None = None
    batch_tokens: int | None = None
    is_small: bool = False  # too small to give each core a batch of its own

    def __post_init__(self) -> None:
        if self.batch_tokens is not None and self.batch_tokens < 1:
            raise GroundvecError(f"--batch-tokens must be 1 or more, not {self.batch_tokens}.")

    @property
    def shape(self) -> tuple[int, int]:
        """The layers and the width of one vector."""
        return len(self.pooling.layers), self.pooling.width(self.model.manifest)

    @property
    def staged_states(self) -> int:
        """At most how many states of each sentence wait for their image. Without images, none do."""
        before_the_image = sum(layer < self.model.manifest.default_layers[0] for layer in self.pooling.layers)
        return before_the_image + 4 if self.images else 0  # and the first joint attention's input, query, key, value

    def load_graphs(self) -> LoadedGraphs:
        device, pooling = self.model.device, self.pooling
        feature_type = self.images.dtype.name if self.images else "float32"
        precision = self.model.precision_on(device.name)
        request = Request(pooling.layers, precision, pooling.modality, feature_type, device.name == "cuda")
        return self.model.load(request, self.is_small and device.workers > 1)
