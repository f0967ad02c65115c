"""The real numba-cuda and CUDA provider on a stand-in driver: no kernel runs, but memory, copies and plans are real."""

import contextlib
import ctypes
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

import groundvec
from groundvec import GroundvecError
from groundvec.toolkit.images.detection.detector import Detector, network_input
from groundvec.toolkit.runtime import cuda
from groundvec.toolkit.runtime.choosing import open_device
from groundvec.toolkit.runtime.device import OutOfMemoryError
from groundvec.toolkit.runtime.hardware import Hardware

from support import WORDS

onnxruntime.preload_dlls = lambda: None  # real libraries would displace the stand-ins
LETTERS = str.maketrans("0123456789", "qrstuvwxyz")


def counter(name):
    return ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so.1"), name).value


def trusted_device():
    cuda.CudaDevice.probe = lambda self: None
    return open_device(Hardware("cuda"))


def refusal():
    assert open_device(Hardware()).name == "cpu"
    try:
        open_device(Hardware("cuda"))
    except GroundvecError as error:
        print(error, "Launches:", counter("launches"))


def detector_plans(folder):
    device, sizes = trusted_device(), [size for side in range(48, 82) for size in ((side, 48), (48, side))]
    for precision in "fp32", "fp16":
        detector, start, marks = Detector(Path(folder), device, precision), counter("plans"), []
        for _ in range(2):
            for number, size in enumerate(sizes):
                trunk = detector._run_trunk(network_input(Image.new("RGB", size), detector.exported.settings))
                detector._run_head(trunk["res4"], np.zeros((300 - 4 * number, 4), np.int64))
            marks.append(counter("plans"))
        assert start < marks[0] == marks[1], marks
    assert counter("tc_plans") >= marks[0] - start, "fp16 must be allowed tensor cores"


def uploads(model, captions, regions):
    trusted_device()
    model, pinned = groundvec.load_model(model, device="cuda"), []
    for _ in range(12):
        groundvec.extract(model, captions, words=WORDS, features=regions, batch_tokens=20)
        pinned.append(counter("pinned"))
    assert counter("h2d") - counter("h2d_pinned") == 12 * 2, "only a job's totals and its flag may be pageable"
    assert pinned[-1] == pinned[5], pinned


def memory(bert):
    device = trusted_device()
    start = counter("used")
    device.scratch("a", (20 << 20,), np.uint8)
    with contextlib.suppress(OutOfMemoryError):
        device.scratch("b", (1 << 30,), np.uint8)
    device.release()
    assert counter("used") == start
    texts = ["dog " * 10 + np.base_repr(number, 26).translate(LETTERS) for number in range(26**3, 26**3 + 20_000)]
    vectors = groundvec.extract(bert, texts, words=WORDS, device="cuda", batch_tokens=1 << 20)
    assert vectors.counts.tolist() == groundvec.extract(bert, texts, words=WORDS, device="cpu").counts.tolist()
    try:
        groundvec.extract(bert, ["a dog"], words=["dog", *map(str, range(200_000))], device="cuda")
    except GroundvecError as error:
        print(error)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
