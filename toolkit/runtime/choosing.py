"""Chooses the device and the precision, and says why when it is not the GPU."""

import ctypes
import importlib.util
import sys

import numpy as np

from ...choices import DeviceName, Precision, check_choice
from ...errors import GroundvecError, first_line
from ..console.progress import log
from .cpu import CpuDevice
from .device import Device

_INSTALL = 'Install the `gpu` extra: pip install ".[gpu]"'


def gpu_count() -> int:
    """Asks the driver directly, which costs nothing on a machine that has none."""
    try:
        driver, count = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"), ctypes.c_int()
        return count.value if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0
    except (OSError, AttributeError):
        return 0


def _open_cuda() -> Device:
    if not importlib.util.find_spec("numba_cuda"):
        raise GroundvecError(f"numba-cuda is missing. {_INSTALL}")
    if not hasattr(np, "row_stack"):  # numba-cuda 0.30 still refers to it, and NumPy 2.5 dropped it
        vars(np)["row_stack"] = np.vstack
    try:
        from .cuda import CudaDevice, cuda

        if not cuda.is_available():
            raise GroundvecError("Numba finds no CUDA driver or compiler")
        return CudaDevice()
    except Exception as error:  # a broken CUDA installation fails in many ways
        raise GroundvecError(f"{first_line(error).rstrip('.')}. It needs a driver for CUDA 13. {_INSTALL}") from error


def open_device(name: DeviceName, threads: int | None = None) -> Device:
    check_choice("device", name, DeviceName)
    if threads is not None and threads < 1:
        raise GroundvecError(f"--threads must be 1 or more, not {threads}.")
    if name != "cpu" and gpu_count():
        try:
            return _open_cuda()
        except GroundvecError as error:
            if name == "cuda":
                raise GroundvecError(f"The GPU cannot be used: {error}") from error
            log.warning("Using the CPU, because the GPU cannot be used: %s", error)
    elif name == "cuda":
        raise GroundvecError(
            "--device cuda needs an NVIDIA driver and a visible GPU, and none was found. Use --device cpu."
        )
    return CpuDevice(threads)


def device_for(name: DeviceName, precision: Precision) -> DeviceName:
    """A precision that only one device has settles `auto`."""
    check_choice("precision", precision, Precision)
    only: dict[str, DeviceName] = {"int8": "cpu", "fp16": "cuda"}
    if name != "auto" and only.get(precision, name) != name:
        raise GroundvecError(f"--precision {precision} runs only with --device {only[precision]}.")
    return only.get(precision, name)


def precision_on(device: str, precision: Precision) -> str:
    return precision if precision != "auto" else "fp16" if device == "cuda" else "fp32"
