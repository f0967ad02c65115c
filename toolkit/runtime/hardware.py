"""The options that say where and how a network runs."""

from dataclasses import dataclass

from ...choices import DeviceName, Precision, check_choice
from ...errors import GroundvecError


@dataclass(frozen=True)
class Hardware:
    """Where and how a network runs."""

    device: DeviceName = "auto"
    precision: Precision = "auto"
    threads: int | None = None

    def __post_init__(self) -> None:
        check_choice("device", self.device, DeviceName)
        check_choice("precision", self.precision, Precision)
        if self.threads is not None and self.threads < 1:
            raise GroundvecError(f"--threads must be 1 or more, not {self.threads}.")
        if self.device not in ("auto", self.wanted_device):
            raise GroundvecError(f"--precision {self.precision} runs only with --device {self.wanted_device}.")

    @property
    def wanted_device(self) -> DeviceName:
        """A precision that only one device has settles `auto`."""
        return "cpu" if self.precision == "int8" else "cuda" if self.precision == "fp16" else self.device

    def precision_on(self, device: str) -> Precision:
        return self.precision if self.precision != "auto" else "fp16" if device == "cuda" else "fp32"
