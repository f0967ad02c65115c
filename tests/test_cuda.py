"""The CUDA path without a GPU: in Numba's simulator, as PTX, and on stand-in libraries. With a GPU, for real."""

import importlib.util
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import groundvec
from groundvec import GroundvecError
from groundvec.export.builder import Builder
from groundvec.export.families import CTRL_CONFIGS
from groundvec.export.weights import Weights
from groundvec.toolkit.runtime import choosing
from groundvec.toolkit.runtime.hardware import Hardware
from groundvec.toolkit.runtime.sessions import cuda_session

from support import SHARED, WORDS, assert_same, make_model, make_volta, needs_shared

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs numba-cuda")
SIMULATOR = {"NUMBA_ENABLE_CUDASIM": "1"}


def check(name, *arguments, **environment):
    command = [sys.executable, Path(__file__).with_name("cuda_checks.py"), name, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_the_device_in_the_simulator_equals_the_cpu(bert, uniter, regions):
    check("simulated", bert, uniter, regions, **SIMULATOR)


def test_region_pooling_in_the_simulator_equals_the_cpu():
    check("region_kernel", **SIMULATOR)


def test_the_kernels_compile_for_capability_9():
    check("ptx")


@needs_shared
def test_placement_attention_and_the_hot_loop_on_stand_ins(tmp_path, captions, regions, detector):
    tool = runpy.run_path(str(SHARED / "tools/cuda-stand-ins"))
    say = 'printf("CALL {}\\n"); fflush(0); return 0;'
    tool["BODIES"] |= {
        name: "(){" + say.format("wait") + "}"
        for name in ("cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize")
    }
    tool["BODIES"]["cudaMemcpy cudaMemcpyAsync"] = (
        "(void*a,void*b,size_t n,int kind){memmove(a,b,n); if(kind==3) return 0; " + say.format("transfer") + "}"
    )
    tool["main"].__globals__["HEADER"] += "#include <stdio.h>\n"
    tool["main"](tmp_path / "libraries")
    sizes = {"hidden_size": 128, "num_attention_heads": 2}  # heads of 64, as in the real models
    folders = [make_model(tmp_path / "bert", "bert", **sizes, num_hidden_layers=2, intermediate_size=64)]
    for name in CTRL_CONFIGS:
        checkpoint = make_volta(tmp_path / f"{name}-config", name, **sizes, v_hidden_size=128)
        folders.append(groundvec.export_model(name, name, checkpoint=checkpoint, random_weights=True).resolve())
    folders.append(make_model(tmp_path / "traced", "distilbert", dim=64, n_heads=1, hidden_dim=64, n_layers=1))
    environment = {"LD_LIBRARY_PATH": str(tmp_path / "libraries"), "ORT_ENABLE_ATTENTION_KERNEL_DEBUG_INFO": "1"}
    environment["LD_PRELOAD"] = str(tmp_path / "libraries/libcudart.so.13")  # numba-cuda loads the real one otherwise
    output = check(
        "placement", captions, regions, detector, *map(groundvec.export_model, folders), **SIMULATOR, **environment
    )
    runs = [run for run in output.split("MODEL ")[1:] if not run.startswith("traced")]
    assert len(runs) == 10
    for run in runs:
        assert set(re.findall(r"SdpaKernel=(\w+)", run)) == {
            "FLASH_ATTENTION" if "fp16" in run.splitlines()[0] else "EFFICIENT_ATTENTION"
        }, run.splitlines()[0]
        hot_loop = run[run.index("LAUNCH") : run.rindex("LAUNCH")]
        assert hot_loop.count("LAUNCH pool_pieces") > 1 and "CALL" not in hot_loop, run.splitlines()[0]


@pytest.mark.skipif(choosing.gpu_count(), reason="has a GPU")
def test_an_unusable_gpu_is_never_silent(monkeypatch, caplog):
    g = Builder(Weights(Path(), {}))
    with pytest.raises(Exception, match=r"CUDA|CPU EP"):
        cuda_session(g.graph({"y": g.op("Relu", g.input("x", "float32", [1]))}, shapes_on_cpu=True), 64)
    monkeypatch.setattr(choosing, "gpu_count", lambda: 1)
    assert choosing.open_device(Hardware("auto")).name == "cpu"
    assert "because the GPU cannot be used" in caplog.text
    with pytest.raises(GroundvecError, match=r"GPU cannot be used.*`gpu` extra"):
        choosing.open_device(Hardware("cuda"))
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.skipif(not choosing.gpu_count(), reason="needs a GPU")
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 0.03)])
@pytest.mark.parametrize("kind", ["bert", "lxmert", "uniter"])
def test_a_real_gpu_gives_the_cpus_vectors(request, kind, captions, regions, precision, tolerance):
    options = {"model": request.getfixturevalue(kind), "corpus": captions, "words": WORDS, "features": regions}
    assert_same(
        groundvec.extract(device="cuda", precision=precision, **options),
        groundvec.extract(device="cpu", **options),
        tolerance,
    )
