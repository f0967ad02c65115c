"""Chooses the device and the precision, and says why when it is not the GPU."""

import ctypes
import importlib.util
import sys

import numpy as np

from ...errors import GroundvecError, first_line
from ..console.progress import log
from .cpu import CpuDevice
from .device import Device, OutOfMemoryError
from .hardware import Hardware

_INSTALL = 'Install the `gpu` extra: pip install ".[gpu]"'
_CAPABILITY = 75, 76  # the driver's attributes for its major and minor number


def _ask_driver(function: str, *arguments: int) -> int:
    """A number from the driver itself, which costs nothing on a machine that has none, and is 0 there."""
    try:
        driver, answer = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"), ctypes.c_int()
        return 0 if driver.cuInit(0) or getattr(driver, function)(ctypes.byref(answer), *arguments) else answer.value
    except (OSError, AttributeError):
        return 0


def gpu_count() -> int:
    return _ask_driver("cuDeviceGetCount")


def _open_cuda() -> Device:
    if 0 < (version := _ask_driver("cuDriverGetVersion")) < 13_000:
        raise GroundvecError(f"its driver is for CUDA {version // 1000}, and CUDA 13 needs driver 580 or newer.")
    if not importlib.util.find_spec("numba_cuda"):
        raise GroundvecError(f"numba-cuda is missing. {_INSTALL}")
    if not hasattr(np, "row_stack"):  # numba-cuda 0.30 still refers to it, and NumPy 2.5 dropped it
        vars(np)["row_stack"] = np.vstack
    try:
        from .cuda import CudaDevice

        (device := CudaDevice()).probe()
        return device
    except OutOfMemoryError:
        raise
    except Exception as error:  # a broken CUDA installation fails in many ways
        major, minor = (_ask_driver("cuDeviceGetAttribute", attribute, 0) for attribute in _CAPABILITY)
        if major and not ((7, 5) <= (major, minor) <= (9, 0) or major == 12):
            cause = f"ONNX Runtime has no code for its compute capability, {major}.{minor}. It has 7.5 to 9.0, and 12."
            raise GroundvecError(cause) from error
        raise GroundvecError(f"{first_line(error).rstrip('.')}. {_INSTALL}") from error


def open_device(hardware: Hardware) -> Device:
    if hardware.wanted_device != "cpu" and gpu_count():
        try:
            return _open_cuda()
        except GroundvecError as error:
            if hardware.wanted_device == "cuda":
                raise GroundvecError(f"The GPU cannot be used: {error}") from error
            log.warning("Using the CPU, because the GPU cannot be used: %s", error)
    elif hardware.wanted_device == "cuda":
        asked, instead = (
            ("--precision fp16", "--precision fp32")
            if hardware.precision == "fp16"
            else ("--device cuda", "--device cpu")
        )
        raise GroundvecError(f"{asked} needs an NVIDIA driver and a visible GPU, and none was found. Use {instead}.")
    return CpuDevice(hardware.threads)
