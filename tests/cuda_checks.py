"""Checks of the CUDA path that need a process of their own. Usage: cuda_checks.py CHECK ARGUMENT..."""

import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

import groundvec
from groundvec.toolkit.runtime.choosing import open_device
from groundvec.toolkit.runtime.device import Device

from support import WORDS, assert_same


def use_simulated_device(real_provider):
    """The real CudaDevice, over Numba's simulator, whose arrays are in host memory."""
    from groundvec.toolkit.extraction import model
    from groundvec.toolkit.runtime import cuda, sessions

    class Simulated(cuda.CudaDevice):
        def _stream_handle(self):
            return 64

        def _address(self, array):
            return array._ary.ctypes.data

        if real_provider:

            def launch(self, kernel, threads, *arguments):
                print("LAUNCH", kernel, flush=True)

        else:

            def _create_session(self, graph, split_batches, trace):
                return sessions.cpu_session(graph, 1)

            def _described(self, array):
                return "cpu", *super()._described(array)[1:]

    cuda._BLOCK_THREADS, cuda._FEWEST_BLOCKS = 64, 1
    cuda.cuda.current_context = mock.Mock()  # the simulator defers no frees
    cuda.onnxruntime.preload_dlls = lambda: None  # real libraries would displace the stand-ins
    model.open_device = lambda hardware: Simulated() if hardware.device == "cuda" else open_device(hardware)
    return Simulated


def simulated(bert, uniter, regions):
    """Padded batches, fused operators, packed uploads, reused buffers and the kernels give the CPU's vectors."""
    import polars as pl

    use_simulated_device(real_provider=False)
    texts = ["a dog", "the skateboard sees a dog", "a dog", "ice cream and a cat", "dog dog"]
    rows, words = pl.DataFrame({"text": texts, "image": [1, 4, 4, 3, 1]}), ["dog", "skateboard", "ice cream"]
    for model, options in [
        (bert, {"layers": "0,2"}),
        (bert, {"layers": 1, "subwords": "max", "contexts": "min"}),
        (uniter, {"layers": 4, "subwords": "min", "contexts": "max", "modality": "mm"}),
    ]:
        options |= {"corpus": rows, "words": words, "features": regions}
        expected = groundvec.extract(model, device="cpu", **options)
        assert_same(groundvec.extract(model, device="cuda", precision="fp32", **options), expected)
    half = groundvec.extract(model, device="cuda", **options)
    assert half.attrs["precision"] == "fp16"
    assert_same(half, expected, 0.05)

    run, options, sizes = Device.run, {"corpus": rows, "words": words, "layers": 1}, []

    def short_of_memory(self, session, inputs, outputs, options):
        sizes.append(inputs["ids"].size)
        if sizes[-1] > 20:
            raise RuntimeError("Failed to allocate memory for requested buffer of size 1")
        run(self, session, inputs, outputs)

    def overflowing(self, session, inputs, outputs, options):
        run(self, session, inputs, outputs)
        if outputs["states"].dtype == np.float16:
            outputs["states"][0, 0] = np.inf

    expected = groundvec.extract(bert, device="cpu", **options)
    for fault, precision in (short_of_memory, "fp32"), (overflowing, "auto"):
        Device.run = lambda self, *arguments, fault=fault: (fault if self.name == "cuda" else run)(self, *arguments)
        vectors = groundvec.extract(bert, device="cuda", precision=precision, **options)
        assert_same(vectors, expected)
        assert vectors.attrs["precision"] == "fp32"
    assert sizes[0] > 20 >= sizes[-1]

    def small_stages(self, session, inputs, outputs, options):
        if any(name.startswith("staged") and array.shape[0] > 20 for name, array in inputs.items()):
            raise RuntimeError("CUDA_ERROR_OUT_OF_MEMORY")
        run(self, session, inputs, outputs)

    options |= {"corpus": rows[[0, 1, 2, 4]], "layers": 2, "features": regions}  # two images of 14 rows
    expected = groundvec.extract(uniter, device="cpu", **options)
    Device.run = small_stages
    assert_same(groundvec.extract(uniter, device="cuda", precision="fp32", **options), expected)


def region_kernel():
    from groundvec.kernels import cpu, cuda

    feature_map = np.random.default_rng(0).normal(size=(2, 9, 64)).astype(np.float32)
    cells = np.array([[0, 0, 30, 8], [3, 2, 3, 2], [2, 5, 63, 11], [70, 0, 75, 3]])
    ours, expected = np.empty((2, 4, 2, 14, 14), np.float32)
    cuda.pool_regions[25, 64](feature_map, cells, ours)
    cpu.pool_regions(feature_map, cells, expected)
    np.testing.assert_array_equal(ours, expected)


def ptx():
    from numba import cuda, types

    from groundvec.kernels import cuda as kernels

    # Device functions ask the driver for a capability, whatever compile_ptx is told.
    sys.modules["numba.cuda.dispatcher"].get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))

    def array(kind, rank):
        return types.Array(kind, rank, "C")

    index = array(types.int64, 1)
    for kind in types.float16, types.float32:
        for kernel, signature in [
            (
                kernels.pool_pieces,
                (array(kind, 3), index, types.int64, types.boolean, array(types.float32, 3), array(types.int32, 1)),
            ),
            (
                kernels.scatter,
                (array(types.float32, 3), index, index, index, index, types.int64, array(types.float64, 3)),
            ),
            (kernels.pool_regions, (array(kind, 3), array(types.int64, 2), array(kind, 4))),
        ]:
            assert ".target sm_90" in cuda.compile_ptx(kernel.py_func, signature, cc=(9, 0))[0]


def placement(captions, regions, detector, *models):
    """The real provider on stand-in libraries: nothing is computed, but nodes are placed and kernels chosen."""
    from groundvec.export.detector import ExportedDetector
    from groundvec.toolkit.runtime.sessions import nodes_on_cpu

    device = use_simulated_device(real_provider=True)
    for folder in models:
        for precision in "fp16", "fp32":
            model = groundvec.load_model(folder, device="cuda", precision=precision)
            print("MODEL", Path(folder).name, precision, flush=True)
            groundvec.extract(model, captions, words=WORDS, features=regions, batch_tokens=400)
            for loaded in model._loaded.values():
                for session in loaded.sessions.values():
                    is_traced = not (model.manifest.encoder or model.manifest.stack)
                    assert is_traced or not nodes_on_cpu(session.runtime)
    for precision in "fp16", "fp32":
        for graph in ExportedDetector.load(Path(detector)).graphs(precision, is_padded=True):
            assert not nodes_on_cpu(device().open(graph).runtime)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
