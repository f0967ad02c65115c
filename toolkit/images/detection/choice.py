"""Which detector runs, and where."""

from dataclasses import dataclass
from pathlib import Path

from ....choices import Precision
from ...runtime.hardware import Hardware


@dataclass(frozen=True)
class DetectorChoice:
    folder: Path
    hardware: Hardware
    ray: bool | str = False

    @property
    def precision(self) -> Precision:
        """Half precision changes which regions are chosen, so it must be asked for."""
        return self.hardware.precision_on("cpu")
